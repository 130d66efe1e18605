"""The table of the attacks that pick secrets out of candidates. Their records are in no other table of attacks."""

from collections.abc import Sequence

from ...assessment.selection import comparable
from ...records.schema import Estimate, Record
from .notes import defense_entry, flag_notes, metric_entry, status_notes
from .table import MISSING, Entry, Table, figure, whole

IDENTIFIED = "identified"
"""The name of the metric, and of its table."""
IDENTIFIED_NOTE = (
    "Identified is the % of secrets picked out of 16 candidates by an attacker who knows the rest of the prompt."
)
_EXPOSED_NOTE = "Exposed is the % of secrets that were picked far more often than chance, over repeated draws."


def identified_tables(records: Sequence[Record]) -> list[Table]:
    """Build a table of the identified secrets for each model and dataset."""
    return [_table(rivals) for rivals in comparable(record for record in records if record.identifies)]


def _table(records: Sequence[Record]) -> Table:
    spec = records[0].spec
    metrics = [record.metrics.get(IDENTIFIED) for record in records]
    types = sorted({kind for metric in metrics if metric for kind in metric.by or {}})
    table = Table(
        "Secrets identified among candidates (measured; % with 95% interval; lower is more private)",
        f"{spec.model['name']} · {spec.data['name']} · {spec.model['wire_dtype']} on the wire",
        ["Defense", "Attack", "Secrets", "Exposed", "Identified", "Chance", *types],
        labels=2,
        name=IDENTIFIED,
    )
    for record, metric in zip(records, metrics, strict=True):
        row = [defense_entry(record), Entry(record.labels.task, record.labels.task_variant)]
        row += [whole(metric.n // record.spec.keys) if metric else Entry(MISSING)]
        row += [metric_entry(record, "exposed"), metric_entry(record, IDENTIFIED)]
        row += [figure(Estimate(value=metric.floor) if metric else None)]
        table.rows.append(row + [figure((metric.by or {}).get(kind) if metric else None) for kind in types])
    if any(metrics):
        table.notes = [f"{IDENTIFIED_NOTE} The columns of the types give that rate.", _EXPOSED_NOTE]
    table.notes += status_notes(records) + flag_notes(records)
    return table
