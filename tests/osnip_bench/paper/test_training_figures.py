"""The figures that read training logs, and the files that every figure writes."""

import csv
import io
import json

import pytest
import torch
from click.testing import CliRunner
from matplotlib.text import Text
from PIL import Image

from osnip_bench import InputError
from osnip_bench._internal.tensor_files import save_tensors
from osnip_bench.cli import main
from osnip_bench.paper.figures import frontier, training
from osnip_bench.paper.figures.figure import Analysis, canvas
from osnip_bench.paper.figures.training import Validation, load_logs, shipped_encryptors


def encryptor(path, rows, model="one", **recipe):
    facts = {
        "model": {"name": model, "fingerprint": model},
        "recipe": {"recipe": "fast", "polish": 0.25, "tokens": 8} | recipe,
        "data": {"content": "abc", "train_texts": 5},
        "training": {"kept_step": 10},
    }
    save_tensors(path.with_suffix(".safetensors"), {"w": torch.zeros(1)}, facts)
    blank = dict.fromkeys(Validation.model_fields, 1)
    lines = [json.dumps(blank | {"step": 10 * (1 + number)} | row) for number, row in enumerate(rows)]
    path.with_suffix(".log.jsonl").write_text("\n".join(lines))
    return f"osnip:checkpoint={path}.safetensors"


def states(*pairs):
    return [{"kl": kl, "top10": top10} for kl, top10 in pairs]


@pytest.mark.parametrize(
    ("steps", "seconds", "recipe", "expected"),
    [
        ([100, 200, 300, 400], [1, 2, 3, 9], {}, 300),  # a budget in steps
        ([100, 200, 310, 330], [5, 10, 15, 20], {}, 310),  # a budget in minutes
        ([100, 200], [1, 2], {"recipe": "paper"}, None),
        ([100, 200], [1, 2], {"polish": 0}, None),
    ],
)
def test_the_switch_of_the_utility_loss_follows_the_budget(tmp_path, steps, seconds, recipe, expected):
    rows = [{"step": step, "seconds": second} for step, second in zip(steps, seconds, strict=True)]
    (log,) = load_logs([encryptor(tmp_path / "e", rows, **recipe)])
    assert training.switch_step(log) == expected


def test_the_frontier_holds_the_unbeaten_states_of_each_comparable_series(tmp_path):
    arguments = [
        encryptor(tmp_path / "a", states((0.1, 0.9), (0.3, 0.5), (0.4, 0.1))),
        encryptor(tmp_path / "b", states((0.2, 0.4), (0.2, 0.6), (0.5, 0.1))),
        encryptor(tmp_path / "c", states((0.01, 0.0)), openings=0.5),
        encryptor(tmp_path / "d", states((0.02, 0.0)), model="two"),
    ]
    found = frontier.measure(arguments)
    fronts = [[(state.cost, state.top10) for state in series.frontier] for series in found]
    assert fronts == [[(0.1, 0.9), (0.2, 0.4), (0.4, 0.1)], [(0.01, 0.0)], [(0.02, 0.0)]]
    analysis = frontier.present(found)
    assert [row["on_frontier"] for row in analysis.tables["frontier"]] == [1, 0, 1, 1, 0, 0, 1, 1]
    assert "not quite comparable" in analysis.note
    assert "not quite comparable" not in frontier.present(found[:1]).note


def test_training_writes_the_shipped_log_with_a_caption(tmp_path):
    result = CliRunner().invoke(main, ["analyze", "training", "--out", tmp_path])
    assert result.exit_code == 0 and str(tmp_path / "training.png") in result.stdout
    with Image.open(tmp_path / "training.png") as image:
        assert "measured on HuggingFaceTB" in image.info["Title"] and "total loss peaks" in image.info["Description"]
    assert (tmp_path / "training.png").stat().st_size < 150_000
    (kept,) = [
        row for row in csv.DictReader(io.StringIO((tmp_path / "training.csv").read_text())) if row["kept"] == "1"
    ]
    assert (kept["encryptor"], kept["step"], kept["kl"]) == ("paper", "1769", "0.145015")  # as its metadata has it
    assert len(load_logs(shipped_encryptors())) == len(shipped_encryptors()) > 1


