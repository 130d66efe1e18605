"""Summaries of CNN/DailyMail articles (Hermann et al. 2015, See et al. 2017): Table 3 of the OSNIP paper.

BERTScore (Zhang et al. 2020) is F1 with no idf weights.

The bert-score package crashes on an empty text under transformers 5, so the tests alone use it.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from osnip_bench import Answer, Benchmark, BenchmarkContext, Client, InputError, Measure, Model, Split, Value
from osnip_bench._unstable import text_hash

ARCHITECTURES = ("bert", "roberta", "xlm-roberta")


class BertScore:
    """Compares texts by the output of one layer of an encoder, whose weights load on first use."""

    def __init__(self, name: str, layer: int, device: str | torch.device = "cpu") -> None:
        self.model, self.layer = Model(name, device, "float32"), layer
        if (found := self.model.config.model_type) not in ARCHITECTURES:
            raise InputError(f"The scorer {name} is of type {found}. Give one of type {', '.join(ARCHITECTURES)}.")
        if not 1 <= layer <= self.model.layers:
            raise InputError(f"The scorer {name} has no layer {layer}. Give a layer from 1 to {self.model.layers}.")

    def f1(self, candidates: Sequence[str], reference: str) -> list[float]:
        """The score of each candidate. It is 0 if either text is empty. An over-long text keeps its beginning."""
        wanted = self._states(reference)
        scores = {candidate: _match(self._states(candidate), wanted) for candidate in set(candidates)}
        return [scores[candidate] for candidate in candidates]

    @cached_property
    def _encoder(self) -> Any:
        network = self.model.load("AutoModel")
        network.encoder.layer = network.encoder.layer[: self.layer]
        return network

    @torch.no_grad()
    def _states(self, text: str) -> Tensor | None:
        """Unit vectors `[tokens + 2, width]`, with the opening and the closing token. None for an empty text."""
        tokenizer = self.model.tokenizer
        # bert-score asks RoBERTa's tokenizer for a leading space, which transformers 5 ignores. This does the same.
        if not (ids := tokenizer.encode(text.strip())):
            return None
        unused = getattr(self._encoder.embeddings, "padding_idx", -1) + 1  # RoBERTa's positions start after this
        ids = [tokenizer.hf.cls_token_id, *ids[: self.model.context_length - unused - 2], tokenizer.hf.sep_token_id]
        states = self._encoder(input_ids=torch.tensor([ids], device=self.model.device)).last_hidden_state[0]
        return torch.nn.functional.normalize(states, dim=-1)


def _match(candidate: Tensor | None, reference: Tensor | None) -> float:
    """Each token takes its nearest in the other text. The opening and closing tokens can be taken, but take none."""
    if candidate is None or reference is None:
        return 0.0
    cosines = candidate @ reference.T
    precision, recall = cosines[1:-1].amax(dim=1).mean(), cosines[:, 1:-1].amax(dim=0).mean()
    return float(2 * precision * recall / (precision + recall))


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
