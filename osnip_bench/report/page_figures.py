"""PNG files, made ready to sit inside the page."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from .._internal.errors import InputError


@dataclass(frozen=True)
class Figure:
    title: str
    description: str
    source: str
    """A data URI."""
    size: tuple[int, int]


def read_figure(path: Path) -> Figure:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the figure {path}: {error.strerror}.") from error
    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            image.load()
            notes, size = image.info, image.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"The figure {path} is not a whole PNG file. Make it with `osnip-bench analyze`.") from error
    source = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    return Figure(str(notes.get("Title") or path.name), str(notes.get("Description", "")), source, size)
