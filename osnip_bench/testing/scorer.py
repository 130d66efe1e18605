"""The contract of a scorer."""

import math
from collections.abc import Sequence
from typing import Any

from .._internal.resources import closing_resources
from ..data.prompt_sets import load_prompts
from ..data.prompts import Prompt
from ..keys import seeded_generator
from ..model.served import Model
from ..plugins.base import attach
from ..plugins.scorer import Scorer, ScorerContext
from ..runner.scorers import Values, checked_values, create_scorers
from .promises import check_account, check_description, plugins_of, promise, require
from .tiny import tiny_model

PROMPTS = 12
ODD_TEXTS = ("", " \n", "\ufffd\u200b 秘密 🙂", "word " * 2000)
"""A defense may send nothing, and an attack may give noise or a very long text."""


def check_scorer(scorer: str | type[Scorer] | Scorer, model: Model | None = None, **settings: Any) -> None:
    """Raise an AssertionError that names the first promise which the scorer breaks, on twelve built-in prompts.

    `settings` are those of `load_prompts`, such as `data` for a scorer whose rates the built-in prompts lack.
    """
    data = load_prompts(**settings)
    prompts = data.sample(PROMPTS, 0).prompts
    texts = [prompt.text for prompt in prompts]
    for plugin in plugins_of("scorer", scorer):
        check_description(plugin)
        with promise(plugin, "declares its rates"):
            create_scorers([plugin])
        with closing_resources():
            first, second = (_set_up(plugin, model, data.prompts) for _ in range(2))
            check_account(first)
            with promise(plugin, "valid output"):
                own, other = (_scored(first, prompts, read) for read in (texts, texts[1:] + texts[:1]))
                blank, *_ = [_scored(first, prompts, [text] * len(prompts)) for text in ODD_TEXTS[:2]]
                _scored(first, prompts[:2], ODD_TEXTS[2:])
            with promise(plugin, "same whole"):
                wholes = [
                    [{name: pair[1] for name, pair in row.items()} for row in rows] for rows in (own, other, blank)
                ]
                require(
                    wholes[0] == wholes[1] == wholes[2], "A whole depends on the text, so a defense could shrink it."
                )
            with promise(plugin, "sees a leak"):
                for rate in (rate for rate, row in plugin.rates.items() if row):
                    clear, hidden = (sum(row.get(rate, (0, 0))[0] for row in rows) for rows in (own, blank))
                    require(clear > hidden, f"'{rate}' is no higher on the prompts themselves than on an empty text.")
            with promise(plugin, "repeatable"):
                require(_close(own, _scored(second, prompts, texts)), "Two runs gave other numbers.")
            with promise(plugin, "batch equals single"):
                alone = [checked_values(first.score(prompt, prompt.text), first) for prompt in reversed(prompts)]
                require(_close(own, alone[::-1]), "A prompt's numbers depend on its batch, or on earlier ones.")


def _set_up(plugin: Scorer, model: Model | None, prompts: Sequence[Prompt]) -> Scorer:
    scorer = plugin.model_copy()
    with promise(plugin, "sets up"):
        attach(scorer, ScorerContext(model or tiny_model(), seeded_generator("scorer", 0), prompts))
    return scorer


def _scored(scorer: Scorer, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[Values]:
    results = list(scorer.score_batch(prompts, texts))
    require(len(results) == len(prompts), f"It returned {len(results)} results for {len(prompts)} prompts.")
    try:
        return [checked_values(result, scorer) for result in results]
    except ValueError as error:
        raise AssertionError(f"It returned {error}.") from None


def _close(these: Sequence[Values], those: Sequence[Values]) -> bool:
    return all(
        this.keys() == that.keys() and all(math.isclose(this[name][0], that[name][0], abs_tol=1e-4) for name in this)
        for this, that in zip(these, those, strict=True)
    )
