import json
import re
import shutil
from typing import ClassVar

import pytest
import toys
from click.testing import CliRunner

from osnip_bench import Recovery, TextDefense, over_limits, run
from osnip_bench.attacks.knn import Knn
from osnip_bench.cli import main

HIDING = "random-tokens"


class VectorsOnly(toys.Answering):
    kinds = ("embedding",)


@pytest.fixture
def gate(tiny_folder, tmp_path):
    def gate(*flags):
        common = [f"--model={tiny_folder}", f"--out={tmp_path}", "--dtype=float32"]
        return CliRunner().invoke(main, ["run", *common, *flags])

    return gate


def test_a_defense_within_its_limit_passes_though_the_control_leaks(gate):
    result = gate(f"--defense={HIDING}", "--attack=knn", "--limit=160", "--max=secret=5%")
    assert result.exit_code == 0 and "Passed" in result.stdout
    assert "For random-tokens this rests on knn, on a sample of 160 prompts" in result.stdout


def test_one_leaking_defense_fails_the_gate(gate):
    result = gate(
        f"--defense={HIDING}", "--defense=gaussian:scale=0.01", "--attack=knn", "--limit=20", "--max=secret=0.5"
    )
    assert result.exit_code == 1
    assert [line for line in result.stdout.splitlines() if line.startswith("Failed")] == [
        "Failed: gaussian:scale=0.01 under knn: secret is 100.0%, over the limit of 50%."
    ]


def test_the_upper_end_decides_and_not_the_value(gate):
    result = gate(f"--defense={HIDING}", "--attack=knn", "--limit=20", "--max=secret=0.05", "--json")
    assert result.exit_code == 1 and result.stdout.endswith("]\n")
    assert "secret is 0.0%, but 20 prompts" in result.stderr and "about 72 prompts" in result.stderr


def test_what_was_not_measured_never_passes(tiny_model, tmp_path):
    (tmp_path / "p.txt").write_text("\n".join(toys.PROMPTS))

    def faults(defense, attack=(), benchmark=(), **limits):
        records = run(defense, attack, benchmark, model=tiny_model, data=tmp_path / "p.txt", out=None)
        return " ".join(over_limits(records, limits))

    assert faults(HIDING, "knn", leaked=0.9) == ""
    assert "marks no secret" in faults(HIDING, "knn", secret=0.9)
    assert "the cell failed" in faults(toys.Broken(), "knn", leaked=0.9)
    assert "no attack applies" in faults(toys.Words(), VectorsOnly(), leaked=0.9)
    assert "no attack applies" in faults("gaussian", "codebook:key=oracle", leaked=0.9)
    assert "No attack ran" in faults(HIDING, (), toys.Length(), leaked=0.9)
    assert "none under knn" in faults((), "knn", leaked=0.9)


def test_the_larger_sample_of_an_attack_is_judged(tiny_model):
    small, large = (run(HIDING, "knn", model=tiny_model, limit=limit, out=None) for limit in (10, 160))
    assert over_limits(small, {"secret": 0.05}) and not over_limits(large + small, {"secret": 0.05})


@pytest.mark.parametrize(
    "limit",
    ["secret", "secret=5", "secret=-1", "top1/name=0.1", "secret/=0.1", "secret=nan", "secrt=0.1", "secret=low"],
)
def test_a_bad_limit_is_refused_before_anything_runs(gate, tmp_path, limit):
    result = gate("--attack=knn", f"--max={limit}")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, []) and "--max" in result.stderr


class Masks(TextDefense):
    """Masks each number, but for those that begin with `spare`."""

    spare: str = "none"
    broken: ClassVar[bool] = False

    def rewrite(self, text, key):
        return (
            text
            if self.broken
            else re.sub(r"\d[\d-]+", lambda found: found[0] if found[0].startswith(self.spare) else "#", text)
        )


class Blind(Knn):
    def recover_batch(self, views):
        return [[7] * len(view) for view in views]


class Exhausted(Knn):
    def recover_batch(self, views):
        return [Recovery(guesses, exhausted=True) for guesses in super().recover_batch(views)]


class TextOnly(toys.Answering):
    kinds = ("text",)


