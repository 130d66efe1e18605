"""Reports, from records built by hand."""

import csv
import io
import itertools
import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from osnip_bench._internal.errors import InputError
from osnip_bench.assessment.selection import CLOSED_TASKS, current
from osnip_bench.cli import main
from osnip_bench.document import render, report_tables
from osnip_bench.paper.tables import paper_tables
from osnip_bench.records.schema import Estimate, Flag, Labels, Metric, PluginSpec, Record, Sample, Spec
from osnip_bench.records.store import Store
from osnip_bench.report.tables.leaderboard import leaderboards

SERIAL = itertools.count()
ACCESS = {"knn": "table", "norm": "table", "vocab-match": "weights", "codebook:key=oracle": "key"}
HOSTILE = "=a|b `c` <img src=x> [d](http://e.f) www.g.h *i* _j_ \\input{k} $&%#^~ \x1b[31m[bold]\n# é漢😀"


def record(
    defense, task, metrics, role, data="builtin", count=100, model="org/m", seed=42, source="a", scope="prompt", **more
):
    """Each is newer than the one before. With no metrics, it failed."""
    serial, options = next(SERIAL), dict(pair.split("=") for pair in task.partition(":")[2].split(",") if pair)
    plugin = PluginSpec(
        name=task.partition(":")[0], options={k: int(v) if v.isdigit() else v for k, v in options.items()}
    )
    spec = Spec(
        model={"name": model, "dtype": "float32", "wire_dtype": "bfloat16"},
        defense=PluginSpec(name=defense, options={"epsilon": 14.0} if defense == "cape" else {}),
        data={"name": data, "limit": count, "count": count, "content": f"{data}{count}"},
        seed=seed,
        key_scope=scope,
        **{role: plugin},
    )
    access = ACCESS.get(task, ACCESS.get(plugin.name, "defense")) if role == "attack" else None
    return Record(
        id=f"{serial:020}",
        status="ok" if metrics else "failed",
        spec=spec,
        labels=Labels(defense=defense, task=task, access=access, has_floor=task in CLOSED_TASKS),
        metrics=metrics,
        contents={"defense": {"source": source}},
        environment={"created": f"{serial:09}"},
        **({"reason": None if metrics else "It broke."} | more),
    )


def attack(defense, task, rate, **more):
    values = {} if rate is None else dict.fromkeys(("top1", "top5", "content", "leaked", "secret"), rate)
    values |= {"top10": min(1, rate + 0.01)} if values else {}
    metrics = {
        name: Metric(value=value, low=value / 2, high=value, n=more.get("count", 100)) for name, value in values.items()
    }
    return record(defense, task, metrics, "attack", **more)


def benchmark(defense, task, values, baseline=None, **more):
    metrics = {name: Metric(value=value, n=9, unit="number") for name, value in values.items()}
    for metric in metrics.values() if baseline else []:
        metric.baseline, metric.ratio = baseline, metric.value / baseline
        metric.difference = Estimate(value=metric.value - baseline, low=-1, high=9)
    return record(defense, task, metrics, "benchmark", **more)


def closed(defense, right, tasks=CLOSED_TASKS):
    samples = [Sample(index=n, group=n, values={"acc": (n < right, 1)}) for n in range(10)]
    metrics = {"acc": Metric(value=right / 10, n=10)}
    return [record(defense, task, metrics, "benchmark", data=task, count=10, samples=samples) for task in tasks]


def cells(table, column):
    return [row[table.columns.index(column)].text for row in table.rows]


def named(records, name):
    return [table for table in report_tables(records) if table.name == name]


@pytest.fixture(scope="module")
def everything():
    recipe = {"defense": {"recipe": {"keyed": True, "diversity": False}}}
    return [
        *closed("none", 8),
        *closed("cape", 3),
        *closed("random-tokens", 2, ["piqa"]),
        attack("cape", "knn", 0.4, data="alpaca"),
        *(attack("cape", f"vocab-match:layer={n}", n / 100, data="composite", count=20) for n in (10, 5)),
        attack("cape", "knn", 0.1, data="alpaca", count=30, scope="user", details=recipe),
        attack("cape", "codebook:key=wrong", 0.2, data="alpaca", count=30, scope="user"),
        attack("cape", "codebook:key=oracle", 0.3, data="alpaca", count=30, scope="user"),
        attack("cape", "inverter", 0.25, data="alpaca", count=30, scope="user"),
        benchmark("none", "wikitext", {"ppl": 20}),
        benchmark("cape", "wikitext", {"ppl": 25}, baseline=20),
        benchmark("cape", "cnn_dailymail", {"rouge_l": 0.3, "bertscore": 0.6}, baseline=0.8),
        benchmark("cape", "latency", {"perturb_ms": 3, "postprocess_ms": 900}),
        benchmark("cape", "outside", {"score": -2.5}),
    ]


