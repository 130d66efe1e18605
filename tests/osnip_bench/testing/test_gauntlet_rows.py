"""The gauntlet's cheap rows, on the tiny model. perf/gauntlet.py runs them all on the default one."""

import pytest
from attack_checks import attacked

from osnip_bench.testing import GAUNTLET

CHEAP = (
    "few-coordinates",
    "random-signs",
    "secret-offset",
    "secret-permutation",
    "running-mean",
    "rot13",
    "dotted",
    "base64",
    "hex",
    "reversed",
)


@pytest.mark.parametrize("name", CHEAP)
def test_auto_breaks_it(tiny_model, name):
    (row,) = (row for row in GAUNTLET if row.name == name)
    (winner,) = (record for record in attacked(tiny_model, row.defense, "auto") if "auto" in record.contents)
    assert winner.value("leaked") >= row.reach
