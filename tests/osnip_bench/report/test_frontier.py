"""The frontier, the ranking by what is kept, and the names of defenses, from records built by hand."""

import csv
import io

import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from osnip_bench._internal.errors import InputError
from osnip_bench.assessment.selection import current
from osnip_bench.cli import main
from osnip_bench.document import render, report_tables
from osnip_bench.records.schema import Labels, Metric, PluginSpec, Record, Spec
from osnip_bench.records.store import Store
from osnip_bench.registry.loading import create, label
from osnip_bench.report.plot import charts, draw
from osnip_bench.report.tables.frontier import frontiers
from osnip_bench.report.tables.leaderboard import leaderboards

ATTACKS = ("knn", "norm", "codebook")


def cell(name, task, value, options=None, short="", data="builtin", reference=False):
    role, names = ("attack", ["top1", "leaked", "secret"]) if task in ATTACKS else ("benchmark", [task])
    spec = Spec(
        model={"name": "m", "dtype": "float32", "wire_dtype": "float32"},
        defense=PluginSpec(name=name.partition(":")[0], options=options or {}),
        data={"name": data, "limit": 48, "count": 48, "content": data},
        seed=42,
        **{role: PluginSpec(name=task)},
    )
    metric = None if value is None else Metric(value=value, low=value - 0.05, high=value + 0.05, n=48)
    return Record(
        id=f"{name}-{task}-{data}".replace(":", "-"),
        status="ok" if metric else "failed",
        spec=spec,
        labels=Labels(defense=name, task=task, short=short, access="table" if task in ATTACKS else None),
        metrics=dict.fromkeys(names, metric) if metric else {},
        environment={"reference": reference},
        command=["run", f"--defense={name}"],
    )


def setting(name, leaked, kept, options=None, **more):
    return [cell(name, "knn", leaked, options, **more), cell(name, "kept", kept, options, **more)]


@pytest.fixture
def records():
    return [
        *setting("none", 0.95, 0.95),
        *setting("drop", 0.7, 0.7, {"share": 0.3}),
        *setting("drop:share=0.5", 0.5, 0.5, {"share": 0.5}),
        *setting("noise", 0.8, 0.9, {"scale": 1.0}),
        *setting("noise:scale=10", 0.1, -0.02, {"scale": 10.0}),
        *setting("noise:scale=2", 0.4, 0.5, {"scale": 2.0}),
        *setting("shipped", 0.6, 0.6, reference=True),
        *setting("broken", 0.05, None),
    ]


def ranks(records, *min_kept):
    return [(row[0].text, row[1].text, row[1].detail) for row in leaderboards(records, *min_kept)[0].rows]


def test_only_what_keeps_enough_is_ranked(records):
    assert ranks(records) == [
        ("1", "noise:scale=2", ""),
        ("2", "shipped", "reference"),
        ("3", "noise:scale=1", ""),
        ("too lossy", "noise:scale=10", ""),
        ("no Kept", "broken", ""),
        ("–", "drop:share=0.5", "control"),
        ("–", "drop:share=0.3", "control"),
        ("–", "none", "control"),
    ]
    (board,) = leaderboards(records)
    assert any(note.startswith("! broken [no-kept]") for note in board.notes)
    assert board.rows[3][board.columns.index("Kept")].detail == "-7.0 to 3.0"
    assert ranks(records, 0.85)[:2] == [("1", "noise:scale=1", ""), ("too lossy", "noise:scale=10", "")]
    assert ranks(records, 0)[0] == ("1", "broken", "")
    with pytest.raises(InputError, match="from 0 to 1"):
        render(records, "table", min_kept=50)


def test_a_sweep_and_drop_are_lines_in_the_order_of_their_option(records):
    draw(figure := Figure(), [(axes := figure.subplots(), charts(frontiers(records))[0])])
    lines = [(line.get_linestyle(), line.get_xydata().round().tolist()) for line in axes.lines[:2]]
    assert lines == [("-", [[90, 80], [50, 40], [0, 10]]), ("--", [[0, 0], [50, 50], [70, 70], [95, 95]])]


def test_utility_from_other_data_is_named_and_gives_way_to_the_same_data():
    records = [cell("a", "knn", 0.1), cell("a", "kept", 0.9, data="other.txt")]
    assert any(note.startswith("! a [other-data]") for note in leaderboards(records)[0].notes)
    assert "keeps 90.0% on other.txt" in charts(frontiers(records))[0].marks[0].text
    (point,) = frontiers([*records, cell("a", "kept", 0.2)])[0].points
    assert (point.share("kept").value, point.is_on_other_data(point.benchmark("kept"))) == (0.2, False)


def test_a_label_names_every_table():
    records = [*setting("a", 0.2, 0.9, {"k": 1}, short="Mine"), *setting("a:k=2", 0.1, 0.8, {"k": 2}, short="Mine")]
    records += setting("b", 0.3, 0.9, short="none")
    assert [name for _, name, _ in ranks(records)] == ["Mine:k=2", "Mine:k=1", "none (b)"]
    assert "a:k=2" not in render(records, "markdown")
    kept = current(records)[0]
    assert current(kept)[0] == kept


def test_a_label_is_no_option_and_the_name_to_show_is_never_stored():
    (plain,), (named,) = create("defense", "drop:share=0.2"), create("defense", "drop:label=Short name,share=0.2")
    assert (named.options(), label(named), named.short_label) == (plain.options(), label(plain), "Short name")
    assert "argument" not in cell("a", "knn", 0.1).to_dict()["labels"]


def test_the_page_opens_with_the_verdict_and_leaves_out_the_paper_and_reference_points(records):
    page = render(records, "html")
    assert page.index('id="verdict"') < page.index('id="frontier"') < page.index('id="leaderboard"')
    assert "paper" not in page and "Table 5" not in page
    assert "shipped" not in page.partition('id="tables"')[2].partition('id="reproduce"')[0]
    assert "--defense=shipped" not in page and "--defense=noise<" in page
    assert "Table 5" in render(records, "table", tables=["5"])
    assert "5" in [table.name for table in report_tables([cell("a", "knn", 0.1, data="alpaca")])]


def test_a_weak_attack_on_other_data_gives_no_verdict_of_its_own():
    page = render([*(cell("a", task, 0.9) for task in ATTACKS), cell("a", "knn", 0.06, data="other.txt")], "html")
    verdict = page.partition('id="verdict"')[2].partition('id="frontier"')[0]
    assert "90.0%" in verdict and "other.txt" not in verdict


def test_analyze_draws_a_folder_of_records(records, tmp_path):
    for record in records:
        Store(tmp_path).write(record)
    command = ["analyze", "frontier", str(tmp_path), "--out", str(tmp_path), "--format", "pdf"]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0 and "! broken: Not drawn" in result.stdout
    assert (tmp_path / "frontier.pdf").read_bytes().startswith(b"%PDF")
    rows = {row["defense"]: row for row in csv.DictReader(io.StringIO((tmp_path / "frontier.csv").read_text()))}
    wanted = {"option": "scale", "value": "2", "leaked": "0.4", "utility_low": "0.45", "measure": "kept"}
    assert wanted.items() <= rows["noise:scale=2"].items()
    assert CliRunner().invoke(main, [*command, "--utility", "kl"]).exit_code == 2