def test_the_newest_rerun_is_kept_in_a_stable_order():
    records = [attack("random-tokens", "knn", 0), attack("a", "knn", 0.1), attack("a", "knn", 0.2, source="b")]
    records.append(attack("none", "knn", 1))
    kept, notes = current(records)
    assert [(r.labels.defense, r.value("top1")) for r in kept] == [("none", 1), ("a", 0.2), ("random-tokens", 0)]
    assert "1 older record of" in notes[0]
    assert current(records[::-1] + records) == (kept, notes)


def test_two_versions_of_a_defense_never_share_a_row():
    records = [benchmark("a", "wikitext", {"ppl": 21}, baseline=20), attack("a", "knn", 0.1, source="edited")]
    kept, notes = current(records)
    assert kept[1].labels.defense.startswith("a [older ") and notes[0].startswith("! a [older ")
    assert records[0].labels.defense == "a" and current(kept) == (kept, notes)
    assert "PPL Δ%" not in leaderboards(records)[0].columns


def test_the_strongest_fair_attack_ranks_and_a_failure_does_not():
    records = [attack("none", "knn", 1), attack("broken", "knn", None)]
    for defense, knn, codebook in (("a", 0.0, 0.9), ("b", 0.5, 0.4), ("c", 0.5, 0.1)):
        records += [attack(defense, "knn", knn), attack(defense, "codebook", codebook)]
    (board,) = leaderboards([*records, attack("b", "codebook:key=oracle", 1)])
    assert cells(board, "Defense") == ["b", "c", "a", "broken", "none"]
    assert cells(board, "Rank") == ["1", "1", "3", "–", "–"]
    assert cells(board, "Leaked") == ["50.0", "50.0", "90.0", "failed", "100.0"]
    assert cells(board, "Access")[:3] == ["table", "table", "defense"]
    assert "! b, c, a [fewer-attacks]: Only codebook, knn ran" in " ".join(board.notes)


def test_a_trial_gives_way_to_its_long_run_and_to_a_stronger_attack_elsewhere():
    records = [attack("a", "knn", 0.75, count=16), attack("a", "norm", 0.9, count=16), attack("a", "norm", 0.8)]
    (board,) = leaderboards(records)
    assert [cells(board, name) for name in ("Leaked", "Prompts", "Tried")] == [["80.0"], ["100"], ["2"]]
    (board,) = leaderboards([*records, attack("a", "codebook", 0.95, count=50)])
    assert cells(board, "Strongest attack") == ["codebook"]


@pytest.mark.parametrize("failed", [False, True])
def test_a_defense_that_escaped_an_attack_is_marked(failed):
    records = [attack("a", "knn", 0.1), attack("a", "codebook", 0.9), attack("b", "knn", 0.2, count=50)]
    (board,) = leaderboards(records + [attack("b", "codebook", None, count=50)] * failed)
    assert [row[board.columns.index("Tried")].detail for row in board.rows] == ["fewer!", "fewer!"]
    assert any(note.startswith("! b [fewer-attacks]: Only knn ran") for note in board.notes)
    assert any(note.startswith("! b [failed]: codebook failed") for note in board.notes) == failed
    assert any(note.startswith("! [other-samples]") for note in board.notes)


def test_a_narrow_contest_yields_to_a_broad_one_of_the_same_model():
    records = [attack("a", task, 0.5) for task in ("knn", "norm", "codebook")]
    boards = leaderboards([*records, attack("b", "knn", 0, data="other"), attack("b", "knn", 0, model="org/n")])
    assert [cells(board, "Defense") for board in boards] == [["a"], ["b"]]
    assert any(note.startswith("! b [not-ranked]") for note in boards[0].notes)


