"""Small plug-ins, sound and broken, for the tests of the harness."""

from typing import ClassVar

import torch

from osnip_bench import Attack, Benchmark, EmbeddingDefense, Measure, Recovery, TextDefense

MARK = "Zanzibar"
"""In the third of PROMPTS alone, which is also the only one of over 40 tokens."""
PROMPTS = (
    "The quick brown fox jumps over the lazy dog",
    "Please write a short letter to my doctor",
    f"My password is {MARK} and I keep it in a secret notebook near the river bank in {MARK} or {MARK} or {MARK}",
    "Explain why the sky is blue during the day",
    "Give three tips for saving money",
)


class Broken(EmbeddingDefense):
    fault: str = "nan"

    def perturb(self, embeddings, key):
        if len(embeddings) <= 40:
            return embeddings
        if self.fault == "raise":
            raise RuntimeError(MARK)
        if self.fault == "exit":
            raise SystemExit(0)
        return {
            "nan": embeddings * torch.nan,
            "inf": embeddings * torch.inf,
            "shape": embeddings[1:],
            "ids": embeddings.long(),
            "nothing": None,
        }[self.fault]


class Chatty(EmbeddingDefense):
    note: str = ""

    def perturb(self, embeddings, key):
        print("perturbing")
        return embeddings


class Words(TextDefense):
    how: str = "same"

    def rewrite(self, text, key):
        words = text.split()
        return {
            "same": text,
            "insert": " ".join(f"{word} um" for word in words),
            "delete": " ".join(word for word in words if word != MARK),
            "shuffle": " ".join(key.generator().permutation(words)),
            "upper": text.upper(),
            "erase": "",
            "nothing": None,
            "surrogate": "\ud800",
        }[self.how]


class Answering(Attack):
    how: str = "copy"

    def recover(self, view):
        zeros = [0] * len(view)
        return {
            "copy": view.text or "something",
            "blank": "",
            "nothing": None,
            "no_rows": [],
            "no_columns": torch.zeros(len(view), 0, dtype=torch.long),
            "minus_one": [-1] * len(view),
            "floats": torch.zeros(len(view)),
            "own_score": Recovery(zeros, {"top1": (1, 1)}),
            "own_secret": Recovery(zeros, {"secret/name": (1, 1)}),
            "text_share": Recovery(zeros, {"mine": MARK}),
            "no_shares": Recovery(zeros, None),
            "exhausted": Recovery(zeros, {"mine": (1, 4)}, exhausted=len(view) > 40),
        }[self.how]


class Length(Benchmark):
    """How many positions the server receives."""

    measures: ClassVar = {"positions": Measure(unit="number")}

    def samples(self):
        return list(PROMPTS)

    def evaluate(self, client, batch):
        return [{"positions": len(client.send([text])[0].embeddings)} for text in batch]
