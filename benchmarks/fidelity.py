"""How closely the model's predictions through a defense follow its predictions without one."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from osnip_bench import Benchmark, BenchmarkContext, Client, Measure, Value
from osnip_bench._unstable import Frame, seeded_generator


class Fidelity(Benchmark):
    """Top-1 agreement with the clean model, and KL from it, along its greedy continuation of each attack prompt.

    The prompt is protected and the continuation is not. A prompt that does not fit the context keeps its beginning.
    """

    result_version = 2
    measures: ClassVar[Mapping[str, Measure]] = {
        "agreement": Measure("mean", "rate"),
        "kl": Measure("mean", "number"),
        "truncated": Measure("sum", "count"),
    }

    tokens: PositiveInt = 16
    """The length of the continuation. It runs past an end of text, so that all prompts weigh the same."""

    def setup(self, context: BenchmarkContext) -> None:
        self.room = Frame(context.tokenizer.prefix, []).room(context.model.context_length, self.tokens)
        self.floors: dict[str, float] = {}
        self.remembered: dict[str, tuple[list[int], Tensor]] = {}

    def samples(self) -> list[str]:
        return self.context.prompts()

    @torch.no_grad()
    def evaluate(self, client: Client, batch: Sequence[str]) -> list[dict[str, Value]]:
        # One prompt at a time: the rounding of a padded batch could flip a near tie, and the continuation with it.
        return [self._compare(client, prompt) for prompt in batch]

    def _compare(self, client: Client, prompt: str) -> dict[str, Value]:
        kept = self.context.tokenizer.cut(prompt, self.room)
        continuation, states = self._clean(kept)
        clean = self.context.model.log_probabilities(states)
        defended = client.predict(kept, self.context.tokenizer.prefix, continuation[:-1], self.tokens)
        return {
            "agreement": float((clean.argmax(-1) == defended.argmax(-1)).double().mean()),
            "agreement/floor": self._floor(kept, continuation, clean),
            "kl": float((clean.exp() * (clean - defended)).sum(-1).mean()),
            "truncated": float(kept != prompt or client.positions(kept) > self.room),
        }

    def _floor(self, prompt: str, continuation: list[int], clean: Tensor) -> float:
        """The agreement with random tokens for the prompt. Much of a continuation follows from itself."""
        if prompt not in self.floors:
            model = self.context.model
            ids = seeded_generator("floor", prompt).integers(len(model.table), size=len(model.tokenizer.encode(prompt)))
            blind = model.log_probabilities(self._states(self._opened(model.embed(ids)), continuation))
            self.floors[prompt] = float((clean.argmax(-1) == blind.argmax(-1)).double().mean())
        return self.floors[prompt]

    def _clean(self, prompt: str) -> tuple[list[int], Tensor]:
        """The continuation, and the states `[tokens, width]` that predict it. Its logits are too large to keep."""
        if prompt not in self.remembered:
            model = self.context.model
            opened = self._opened(model.embed(model.tokenizer.encode(prompt)))
            (continuation,) = model.generate([opened], self.tokens, stop=False)
            self.remembered[prompt] = continuation, self._states(opened, continuation)
        return self.remembered[prompt]

    def _opened(self, prompt: Tensor) -> Tensor:
        """The BOS and what fits of `prompt` `[positions, width]`. With neither, an end of text stands in."""
        model = self.context.model
        opened = torch.cat([model.embed(model.tokenizer.prefix), prompt[: self.room]])
        return opened if len(opened) else model.embed(model.tokenizer.opening)

    def _states(self, opened: Tensor, continuation: list[int]) -> Tensor:
        """The final states `[tokens, width]` that predict each token of the continuation."""
        model = self.context.model
        inputs = torch.cat([opened, model.embed(continuation[:-1])])
        return model.network.final_states(inputs[None])[0, -self.tokens :].to("cpu", copy=True)
