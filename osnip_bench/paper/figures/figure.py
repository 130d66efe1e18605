"""The style that all figures share, and saving one as an image with its CSV files. Nothing here uses pyplot."""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from matplotlib.transforms import ScaledTranslation
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..._internal.printable import printable
from ..._internal.storage import atomic_path
from ...report.formats.files import spreadsheet_field
from ...report.html.page import SHOWS_PROMPT
from ...report.lettering import plain

# Okabe and Ito's colours, which the colour-blind can tell apart. Markers repeat the distinction in grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX"
GREY = "#666666"
Row = dict[str, Any]
Size = tuple[float, float]
"""A width and a height in inches."""
COLUMN, PAGE = 3.25, 6.75
"""The widths of one column and of both in a two-column paper, in inches."""
_BARE_STYLE: dict[Any, Any] = {
    "font.size": 8.5,  # at which "small" is 7 points
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), "small"),
    "legend.handlelength": 1.5,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.3,
}
DPI, PRINT_DPI = 110, 300
LARGE_PNG = 140_000


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def style(bare: bool) -> AbstractContextManager[None]:
    """Apply the settings to draw and save under. Publishers refuse the Type 3 fonts that a PDF gets by default."""
    settings: dict[Any, Any] = {"pdf.fonttype": 42}
    return rc_context(settings | _BARE_STYLE if bare else settings)


def canvas(title: str, note: str, size: Size, bare_size: Size | None = None) -> Figure:
    """Make an empty figure, with a title above and a note on the method below. `bare_size` leaves out both."""
    figure = Figure(figsize=bare_size or size, layout="constrained")
    if bare_size is None:
        figure.suptitle(plain(title, int(size[0] * 10.5)), fontsize=12)
        figure.supxlabel(plain(note, int(size[0] * 14.5)), fontsize=9, color=GREY)
    return figure


def legend_below(axes: Axes, columns: int = 1, **arguments: Any) -> None:
    """Put the legend under the axis's title, at a distance in points, which suits a panel of any height."""
    below = axes.transAxes + ScaledTranslation(0, -3.1 * rcParams["font.size"] / 72, axes.figure.dpi_scale_trans)
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    axes.legend(fontsize="small", ncols=columns, frameon=False, **place, **arguments)


def decimal_ticks(axis: Axis, percent: bool = False) -> None:
    """Label a logarithmic axis as in 0.01 or 1%, in place of powers of ten."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%" if percent else f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


@dataclass(frozen=True)
class Analysis:
    """An analysis is a finished figure with its numbers."""

    figure: Figure
    title: str
    note: str
    findings: list[str]
    tables: Mapping[str, Sequence[Row]]
    """By the name of the file. The first name is the image's too."""
    failed: bool = False
    """A cell failed, and is missing from the figure."""
    shows_prompt: bool = False
    """It shows a text of the user's, so a page embeds it only on request."""

    def save(
        self, folder: Path, kinds: Sequence[str] = ("png",), bare: bool = False, private: bool = False
    ) -> list[Path]:
        stem = next(iter(self.tables))
        files = {folder / f"{stem}.{kind}": self._png(bare) if kind == "png" else self._pdf() for kind in kinds}
        files |= {folder / f"{name}.csv": _csv(rows) for name, rows in self.tables.items()}
        for path, content in files.items():
            with atomic_path(path, private) as draft:
                draft.write_bytes(content)
        return list(files)

    @property
    def description(self) -> str:
        return printable(" ".join([self.note, *self.findings]))

    def _png(self, bare: bool) -> bytes:
        metadata = {"Title": printable(self.title), "Description": self.description}
        if self.shows_prompt:
            metadata["Warning"] = SHOWS_PROMPT
        drawn = io.BytesIO()
        self.figure.savefig(drawn, format="png", dpi=PRINT_DPI if bare else DPI, metadata=metadata)
        if bare or len(drawn.getvalue()) <= LARGE_PNG:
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
