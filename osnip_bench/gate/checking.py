"""`check`: rerun the cells of a baseline, and compare."""

from pathlib import Path
from typing import Any

from .._internal.errors import InputError
from .._internal.printable import counted
from .._internal.storage import require_writable, write_text
from .baseline import is_timed, read_baseline
from .comparison import compare
from .rerun import rerun
from .verdict import Verdict, as_junit


def check(
    path: str | Path,
    *,
    junit: str | Path | None = None,
    summary: str | Path | None = None,
    progress: bool = True,
    **machine: Any,
) -> Verdict:
    """Run the cells that the baseline at `path` names. The verdict is true if all of them hold.

    `junit` is a file to write, and `summary` a Markdown file to append to. `machine` takes `device`, `batch_size`,
    `data_dir` and the settings that say how a `server` is reached. A damaged baseline raises InputError.
    """
    path = Path(path)
    baseline = read_baseline(path)
    for output in (Path(output) for output in (junit, summary) if output):
        if output.is_dir() or output.resolve() == path.resolve():
            raise InputError(f"Cannot write a report to {output}, which is a folder or the baseline. Give a new file.")
        if not output.exists():
            require_writable(output.parent)
    gated = [record for record in baseline.records if not is_timed(record)]
    measured = rerun(gated, path.parent, progress, machine)
    cells = [compare(old, new, baseline) for old, new in zip(gated, measured, strict=True)]
    verdict = Verdict(path, cells, timed_note(len(baseline.records) - len(gated)))
    if junit:
        write_text(Path(junit), as_junit(verdict))
    if summary:
        _append_summary(Path(summary), verdict)
    return verdict


def timed_note(count: int) -> list[str]:
    return [f"Left out {counted(count, 'cell')} of timings, which depend on the machine."] if count else []


def _append_summary(path: Path, verdict: Verdict) -> None:
    from ..report.formats.files import as_markdown

    try:
        gap = "\n" if path.exists() and path.stat().st_size else ""
        with path.open("a", encoding="utf-8") as file:
            file.write(f"{gap}{as_markdown(verdict.tables()).rstrip()}\n")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
