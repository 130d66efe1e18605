"""Each check fails on a plug-in that breaks its promise, and on nothing less."""

import re
from typing import Any, ClassVar

import numpy as np
import pytest
import torch

from osnip_bench import Attack, Benchmark, Edit, EmbeddingDefense, Measure, NotApplicable, TextDefense
from osnip_bench.testing import check_attack, check_benchmark, check_defense, tiny_model

ENTROPY = np.random.default_rng(0)


class Vectors(EmbeddingDefense):
    """Sound."""

    reads = "token"

    def perturb(self, embeddings, key):
        return embeddings + key.normal_like(embeddings)


class Text(TextDefense):
    """Sound."""

    reads = "causal"

    def rewrite(self, text, key):
        return text.upper()


class Nearest(Attack):
    """Sound."""

    def recover(self, view):
        return torch.cdist(view.embeddings, self.context.table).argmin(1)


class Size(Benchmark):
    """Sound."""

    measures: ClassVar = {"size": Measure()}

    def samples(self):
        return [["one"], ["two words"], ["and three more"]]

    def evaluate(self, client, batch):
        return [{"size": float(sent.embeddings.sum())} for sent in client.send([sample[0] for sample in batch])]


class BareOption(Vectors):
    """Its option has no help."""

    scale: float = 1


class OddOption(Vectors):
    """JSON cannot hold its option."""

    scale: Any = object()
    """Anything."""


def but(base, **changes):
    return type("Broken", (base,), {"__doc__": "Broken.", "__module__": __name__, **changes})


def decline(*_):
    raise NotApplicable("Never.")


def spoil(self, context):
    context.table.add_(1)


def grow(self, client, batch):
    batch[0].append("more")
    return Size.evaluate(self, client, batch)


CHECKS = {Vectors: check_defense, Text: check_defense, Nearest: check_attack, Size: check_benchmark}
BROKEN = [
    ("documented", but(Vectors, __doc__=None)),
    ("documented.*scale", BareOption),
    ("recordable", OddOption),
    ("recordable", but(Vectors, details=lambda self: {"table": object()})),
    ("valid output.*shape", but(Vectors, perturb=lambda self, x, key: x[1:])),
    ("valid output.*NaN", but(Vectors, perturb=lambda self, x, key: x / 0)),
    ("valid output.*overlap", but(Text, rewrite=lambda self, text, key: [Edit(0, 3, ""), Edit(1, 4, "")])),
    ("valid output.*division by zero", but(Text, rewrite=lambda self, text, key: 1 / 0)),
    ("repeatable", but(Vectors, perturb=lambda self, x, key: x + ENTROPY.random())),
    ("batch equals single", but(Vectors, perturb_batch=lambda self, xs, keys: [x * len(xs) for x in xs])),
    ("batch equals single", but(Text, rewrite_batch=lambda self, texts, keys: list(texts))),
    ("input untouched", but(Vectors, perturb=lambda self, x, key: x.mul_(2))),
    ("input untouched.*table", but(Vectors, setup=spoil)),
    ("`reads` is truthful", but(Vectors, perturb=lambda self, x, key: x.cumsum(0))),
    ("`reads` is truthful", but(Vectors, reads="causal", perturb=lambda self, x, key: x - x.mean(0))),
    ("`reads` is truthful", but(Text, rewrite=lambda self, text, key: text.upper() if "Zork" in text else text)),
    ("`reads` is truthful", but(Vectors, reads="word")),
    ("odd texts", but(Text, rewrite=lambda self, text, key: text.encode("ascii").decode())),
    ("odd texts.*empty", but(Text, rewrite=lambda self, text, key: text or "nothing")),
    ("odd texts.*long", but(Text, rewrite=lambda self, text, key: text[:200])),
    ("finishes any answer", but(Text, finish=lambda self, answer, request: answer.split()[0])),
    ("declares itself", but(Nearest, kinds=("vectors",))),
    ("valid output.*outside", but(Nearest, recover=lambda self, view: [10**6] * len(view))),
    ("valid output.*Declare access", but(Nearest, setup=lambda self, context: context.model)),
    ("valid output.*Declare access", but(Nearest, recover=lambda self, view: self.context.defend([], []))),
    ("repeatable", but(Nearest, recover=lambda self, view: ENTROPY.integers(500, size=len(view)))),
    ("batch equals single", but(Nearest, recover_batch=lambda self, views: [[5] * len(view) for view in views])),
    ("recovers undefended text", but(Nearest, recover=lambda self, view: [5] * len(view))),
    ("odd texts", but(Nearest, recover=lambda self, view: Nearest.recover(self, view) + 0 * len(view.embeddings[1]))),
    ("applies to something", but(Nearest, setup=decline)),
    ("valid samples", but(Size, samples=lambda self: [])),
    ("valid samples", but(Size, samples=lambda self: [object()])),
    ("valid output.*finite", but(Size, evaluate=lambda self, client, batch: [{"size": np.nan}] * len(batch))),
    ("valid output.*'other'", but(Size, measures={"other": Measure()})),
    ("goes through the defense", but(Size, evaluate=lambda self, client, batch: [{"size": 1}] * len(batch))),
    ("input untouched", but(Size, evaluate=grow)),
    ("repeatable.*samples", but(Size, samples=lambda self: [[str(ENTROPY.random())]])),
    ("repeatable.*numbers", but(Size, evaluate=lambda s, c, b: [{"size": ENTROPY.random()} for _ in c.send(b[0] * 3)])),
    ("batch equals single", but(Size, evaluate=lambda s, c, b: [{"size": len(b)} for _ in c.send(b[0] * len(b))])),
    ("applies to something", but(Size, evaluate=decline)),
]


@pytest.mark.parametrize("sound", CHECKS)
def test_a_sound_plug_in_passes_as_a_class_and_as_an_instance(sound):
    instance = sound()
    CHECKS[sound](sound)
    CHECKS[sound](instance)
    assert not hasattr(instance, "context")


@pytest.mark.parametrize(("promise", "broken"), BROKEN, ids=[re.sub(r"\W+", "-", promise) for promise, _ in BROKEN])
def test_a_broken_promise_is_named(promise, broken):
    table = tiny_model().table.clone()
    with pytest.raises(AssertionError, match=f"^'{broken.__name__}' breaks the promise \"{promise}"):
        CHECKS[broken.__base__](broken)
    assert tiny_model().table.equal(table)


@pytest.mark.parametrize(("defense", "claim"), [("none", True), ("gaussian", False)])
def test_a_false_claim_about_the_key_is_caught(defense, claim):
    with pytest.raises(AssertionError, match="its key"):
        check_defense(defense, uses_key=claim)
