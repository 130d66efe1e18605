"""The defenses that attacks and benchmarks are checked against, and the stage that they meet on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from ..keys import Key
from ..model.served import Model
from ..plugins.defense import EmbeddingDefense, TextDefense
from ..runner.stage import Stage
from ..runner.texts import Texts
from ..settings import Settings
from .texts import write_sentences
from .tiny import WORDS

PROMPTS = 4


class Noise(EmbeddingDefense):
    reads = "token"
    strength: float = 0.5
    _calls: int = 0

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        self._calls += 1
        return embeddings + self.strength * self.context.table.std().item() * key.normal_like(embeddings)


class Swaps(TextDefense):
    reads = "causal"
    strength: float = 0.5
    _calls: int = 0

    def rewrite(self, text: str, key: Key) -> str:
        self._calls += 1
        draw = key.generator()
        return " ".join(draw.choice(WORDS) if draw.random() < self.strength else word for word in text.split(" "))


PROBES: dict[str, Any] = {"embedding": Noise, "text": Swaps}


@contextmanager
def staged(model: Model, prompts: str | None = None, **settings: Any) -> Iterator[Stage]:
    """On a few random sentences, or on the lines of `prompts`."""
    with TemporaryDirectory() as folder:
        files = write_sentences(Path(folder), PROMPTS)
        if prompts:
            files["data"].write_text(prompts, encoding="utf-8")
        # An attack with the victim's key may need it to last for the run.
        usual: dict[str, Any] = {"limit": PROMPTS, "save_samples": True, "key_scope": "user"}
        chosen = Settings(**files | usual | settings)
        yield Stage(model, chosen, Texts(chosen), [])
