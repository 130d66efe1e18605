"""What `show` prints: one text under each defense, what was sent, what attacks recover, and the answer."""

from collections.abc import Sequence

import rich.table
from rich.console import Console
from rich.text import Text

from ..._internal.hardware import DTYPES
from ..._internal.printable import printable
from ...records.schema import Record
from ...runner.show import Case
from ..tables.table import number

OPEN, CLOSE = "⟦", "⟧"


def print_cases(cases: Sequence[Case], console: Console) -> None:
    for case in cases:
        labels = case.records[0].labels
        variant = "control" if case.records[0].is_control else labels.variant
        console.print(Text(printable(labels.defense + (f" ({variant})" if variant else "")), style="bold"))
        grid = rich.table.Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        grid.add_column(style="dim", overflow="fold", min_width=13, max_width=22)
        grid.add_column(overflow="fold")
        for name, content in _rows(case):
            grid.add_row(Text(printable(name)), content)
        console.print(grid)
        console.print()
    console.print(Text(f"Wrong guesses are in {OPEN}{CLOSE}. One text under one key is an example, not a measurement."))


def _rows(case: Case) -> list[tuple[str, Text]]:
    rows = [("sent", _sent(case))] if case.message else []
    rows += [(record.labels.task, _recovered(record)) for record in case.records]
    if answer := case.answer:
        if answer.text != answer.raw:
            rows.append(("server says", _quoted(answer.raw)))
        rows.append(("answer", _quoted(answer.text)))
    truncated = (answer and answer.truncated) or case.records[0].value("truncated")
    rows += [("note", Text("The text was cut to the model's context."))] if truncated else []
    rows += [("note", Text(printable(flag.message))) for flag in case.flags]
    return rows + ([("failed", Text(printable(case.fault)))] if case.fault else [])


def _sent(case: Case) -> Text:
    assert case.message is not None
    if case.message.rewrite:
        return _quoted(case.message.rewrite.text)
    vectors, record = case.message.embeddings, case.records[0]
    wire = record.spec.model["wire_dtype"]
    what = "vectors" if case.message.layer is None else f"states after block {case.message.layer},"
    line = f"{len(vectors)} {what} of {vectors.shape[1]} in {wire}, {vectors.numel() * DTYPES[wire].itemsize:,} bytes"
    cosine = record.value("cosine")
    return Text(line if cosine is None else f"{line}; mean cosine to the clean ones {cosine:.2f}")


def _recovered(record: Record) -> Text:
    if not record.samples or not record.samples[0].saved:
        return Text(printable(f"{'failed' if record.status == 'failed' else 'n/a'}: {record.reason}"), style="italic")
    text = Text()
    for piece, right in record.samples[0].saved["pieces"]:
        # The text's own brackets are escaped, so that it cannot pass a wrong guess off as right.
        piece = printable(piece).replace(OPEN, ascii(OPEN)[1:-1]).replace(CLOSE, ascii(CLOSE)[1:-1])
        text.append(piece if right else f"{OPEN}{piece}{CLOSE}", style="green" if right else "red")
    rates = {"tokens": record.value("top1"), "content words": record.value("leaked")}
    shares = ", ".join(f"{number(rate)}% of the {name}" for name, rate in rates.items() if rate is not None)
    return (text or Text("(nothing)")).append(f"\n{shares}" if shares else "", style="dim")


def _quoted(text: str) -> Text:
    return Text(printable(text.strip(), keep="\n")) if text.strip() else Text("(nothing)", style="italic")
