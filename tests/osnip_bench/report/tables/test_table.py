import pytest

from osnip_bench.records.schema import Estimate
from osnip_bench.report.formats.terminal import as_text
from osnip_bench.report.tables.table import Entry, Table, figure, number


@pytest.mark.parametrize(
    ("rate", "text"), [(None, "–"), (0, "0.0"), (1e-5, "<0.1"), (0.0661, "6.6"), (0.99999, ">99.9"), (1, "100.0")]
)
def test_only_exact_rates_read_as_none_or_all(rate, text):
    assert number(rate) == text


def test_a_figure_carries_its_interval():
    assert figure(Estimate(value=0.5, low=0.25, high=1)) == Entry("50.0", "25.0–100")


def test_markup_and_control_characters_stay_text():
    name = "[/b]:smile:\x1b[2J"
    text = as_text([Table(name, name, [name], rows=[[Entry(name, name)]], notes=[name])])
    assert text.count("[/b]:smile:\\x1b[2J") == 6
