from pathlib import Path
from typing import Literal

import pytest
from pydantic import PositiveFloat

from osnip_bench._internal.errors import InputError
from osnip_bench._internal.options import Options


class Noise(Options):
    sigma: PositiveFloat = 1.0
    """How much."""
    metric: Literal["l2", "cosine"] = "l2"
    table: Path | None = None


def test_strings_become_typed_values():
    noise = Noise(sigma="1", table="a.txt")
    assert noise.options() == {"sigma": 1.0, "metric": "l2", "table": "a.txt"}
    assert noise.changed_options() == {"table": "a.txt"}
    assert Noise.model_fields["sigma"].description == "How much."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sgima": 1}, "Unknown option 'sgima'. Did you mean 'sigma'"),
        ({"self": 1}, "Unknown option 'self'"),
        ({"sigma": "-1"}, "sigma=-1 is refused: it should be greater than 0"),
        ({"sigma": "inf"}, "sigma=inf is refused"),
        ({"sigma": "nan"}, "sigma=nan is refused"),
        ({"sigma": "x", "metric": "l1"}, "sigma=x .* metric=l1 is refused: it should be 'l2' or 'cosine'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        Noise(**options)


def test_a_required_option_is_named():
    class Budget(Options):
        epsilon: float

    with pytest.raises(InputError, match="'epsilon' is required"):
        Budget()
