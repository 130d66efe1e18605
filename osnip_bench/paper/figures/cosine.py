"""An attack's success against the cosine between an embedding and what is sent: Figure 6 of the OSNIP paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from ..._internal.errors import OsnipBenchError
from ...api import run
from ...model.served import Model
from ...records.schema import Record
from ...registry.loading import label
from ...report.lettering import plain
from ...report.tables.notes import data_notes, setting, status_notes
from ...report.tables.table import interval_columns
from .defenses import embedding_defenses
from .figure import COLUMN, GREY, Analysis, Row, canvas, colour, legend_below, marker

_METRICS = {"top1": "tokens recovered (top-1)", "leaked": "content words leaked"}
_NOTE = (
    "Lines: each embedding is turned in a random direction to that cosine, and keeps its length; at 1 there is no "
    "defense. Bars are 95% intervals over the prompts."
)


@dataclass(frozen=True)
class Sweep:
    records: list[Record]
    noise: set[str]
    """The labels of the defenses that make up the curves."""
    defenses: list[str]
    """The labels of those that are drawn as points."""

    def cells(self, defenses: Sequence[str] | set[str], attack: str, metric: str) -> list[Record]:
        """List the records that measured `metric`, by rising cosine."""
        named = (cell for cell in self.records if cell.labels.defense in defenses and cell.labels.task == attack)
        return sorted((cell for cell in named if cell.value(metric) is not None), key=_cosine)


def measure(
    defenses: Sequence[str], attacks: Sequence[str], cosines: str, model: str | Path | Model, **settings: Any
) -> Sweep:
    """Attack noise at each of `cosines`, which are joined by +, and the defenses.

    `settings` are those of `run`, which stores the cells and reuses them.
    """
    noise, given = embedding_defenses(["none", f"gaussian:cosine={cosines}"]), embedding_defenses(defenses)
    records = run([*noise, *given], list(attacks), model=model, **settings)
    if not any(record.metrics for record in records):
        raise OsnipBenchError(" ".join(["No cell gave a result to draw.", *status_notes(records)]))
    return Sweep(records, set(map(label, noise)), list(map(label, given)))


def present(sweep: Sweep, bare: bool = False) -> Analysis:
    records = sweep.records
    attacks = list(dict.fromkeys(record.labels.task for record in records))
    title = f"ASR against cosine, measured on {setting(records, 'prompt')}"
    note = " ".join([_NOTE, *data_notes(records), *status_notes(records)])
    figure = canvas(title, note, (12, 5.6), (COLUMN, 4.3 + 0.13 * len([*attacks, *sweep.defenses])) if bare else None)
    panels = figure.subplots(len(_METRICS), 1) if bare else figure.subplots(1, len(_METRICS))
    for axes, (metric, name) in zip(panels, _METRICS.items(), strict=True):
        for number, attack in enumerate(attacks):
            _draw(axes, sweep, attack, metric, colour(number))
        floors = [record.metrics[metric].floor for record in records if metric in record.metrics]
        if floors and floors[0] is not None:
            axes.axhline(floors[0], color=GREY, linestyle=":", linewidth=1)
        axes.set(xlabel="mean cosine of embedding and sent vector", ylabel=name, ylim=(-0.03, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    key = [Line2D([], [], color=colour(n), label=plain(f"{name}, on noise", 45)) for n, name in enumerate(attacks)]
    key.append(Line2D([], [], color=GREY, linestyle=":", label="guessing frequent tokens"))
    key += [
        Line2D([], [], color="black", marker=marker(1 + n), fillstyle="none", linestyle="", label=plain(name, 45))
        for n, name in enumerate(sweep.defenses)
    ]
    if bare:
        legend_below(panels[-1], handles=key)
    else:
        panels[-1].legend(handles=key, fontsize="small", loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    findings = [line for defense in sweep.defenses for attack in attacks for line in _finding(sweep, defense, attack)]
    findings += dict.fromkeys(f"{cell.labels.defense}: {flag.message}" for cell in records for flag in cell.flags)
    rows = [_row(record, record.labels.defense in sweep.noise) for record in records]
    failed = any(record.status == "failed" for record in records)
    return Analysis(figure, title, note, findings + status_notes(records), {"cosine": rows}, failed)


def _cosine(record: Record) -> float:
    cosine = record.value("cosine")
    assert cosine is not None
    return cosine


def _columns(cells: Sequence[Record], metric: str) -> np.ndarray:
    """Return the cosine, the value and the ends of its interval, as `[4, cells]`."""
    rows = [(_cosine(cell), (found := cell.metrics[metric]).value, found.low, found.high) for cell in cells]
    return np.array(rows, dtype=float).reshape(-1, 4).T


def _draw(axes: Axes, sweep: Sweep, attack: str, metric: str, shade: str) -> None:
    x, y, low, high = _columns(sweep.cells(sweep.noise, attack, metric), metric)
    axes.plot(x, y, color=shade, marker="o", markersize=3)
    axes.vlines(x, low, high, color=shade, alpha=0.35, linewidth=3)
    for number, defense in enumerate(sweep.defenses):
        x, y, low, high = _columns(sweep.cells([defense], attack, metric), metric)
        axes.vlines(x, low, high, color=shade)
        axes.plot(x, y, color=shade, marker=marker(1 + number), markersize=8, markeredgecolor="black", linestyle="")


def _finding(sweep: Sweep, defense: str, attack: str) -> list[str]:
    metric = "top1" if sweep.cells([defense], attack, "top1") else "leaked"
    cells, curve = sweep.cells([defense], attack, metric), sweep.cells(sweep.noise, attack, metric)
    if not (cells and curve):
        return []
    cell = cells[0]
    nearest = min(curve, key=lambda other: abs(_cosine(other) - _cosine(cell)))
    return [
        f"{attack}, {_METRICS[metric]}: {cell.value(metric):.1%} under {defense} at cosine {_cosine(cell):.2f}, and "
        f"{nearest.value(metric):.1%} under noise at {_cosine(nearest):.2f}."
    ]


def _row(record: Record, is_noise: bool) -> Row:
    row: Row = {"defense": record.labels.defense, "attack": record.labels.task, "on_curve": int(is_noise)}
    row |= {"status": record.status, "prompts": record.spec.data["count"], "cosine": record.value("cosine")}
    for name in (*_METRICS, "top10"):
        row |= interval_columns(name, record.metrics.get(name))
    return row | {"record": record.id}
