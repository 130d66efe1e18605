"""Toy defenses that the attacks which know the defense must break, or must not."""

import re
import tempfile
from pathlib import Path

import numpy as np
import tiny
import torch
from torch.nn.functional import normalize

from osnip_bench import Edit, EmbeddingDefense, TextDefense, run
from osnip_bench.testing.probes import write_sentences
from osnip_bench.testing.tiny import WORDS


class Rotation(EmbeddingDefense):
    keyed: bool = False

    def perturb(self, embeddings, key):
        assert len(embeddings) <= 64, "it reads the full prompt, so it takes only sequences of a prompt's size"
        generator = key.secret_generator() if self.keyed else np.random.default_rng(0)
        return embeddings @ embeddings.new_tensor(np.linalg.qr(generator.normal(size=(tiny.WIDTH, tiny.WIDTH)))[0])


class PureNoise(EmbeddingDefense):
    def perturb(self, embeddings, key):
        return normalize(key.normal_like(embeddings), dim=-1)


class RandomWords(TextDefense):
    def rewrite(self, text, key):
        return "".join(f" {word}" for word in key.generator().choice(WORDS, len(text.split())))


class SomeRandomWords(TextDefense):
    def rewrite(self, text, key):
        generator = key.generator()
        chosen = [word for word in re.finditer(r"\w+", text) if generator.random() < 0.4]
        return [Edit(*word.span(), str(generator.choice(WORDS))) for word in chosen]


def attacked(model, defense, attacks, words=WORDS, **settings):
    """The records of the control and then of the defense, on random sentences. The attacker has 200 others."""
    with tempfile.TemporaryDirectory() as folder:
        settings |= write_sentences(Path(folder), 16, words)
        state = torch.get_rng_state()
        records = run(defense, attacks, model=model, out=None, **settings)
    assert torch.equal(state, torch.get_rng_state())
    return records


def at_the_floor(record):
    return record.value("top1") <= record.metrics["top1"].floor + 0.03
