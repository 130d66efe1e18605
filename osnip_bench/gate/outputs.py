"""A gate's reports for CI, as JUnit XML and Markdown. They show this run, however it ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import click

from .._internal.errors import InputError, OsnipBenchError, is_own
from .._internal.printable import printable
from .._internal.storage import write_text
from ..report.formats.files import as_markdown
from ..report.tables.table import Table

_UNFINISHED = "It is still running, or was killed before it reached a result."


@dataclass
class Case:
    """Holds one JUnit test case. It passed unless it has a `failure` or was `skipped`, each with the reason."""

    name: str
    failure: str | None = None
    kind: str = ""
    """The type of the failure."""
    output: str = ""
    skipped: str | None = None


class Reports:
    """Writes one run's JUnit file and summary. Each write replaces what this run wrote before."""

    def __init__(self, name: str, junit: Path | None, summary: Path | None) -> None:
        self.name, self.junit, self.summary = name, junit, summary
        self.cases: list[Case] = []
        self._appended = b""

    def write(self, cases: Sequence[Case], tables: Sequence[Table]) -> None:
        """Write `cases` as the JUnit file, and append `tables` to the summary."""
        self.cases = list(cases)
        self._write(tables, None)

    def fail(self, reason: str) -> None:
        """Say that the run ended in an error. The cases that it had reached stay in the JUnit file."""
        self._write([Table(f"{self.name} did not finish", "", [], 0, notes=[reason])], reason)

    def _write(self, tables: Sequence[Table], error: str | None) -> None:
        try:
            if self.junit:
                write_text(self.junit, _as_junit(self.name, self.cases, error))
        finally:
            # A terminal or a pipe holds no earlier result, and could not take the words back.
            if self.summary and (error != _UNFINISHED or self.summary.is_file() or not self.summary.exists()):
                self._append(self.summary, as_markdown(tables).rstrip())

    def _append(self, path: Path, markdown: str) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            earlier = path.read_bytes() if path.is_file() else b""
            with path.open("ab") as file:
                if self._appended and earlier.endswith(self._appended):
                    earlier = earlier.removesuffix(self._appended)
                    file.truncate(len(earlier))
                gap = "\n" if earlier else ""
                self._appended = f"{gap}{markdown}\n".encode()
                file.write(self._appended)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error


@contextmanager
def ci_reports(
    name: str, junit: str | Path | None, summary: str | Path | None, protected: Path | None = None
) -> Iterator[Reports]:
    """Yield the reports of the run `name`, such as "osnip-bench audit". Neither may be the file `protected`.

    Until `write` is called, both say that the run did not finish, so a kill leaves no earlier pass standing. If the
    block raises, both give the error. An exit after a failure was written is the gate's own, and changes nothing.
    """
    paths = [Path(path) if path else None for path in (junit, summary)]
    refused = [path for path in paths if path and (path.is_dir() or _is_same(path, protected))]
    reports = Reports(name, *(None if path in refused else path for path in paths))
    try:
        if _is_same(reports.junit, reports.summary):
            reports.summary = None
            raise InputError(f"--junit and --summary both name {junit}. Give each its own file.")
        for path in refused:
            raise InputError(f"Cannot write a report to {path}, which is a folder or the baseline. Give a new file.")
        reports.fail(_UNFINISHED)
        yield reports
    except BaseException as error:
        if not (isinstance(error, SystemExit) and any(case.failure is not None for case in reports.cases)):
            with suppress(InputError):  # a file that cannot be written must not hide the first error
                reports.fail(_reason(error))
        raise


def _is_same(path: Path | None, other: Path | None) -> bool:
    return path is not None and other is not None and path.resolve() == other.resolve()


def _reason(error: BaseException) -> str:
    """Reports are shared, and the text of an error that is not the harness's own may quote a prompt."""
    if isinstance(error, KeyboardInterrupt):
        return "It was interrupted."
    if isinstance(error, click.ClickException) and is_own(error):
        return error.format_message()
    if isinstance(error, OsnipBenchError) and is_own(error):
        return str(error)
    return f"It stopped with {type(error).__name__}. See its log."


def _as_junit(name: str, cases: Sequence[Case], error: str | None) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=_legal(name))
    for case in cases:
        element = SubElement(suite, "testcase", classname="osnip-bench", name=_legal(case.name))
        output = _legal(case.output, keep="\n")
        if case.failure is not None:
            SubElement(element, "failure", type=_legal(case.kind), message=_legal(case.failure)).text = output
        elif case.skipped is not None:
            SubElement(element, "skipped", message=_legal(case.skipped))
        elif output:
            SubElement(element, "system-out").text = output
    if error is not None:
        element = SubElement(suite, "testcase", classname="osnip-bench", name=_legal(name))
        SubElement(element, "error", type="error", message=_legal(error))
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _legal(text: str, keep: str = "") -> str:
    """XML cannot hold some characters, even as references, so they are written as escapes."""
    return printable(text, keep).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
