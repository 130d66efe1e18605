"""Tables as a LaTeX document with booktabs, for pdflatex. Names and notes are never read as commands."""

import re
from collections.abc import Iterator, Sequence

from .._internal.printable import printable
from .table import Entry, Table

PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=15mm]{geometry}
% To copy a table into a paper, take these packages and the command \fitted along.
\usepackage[T1]{fontenc}
\usepackage{amssymb,booktabs,graphicx}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
\setlength{\parindent}{0pt}
\raggedright
\begin{document}
"""
ROWS_A_PAGE = 24
_SYMBOLS = {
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
    "±": r"$\pm$",
}
_LATIN = re.compile("[ -~À-ÖØ-öø-ÿ]")


def as_latex(tables: Sequence[Table]) -> str:
    return PREAMBLE + "".join("\n" + "\n".join(_lines(table)) + "\n" for table in tables) + "\n\\end{document}\n"


def escaped(text: str) -> str:
    """A character that pdflatex has no glyph for is written as its code point."""
    return re.sub(r"(?<=\w)\{([-,])\}(?!\{[-,]\})|\{(,)\}(?= )", r"\1\2", "".join(map(_character, printable(text))))


def _character(character: str) -> str:
    return _SYMBOLS.get(character) or (character if _LATIN.match(character) else f"(U+{ord(character):04X})")


def _lines(table: Table) -> Iterator[str]:
    """A scaled box cannot break across pages, so a long table comes in parts."""
    for start in range(0, max(len(table.rows), 1), ROWS_A_PAGE):
        yield r"\begin{minipage}{\linewidth}\raggedright"
        yield rf"\textbf{{{escaped(table.title)}{', continued' if start else ''}}}\par"
        yield rf"{{\small {escaped(table.subtitle)}\par}}\smallskip"
        if table.columns:
            yield rf"\fitted{{\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.columns) - table.labels)}}}"
            yield from (r"\toprule", " & ".join(map(escaped, table.columns)) + r" \\", r"\midrule")
            for row in table.rows[start : start + ROWS_A_PAGE]:
                yield from _row(row)
            yield from (r"\bottomrule", r"\end{tabular}}")
        yield r"\end{minipage}\par\smallskip"
    yield from (rf"{{\footnotesize {escaped(note)}\par}}" for note in table.notes)
    yield r"\bigskip"


def _row(row: Sequence[Entry]) -> Iterator[str]:
    """Details take a line of their own, which an author can delete."""
    yield " & ".join(escaped(entry.text) for entry in row) + r" \\"
    if any(entry.detail for entry in row):
        yield " & ".join(rf"{{\scriptsize {escaped(e.detail)}}}" if e.detail else "" for e in row) + r" \\[2pt]"
