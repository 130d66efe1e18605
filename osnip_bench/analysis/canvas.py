"""The look that all figures share. Nothing here touches pyplot."""

import textwrap
from functools import cache

from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FuncFormatter, NullFormatter

from .._internal.printable import printable

# Okabe and Ito's colours, which the colour-blind can tell apart. Markers repeat the distinction in grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX"
GREY = "#666666"


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def canvas(title: str, note: str, width: float, height: float) -> Figure:
    """An empty figure, in inches, with its title above and a note on its method below."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(plain(title, int(width * 10.5)), fontsize=12)
    figure.supxlabel(plain(note, int(width * 14.5)), fontsize=9, color=GREY)
    return figure


def plain(text: str, wrap: int | None = None) -> str:
    """Text that matplotlib draws as it is: `$` starts no formula, and what the font lacks shows as its escape."""
    shown = "".join(each if ord(each) in _glyphs() else ascii(each)[1:-1] for each in printable(text))
    shown = textwrap.fill(shown, wrap, break_on_hyphens=False) if wrap else shown
    return (" " * shown.startswith("_") + shown).replace("$", r"\$")  # a legend drops a label that begins with _


def decimal_ticks(axis: Axis, percent: bool = False) -> None:
    """0.01 or 1% on a logarithmic axis, in place of powers of ten."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%" if percent else f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties())).get_charmap())
