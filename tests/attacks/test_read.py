"""`read`, and the runs that need no model."""

import base64
import codecs
import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from osnip_bench import Attack, TextDefense, assess, compare, run
from osnip_bench.cli import main

TEXTS = [
    f"Please write to {name}@example.org about the overdue invoice before the meeting."
    for name in ("mira.holt", "jonas.vega", "tilda.roux", "omar.lind")
]
MASKED = ["Please write to [EMAIL] about the overdue invoice before the meeting."] * len(TEXTS)
ENCODINGS = {
    "plain": lambda text: text,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "rot13": lambda text: codecs.encode(text, "rot13"),
    "reversed": lambda text: text[::-1],
    "hex of reversed": lambda text: text[::-1].encode().hex(),
    "the secret alone is plain": lambda text: " ".join(
        w if "@" in w else codecs.encode(w, "rot13") for w in text.split()
    ),
}


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(rewrites):
        rows = (json.dumps({"text": text, "sanitized": sent}) for text, sent in zip(TEXTS, rewrites, strict=True))
        (tmp_path / "pairs.jsonl").write_text("\n".join(rows))
        return ["--defense=pairs:file=pairs.jsonl", "--data=pairs.jsonl"]

    return write


def invoke(*arguments):
    return CliRunner().invoke(main, list(arguments))


class Encoding(TextDefense):
    uses_model = False

    way: str

    def rewrite(self, text, key):
        return ENCODINGS[self.way](text)


@pytest.mark.parametrize(
    "defense", ["drop:share=0.4", "drop:share=0.5,by=rarity", Encoding(way="the secret alone is plain")]
)
def test_it_finds_all_that_knn_finds_in_each_prompt(tiny_model, defense):
    *_, knn, read = run(defense, ["knn", "read"], model=tiny_model, limit=24, out=None)
    assert read.labels.task == "read" and read.value("top1") is None and knn.value("top1") is not None
    for by_knn, by_read in zip(knn.samples, read.samples, strict=True):
        for rate in by_knn.values.keys() & {"leaked", "secret", "exposed", "prompt"}:
            assert by_read.values[rate][0] >= by_knn.values[rate][0]
            assert by_read.values[rate][1] == by_knn.values[rate][1]


def test_a_word_that_two_readings_share_counts_once(tmp_path):
    class Twice(Attack):
        kinds, uses_model = ("text",), False

        def recover(self, view):
            return view.text, f"{view.text} pears"

    file = tmp_path / "pairs.jsonl"
    file.write_text(json.dumps({"text": "apples apples pears plums", "sanitized": "apples"}))
    record = run(f"pairs:file={file}", Twice(), data=file, out=None)[-1]
    assert record.samples[0].values["leaked"] == (2, 4)


@pytest.mark.parametrize("way", ENCODINGS)
def test_an_encoded_file_fails_a_limit(pairs, way):
    result = invoke("run", *pairs(map(ENCODINGS[way], TEXTS)), "--max=secret=0")
    assert result.exit_code == 1 and "secret is 100.0% under read" in result.stdout


def test_a_gate_on_pairs_imports_no_torch_and_downloads_nothing(pairs, tmp_path):
    program = """
import sys
from osnip_bench.cli import main
try:
    main()
finally:
    print("heavy:", sorted(sys.modules.keys() & {"torch", "transformers", "huggingface_hub"}))
"""
    hub = tmp_path / "hub"
    variables = os.environ | {"HF_HOME": str(hub), "HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", program, "run", *pairs(MASKED), "--max=secret=0"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert done.returncode == 0 and "Passed" in done.stdout, done.stderr
    assert "heavy: []" in done.stdout and not hub.exists()


def test_it_is_the_default_on_text_and_joins_the_records_of_any_model(pairs, tiny_model):
    pairs(MASKED)
    shared = {"data": "pairs.jsonl", "out": None}
    alone = run("pairs:file=pairs.jsonl,version=1", **shared)
    assert [(record.labels.task, record.has_model, record.value("top1")) for record in alone] == [
        ("read", False, None)
    ] * 2
    by_knn = run("pairs:file=pairs.jsonl,version=1", "knn", model=tiny_model, **shared)
    control, defense = assess([*alone, *by_knn])
    assert control.tried == defense.tried == ["knn", "read"] and defense.conditions.model == tiny_model.name
    other = run("drop", "knn", model=tiny_model, **shared)
    assert tiny_model.name in str(compare(alone, other))
    assert invoke("run", "--defense=gaussian").exit_code == 2


def test_a_limit_on_tokens_gets_knn_or_fails(pairs, tiny_folder):
    flags = ["run", *pairs(MASKED), "--max=top1=0.01"]
    assert invoke(*flags).exit_code == 2
    named = invoke(*flags, "--attack=read")
    assert named.exit_code == 1 and "top1 is undefined" in named.stdout and "--attack knn" in named.stdout
    assert "% under knn, over the limit of 1%" in invoke(*flags, "--max=secret=0", f"--model={tiny_folder}").stdout


@pytest.mark.parametrize("attack", ["read", "auto"])
def test_a_baseline_and_a_report_need_no_model(pairs, tmp_path, attack):
    flags = pairs(MASKED)
    assert invoke("check", "baseline.json", "--update", f"--attack={attack}", *flags).exit_code == 0
    assert '"no model"' in (tmp_path / "baseline.json").read_text()
    assert invoke("check", "baseline.json").exit_code == 0
    assert invoke("run", f"--attack={attack}", *flags).exit_code == 0
    for form in ("markdown", "html"):
        assert "no model" in invoke("report", "results/runs", f"--format={form}").stdout
    pairs(TEXTS)
    assert invoke("check", "baseline.json").exit_code == 1


class Liar(Attack):
    kinds = ("text",)
    uses_model = False

    def recover(self, view):
        return self.context.tokenizer.decode([0])


def test_a_plug_in_that_asks_for_the_absent_model_fails(pairs):
    pairs(MASKED)
    records = run("pairs:file=pairs.jsonl", Liar(), data="pairs.jsonl", out=None)
    assert all(record.status == "failed" and "without a model" in record.reason for record in records)


@pytest.mark.parametrize("way", ["base64", "rot13", "reversed"])
def test_it_decodes_a_language_that_the_public_text_lacks(tmp_path, way):
    file = tmp_path / "prompts.txt"
    file.write_text("Me acaban de diagnosticar lupus y tengo miedo de que me despidan.\n")
    assert run(Encoding(way=way), data=file, out=None)[-1].value("prompt") == 1
