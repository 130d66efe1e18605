"""A frontier's chart as SVG that sits inside the page."""

import io
import re

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from ..plot import COLOURS, Chart, draw, height

_STYLE = {
    "svg.hashsalt": "osnip-bench",  # the same ids every time
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), COLOURS["dim"]),
    "font.size": 9.5,
    "axes.edgecolor": COLOURS["rule"],
}
_WIDTHS = {"wide": 7.6, "narrow": 3.5}
"""In inches. The page shows the one that suits the screen, so that names are never scaled out of legibility."""


def panels(chart: Chart) -> dict[str, Markup]:
    """Draw the chart at each of the widths."""
    with style.context(["default", _STYLE]):
        return {name: _panel(chart, width) for name, width in _WIDTHS.items()}


def _panel(chart: Chart, width: float) -> Markup:
    """The page's content policy forbids inline styles, so each becomes attributes. Text is drawn as outlines."""
    figure, stream = Figure(figsize=(width, height(chart, width)), layout="constrained"), io.StringIO()
    draw(figure, [(figure.subplots(), chart)])
    figure.savefig(
        stream, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = re.sub(r"\A.*?(?=<svg)|<style.*?</style>|<!--.*?-->", "", stream.getvalue(), flags=re.DOTALL)
    svg = re.sub(r'style="([^"]*)"', lambda found: re.sub(r"([\w-]+): ([^;]+);?", r'\1="\2"', found[1]), svg)
    for name, colour in COLOURS.items():
        svg = svg.replace(f'"{colour}"', f'"var(--{name})"')
    return Markup(svg)
