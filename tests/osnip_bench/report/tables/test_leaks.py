import csv
import io
import json

import pytest
from click.testing import CliRunner

import osnip_bench
from osnip_bench import assess
from osnip_bench.cli import main
from osnip_bench.document import render
from osnip_bench.plugins.benchmark import Measure
from osnip_bench.records.schema import Labels, PluginSpec, Record, Sample, Spec
from osnip_bench.report.results import Results, load_records
from osnip_bench.report.tables.leaks import leak_tables, type_tables
from osnip_bench.scoring.intervals import summarize

HOSTILE = "=cmd|<b>\x1b[31m"


def cell(task, outs, defense="a", access="table", words=1):
    """`outs` has, for each line of the file, whether its e-mail address is out whole and whether it is exposed."""
    samples = []
    for index, (line, (secret, exposed)) in enumerate(outs.items()):
        values = {"secret": (secret, 1), "exposed": (exposed, 1)}
        values |= {f"{rate}/{HOSTILE}": share for rate, share in values.items()} | {"leaked": (words, 9)}
        samples.append(Sample(index=index, group=index, values=values, id=f"{HOSTILE}{line}", place=f"line {line}"))
    return Record(
        id=f"{defense}-{task}",
        status="ok",
        spec=Spec(
            model={"name": "m", "dtype": "float32", "wire_dtype": "float32"},
            defense=PluginSpec(name=defense),
            attack=PluginSpec(name=task),
            data={"name": "log.csv", "count": len(outs), "content": str(list(outs))},
            seed=42,
        ),
        labels=Labels(defense=defense, task=task, access=access),
        metrics=summarize(samples, dict.fromkeys(["leaked", "secret", "exposed"], Measure())),
        samples=samples,
    )


ALL = dict.fromkeys([2, 3, 4], (1, 1))
RECORDS = [
    cell("knn", {2: (0, 1), 3: (0, 0), 4: (0, 0)}, words=8),
    cell("norm", {4: (1, 1)}),
    cell("oracle", ALL, access="key"),
    cell("knn", ALL, defense="none", words=9),
]


def rows(table):
    return [[entry.text for entry in row] for row in table.rows]


def test_a_leak_under_any_fair_attack_and_limit_is_listed_worst_first():
    (table,) = leak_tables(RECORDS)
    assert [row[1:6] for row in rows(table)] == [
        ["line 4", HOSTILE, "norm", "1 of 1", "1 of 1"],
        ["line 2", f"{HOSTILE} (in part)", "knn", "0 of 1", "1 of 1"],
    ]
    assert table.notes[0].startswith("2 of 3 prompts")
    assert len(leak_tables(RECORDS[-1:])[0].rows) == 3


def test_no_fair_attack_is_not_the_same_as_no_leak():
    assert leak_tables(RECORDS[2:])[0].notes[0].startswith("Not measured")


def test_a_weaker_attack_counts_for_the_type_that_it_gets():
    (table,) = type_tables(assess(RECORDS))
    assert rows(table) == [["a", "norm", "Secret", "1 of 1"], ["", "norm", "Exposed", "1 of 1"]]
    frame = Results(RECORDS).to_frame()
    assert list(frame[f"secret/{HOSTILE}"]) == [0, 1, 1, 1]
    assert frame[f"secret/{HOSTILE}_high"][0] > 0


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "latex", "html"])
def test_only_the_list_names_prompts_and_their_text_stays_text(format):
    ordinary, listed = render(RECORDS, format), render(RECORDS, format, leaks=True)
    assert "by type" in ordinary
    assert "line 4" not in ordinary
    assert "line 4" in listed
    assert "\x1b" not in ordinary + listed
    if format == "csv":
        assert not any(field.startswith("=") for line in csv.reader(io.StringIO(ordinary + listed)) for field in line)
    elif format != "table":
        assert "|<b>" not in ordinary + listed


def test_ids_and_places_follow_the_file(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(prefix, above="", **more):
        lines = [json.dumps({"n": f"{prefix}{n}", "text": f"Mail ann{n}@example.org now"}) for n in range(1, 7)]
        (tmp_path / "log.jsonl").write_text(above + "\n".join(lines))
        flags = {"data": "log.jsonl", "id_column": "n", "secrets": "auto", "limit": 2, "progress": False}
        return osnip_bench.run("none", "knn", model=tiny_folder, **flags | more)

    def listed():
        return {tuple(row[:2]) for row in rows(leak_tables(load_records("results/runs"))[0])}

    (first,) = run("T")
    numbers = [int(sample.id[1:]) for sample in first.samples]
    assert listed() == {(f"T{n}", f"line {n}") for n in numbers}
    assert run("T", above="\n").reused == {first.id}
    assert listed() == {(f"T{n}", f"line {n + 1}") for n in numbers}
    assert "example.org" not in CliRunner().invoke(main, ["report", "--leaks"]).output

    (edited,) = run("U", save_samples=True, out="edited")
    assert edited.id != first.id
    assert edited.samples[0].saved["secrets"] == [(5, 21, "email", "leaked")]
    assert "example.org" not in CliRunner().invoke(main, ["report", "edited", "--leaks"]).output
    assert "example.org" in CliRunner().invoke(main, ["report", "edited", "--leaks", "--show-prompts"]).output
    again = [*edited.command, "--out", "again"]
    for arguments in (again, ["check", "baseline.json", "--update", "--records", "again"], ["check", "baseline.json"]):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    assert load_records("again")[0].id == edited.id
    assert "id" not in run("U", id_column=None, out=None)[0].samples[0].model_dump()