@pytest.mark.filterwarnings("error")
def test_a_name_stays_text(tmp_path):
    name = "=$\\nonsense{$ 名"
    arguments = ["--defense", encryptor(tmp_path / "e", states((0.1, 0.5)), model=name), "--out", tmp_path]
    assert CliRunner().invoke(main, ["analyze", "frontier", *arguments, "--format", "pdf"]).exit_code == 0
    assert (tmp_path / "frontier.pdf").read_bytes().startswith(b"%PDF")
    (row,) = csv.DictReader(io.StringIO((tmp_path / "frontier.csv").read_text(encoding="utf-8")))
    assert row["model"] == f"'{name}"


def test_a_large_image_keeps_its_caption_and_a_negative_number_stays_one(tmp_path, monkeypatch):
    monkeypatch.setattr("osnip_bench.paper.figures.figure.LARGE_PNG", 0)
    png, table = Analysis(canvas("a", "b", (2, 1)), "ε", "Note.", ["δ."], {"x": [{"a": -0.5, "b": None}]}).save(
        tmp_path
    )
    with Image.open(png) as image:
        assert (image.mode, image.info["Title"], image.info["Description"]) == ("P", "ε", "Note. δ.")
    assert table.read_text() == "a,b\n-0.5,\n"


@pytest.mark.parametrize(
    ("content", "message"), [(None, "Cannot read the log"), ("", "is empty"), ('{"step": 1}', "Line 1 .*seconds")]
)
def test_a_missing_or_damaged_log_is_named(tmp_path, content, message):
    argument, log = encryptor(tmp_path / "e", [{}]), tmp_path / "e.log.jsonl"
    log.unlink() if content is None else log.write_text(content)
    with pytest.raises(InputError, match=message):
        load_logs([argument])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(([name, "--defense", "santext"], "sends text") for name in ("layers", "keys", "cosine", "nullspace")),
        (["training", "--defense", "gaussian"], "has no training log"),
        (["frontier", "--defense", "osnip:checkpoint=papr"], "Did you mean 'paper'"),
        (["layers", "--defense", "gaussian:scale=1+2"], "shows one defense"),
        (["layers", "--text", " "], "--text is empty"),
        (["cosine", "--cosines", "0.5+2"], "cosine=2 is refused"),
    ],
)
def test_bad_input_is_refused_before_a_model_loads(tmp_path, arguments, message):
    result = CliRunner().invoke(main, ["analyze", *arguments, "--out", tmp_path])
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "inches"), [("frontier", 3.25), ("training", 6.75)])
def test_a_bare_figure_is_print_sized_and_its_caption_is_printed_instead(tmp_path, monkeypatch, name, inches):
    saved, save = [], Analysis.save
    monkeypatch.setattr(Analysis, "save", lambda analysis, *rest: saved.append(analysis) or save(analysis, *rest))
    defense = encryptor(tmp_path / "e", states((0.1, 0.5), (0.2, 0.1)))
    result = CliRunner().invoke(main, ["analyze", name, "--defense", defense, "--bare", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    texts = [text for text in saved[0].figure.findobj(Text) if text.get_text()]
    assert min(text.get_fontsize() for text in texts) >= 7
    assert not any("measured on" in text.get_text() or saved[0].note[:20] in text.get_text() for text in texts)
    assert f"Caption: {saved[0].title}. {saved[0].note}" in result.output
    with Image.open(tmp_path / f"{name}.png") as image:
        assert image.width == 300 * inches
    pdf = (tmp_path / f"{name}.pdf").read_bytes()
    assert f"/MediaBox [ 0 0 {72 * inches:g} ".encode() in pdf
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
