"""Tables as GitHub's Markdown. Names and notes are never read as markup."""

import re
from collections.abc import Iterator, Sequence

from .._internal.printable import printable
from .table import Entry, Table

# An underscore inside a word is no markup. The last three would turn a bare address into a link.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", re.IGNORECASE)
_BLOCK = re.compile(r"^(\d*)([-+]|(?<=\d)[.)])")


def as_markdown(tables: Sequence[Table]) -> str:
    return "\n\n".join(block for table in tables for block in _blocks(table)) + "\n"


def escaped(text: str) -> str:
    """`text` on one line, as it will be read."""
    plain = printable(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", plain)


def _blocks(table: Table) -> Iterator[str]:
    yield f"### {escaped(table.title)}"
    if table.subtitle:
        yield _paragraph(table.subtitle)
    if table.columns:
        rules = [":--" if place < table.labels else "--:" for place in range(len(table.columns))]
        rows = [[*map(escaped, table.columns)], rules, *([*map(_cell, row)] for row in table.rows)]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if table.notes:
        yield "\n".join(f"- {_paragraph(note)}" for note in table.notes)


def _paragraph(text: str) -> str:
    return _BLOCK.sub(r"\1\\\2", escaped(text))


def _cell(entry: Entry) -> str:
    return escaped(entry.text) + (f" ({escaped(entry.detail)})" if entry.detail else "")
