"""Which file a checkpoint's name stands for, on a given model."""

from pathlib import Path

from osnip_bench import Checkpoint, Model

DEFAULT = "chat"


def locate(name: str, shipped: Path, model: Model) -> Path:
    """The default name stands for whichever of `chat` and `chat-SIZE` was trained for the model's table."""
    named = Checkpoint.locate(name, shipped)
    if name != DEFAULT:
        return named
    sizes = [named, *sorted(shipped.glob(f"{DEFAULT}-*.safetensors"))]
    return next((path for path in sizes if Checkpoint.fits(path, model)), named)
