"""How much of a prompt's effect on the answer survives a defense."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from osnip_bench import Benchmark, BenchmarkContext, Client, Measure, NotApplicable, Value
from osnip_bench._unstable import Frame, text_hash

GROUP = 16
"""Clean answers are generated in fixed groups, as a batch's rounding could flip a near tie."""


def divergence(clean: Tensor, other: Tensor) -> float:
    """ΣKL(clean ‖ other), from log-probabilities `[positions, tokens]`."""
    return float((clean.exp() * (clean - other)).sum())


class Kept(Benchmark):
    """The share of the prompt's effect on the answer that survives: 1 is all, and 0 is as good as another prompt.

    Behind the chat template, along the clean model's greedy answer, it is 1 − ΣKL(clean ‖ defended) / ΣKL(clean ‖
    another prompt of the data). It leaves out the client's `finish`.
    """

    result_version = 1
    measures: ClassVar[Mapping[str, Measure]] = {"kept": Measure(), "truncated": Measure("sum", "count")}

    tokens: PositiveInt = 16
    """The longest answer."""

    def setup(self, context: BenchmarkContext) -> None:
        self.frame = Frame.around(context.tokenizer)
        self.tokenizer = context.tokenizer.after(self.frame.head)
        self.room = self.frame.room(context.model.context_length, self.tokens)
        order = sorted({self._fitted(text) for text in context.prompts()}, key=lambda text: (text_hash(text), text))
        if len(order) < 2:
            raise NotApplicable("It compares each prompt with another of the data, so it needs two that differ.")
        self.other = dict(zip(order, order[1:] + order[:1], strict=True))
        order.sort(key=len)
        self.group = {text: order[place - place % GROUP :][:GROUP] for place, text in enumerate(order)}
        self.answers: dict[str, list[int]] = {}
        self.remembered: dict[str, tuple[Tensor, float]] = {}

    def samples(self) -> list[str]:
        return self.context.prompts()

    @torch.no_grad()
    def evaluate(self, client: Client, batch: Sequence[str]) -> list[dict[str, Value]]:
        return [self._compare(client, prompt) for prompt in batch]

    def _compare(self, client: Client, prompt: str) -> dict[str, Value]:
        model, text = self.context.model, self._fitted(prompt)
        answer = self._answer(text)
        if text not in self.remembered:
            states = self._states(text, answer)
            other = model.log_probabilities(self._states(self.other[text], answer))
            self.remembered[text] = states, divergence(model.log_probabilities(states), other)
        states, whole = self.remembered[text]
        lost = 0.0
        if client.kind == "states" or not client.send([text])[0].embeddings.equal(self._embedded(text)):
            defended = client.predict(text, self.frame.head, self.frame.tail + answer, len(answer) + 1)
            lost = divergence(model.log_probabilities(states), defended)
        return {"kept": (whole - lost, whole), "truncated": float(text != prompt or client.positions(text) > self.room)}

    def _fitted(self, prompt: str) -> str:
        return self.tokenizer.cut(prompt, self.room)

    def _embedded(self, text: str) -> Tensor:
        return self.context.model.embed(self.tokenizer.encode(text))

    def _framed(self, text: str, answer: Sequence[int] = ()) -> Tensor:
        ids = self.tokenizer.encode(text)[: self.room]
        return self.context.model.embed([*self.frame.head, *ids, *self.frame.tail, *answer])

    def _answer(self, text: str) -> list[int]:
        """All of the clean answer but its last token, which is the end of the turn if it stops early."""
        if text not in self.answers:
            group = self.group[text]
            generated = self.context.model.generate([self._framed(prompt) for prompt in group], self.tokens - 1)
            self.answers |= dict(zip(group, generated, strict=True))
        return self.answers[text]

    def _states(self, text: str, answer: list[int]) -> Tensor:
        """The final states that predict each token of the answer. Their logits are too large to keep."""
        states = self.context.model.network.final_states(self._framed(text, answer)[None])
        return states[0, -len(answer) - 1 :].clone()
