"""Plug-ins as an outsider wrote them for this release. Never edit this file: later releases must run it as it is."""

import re
from typing import ClassVar

from osnip_bench import Attack, Benchmark, Edit, EmbeddingDefense, Index, Measure, Question, Recovery, TextDefense

CAPITALS = {"France": " Paris", "Japan": " Tokyo", "Peru": " Lima", "Egypt": " Cairo", "Italy": " Rome"}


class Blur(EmbeddingDefense):
    """Add noise to each embedding."""

    reads = "token"

    scale: float = 2.0
    """The noise, over the spread of the embedding's coordinates."""

    def perturb(self, embeddings, key):
        return embeddings + self.scale * embeddings.std(-1, keepdim=True) * key.normal_like(embeddings)


class Mask(TextDefense):
    """Replace a random share of the words."""

    reads = "causal"

    share: float = 0.5
    """The share of words that are replaced."""

    def rewrite(self, text, key):
        generator = key.generator()
        words = re.finditer(r"\w+", text)
        return [Edit(word.start(), word.end(), "secret") for word in words if generator.random() < self.share]


class Nearest(Attack):
    """Rank the vocabulary by its cosine with each received vector."""

    access = "table"

    k: int = 10
    """Guesses for each position."""

    def setup(self, context):
        self.index = Index(context.table, "cosine", "auto", context.device)

    def recover(self, view):
        return Recovery(self.index.search(view.embeddings, self.k))


class Capitals(Benchmark):
    """Can the model still tell which capital was asked for?"""

    measures: ClassVar = {"acc": Measure(), "loss": Measure("mean", "number")}

    def samples(self):
        return list(CAPITALS)

    def evaluate(self, client, batch):
        cities = tuple(CAPITALS.values())
        scores = client.score([Question(f"The capital of {country} is", cities) for country in batch])
        values = []
        for country, score in zip(batch, scores, strict=True):
            right = score.log_likelihoods[cities.index(CAPITALS[country])]
            values.append({"acc": right == max(score.log_likelihoods), "loss": -right})
        return values
