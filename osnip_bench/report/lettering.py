"""A user's words in a figure, drawn as they are."""

import textwrap
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, get_font

from .._internal.printable import printable


def plain(text: str, wrap: int | None = None) -> str:
    """Escape text for matplotlib, so that `$` starts no formula and what the font lacks shows as its escape."""
    shown = "".join(letter if ord(letter) in _glyphs() else ascii(letter)[1:-1] for letter in printable(text))
    shown = textwrap.fill(shown, wrap, break_on_hyphens=False) if wrap else shown
    if shown.startswith("_"):  # a legend drops such a label
        shown = f" {shown}"
    return shown.replace("$", r"\$")


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties())).get_charmap())
