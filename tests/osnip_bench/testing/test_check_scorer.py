from itertools import count
from typing import ClassVar

import pytest

from osnip_bench import Scorer
from osnip_bench.testing import check_scorer

CALLS = count()


@pytest.mark.parametrize(
    ("broken", "answer"),
    [
        ("valid output", lambda prompt, text: (2, 1)),
        ("valid output", lambda prompt, text: (text.split()[0] in prompt.text, 1)),
        ("same whole", lambda prompt, text: (len(text), len(text) + 1)),
        ("sees a leak", lambda prompt, text: (0, 1)),
        ("repeatable", lambda prompt, text: (bool(text) * (1 + next(CALLS) % 7), 8)),
    ],
)
def test_each_promise_can_break(broken, answer):
    class Judge(Scorer):
        """A judge."""

        rates: ClassVar = {"topic": "Topics"}

        def score(self, prompt, text):
            return {"topic": answer(prompt, text)}

    with pytest.raises(AssertionError, match=f'"{broken}"'):
        check_scorer(Judge)
