"""OSNIP: obfuscated semantic null space injection."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor

from osnip_bench import Checkpoint, Context, EmbeddingDefense, Flag, Key, Model, Options, TrainingJob, file_digest

from .encryptor import KEY_SIZE, Encryptor
from .recipe import Recipe
from .shipped import DEFAULT, defaults, locate
from .trainer import OsnipTrainer

SHIPPED = Path(__file__).parent / "checkpoints"


class Osnip(EmbeddingDefense):
    """A small keyed network turns each embedding nearly orthogonal to itself.

    After section 3 of the OSNIP paper. Its authors released no code, so this is a reconstruction.
    """

    result_version = 1
    reads = "token"
    training_options: ClassVar[type[Options]] = Recipe
    fits_in_parallel: ClassVar[bool] = True

    checkpoint: str = DEFAULT
    """A shipped encryptor, by name, or a file from `osnip-bench train`. chat fits SmolLM2's three Instruct models."""

    _recorded: Path | None = None

    def setup(self, context: Context) -> None:
        self.loaded = Checkpoint.load(self._file(context.model), context.model, "osnip")
        self.encryptor = self.loaded.restore(Encryptor).to(context.device)

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        return self.encryptor(embeddings, embeddings.new_tensor(key.secret_generator().standard_normal(KEY_SIZE)))

    def fit(self, job: TrainingJob) -> dict[str, float]:
        return OsnipTrainer(job, SHIPPED).run()

    def fingerprint(self) -> dict[str, str]:
        return {"checkpoint": file_digest(Checkpoint.locate(self.checkpoint, SHIPPED))}

    def fingerprint_on(self, model: Model) -> dict[str, str]:
        path = self._file(model)
        is_named = path == Checkpoint.locate(self.checkpoint, SHIPPED)
        return self.fingerprint() | ({} if is_named else {"checkpoint": file_digest(path)})

    def as_recorded(self, fingerprint: Mapping[str, str]) -> Self:
        if self.checkpoint == DEFAULT:
            files = (path for path in defaults(SHIPPED) if file_digest(path) == fingerprint.get("checkpoint"))
            self._recorded = next(files, None)
        return self

    def _file(self, model: Model) -> Path:
        return self._recorded or locate(self.checkpoint, SHIPPED, model)

    def variant(self) -> str:
        return f"{self.loaded.facts['recipe']['recipe']} recipe"

    def details(self) -> dict[str, Any]:
        return self.loaded.details()

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        return self.loaded.flags(prompts)
