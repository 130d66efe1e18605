"""KNN's success against utility, for every state that training validated: Figure 4 of the OSNIP paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._internal.printable import counted
from ...report.lettering import plain
from .figure import COLUMN, Analysis, canvas, colour, decimal_ticks, legend_below, marker
from .training import TrainingLog, load_logs

UTILITIES = {"kl": "held-out KL, nats", "ppl_ratio": "held-out perplexity ratio"}
_NOTE = (
    "Each point is a state that training validated, and lines are Pareto frontiers. A frontier picks the luckiest "
    "states on the validation text, and stronger attacks than KNN recover more."
)
_SPLIT = (
    " Series that differ in their validation (openings, sequence length or text) are not quite comparable, so each "
    "has its own frontier."
)


@dataclass(frozen=True)
class State:
    encryptor: str
    step: int
    cost: float
    top10: float


@dataclass(frozen=True)
class Series:
    """A series holds the states of one model that were validated alike."""

    model: str
    validation: str
    states: list[State]

    @property
    def frontier(self) -> list[State]:
        """List the states that no other beats in both cost and top-10, from the cheapest on."""
        best: list[State] = []
        for state in sorted(self.states, key=lambda state: (state.cost, state.top10)):
            if not best or state.top10 < best[-1].top10:
                best.append(state)
        return best


def measure(arguments: Sequence[str], utility: str = "kl") -> list[Series]:
    logs = load_logs(arguments)
    several_texts = len({log.text for log in logs}) > 1

    def validation(log: TrainingLog) -> str:
        setting = f"openings={log.openings:g}, tokens={log.tokens}"
        return f"{setting}, text {log.text[:6]}" if several_texts else setting

    found: dict[tuple[str, str], Series] = {}
    for log in logs:
        series = found.setdefault((log.fingerprint, validation(log)), Series(log.model, validation(log), []))
        series.states.extend(State(log.name, row.step, getattr(row, utility), row.top10) for row in log.rows)
    return list(found.values())


def present(all_series: Sequence[Series], utility: str = "kl", bare: bool = False) -> Analysis:
    models = list(dict.fromkeys(series.model for series in all_series))
    count = counted(sum(len(series.states) for series in all_series), "state")
    title = f"Privacy against utility, measured on {', '.join(models)}: {count}"
    note = _NOTE + _SPLIT if len({series.validation for series in all_series}) > 1 else _NOTE
    figure = canvas(title, note, (9, 6.2), (COLUMN, 2.3 + 0.27 * len(all_series)) if bare else None)
    axes = figure.subplots()
    rows, findings = [], []
    for number, series in enumerate(all_series):
        name, frontier = f"{series.model} ({series.validation})", series.frontier
        axes.scatter(*_points(series.states), color=colour(number), marker=marker(number), s=14, alpha=0.35, lw=0)
        legend = plain(f"{name}, {counted(len(series.states), 'state')}", 48 if bare else 100)
        look: dict[str, Any] = {"color": colour(number), "marker": marker(number), "zorder": 2 + 1 / len(frontier)}
        axes.step(*_points(frontier), where="post", ms=4, label=legend, **look)  # a long line hides no short one
        ends = (
            f"top-10 {state.top10:.1%} at {utility} {state.cost:.3f} ({state.encryptor}, step {state.step:,})"
            for state in dict.fromkeys([frontier[0], frontier[-1]])
        )
        findings.append(f"{name}: the frontier {'runs from' if frontier[1:] else 'is'} {' to '.join(ends)}.")
        rows += [
            {"model": series.model, "validation": series.validation, "encryptor": state.encryptor, "step": state.step}
            | {utility: state.cost, "top10": state.top10, "on_frontier": int(state in frontier)}
            for state in series.states
        ]
    axes.set_yscale("symlog", linthresh=0.01, linscale=0.3)
    axes.set_yticks([0, 0.01, 0.03, 0.1, 0.3, 1])
    decimal_ticks(axes.yaxis, percent=True)
    axes.set(xlabel=f"{UTILITIES[utility]} (lower is better)", ylabel="KNN top-10 (lower is better)", ylim=(0, 1.2))
    axes.grid(alpha=0.25)
    legend_below(axes)
    return Analysis(figure, title, note, findings, {"frontier": rows})


def _points(states: Sequence[State]) -> tuple[list[float], list[float]]:
    return [state.cost for state in states], [state.top10 for state in states]
