"""The server sees the answer too."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import torch
from pydantic import Field

from osnip_bench import Attack, AttackContext, NotApplicable, Recovery, View
from osnip_bench._unstable import Frame

EXAMPLES = ("Heron zq[Omar sold 37 kites. Why?\n\nTell me]\n", "Maple vx[blue of rent, Vance the.\nif 9 sing]\n")
BEFORE, AFTER = "Walrus kj[", "]\n"
"""A pattern to continue, in which each line comes twice. Without a rare label to mark where a line begins, a small
model starts its copy in the middle."""


class Echo(Attack):
    """Have the served model repeat what it received, or just answer it, and read what it writes.

    A defense that keeps the answer useful must let the model understand the prompt.
    """

    result_version = 1
    access = "weights"
    kinds = ("embedding", "text", "resized")

    request: Literal["repeat", "none"] = "repeat"
    """repeat sets what was received in a pattern of copied texts. none takes the answer that the user would get."""
    budget: Annotated[float, Field(gt=0, le=2)] = 2.0
    """Tokens to generate for each received one. No more than two are scored."""

    def setup(self, context: AttackContext) -> None:
        tokenizer = context.tokenizer
        if self.request == "repeat":
            shown = "".join(2 * line for line in EXAMPLES)
            self.frame = Frame(tokenizer.prefix + tokenizer.encode(shown + BEFORE), tokenizer.encode(AFTER + BEFORE))
        else:
            self.frame = Frame.around(tokenizer)
        self.room = context.model.context_length - len(self.frame.head) - len(self.frame.tail)
        if self.room < 2:
            raise NotApplicable(f"Its request fills the model's context of {context.model.context_length} tokens.")

    def recover_batch(self, views: Sequence[View]) -> Sequence[Recovery]:
        # A batch runs for as long as its longest prompt needs, so one that the context cuts short goes alone.
        fitting = [index for index, view in enumerate(views) if len(view) + self._wanted(view) <= self.room]
        found = dict(zip(fitting, self._echo([views[index] for index in fitting]), strict=True)) if fitting else {}
        return [found.get(index) or self._echo([view])[0] for index, view in enumerate(views)]

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(budget=1), cls(request="none", budget=1)]

    def strong(self) -> Self:
        return self.model_copy(update={"budget": 2.0})

    def work(self) -> float:
        # On the default model a pass is 5 searches. The frame doubles what is read; writing runs at a fifth of
        # that speed, and waits for the batch's longest prompt.
        return 15.0 + 40.0 * self.budget

    def _wanted(self, view: View) -> int:
        return math.ceil(self.budget * len(view))

    def _echo(self, views: Sequence[View]) -> list[Recovery]:
        model = self.context.model
        head, tail = model.embed(self.frame.head), model.embed(self.frame.tail)
        # A prompt that leaves no room for its copy keeps its beginning.
        shown = [view.embeddings[: self.room - min(self._wanted(view), len(view), self.room // 2)] for view in views]
        budgets = [min(self._wanted(view), self.room - len(part)) for view, part in zip(views, shown, strict=True)]
        answers = model.generate([torch.cat([head, part, tail]) for part in shown], max(budgets))
        return [
            Recovery(
                model.tokenizer.decode(ids[:budget], skip_special=True),
                exhausted=len(part) < len(view) or budget <= min(len(ids), len(view) - 1),
            )
            for view, part, budget, ids in zip(views, shown, budgets, answers, strict=True)
        ]
