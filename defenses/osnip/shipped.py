"""Which file a checkpoint's name stands for, on a given model."""

from pathlib import Path

from osnip_bench import Checkpoint, Model

DEFAULT = "chat"


def defaults(shipped: Path) -> list[Path]:
    """List the files for which the default name may stand. Of two for one model, the better comes first."""
    return [
        path for pattern in (DEFAULT, "prose-*", "chat-*") for path in sorted(shipped.glob(f"{pattern}.safetensors"))
    ]


def locate(name: str, shipped: Path, model: Model) -> Path:
    """Return the file of that name. The default name stands for the first of `defaults` that fits the model's table."""
    named = Checkpoint.locate(name, shipped)
    if name != DEFAULT:
        return named
    return next((path for path in defaults(shipped) if Checkpoint.fits(path, model)), named)
