"""A finished figure with its numbers, and the files that it becomes."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from .._internal.printable import printable
from ..report.spreadsheet import spreadsheet_field
from .._internal.storage import atomic_path

Row = dict[str, Any]
DPI = 110
LARGE_PNG = 140_000


@dataclass(frozen=True)
class Analysis:
    figure: Figure
    title: str
    note: str
    findings: list[str]
    tables: Mapping[str, Sequence[Row]]
    """By the name of the file. The first name is the image's too."""
    failed: bool = False
    """A cell failed, and is missing from the figure."""

    def save(self, folder: Path, kind: str = "png") -> list[Path]:
        files = {folder / f"{next(iter(self.tables))}.{kind}": self._png() if kind == "png" else self._pdf()}
        files |= {folder / f"{name}.csv": _csv(rows) for name, rows in self.tables.items()}
        for path, content in files.items():
            with atomic_path(path) as draft:
                draft.write_bytes(content)
        return list(files)

    @property
    def description(self) -> str:
        return printable(" ".join([self.note, *self.findings]))

    def _png(self) -> bytes:
        metadata = {"Title": printable(self.title), "Description": self.description}
        drawn = io.BytesIO()
        self.figure.savefig(drawn, format="png", dpi=DPI, metadata=metadata)
        if len(drawn.getvalue()) <= LARGE_PNG:
            return drawn.getvalue()
        texts, smaller = PngInfo(), io.BytesIO()
        for name, text in metadata.items():
            texts.add_text(name, text)
        Image.open(drawn).convert("RGB").quantize(256).save(smaller, "png", pnginfo=texts, optimize=True)
        return smaller.getvalue()

    def _pdf(self) -> bytes:
        metadata = {"Title": printable(self.title), "Subject": self.description, "CreationDate": None}
        drawn = io.BytesIO()
        self.figure.savefig(drawn, format="pdf", metadata=metadata)
        return drawn.getvalue()


def _csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else spreadsheet_field(value)
