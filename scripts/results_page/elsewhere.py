"""Whether the leaderboards' order holds on prompts that are not ours."""

from collections.abc import Sequence
from itertools import combinations

from found import grid
from opening import Contest, is_useful, useful
from scipy.stats import spearmanr

from osnip_bench import Assessment, Record, assess
from osnip_bench.assessment.assess import judged
from osnip_bench.report.tables.table import figure, number

FILE = "results/synth_dataset_v2.json"
DATA = {"builtin": "Ours", "alpaca": "Alpaca", FILE: "Presidio's file"}
METHOD = (
    "Each setting was chosen on our prompts, and then met `auto` anew on 100 of each other set; 48 give its "
    "usefulness. Alpaca is by Taori et al. 2023 (CC BY-NC 4.0), and has no marked secrets. The encryptors were trained "
    "on another part of it. Presidio's file is `synth_dataset_v2.json` of microsoft/presidio-research (commit 7622dec; "
    "MIT, with its invented identities under CC BY-SA 3.0 US), with its own marks."
)

Row = dict[str, Assessment]
"""One setting, by the name of the data."""


class Elsewhere:
    def __init__(self, ours: Sequence[Record], records: Sequence[Record]) -> None:
        contest, others = Contest(ours), judged(assess(records))

        def row(subject: Assessment, *names: str) -> Row:
            found = {s.conditions.data: s for s in others if s.argument == subject.argument and s.usefulness}
            if lacking := set(names) - set(found):
                raise LookupError(f"There is no record of {subject.argument} on {min(lacking)}. Run `make reference`.")
            return {"builtin": subject} | {name: found[name] for name in names}

        self.whole = [row(subject, "alpaca", FILE) for subject in contest.best_settings()]
        self.sanitizers = [row(subject, FILE) for subject in contest.sanitizers()]

    def finding(self) -> str:
        return " ".join([*(self._order(data) for data in ("alpaca", FILE)), self._sanitizers()])

    def tables(self) -> str:
        return "\n\n".join([_table(self.sanitizers, "secrets out"), _table(self.whole, "words out"), METHOD])

    def _order(self, data: str) -> str:
        ours, theirs = ([row[name].headline.value for row in self.whole] for name in ("builtin", data))
        swaps = [
            f"{_name(one)} and {_name(other)}"
            for one, other in combinations(self.whole, 2)
            if _side(one["builtin"], other["builtin"]) * _side(one[data], other[data]) < 0
        ]
        best = min((row for row in self.whole if is_useful(row[data])), key=lambda row: row[data].headline.value)
        changes = f"{'; '.join(swaps)} clearly change" if swaps else "no pair clearly changes"
        return (
            f"On {DATA[data]}, the order by words out has a rank correlation of {spearmanr(ours, theirs)[0]:.2f} with "
            f"ours, and {changes} places; the best that keeps half is {_name(best)} (leaks "
            f"{best[data].headline.value:.0%}, keeps {useful(best[data]):.0%})."
        )

    def _sanitizers(self) -> str:
        first, second = self.sanitizers
        side = {-1: "clearly fewer", 0: "not clearly fewer or more", 1: "clearly more"}[
            _side(first[FILE], second[FILE])
        ]
        return (
            f"There {_name(first)} lets out {first[FILE].headline.value:.0%} of the secrets and {_name(second)} "
            f"{second[FILE].headline.value:.0%}, which is {side} on 100 texts."
        )


def _side(one: Assessment, other: Assessment) -> int:
    """The first lets out clearly more (1), clearly less (-1), or neither, as their intervals overlap."""
    a, b = one.headline.metric, other.headline.metric
    return (a.low > b.high) - (a.high < b.low)


def _name(row: Row) -> str:
    return f"`{row['builtin'].defense}`"


def _table(rows: Sequence[Row], rate: str) -> str:
    def cells(subject: Assessment) -> list[str]:
        out = figure(subject.headline.metric)
        return [f"{out.text}% ({out.detail})", f"{number(useful(subject))}%"]

    headings = [text for data in rows[0] for text in (f"{DATA[data]}: {rate}", "Useful")]
    body = [[_name(row), *(cell for subject in row.values() for cell in cells(subject))] for row in rows]
    return grid([["Setting", *headings], *body])
