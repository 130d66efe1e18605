"""`reproduce`, on a tiny model under the Hub's names."""

import csv
import io
import shlex
import shutil
from pathlib import Path

import pytest
import tiny
import tiny_bert
import tiny_tasks
from click.testing import CliRunner

from osnip_bench import Split, load_records, train
from osnip_bench._internal.settings import DEFAULT_MODEL
from osnip_bench.benchmarks import cnn_dailymail
from osnip_bench.cli import main
from osnip_bench.defenses.osnip import defense as osnip
from osnip_bench.model.files import ModelFiles
from osnip_bench.paper import protocol
from osnip_bench.paper.beside import beside
from osnip_bench.paper.reported import reported
from osnip_bench.records.schema import Estimate
from osnip_bench.report.tables.table import Entry, Table
from osnip_bench.training import trainer

FOLDER = Path("results/runs/paper")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("world")
    bert = tiny_bert.build(root / "bert", layers=17)
    folders = {DEFAULT_MODEL: tiny.build(root / "default", max_position_embeddings=1024)}
    folders |= {"openai-community/gpt2": tiny.build(root / "gpt2", "gpt2")}
    folders |= {"google-bert/bert-base-uncased": bert, "FacebookAI/roberta-large": bert}
    mirror = tiny_tasks.build(tiny.build_mirror(root / "mirror"))
    articles = [{"article": text, "highlights": text[:30]} for text in tiny.SENTENCES]
    tiny.write_split(mirror, cnn_dailymail.TEST, articles)
    real = ModelFiles.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelFiles, "__init__", lambda files, name: real(files, str(folders.get(name, name))))
        patch.setattr(trainer, "VALIDATION_TOKENS", 128)
        patch.setenv("OSNIP_BENCH_DATA", str(mirror))
        train("osnip", root / "one.safetensors", steps=2, dtype="float32", progress=False)
        (root / "shipped").mkdir()
        for name in ("chat", "paper-chat", "no-key", "no-diversity"):
            shutil.copy(root / "one.safetensors", root / "shipped" / f"{name}.safetensors")
        for name in ("paper", "chat-360m", "chat-1.7b", *(path.stem for path in osnip.SHIPPED.glob("*.safetensors"))):
            if not (link := root / "shipped" / f"{name}.safetensors").exists():
                link.symlink_to(osnip.SHIPPED / link.name)
        patch.setattr(osnip, "SHIPPED", root / "shipped")
        yield root


