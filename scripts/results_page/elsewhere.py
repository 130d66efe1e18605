"""Whether the leaderboards' order holds on prompts that are not ours."""

from collections.abc import Sequence
from itertools import combinations

from found import grid
from opening import Contest, is_useful, useful
from scipy.stats import spearmanr

from osnip_bench import Assessment, Record, assess, compare
from osnip_bench.assessment.assess import judged
from osnip_bench.assessment.measured import AIM_RATES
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
    def __init__(self, contest: Contest, records: Sequence[Record]) -> None:
        self.records, others = records, judged(assess(records))

        def row(subject: Assessment, *names: str) -> Row:
            found = {s.conditions.data: s for s in others if s.argument == subject.argument and s.usefulness}
            if lacking := set(names) - set(found):
                raise LookupError(f"There is no record of {subject.argument} on {min(lacking)}. Run `make reference`.")
            return {"builtin": subject} | {name: found[name] for name in names}

        self.whole = [row(subject, "alpaca", FILE) for subject in contest.best_settings()]
        self.sanitizers = [row(subject, FILE) for subject in contest.sanitizers()]

    def finding(self) -> str:
        first, second = self.sanitizers
        side = {-1: "clearly fewer than", 0: "not clearly apart from", 1: "clearly more than"}
        return "\n  - ".join(
            [
                "[On prompts that are not ours](#on-prompts-that-are-not-ours):",
                *map(self._order, ("alpaca", FILE)),
                f"{DATA[FILE]}: {_name(first)} lets out {first[FILE].headline.value:.0%} of the secrets, "
                f"{side[_side(first[FILE], second[FILE])]} the {second[FILE].headline.value:.0%} of {_name(second)}.",
            ]
        )

    def summary(self) -> str:
        """For the README."""
        return (
            "On [other people's prompts](results/README.md#on-prompts-that-are-not-ours), the best of the second table "
            f"is {self._best('alpaca')} for Alpaca, and {self._best(FILE)} for Presidio's own test file. That is by "
            "words alone, as those sets list no facts."
        )

    def tables(self) -> str:
        return "\n\n".join([_table(self.sanitizers, "secrets out"), _table(self.whole, "words out"), METHOD])

    def _correlation(self, data: str) -> str:
        """Those that send vectors leak all on any data, which alone makes the correlation high."""
        of_text = [row for row in self.whole if not row[data].newest.labels.sends_vectors]
        whole, text = (
            spearmanr(*([row[name].headline.value for row in rows] for name in ("builtin", data)))[0]
            for rows in (self.whole, of_text)
        )
        return f"{whole:.2f} ({text:.2f} among the {len(of_text)} that send text)"

    def _best(self, data: str) -> str:
        best = min((row for row in self.whole if is_useful(row[data])), key=lambda row: row[data].headline.value)
        return f"{_name(best)} (leaks {best[data].headline.value:.0%}, keeps {useful(best[data]):.0%})"

    def _order(self, data: str) -> str:
        swaps = [
            f"{_name(one)} with {_name(other)}"
            for one, other in combinations(self.whole, 2)
            if _gap(one["builtin"], other["builtin"]) * _gap(one[data], other[data]) < 0
            and all(_side(one[name], other[name]) for name in ("builtin", data))
        ]
        better = [_name(row) for row in self.whole if row[data].against_deleting.result == "better"]
        return (
            f"{DATA[data]}: the rank correlation of the words out with ours is {self._correlation(data)}. "
            f"Pairs that clearly change places: {'; '.join(swaps) or 'none'}. The best that keeps half is "
            f"{self._best(data)}. Clearly better than deleting words: {', '.join(better) or 'none'}."
        )


def _gap(one: Assessment, other: Assessment) -> float:
    return one.headline.value - other.headline.value


def _side(one: Assessment, other: Assessment) -> int:
    """Paired by prompt, the first lets out clearly more (1), clearly less (-1), or neither."""
    row = compare(one.defense, other.defense, [*one.attacks, *other.attacks])[AIM_RATES[one.aim]]
    return (row.difference.low > 0) - (row.difference.high < 0)


def _name(row: Row) -> str:
    return f"`{row['builtin'].defense}`"


def _table(rows: Sequence[Row], rate: str) -> str:
    def cells(subject: Assessment) -> list[str]:
        out = figure(subject.headline.metric)
        return [f"{out.text}% ({out.detail})", f"{number(useful(subject))}%"]

    headings = [text for data in rows[0] for text in (f"{DATA[data]}: {rate}", "Useful")]
    body = [[_name(row), *(cell for subject in row.values() for cell in cells(subject))] for row in rows]
    return grid([["Setting", *headings], *body])
