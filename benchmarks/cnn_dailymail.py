"""Summaries of CNN/DailyMail articles (Hermann et al. 2015, See et al. 2017): Table 3 of the OSNIP paper."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from osnip_bench import Answer, Benchmark, BenchmarkContext, Client, Measure, Model, Split, Value, text_hash

from ._shared.bertscore import BertScore

TEST = Split("abisee/cnn_dailymail", "3.0.0", "test", 11_490)
ARTICLES = 1_000
BEFORE = "Here is a news article.\n\n"
AFTER = "\n\nSummarize the article above in three short sentences.\n\nSummary:"


class CnnDailyMail(Benchmark):
    """Rouge-L and BERTScore of greedy summaries, when the article is protected and the instruction is not.

    A sample is one of 1,000 test articles. An article that does not fit the context keeps its beginning.
    """

    result_version = 1
    measures: ClassVar[Mapping[str, Measure]] = {
        "rouge_l": Measure("mean", "number", relative=True),
        "bertscore": Measure("mean", "number", relative=True),
        "bertscore_rescaled": Measure("mean", "number"),
        "empty": Measure("sum", "count"),
        "truncated": Measure("sum", "count"),
    }
    batch_size = 4

    new_tokens: PositiveInt = 96
    """The most tokens that a summary may have."""
    scorer: str = "FacebookAI/roberta-large"
    """BERTScore's encoder: a BERT or a RoBERTa. Another one needs its own `layer` and `baseline`."""
    layer: PositiveInt = 17
    """The layer of the scorer whose output is compared."""
    baseline: Annotated[float, Field(ge=0, lt=1)] = 0.831
    """The BERTScore of unrelated texts, which `bertscore_rescaled` moves to 0."""

    def datasets(self) -> Sequence[Split]:
        return [TEST]

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | {"scorer": Model(self.scorer, device="cpu").revision}

    def setup(self, context: BenchmarkContext) -> None:
        from rouge_score.rouge_scorer import RougeScorer

        self.rouge = RougeScorer(["rougeL"], use_stemmer=True)
        self.bertscore = BertScore(self.scorer, self.layer, context.device)
        rows = sorted(context.rows(TEST), key=lambda row: (text_hash(row["article"]), row["highlights"]))
        self.articles = [{"article": row["article"], "highlights": row["highlights"]} for row in rows[:ARTICLES]]

    def samples(self) -> list[dict[str, str]]:
        return self.articles

    def evaluate(self, client: Client, batch: Sequence[dict[str, str]]) -> list[dict[str, Value]]:
        answers = client.generate([sample["article"] for sample in batch], self.new_tokens, BEFORE, AFTER)
        return [
            self._score(answer, client.answer_alone(answer.request), sample["highlights"])
            for sample, answer in zip(batch, answers, strict=True)
        ]

    def _score(self, answer: Answer, alone: str | None, reference: str) -> dict[str, Value]:
        summaries = {"": answer.text}
        if alone is not None:  # a local model sees the raw article, so the final summary may owe the server nothing
            summaries |= {"/raw": answer.raw, "/alone": alone}
        f1 = dict(zip(summaries, self.bertscore.f1(list(summaries.values()), reference), strict=True))
        empty = not answer.text.strip()
        return {
            **{f"rouge_l{part}": self._rouge_l(summary, reference) for part, summary in summaries.items()},
            **{f"bertscore{part}": score for part, score in f1.items()},
            # Rescaled, an empty summary's 0 would be near -5, and outweigh dozens of good ones.
            "bertscore_rescaled": 0.0 if empty else (f1[""] - self.baseline) / (1 - self.baseline),
            "empty": float(empty),
            "truncated": float(answer.truncated),
        }

    def _rouge_l(self, summary: str, reference: str) -> float:
        return float(self.rouge.score(reference, summary)["rougeL"].fmeasure)
