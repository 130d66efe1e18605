"""What `osnip-bench train` left beside an encryptor. docs/training.md describes the files."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from .._internal.errors import InputError
from ..registry import loading
from .._internal.tensor_files import load_tensors
from .subjects import embedding_defenses


class Validation(BaseModel):
    """A row of the log: the mean training losses since the last one, and the figures on held-out text."""

    model_config = ConfigDict(allow_inf_nan=False)

    step: int
    seconds: float
    loss: float
    utility: float
    privacy: float
    diversity: float
    gate: float
    kl: float
    ppl_ratio: float
    abs_cos: float
    key_distance: float
    top10: float


@dataclass(frozen=True)
class TrainingLog:
    name: str
    model: str
    fingerprint: str
    recipe: str
    polish: float
    openings: float
    tokens: int
    text: str
    """A hash of the training and validation text."""
    train_texts: int
    kept_step: int
    rows: list[Validation]


def load_logs(arguments: Sequence[str]) -> list[TrainingLog]:
    logs = []
    for defense in embedding_defenses(arguments):
        if "checkpoint" not in type(defense).model_fields:
            raise InputError(
                f"The defense '{loading.label(defense)}' has no training log. Give osnip:checkpoint=NAME or FILE."
            )
        name = str(defense.checkpoint)
        logs.append(_read(name, _shipped(type(defense)).get(name) or Path(name).expanduser()))
    return logs


def shipped_encryptors() -> list[str]:
    """Each as an argument of `--defense`."""
    return [f"osnip:checkpoint={name}" for name in _shipped(loading.find("defense", "osnip"))]


def _shipped(defense: type) -> dict[str, Path]:
    folder = Path(inspect.getfile(defense)).with_name("checkpoints")
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def _read(name: str, checkpoint: Path) -> TrainingLog:
    facts = load_tensors(checkpoint)[1]
    try:
        model, recipe, data = facts["model"], facts["recipe"], facts["data"]
        return TrainingLog(
            name=name,
            model=model["name"],
            fingerprint=model["fingerprint"],
            recipe=recipe["recipe"],
            polish=recipe["polish"],
            openings=recipe.get("openings", 0.0),
            tokens=recipe["tokens"],
            text=data["content"],
            train_texts=data["train_texts"],
            kept_step=facts["training"]["kept_step"],
            rows=_rows(checkpoint.with_name(f"{checkpoint.name.removesuffix('.safetensors')}.log.jsonl")),
        )
    except (KeyError, TypeError):
        raise InputError(f"{checkpoint} is not an encryptor from `osnip-bench train --defense osnip`.") from None


def _rows(path: Path) -> list[Validation]:
    try:
        lines = path.read_bytes().rstrip().splitlines()
    except OSError as error:
        raise InputError(f"Cannot read the log {path}: {error.strerror}. Keep it beside its encryptor.") from error
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(Validation.model_validate_json(line))
        except ValidationError as error:
            fault = error.errors()[0]
            what = ": ".join([*map(str, fault["loc"]), fault["msg"]])
            raise InputError(f"Line {number} of {path} is damaged ({what}). Restore the file or train again.") from None
    if not rows:
        raise InputError(f"The log {path} is empty. Restore the file or train again.")
    return rows
