"""Perplexity on WikiText-2 (Merity et al. 2016): Table 2 of the OSNIP paper."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveInt, model_validator

from osnip_bench import Benchmark, BenchmarkContext, Client, Flag, Measure, Split, Tokens, Value

TEST = Split("Salesforce/wikitext", "wikitext-2-raw-v1", "test", 4_358)


class WikiText(Benchmark):
    """Perplexity of the clean text, when the model reads the protected one.

    A sample is one window of WikiText-2's test split, so --limit counts windows.
    """

    result_version = 1
    measures: ClassVar[Mapping[str, Measure]] = {"ppl": Measure("exp", "number", relative=True)}
    batch_size = 1

    window: Annotated[int, Field(ge=2)] = 512
    """The tokens that the model reads at once. A model with a shorter context gets that."""
    stride: PositiveInt = 256
    """How far the window moves. Only the new tokens are scored."""

    @model_validator(mode="after")
    def _no_gaps(self) -> Self:
        if self.stride >= self.window:
            raise ValueError(f"stride={self.stride} must be below window={self.window}, or tokens go unscored")
        return self

    def datasets(self) -> Sequence[Split]:
        return [TEST]

    def setup(self, context: BenchmarkContext) -> None:
        self.text = "\n\n".join(row["text"] for row in context.rows(TEST))
        self.tokens = context.tokenizer.split(self.text)
        self.size = min(self.window, context.model.context_length - max(1, len(context.tokenizer.prefix)))
        self.step = max(1, self.stride * self.size // self.window)

    def samples(self) -> list[dict[str, Any]]:
        windows, scored_until = [], 1  # nothing comes before the first token
        for start in range(0, len(self.tokens), self.step):
            end = min(start + self.size, len(self.tokens))
            if end <= scored_until:
                break
            text = self.text[self.tokens.spans[start][0] : self.tokens.spans[end - 1][1]]
            windows.append({"start": start, "first": scored_until, "end": end, "text": text})
            scored_until = end
        return windows

    def evaluate(self, client: Client, batch: Sequence[dict[str, Any]]) -> list[dict[str, Value]]:
        results: list[dict[str, Value]] = []
        for window in batch:
            start, end = window["start"], window["end"]
            offset = self.tokens.spans[start][0]
            spans = [(a - offset, b - offset) for a, b in self.tokens.spans[start:end]]
            scores = client.log_probabilities(
                window["text"], Tokens(self.tokens.ids[start:end], spans), window["first"] - start
            )
            results.append({"ppl": (-float(scores.double().sum()), len(scores))})
        return results

    def details(self) -> dict[str, Any]:
        return {"window": self.size, "stride": self.step}

    def flags(self, client: Client) -> list[Flag]:
        if client.reads != "full":
            return []
        return [Flag("reads-ahead", "The defense reads the whole text, so its output can leak the token to predict.")]
