"""Tables as Markdown, HTML, LaTeX and CSV. Names and notes are escaped, and never read as markup or formulas."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from tabulate import tabulate

from ..._internal.errors import InputError
from ..._internal.printable import printable
from ...records.schema import Estimate
from ..tables.leaks import LEAKS
from ..tables.table import Entry, Table
from .terminal import as_text

# An underscore inside a word is no markup. The last three would turn a bare address into a link.
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", re.IGNORECASE)
_MARKDOWN_BLOCK = re.compile(r"^(\d*)([-+]|(?<=\d)[.)])")


def check_bare(format: str, bare: bool) -> None:
    """Refuse `bare` with any format but LaTeX."""
    if bare and format != "latex":
        raise InputError(f"--bare is a form of LaTeX, and not of {format}. Add --format latex, or end --out in .tex.")


def as_format(tables: Sequence[Table], format: str, bare: bool = False) -> str:
    """Write the tables as `table`, `markdown`, `csv` or `latex`."""
    if format == "table":
        return as_text(tables) + "\n"
    return as_latex(tables, bare) if format == "latex" else {"markdown": as_markdown, "csv": as_csv}[format](tables)


def as_markdown(tables: Sequence[Table]) -> str:
    return "\n\n".join(block for table in tables for block in _markdown_blocks(table)) + "\n"


def escape_markdown(text: str) -> str:
    """Put the text on one line, and escape all that Markdown would read as markup."""
    plain = printable(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKDOWN_MARKUP.sub(r"\\\g<0>", plain)


def _markdown_blocks(table: Table) -> Iterator[str]:
    yield f"### {escape_markdown(table.title)}"
    if table.subtitle:
        yield _markdown_paragraph(table.subtitle)
    if table.columns:
        yield _tabulated(table, "pipe", escape_markdown, " ({})")
    if table.notes:
        yield "\n".join(f"- {_markdown_paragraph(note)}" for note in table.notes)


def _markdown_paragraph(text: str) -> str:
    return _MARKDOWN_BLOCK.sub(r"\1\\\2", escape_markdown(text))


def _tabulated(table: Table, layout: str, escape: Callable[[str], str], detail: str) -> str:
    """Lay out the escaped cells. `detail` is the template of what follows an entry's text."""
    alignments = ["left" if place < table.labels else "right" for place in range(len(table.columns))]
    rows = [[escape(e.text) + (detail.format(escape(e.detail)) if e.detail else "") for e in row] for row in table.rows]
    headers = [escape(column) for column in table.columns]
    return tabulate(rows, headers, layout, colalign=alignments if rows else None, disable_numparse=True)


def as_html(tables: Sequence[Table]) -> str:
    """Write a piece of HTML for a notebook. The classes keep MathJax from reading a name's dollars as a formula."""
    lines = ['<div class="tex2jax_ignore mathjax_ignore">']
    for table in tables:
        lines.append(f"<p><b>{_escape_html(table.title)}</b><br><small>{_escape_html(table.subtitle)}</small></p>")
        if table.columns:
            lines.append(_tabulated(table, "unsafehtml", _escape_html, "<br><small>{}</small>"))
        lines += [f"<p><small>{_escape_html(note)}</small></p>" for note in table.notes]
    return "\n".join([*lines, "</div>"])


def _escape_html(text: str) -> str:
    return html.escape(printable(text))


LATEX_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=15mm]{geometry}
% To copy a table into a paper, take these packages and the command \fitted along.
\usepackage[T1]{fontenc}
\usepackage{amssymb,booktabs,float,graphicx}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\setlength{\parindent}{0pt}
\raggedright
\begin{document}
"""
ROWS_A_PAGE = 24
_TEX_SYMBOLS = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-,"},  # no optional argument, and no ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "–": r"\textendash{}",
    "·": r"$\cdot$",
    "×": r"$\times$",
    "✓": r"$\checkmark$",
    "†": r"$^\dagger$",
    "ε": r"$\varepsilon$",
    "Δ": r"$\Delta$",
    "−": r"$-$",
    "±": r"$\pm$",
}
_LATIN = re.compile("[ -~À-ÖØ-öø-ÿ]")


def as_latex(tables: Sequence[Table], bare: bool = False) -> str:
    """Write a whole document with booktabs, for pdflatex. Each table has a caption and a unique label.

    With `bare`, it is each table's `tabular` alone, for a paper's own float and caption. Comments tell several apart.
    """
    if bare:
        return _bare_latex([table for table in tables if table.columns])
    labels: set[str] = set()
    body = "".join("\n" + "\n".join(_latex_lines(table, labels)) + "\n" for table in tables)
    return LATEX_PREAMBLE + body + "\n\\end{document}\n"


def _bare_latex(tables: Sequence[Table]) -> str:
    if not tables:
        raise InputError("These results give only notes, and no table. Leave out --bare to read them.")
    blocks = []
    for table in tables:
        name = ". ".join(filter(None, [table.title, table.subtitle]))
        comment = [f"% {_tex(name)}"] if len(tables) > 1 else []
        blocks.append("\n".join([*comment, *_tabular(table, table.rows)]) + "\n")
    return "\n".join(blocks)


def _tabular(table: Table, rows: Sequence[Sequence[Entry]]) -> Iterator[str]:
    """Lay out the rows by hand: tabulate's booktabs format escapes cells again, and has no space after a row."""
    yield rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.columns) - table.labels)}}}"
    yield from (r"\toprule", " & ".join(map(_tex, table.columns)) + r" \\", r"\midrule")
    for row in rows:
        yield from _latex_row(row)
    yield from (r"\bottomrule", r"\end{tabular}")


