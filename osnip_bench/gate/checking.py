"""`check`: rerun the cells of a baseline, and compare."""

from pathlib import Path
from typing import Any

from .._internal.printable import counted
from .baseline import is_timed, read_baseline
from .comparison import Comparison, compare, is_reference
from .outputs import ci_reports
from .rerun import rerun
from .verdict import Verdict


def check(
    path: str | Path,
    *,
    junit: str | Path | None = None,
    summary: str | Path | None = None,
    only_worse: bool = False,
    progress: bool = True,
    **machine: Any,
) -> Verdict:
    """Run the cells that the baseline at `path` names. The verdict is true if all of them hold.

    `only_worse` also passes a fall in a leak or a rise in utility, while the controls hold. `junit` is a file to
    write, and `summary` a Markdown file to append to. `machine` takes `device`, `batch_size`, `data_dir` and the
    settings that say how a `server` is reached. A damaged baseline raises InputError.
    """
    path = Path(path)
    with ci_reports(f"osnip-bench check {path}", junit, summary, path) as reports:
        baseline = read_baseline(path)
        gated = [record for record in baseline.records if not is_timed(record)]
        measured = rerun(gated, path.parent, progress, machine)
        cells = [compare(old, new, baseline) for old, new in zip(gated, measured, strict=True)]
        notes = timed_note(len(baseline.records) - len(gated))
        if only_worse:
            notes += _allow_improvement(cells)
        verdict = Verdict(path, cells, notes, only_worse)
        reports.write(verdict.cases(), verdict.tables())
    return verdict


def timed_note(count: int) -> list[str]:
    return [f"Left out {counted(count, 'cell')} of timings, which depend on the machine."] if count else []


def _allow_improvement(cells: list[Comparison]) -> list[str]:
    """A broken attack also lowers a leak. So a cell may improve only if it has controls, and all controls hold."""
    references = [cell for cell in cells if is_reference(cell.expected)]
    holding = all(cell.passed for cell in references)
    controlled = {cell.expected.labels.task for cell in references if cell.readings}
    for cell in cells:
        cell.may_improve = holding and _tasks(cell) <= controlled and not _doubts(cell)
    refused = [cell for cell in cells if cell.result == "better" and not cell.passed]
    reason = "a control moved, or the baseline has none for it."
    return list(dict.fromkeys(f"A cell that got better fails: {_doubts(cell) or reason}" for cell in refused))


def _doubts(cell: Comparison) -> str:
    """A sanitizer that answers every prompt with an error message leaks less too."""
    flags = cell.measured.flags if cell.measured else []
    return " ".join(flag.message for flag in flags if flag.name in ("same-text", "other-rows"))


def _tasks(cell: Comparison) -> set[str]:
    record = cell.expected
    return set(record.details.get("finalists") or [record.labels.task])
