"""LaTeX that goes into a paper's own float."""

import pytest

from osnip_bench import InputError
from osnip_bench.report.formats.files import ROWS_A_PAGE, as_latex
from osnip_bench.report.tables.table import Entry, Table

ROW = [Entry("a_b"), Entry("12.5", "10–15")]
NOTES = Table("About", "", [], notes=["A note."])


def table(title="Title", rows=1):
    return Table(title, "Setting", ["Defense", "Leaked %"], rows=[ROW] * rows, notes=["A note."])


def test_one_table_is_its_tabular_alone():
    assert as_latex([table(), NOTES], bare=True).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Defense & Leaked \% \\",
        r"\midrule",
        r"a\_b & 12.5 \\",
        r" & {\scriptsize 10\textendash{}15} \\[2pt]",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_several_are_whole_and_named_in_comments_that_a_title_cannot_leave():
    text = as_latex([table("One\n\\input{x}", ROWS_A_PAGE + 1), table("Two")], bare=True)
    assert text.count(r"\begin{tabular}") == 2
    assert [line[:5] for line in text.splitlines() if "Setting" in line] == ["% One", "% Two"]
    assert r"\input" not in text


def test_notes_alone_are_refused():
    with pytest.raises(InputError, match="--bare"):
        as_latex([NOTES], bare=True)