def test_the_page_keeps_the_control_of_a_contest_that_it_does_not_rank():
    broad = [attack("a", task, 0.5) for task in ("knn", "norm", "codebook")]
    narrow = [attack(name, "knn", rate, data="other") for name, rate in (("b", 0.1), ("c", 0.2), ("none", 0.83))]
    page = render([*broad, attack("none", "knn", 1), *narrow], "html")
    assert "83%" in page[page.index("No defense") :].partition("</table>")[0]


def test_utility_from_other_samples_is_marked():
    records = [attack("a", "knn", 0.1), attack("b", "knn", 0.2), benchmark("a", "wikitext", {"ppl": 22}, baseline=20)]
    (board,) = leaderboards([*records, benchmark("b", "wikitext", {"ppl": 9}, baseline=10, count=5)])
    assert cells(board, "PPL Δ%") == ["+10.0", "-10.0"]
    assert any(note.startswith("! b [other-samples]") and "5 samples" in note for note in board.notes)


def test_the_papers_tables_hold_their_worked_values(everything):
    tables = {table.name: table for table in paper_tables(everything)}
    rows = {name: [" ".join(entry.text for entry in row).strip() for row in t.rows] for name, t in tables.items()}
    assert tables["1"].columns == ["Model", "Method", "Conf.", "ASR", *CLOSED_TASKS.values(), "Avg", "RP"]
    assert rows["1"][1:] == ["cape ε=14 41.0" + " 30.0" * 11 + " 37.5", "floor / – – 20.0" + " –" * 10]
    assert rows["2"] == ["m cape ε=14 20.00 25.00 +25.0"]
    assert rows["3"] == ["m cape 0.800 0.300 0.800 0.600 75.0"]
    assert rows["4"] == ["none – ✓ – ✓ –", "cape × × × × 3.00"]
    assert rows["5"] == ["m cape ε=14 40.0 40.0 41.0"]
    assert rows["6"] == ["m cape Total 5.0 10.0", "Clean 5.0 10.0"]
    assert rows["7"] == ["cape × 10.0 20.0 30.0 25.0"]
    assert all("measured" in table.title for table in tables.values())


def test_models_share_a_table_by_name_and_seeds_are_pooled():
    settings = ({}, {"model": "org/n"}, {"seed": 1})
    tables = named([attack("a", "knn", 0.1, data="alpaca", **more) for more in settings], "5")
    found = {table.subtitle.rpartition(" · ")[2]: cells(table, "Model") for table in tables}
    assert found == {"seed 42": ["n"], "seed 1+42": ["m"]}
    (table,) = named([attack("a", "knn", 0.1, data="alpaca", **more) for more in settings[:2]], "5")
    assert cells(table, "Model") == ["m", "n"]


def test_no_record_is_lost(everything):
    more = [attack("cape", "norm", 0.777), attack("cape", "beam", None), attack("cape", "knn", 0.666, count=7)]
    text = render(everything + more, "table")
    assert all(part in text for part in ("77.7", "66.6", "It broke.", "-2.50", "postprocess_ms"))
    assert max(map(len, text.splitlines())) <= 120 and all(heading in text for heading in CLOSED_TASKS.values())


def test_absent_tables_are_named_once():
    notes = [
        note
        for table in report_tables([attack("a", "knn", 0.1, data="alpaca")])
        for note in table.notes
        if "Table 2" in note
    ]
    assert len(notes) == 1 and "--benchmark wikitext" in notes[0] and "Table 5" not in notes[0]


@pytest.fixture(scope="module")
def hostile():
    flags = [Flag(HOSTILE, HOSTILE)]
    return [
        attack(HOSTILE, "knn", 0.5, data=HOSTILE, model="[x]", flags=flags),
        attack("[3pt]*--", "knn", None, data=HOSTILE, model="[x]", reason=HOSTILE),
        benchmark("\t@x", "outside", {"score": -2.5}),
    ]


