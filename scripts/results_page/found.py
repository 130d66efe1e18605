"""Looking up the records of one model, and wording their figures."""

from collections.abc import Sequence

from osnip_bench import Record
from osnip_bench.assessment.selection import task_name
from osnip_bench.records.schema import Estimate, Metric
from osnip_bench.report.tables.table import Entry


class Found:
    """A missing record is an error: a claim must not drop off the page unseen."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = [record for record in records if record.metrics]
        (self.model,) = {record.spec.model["name"].rpartition("/")[2] for record in records}

    def all(self, defense: str, task: str, data: str | None = None, scope: str = "prompt") -> list[Record]:
        found = [
            record
            for record in self.records
            if (record.labels.defense, record.spec.key_scope) == (defense, scope)
            and task in (record.labels.task, task_name(record))
            and data in (None, record.spec.data["name"])
        ]
        if not found:
            raise LookupError(f"There is no record of {task} on {defense} for {self.model}. Run `make reference`.")
        return found

    def one(self, defense: str, task: str, data: str | None = None, scope: str = "prompt") -> Record:
        return max(self.all(defense, task, data, scope), key=lambda record: record.spec.data["count"])


def change(metric: Metric, start: float = 0) -> Estimate:
    """The paired difference, as a share of the non-private value."""
    parts = {name: start + getattr(metric.difference, name) / metric.baseline for name in ("value", "low", "high")}
    return Estimate(**parts)


def sample(record: Record, noun: str = "prompts") -> str:
    return f"{record.spec.data['count']:,} {noun}"


def percent(entry: Entry) -> str:
    return shown(entry, "%")


def shown(entry: Entry, unit: str) -> str:
    return f"{entry.text}{unit} ({entry.detail})"


def grid(rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table. The first row holds the headings."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], [":--"] * len(rows[0]), *rows[1:]])