@pytest.fixture
def marked(tmp_path):
    def write(texts):
        rows = [
            {
                "text": text,
                "secrets": [
                    {"text": found, "type": "pin" if "-" in found else "code"}
                    for found in re.findall(r"\d[\d-]+", text)
                ],
            }
            for text in texts
        ]
        (tmp_path / "marked.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "marked.jsonl"

    return write


NUMBERS = [f"Check {100 + row}-31-{6048 + 7 * row} and {52817 + 1111 * row} now" for row in range(16)]


def test_a_leak_never_turns_a_fail_into_a_pass_and_zero_means_that_none_was_seen(tiny_model, marked):
    perfect, leaky = (
        run(each, "knn", model=tiny_model, data=marked(NUMBERS), out=None) for each in (Masks(), Masks(spare="100"))
    )
    assert "16 prompts leave its interval" in over_limits(perfect, {"secret": 0.05})[0]
    assert "16 prompts leave its interval" in over_limits(leaky, {"secret": 0.05})[0]
    assert over_limits(perfect, {"secret": 0, "exposed": 0}) == over_limits(leaky, {"secret/code": 0}) == []
    assert over_limits(leaky, {"secret/pin": 0}) == [
        "Masks:spare=100 under knn: secret/pin is 6.2%, over the limit of 0%."
    ]
    assert "has the type 'pins'. Did you mean 'pin'?" in over_limits(perfect, {"secret/pins": 0})[0]


def test_a_pass_needs_an_attack_that_finished_and_recovers_the_control(tiny_model, marked):
    def faults(defense, *attacks):
        records = run(defense, attacks, model=tiny_model, data=marked(NUMBERS), out=None)
        return " ".join(over_limits(records, {"secret": 0}))

    assert "with no defense the attack's leaked is only 0.0%" in faults(toys.Words(), Blind())
    assert "did not finish" in faults(Masks(), Exhausted())
    assert faults(Masks(), Blind(), Exhausted(), "knn") == faults(Masks(), TextOnly()) == ""
    assert "Exhausted: secret is 3.1%" in faults(Masks(spare="100"), Exhausted(), "knn")


def test_secrets_beyond_the_context_are_counted_and_named_and_stop_a_pass(tiny_model, marked):
    data = marked([*NUMBERS[:3], "the dog " * 300 + "has 77-1234"])
    records = run(Masks(), "knn", model=tiny_model, data=data, out=None)
    assert (records[1].metrics["secret"].n, records[1].metrics["unscored"].by["pin"].value) == (6, 1)
    assert "leave out 1 of the marked secrets (1 pin)" in str(records)
    assert "leaves out 1 of the marked secrets" in over_limits(records, {"secret": 0})[0]
    assert over_limits(records, {"secret/code": 0}) == []


def test_a_secret_that_the_tokenizer_drops_is_named_and_is_not_called_hidden(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "lossy")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"String": "ж"}, "content": ""}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "p.jsonl").write_text(
        json.dumps({"text": "My sign is жжж and my PIN 5190", "secrets": ["жжж", "5190"]})
    )
    (record,) = run((), "knn", model=folder, data=tmp_path / "p.jsonl", out=None)
    assert (record.value("secret"), record.value("unscored")) == (1, 1)
    assert "tokenizer drops their characters" in record.flags[0].message


def test_a_limit_is_judged_on_a_fresh_run(gate, tiny_model, marked, tmp_path, monkeypatch):
    (tmp_path / "service.py").write_text(
        "import os\nfrom osnip_bench import TextDefense\n\nclass Service(TextDefense):\n"
        "    def rewrite(self, text, key):\n        return text if os.environ.get('BROKEN') else 'hidden'\n"
    )
    service, data = str(tmp_path / "service.py"), marked(NUMBERS)
    flags = f"--defense={service}", "--attack=knn", f"--data={data}", "--max=secret=0"
    assert gate(*flags).exit_code == 0
    monkeypatch.setenv("BROKEN", "1")
    stale = run(service, "knn", model=tiny_model, data=data, out=tmp_path)
    assert "from an earlier run" in over_limits(stale, {"secret": 0})[0]
    assert gate(*flags).exit_code == 1