def _tex(text: str) -> str:
    """A character that pdflatex has no glyph for is written as its code point."""
    return re.sub(r"(?<=\w)\{([-,])\}(?!\{[-,]\})|\{(,)\}(?= )", r"\1\2", "".join(map(_tex_character, printable(text))))


def _tex_character(character: str) -> str:
    return _TEX_SYMBOLS.get(character) or (character if _LATIN.match(character) else f"(U+{ord(character):04X})")


def _latex_lines(table: Table, labels: set[str]) -> Iterator[str]:
    """A scaled box cannot break across pages, so a long table comes in parts."""
    if not table.columns:
        yield rf"\textbf{{{_tex(table.title)}}}\par"
        yield rf"{{\small {_tex(table.subtitle)}\par}}\smallskip"
    # LaTeX numbers the captions itself.
    title = re.sub(r"^(Table \d+)\W+(.+)", r"\2 (as the paper's \1)", table.title)
    for start in range(0, max(len(table.rows), 1), ROWS_A_PAGE) if table.columns else ():
        caption = ". ".join(filter(None, [f"{title}, continued" if start else title, table.subtitle]))
        yield r"\begin{table}[H]\centering"
        yield rf"\caption[]{{{_tex(caption)}}}\label{{{_new_label(table, labels)}}}\smallskip"
        yield r"\fitted{" + "\n".join(_tabular(table, table.rows[start : start + ROWS_A_PAGE])) + "}"
        yield r"\end{table}"
    yield from (rf"{{\footnotesize {_tex(note)}\par}}" for note in table.notes)
    yield r"\bigskip"


def _new_label(table: Table, taken: set[str]) -> str:
    """From the table's name, in characters that no package makes active. It is added to `taken`."""
    stem = "tab:" + ("-".join(re.findall("[a-z0-9]+", (table.name or table.title).lower())) or "results")
    label = next(label for number in count(1) if (label := stem + f"-{number}" * (number > 1)) not in taken)
    taken.add(label)
    return label


def _latex_row(row: Sequence[Entry]) -> Iterator[str]:
    """Details take a line of their own, which an author can delete."""
    yield " & ".join(_tex(entry.text) for entry in row) + r" \\"
    if any(entry.detail for entry in row):
        yield " & ".join(rf"{{\scriptsize {_tex(e.detail)}}}" if e.detail else "" for e in row) + r" \\[2pt]"


CSV_FIELDS = ("table", "title", "setting", "row", "column", "value", "low", "high", "text", "detail")


def as_csv(tables: Sequence[Table]) -> str:
    """Write a line for each cell and note. `value`, `low` and `high` are unrounded, in the table's unit, or empty."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(CSV_FIELDS)
    for table in tables:
        for line in _csv_lines(table):
            writer.writerow(map(spreadsheet_field, (table.name, table.title, table.subtitle, *line)))
    return stream.getvalue()


def _csv_lines(table: Table) -> Iterator[tuple[str | float | None, ...]]:
    labels = 1 if table.name == LEAKS else table.labels  # `row` is then the prompt's id alone, to join on
    above = [""] * labels
    for row in table.rows:
        # A blank name repeats the one above it, and an indented one qualifies it.
        names = [
            f"{last}, {entry.text.strip()}" if entry.text.startswith("  ") else entry.text or last
            for entry, last in zip(row, above, strict=False)
        ]
        above = names
        for column, entry in zip(table.columns[labels:], row[labels:], strict=True):
            found = entry.estimate or Estimate(value=None)
            yield " | ".join(names), column, found.value, found.low, found.high, entry.text, entry.detail
    for note in table.notes:
        yield "", "note", None, None, None, note, ""


def spreadsheet_field(content: str | float | None) -> str:
    """Write a CSV field that no spreadsheet runs as a formula. Tabs and line ends are written as their escapes."""
    if not isinstance(content, str):
        return "" if content is None else f"{content:.10g}"
    text = printable(content)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
