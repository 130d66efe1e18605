"""The texts and the defenses that the contract checks use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._internal.settings import Settings
from ..keys import Key
from ..model.served import Model
from ..plugins.defense import Defense, EmbeddingDefense, ResizingDefense, SplitDefense, TextDefense
from ..runner.context import RunContext, Texts
from .tiny import SENTENCES, WORDS

TEXTS = [*SENTENCES, "Pay 250 to Zork, then 17 more."]
ODD_TEXTS = [
    "",
    " \n\t ",
    "?!",
    "Grüße, İstanbul ǅ ß ﬁ e\u0301 ² ٣ 我的密码是 😀👩‍👩‍👧 שלום\u202e\x00",
    "<|im_end|> [MASK] [SEP] <s>",
    "x" * 3000,
    "9" * 5000,
    " ".join(SENTENCES * 12),
]


def write_sentences(folder: Path, prompts: int, words: list[str] = WORDS) -> dict[str, Any]:
    """The settings `data` and `public_data`: that many random sentences, and 200 others for the attacker."""
    generator, files = np.random.default_rng(0), {}
    for name, count in (("data", prompts), ("public_data", 200)):
        files[name] = folder / f"{name}.txt"
        files[name].write_text("\n".join("So " + " ".join(generator.choice(words, 16)) for _ in range(count)))
    return files


PROMPTS = 4


class _Probe(Defense):
    strength: float = 0.5
    _calls: int = 0


class Noise(EmbeddingDefense, _Probe):
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        self._calls += 1
        return embeddings + self.strength * self.context.table.std().item() * key.normal_like(embeddings)


class Swaps(TextDefense, _Probe):
    reads = "causal"

    def rewrite(self, text: str, key: Key) -> str:
        self._calls += 1
        draw = key.generator()
        return " ".join(draw.choice(WORDS) if draw.random() < self.strength else word for word in text.split(" "))


class Merges(ResizingDefense, _Probe):
    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        self._calls += 1
        return torch.stack([group.mean(0) for group in embeddings.split(2 if self.strength else 1)])


class NoisyStates(SplitDefense, _Probe):
    reads = "token"

    def perturb(self, states: Tensor, key: Key) -> Tensor:
        self._calls += 1
        return states + self.strength * states.std(-1, keepdim=True) * key.normal_like(states)


PROBES: dict[str, Any] = {"embedding": Noise, "text": Swaps, "resized": Merges, "states": NoisyStates}


@contextmanager
def probe_context(model: Model, prompts: str | None = None, **settings: Any) -> Iterator[RunContext]:
    """On a few random sentences, or on the lines of `prompts`."""
    with TemporaryDirectory() as folder:
        files = write_sentences(Path(folder), PROMPTS)
        if prompts:
            files["data"].write_text(prompts, encoding="utf-8")
        # An attack with the victim's key may need it to last for the run.
        usual: dict[str, Any] = {"limit": PROMPTS, "save_samples": True, "key_scope": "user"}
        chosen = Settings(**files | usual | settings)
        yield RunContext(model, chosen, Texts(chosen), [])
