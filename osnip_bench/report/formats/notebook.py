"""Tables as a piece of HTML, which takes its style from the notebook. Names and notes are escaped."""

from collections.abc import Iterator, Sequence
from html import escape

from ..._internal.printable import printable
from ..tables.table import Table


def as_html(tables: Sequence[Table]) -> str:
    """Write the tables as HTML. The classes keep MathJax from reading dollar signs in a name as a formula."""
    lines = "\n".join(line for table in tables for line in _lines(table))
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{lines}\n</div>'


def _text(text: str) -> str:
    return escape(printable(text))


def _lines(table: Table) -> Iterator[str]:
    yield f"<p><strong>{_text(table.title)}</strong><br><small>{_text(table.subtitle)}</small></p>"
    if table.columns:
        yield "<table><thead><tr>"
        yield "".join(_cell("th", name, "", place < table.labels) for place, name in enumerate(table.columns))
        yield "</tr></thead><tbody>"
        for row in table.rows:
            cells = (_cell("td", entry.text, entry.detail, place < table.labels) for place, entry in enumerate(row))
            yield f"<tr>{''.join(cells)}</tr>"
        yield "</tbody></table>"
    yield from (f"<p><small>{_text(note)}</small></p>" for note in table.notes)


def _cell(tag: str, text: str, detail: str, is_name: bool) -> str:
    below = f"<br><small>{_text(detail)}</small>" if detail else ""
    style = "text-align:left;white-space:pre-wrap" if is_name else "text-align:right;white-space:nowrap"
    return f'<{tag} style="{style}">{_text(text)}{below}</{tag}>'