@pytest.fixture
def reproduce(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(main, ["reproduce", "--limit=2", *map(str, arguments)])
        assert result.exit_code == code, result.output
        return result

    return invoke


def cells(text):
    """The lines of a report in CSV, by table, row and column. Notes are joined under their table's name."""
    lines, found = list(csv.DictReader(io.StringIO(text))), {}
    for line in lines:
        if line["column"] == "note":
            found[line["table"]] = found.get(line["table"], "") + line["text"] + "\n"
        else:
            found[line["table"], line["row"], line["column"]] = line
    return found


def test_every_table_and_figure_stands_beside_the_papers(reproduce):
    found = cells(reproduce("--format=csv").stdout)
    for number, table in reported().tables.items():
        for method, models in table.rows.items():
            for column, value in zip(table.columns, list(models.values())[-1], strict=True):
                measured = found[number, f"{method} | measured", column]
                may_lack = column == "Chal."  # a random model may get none of so few questions right
                assert measured["value"] or measured["text"] in ("✓", "×", "no such layer") or may_lack, measured
                paper = found[number, f"{method} | reported, {list(models)[-1]}", column]
                assert (float(paper["value"]) if paper["value"] else paper["text"]) == ("–" if value is None else value)
    assert found["6", "OSNIP Total | measured", "L39"]["detail"] == f"the model has {tiny.LAYERS}"
    assert all(f"\n{method}:" in found["8"] for method in ("Non-private", "Cape", "DynText", "InferDPT", "OSNIP"))
    for number in range(2, 9):
        assert found[f"figure-{number}"].startswith("Reported for") and "Measured: " in found[f"figure-{number}"]
        assert (FOLDER / "figures" / f"figure-{number}.png").stat().st_size > 5000

    times = {r.labels.defense: r.value("perturb_ms") for r in load_records(FOLDER) if r.labels.task == "latency"}
    alone = found["4", "OSNIP | check: less the control's time", "Overhead (ms/prompt)"]
    assert float(alone["value"]) == pytest.approx(times[protocol.ENCRYPTORS[0]] - times["none"])


def test_one_table_runs_only_its_cells_and_resumes_in_each_format(reproduce):
    first = reproduce("--table=5", "--defense=gaussian", "--format=csv")
    assert first.stderr.startswith("To download: nothing.\nThis takes about a minute on two CPU cores.")
    records = {record.labels.defense: record for record in load_records(FOLDER)}
    assert records.keys() == {"none", *protocol.BASELINES.values(), protocol.ENCRYPTORS[0], "gaussian"}
    assert {record.labels.task for record in load_records(FOLDER)} == {"knn:k=100"}
    found = cells(first.stdout)
    assert float(found["5", "gaussian | measured", "Top-1"]["value"]) == pytest.approx(
        100 * records["gaussian"].value("top1")
    )
    assert float(found["5", "Cape | check: scored by index", "Top-5"]["value"]) == pytest.approx(
        100 * records["cape:context=32"].value("by_index/5")
    )
    variant = next(record for record in load_records(FOLDER / "checks") if not record.is_control)
    assert float(found["5", "InferDPT | check: keeps stop words", "Top-1"]["value"]) == pytest.approx(
        100 * variant.value("top1")
    )
    report = CliRunner().invoke(main, ["report", str(FOLDER)]).stdout
    assert "Leaderboard" in report and "keep_stopwords" not in report and "index" not in report

    for suffix, sign in ((".md", "| Cape"), (".tex", r"\toprule"), (".txt", "─"), (".html", "<table")):
        again = reproduce("--table=5", "--defense=gaussian", "--out", f"five{suffix}")
        text = Path(f"five{suffix}").read_text(encoding="utf-8")
        assert "Reused 6 of 6 cells" in again.stderr and not again.stdout
        assert sign in text and "33.4" in text
    assert 'id="verdict"' not in text and 'id="leaderboard"' not in text


def test_a_figure_of_logs_needs_no_model_and_goes_into_the_folder_and_the_page(reproduce):
    page = reproduce("--figure=2", "--model=./absent", "--out=mine", "--format=html").stdout
    assert Path("mine/figures/figure-2.csv").is_file() and "data:image/png" in page


def test_a_model_with_no_encryptor_gets_a_train_command_that_works(reproduce, world):
    model = world / "gpt2"
    message = reproduce("--table=7", "--model", model, code=2).stderr
    assert "takes an hour" in message and not list(FOLDER.glob("*.json"))
    command = next(shlex.split(line)[1:] for line in message.splitlines() if "osnip-bench train" in line)
    assert CliRunner().invoke(main, ["0.001" if word == "60" else word for word in command]).output
    found = cells(reproduce("--table=7", "--model", model, *shlex.split(message)[-2:], "--format=csv").stdout)
    assert found["7", "OSNIP | measured", "Adaptive Oracle"]["value"]
    assert found["7", "No key | measured", "Static Rand"]["text"] == "no encryptor"


def test_with_no_hub_the_error_names_the_dataset_and_builtin_data_works(reproduce, monkeypatch):
    def offline(split):
        raise ConnectionError("no route")

    monkeypatch.delenv("OSNIP_BENCH_DATA")
    monkeypatch.setattr(Split, "_download", offline)
    monkeypatch.setattr(Split, "is_cached", lambda split: False)
    message = reproduce("--table=7", code=2).stderr
    assert "To download: tatsu-lab/alpaca/train." in message
    assert "Cannot get the dataset tatsu-lab/alpaca/train" in message and "--data builtin" in message
    assert "builtin, 2 prompts" in reproduce("--table=7", "--data=builtin").stdout


def test_a_failed_cell_shows_and_sets_the_exit_code(reproduce):
    Path("broken.py").write_text(
        "import osnip_bench as ob\n\nclass Broken(ob.EmbeddingDefense):\n"
        "    def perturb(self, embeddings, key):\n        return embeddings / 0\n"
    )
    found = cells(reproduce("--table=2", "--defense=broken.py:Broken", "--format=csv", code=3).stdout)
    assert found["2", "broken.py:Broken | measured", "Priv."]["text"] == "failed"


@pytest.mark.parametrize(
    ("model", "method", "measured", "note"),
    [
        ("small", "Cape", (80, 78, 82), "Gap for Cape (Top-1): higher than reported. At ε = 14"),
        ("small", "Cape", (9, 8, 10), "Gap for Cape (Top-1): lower than reported. No cause is known."),
        (
            "small",
            "DynText",
            (70, 60, 75),
            "(Top-1): lower than reported, though within our interval. No cause is known.",
        ),
        ("small", "DynText", (76, 75, 77), "No compared figure lies outside"),
        ("meta-llama/Llama-3.2-1B", "DynText", (76, 75, 77), "(Top-1): lower than reported. No cause"),
        ("Qwen/Qwen3-32B", "OSNIP", (1, 0.5, 2), "No compared figure lies outside"),
    ],
)
def test_a_gap_is_a_figure_outside_the_papers_for_this_model_or_else_for_all(model, method, measured, note):
    value, low, high = measured
    row = [Entry(model), Entry("ours"), Entry(str(value), "", Estimate(value=value, low=low, high=high))]
    table = Table("", "", ["Model", "Method", "Top-1", "Top-5", "Top-10"], 2, [row + [Entry("–")] * 2], name="5")
    assert note in beside(table, model, {"ours": method}, {}).notes[0]


def test_a_cause_that_lies_in_the_default_model_is_not_given_for_another():
    cause = reported().tables["1"].cause
    assert "random tokens" in cause("Cape", "RP", "higher", DEFAULT_MODEL)
    assert cause("Cape", "RP", "higher", "gpt2") == "No cause is known."


def test_the_reported_figures_agree_with_each_other():
    """The paper derives these columns from others, so a slip in copying either would show."""
    tables = reported().tables
    for method, models in tables["1"].rows.items():
        for model, (_, *accuracies, average, retained) in models.items():
            assert sum(accuracies) / 10 == pytest.approx(average, abs=0.11), (method, model)
            assert 100 * average / tables["1"].rows["Non-private"][model][-2] == pytest.approx(retained, abs=0.2)
    for clean, private, rise in (row for models in tables["2"].rows.values() for row in models.values()):
        assert 100 * (private / clean - 1) == pytest.approx(rise, abs=0.6)
    for *_, clean, private, retained in (row for models in tables["3"].rows.values() for row in models.values()):
        assert 100 * private / clean == pytest.approx(retained, abs=0.06)
