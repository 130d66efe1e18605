"""How much of a prompt's effect on the answer survives a defense."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from osnip_bench import Benchmark, BenchmarkContext, Client, Measure, NotApplicable, Value
from osnip_bench._unstable import Frame, progress_bar, runs, text_hash

GROUP, GROUP_POSITIONS = 64, 2**14
"""The most prompts in a group, and the most positions once they are padded.

Clean answers are generated in groups that the data alone decides, as a batch's rounding could flip a near tie.
"""


@dataclass(frozen=True)
class Reference:
    """Holds what the clean model makes of one prompt. All defenses are compared with it."""

    answer: list[int]
    """All of the clean answer but its last token, which is the end of the turn if it stops early."""
    states: Tensor
    """The final states that predict each token of the answer. Their logits are too large to keep."""
    whole: float
    """ΣKL(clean ‖ another prompt of the data) along the answer."""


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
    batch_size = 48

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
        # Neighbours in this order share a group, so the other prompt has been read already. It decides the length too.
        ids = {
            text: tokens.ids[: self.room] for text, tokens in zip(order, self.tokenizer.split_all(order), strict=True)
        }
        self.framed = {text: [*self.frame.head, *ids[text], *self.frame.tail] for text in order}
        lengths = [max(len(self.framed[text]), len(self.framed[self.other[text]])) + self.tokens for text in order]
        groups = [order[rows] for rows in runs([max(n, GROUP_POSITIONS // GROUP) for n in lengths], GROUP_POSITIONS)]
        self.group = {text: group for group in map(tuple, groups) for text in group}
        self.references: dict[str, Reference] = {}

    def samples(self) -> list[str]:
        return self.context.prompts()

    @torch.no_grad()
    def evaluate(self, client: Client, batch: Sequence[str]) -> list[dict[str, Value]]:
        texts = [self._fitted(prompt) for prompt in batch]
        self._prepare(texts)
        if client.kind == "states":
            positions, changed = [client.positions(text) for text in texts], texts
        else:
            sent = [message.embeddings for message in client.send(texts)]
            positions = [len(vectors) for vectors in sent]
            changed = [
                text for text, vectors in zip(texts, sent, strict=True) if not vectors.equal(self._embedded(text))
            ]
        lost = self._lost(client, list(dict.fromkeys(changed)))
        results: list[dict[str, Value]] = []
        for prompt, text, count in zip(batch, texts, positions, strict=True):
            whole, is_cut = self.references[text].whole, text != prompt or count > self.room
            results.append({"kept": (whole - lost.get(text, 0.0), whole), "truncated": float(is_cut)})
        return results

    def _lost(self, client: Client, texts: list[str]) -> dict[str, float]:
        """Return ΣKL(clean ‖ defended) for each text."""
        references = [self.references[text] for text in texts]
        tails = [self.frame.tail + reference.answer for reference in references]
        defended = client.predict_each(texts, self.frame.head, tails, [len(found.states) for found in references])
        clean = self.context.model.log_probabilities_each([reference.states for reference in references])
        return dict(zip(texts, map(divergence, clean, defended), strict=True))

    def _prepare(self, texts: Sequence[str]) -> None:
        """Fill in the references of the groups that hold `texts`."""
        groups = dict.fromkeys(self.group[text] for text in texts if text not in self.references)
        with progress_bar("Answering the clean prompts", len(groups)) as advance:
            for group in groups:
                prompts = [self.framed[text] for text in (*group, self.other[group[-1]])]
                inputs, build = ["kept", self.result_version, self.tokens, prompts], partial(self._measure, group)
                found = self.context.model.cached(inputs, build, self.context.prompts_are_public)
                for row, text in enumerate(group):
                    answer, states, whole = (found[f"{part}.{row}"] for part in ("answer", "states", "whole"))
                    self.references[text] = Reference(answer.tolist(), states, float(whole))
                advance(1)

    def _measure(self, group: Sequence[str]) -> dict[str, Tensor]:
        """Generate a group's clean answers, and then follow each after the other prompt. Return tensors by row."""
        model = self.context.model
        texts = list(dict.fromkeys([*group, self.other[group[-1]]]))
        batch = model.batch([model.embed(self.framed[text]) for text in texts], self.tokens)
        clean = batch.generate(model.stop_tokens, len(model.tokenizer))[: len(group)]
        answers = [continuation.ids[: self.tokens - 1] for continuation in clean]
        given = {self.other[text]: answer for text, answer in zip(group, answers, strict=True)}
        followed = dict(zip(texts, batch.follow([model.embed(given.get(text, [])) for text in texts]), strict=True))
        own = model.log_probabilities_each([continuation.states for continuation in clean])
        others = model.log_probabilities_each([followed[self.other[text]] for text in group])
        found = {}
        for row, whole in enumerate(map(divergence, own, others)):
            found[f"answer.{row}"] = torch.tensor(answers[row], dtype=torch.long)
            found[f"states.{row}"] = clean[row].states.cpu()
            found[f"whole.{row}"] = torch.tensor(whole, dtype=torch.float64)
        return found

    def _fitted(self, prompt: str) -> str:
        return self.tokenizer.cut(prompt, self.room)

    def _embedded(self, text: str) -> Tensor:
        return self.context.model.embed(self.tokenizer.encode(text))
