"""A frontier's chart as SVG that sits inside the page."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from ..plot import COLOURS, Chart, charts, draw
from ..tables.frontier import Frontier

_STYLE = {
    "svg.hashsalt": "osnip-bench",  # the same ids every time
    **dict.fromkeys(("axes.labelcolor", "xtick.color", "ytick.color"), COLOURS["dim"]),
    "axes.edgecolor": COLOURS["rule"],
}


@dataclass(frozen=True)
class Plot:
    chart: Chart
    panels: list[Markup]
    """One for each rate, so that a narrow screen can stack them."""


def privacy_plots(frontiers: Sequence[Frontier]) -> list[Plot]:
    with style.context(["default", _STYLE]):
        return [Plot(chart, [_panel(chart, rate) for rate in chart.rates]) for chart in charts(frontiers)]


def _panel(chart: Chart, rate: str) -> Markup:
    """The page's content policy forbids inline styles, so each becomes attributes."""
    figure, stream = Figure(figsize=(4.8, 3.8), layout="constrained"), io.StringIO()
    draw(figure.subplots(), chart, rate)
    figure.savefig(
        stream, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = re.sub(r"\A.*?(?=<svg)|<style.*?</style>", "", stream.getvalue(), flags=re.DOTALL)
    svg = re.sub(r'style="([^"]*)"', lambda found: re.sub(r"([\w-]+): ([^;]+);?", r'\1="\2"', found[1]), svg)
    for name, colour in COLOURS.items():
        svg = svg.replace(f'"{colour}"', f'"var(--{name})"')
    return Markup(svg)