def test_names_stay_text_in_markdown(hostile):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render(hostile, "markdown"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    assert HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n") in ["".join(c.content for c in cs) for cs in inline]
    assert not any(token.type == "html_block" or token.tag == "h1" for token in tokens)


def test_names_stay_text_in_a_terminal_and_in_latex(hostile):
    text = render(hostile, "table")
    assert "\x1b" not in text and "\\x1b[31m[bold]\\n#" in text
    text = render(hostile, "latex")
    assert "\\input" not in text and r"\textbackslash{}input\{k\} \$\&\%\#" in text and "(U+6F22)" in text


def test_csv_has_numbers_and_no_formula(hostile):
    lines = list(csv.DictReader(io.StringIO(render(hostile, "csv"))))
    numbers = [(line["value"], line["low"], line["high"]) for line in lines]
    assert ("50", "25", "50") in numbers and ("-2.5", "", "") in numbers
    assert {line["value"] for line in lines if line["text"] == "failed"} == {""}
    texts = [text for line in lines for name, text in line.items() if name not in ("value", "low", "high")]
    assert not any(text.startswith(tuple("=+-@\t\r")) for text in texts) and any(t.startswith("'=a|b") for t in texts)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(everything, hostile, tmp_path):
    many = [attack(f"d{number}", "knn", 0.5, model="long") for number in range(60)]
    (tmp_path / "r.tex").write_text(render(everything + hostile + many, "latex"), encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "r.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-2000:]


def test_python_users_are_told_of_a_wrong_format(everything):
    with pytest.raises(InputError, match="Unknown format 'pdf'"):
        render(everything, "pdf")


@pytest.fixture
def folder(tmp_path):
    Store(tmp_path / "runs").write(attack("mine", "knn", 0.123))
    return tmp_path / "runs"


def report(*arguments):
    return CliRunner().invoke(main, ["report", *map(str, arguments)])


@pytest.mark.parametrize(
    ("name", "mark"), [("r.md", "|:--"), ("r.csv", "table,"), ("r.tex", r"\toprule"), ("r.html", "<table")]
)
def test_the_suffix_chooses_the_format(folder, name, mark):
    result = report(folder, "--out", folder.parent / name)
    assert result.exit_code == 0, result.output
    text = (folder.parent / name).read_text(encoding="utf-8")
    assert mark in text and "12.3" in text


def test_a_damaged_record_is_skipped_and_a_newer_one_refused(folder):
    (folder / "cut.json").write_text("{")
    result = report(folder, "--table", "5")
    assert result.exit_code == 0 and "Table 5" in result.stdout and "Leaderboard" not in result.stdout
    assert "cut.json" in result.stderr
    (folder / "new.json").write_text(json.dumps({"schema": 99}))
    result = report(folder)
    assert result.exit_code == 2 and "Upgrade osnip-bench" in result.stderr


@pytest.mark.parametrize("field", ["model", "data"])
def test_a_record_that_does_not_say_what_it_measured_is_damaged(folder, field):
    fields = attack("other", "knn", 0.5).to_dict()
    fields["spec"][field] = {}
    (folder / "bare.json").write_text(json.dumps(fields))
    result = report(folder)
    assert result.exit_code == 0 and "bare.json" in result.stderr and "12.3" in result.stdout


def test_bad_usage_exits_2_with_advice(folder):
    for arguments, advice in (
        ([folder.parent], "osnip-bench run"),
        ([folder / "absent"], "There is no folder"),
        ([folder, "--table", "2"], "--benchmark wikitext"),
        ([folder, "--out", folder / "r.pdf"], "--format"),
        ([folder, "--format", "csv", "--bare"], "--bare is a form of LaTeX"),
        ([folder, "--format", "html", "--table", "5"], "Leave out --table"),
    ):
        result = report(*arguments)
        assert result.exit_code == 2 and advice in result.stderr


def test_neither_the_tables_nor_the_page_import_torch(folder):
    script = (
        "import sys, osnip_bench.report.html.page; from osnip_bench.cli import main; "
        "main(standalone_mode=False); print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "report", folder], capture_output=True, text=True, check=True)
    assert "Leaderboard" in done.stdout and done.stdout.split()[-1] == "False"


def test_bare_latex_sends_its_warnings_to_stderr(folder):
    result = report(folder, "--bare")
    assert result.stdout.count(r"\begin{tabular}") > 1 and "documentclass" not in result.stdout
    assert "[fewer-attacks]" in result.stderr and "fewer-attacks" not in result.stdout


def test_a_contest_keeps_the_attack_that_a_paper_table_also_shows():
    records = [attack("a", "knn", 0.9), attack("a", "norm", 0.1), attack("a", "codebook", 0.2)]
    assert cells(named(records, "attacks")[-1], "Attack") == ["knn", "knn"]
