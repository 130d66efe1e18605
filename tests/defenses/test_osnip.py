"""OSNIP from `train` to `protect`, on tiny models."""

import itertools
import json
import math
import shlex
import shutil
import signal
from types import SimpleNamespace

import pytest
import tiny
import torch
from click.testing import CliRunner
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

from osnip_bench import Context, InputError, Key, PluginError, file_digest, protect, run, train
from osnip_bench._internal.tensor_files import load_tensors, save_tensors
from osnip_bench.cli import main
from osnip_bench.data.corpora import Corpora
from osnip_bench.defenses.osnip import Osnip, defense
from osnip_bench.defenses.osnip.objective import Objective
from osnip_bench.plugins.base import attach
from osnip_bench.training import trainer

TEXT = tiny.SENTENCES[1]
SMALL = "hidden=32,tokens=8,batch=4"


@pytest.fixture(scope="module", autouse=True)
def _short_validations():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "VALIDATION_TOKENS", 128)
        yield


@pytest.fixture(scope="module")
def fit(tiny_folder, mirror):
    def fit(out, options="", **settings):
        usual = {"model": tiny_folder, "data_dir": mirror, "device": "cpu", "dtype": "float32", "steps": 3}
        return train(f"osnip:{SMALL},{options}".rstrip(","), out, progress=False, **usual | settings)

    return fit


@pytest.fixture(scope="module")
def checkpoint(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "e.safetensors"
    fit(path)
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "e.safetensors"


@pytest.fixture
def interrupt(monkeypatch):
    """Sends a signal from the middle of one step."""

    def arm(at, number=signal.SIGINT):
        loss, pending = Objective.loss, {at}

        def interrupted(self, ids, step, *rest):
            if step in pending:
                pending.clear()
                signal.raise_signal(number)
            return loss(self, ids, step, *rest)

        monkeypatch.setattr(Objective, "loss", interrupted)

    return arm


def sent(path, model, key=None):
    return protect(TEXT, Osnip(checkpoint=str(path)), key or Key.derive(0), model=model, wire_dtype="float32")


def log_of(path):
    return [json.loads(line) for line in path.with_suffix(".log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("recipe", "options"), [("fast", "polish=0.25"), ("paper", "ramp=5,gate_low=2,gate_high=4")])
def test_training_lowers_the_cosine_and_writes_checkpoint_and_log(fit, out, tiny_model, recipe, options):
    figures = fit(out, f"recipe={recipe},learning_rate=0.03,privacy_weight=5,{options}", steps=60)
    clean = tiny_model.embed(tiny_model.tokenizer.encode(TEXT))
    assert figures["abs_cos"] < 0.4
    assert cosine_similarity(clean, sent(out, tiny_model)).abs().mean() < 0.4
    facts, log = load_tensors(out)[1], log_of(out)
    assert (facts["recipe"]["recipe"], facts["held_out"]) == (recipe, figures)
    assert [row["step"] for row in log] == [10, 20, 30, 40, 50, 60]
    assert log[facts["training"]["kept_step"] // 10 - 1]["kl"] == figures["kl"]
    assert sorted(path.name for path in out.parent.iterdir()) == ["e.log.jsonl", "e.safetensors"]


def test_the_kept_state_is_validated_on_long_text_too(fit, out, tiny_model, monkeypatch):
    validate, lengths = Objective.validate, []

    def worse_when_long(self, ids, *rest):
        lengths.append(ids.shape[1])
        return validate(self, ids, *rest) | {"ppl_ratio": 1.1 if ids.shape[1] == 8 else 3.0}

    monkeypatch.setattr(Objective, "validate", worse_when_long)
    figures = fit(out)
    assert lengths[0] == 8 and 32 < lengths[-1] <= tiny_model.context_length
    assert (figures["ppl_ratio"], figures["long_ppl_ratio"]) == (1.1, 3.0)
    assert "is 3.0 times its own" in load_tensors(out)[1]["missed_targets"][0]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_every_architecture_trains_in_both_phases(fit, out, tiny_folders, architecture):
    figures = fit(out, "polish=0.5", model=tiny_folders(architecture), steps=4)
    assert all(map(math.isfinite, figures.values()))
    assert load_tensors(out)[0]["w2.weight"].abs().sum() > 0  # it starts at zero


def test_a_budget_in_minutes_covers_all_resumptions(fit, out, monkeypatch, interrupt):
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=itertools.count(0, 5).__next__))
    interrupt(3)
    with pytest.raises(KeyboardInterrupt):
        fit(out, steps=None, minutes=0.5)
    fit(out, steps=None, minutes=0.5)
    training = load_tensors(out)[1]["training"]
    assert (training["steps"], training["seconds"]) == (6, 30)


@pytest.mark.parametrize(("recipe", "at", "number"), [("fast", 12, signal.SIGINT), ("paper", 4, signal.SIGTERM)])
def test_an_interrupted_training_resumes_to_the_same_weights(fit, out, tmp_path, interrupt, recipe, at, number):
    options, whole = f"recipe={recipe},ramp=2", tmp_path / "whole.safetensors"
    expected, handler = fit(whole, options, steps=20), signal.getsignal(number)
    interrupt(at, number)
    with pytest.raises(KeyboardInterrupt):
        fit(out, options, steps=20)
    assert signal.getsignal(number) == handler
    assert not out.exists()
    assert load_tensors(tmp_path / "e.safetensors.state")[1]["step"] == at + 1
    assert fit(out, options, steps=20) == expected
    assert load_tensors(out)[1]["training"]["kept_step"] > at
    assert_close(load_tensors(out)[0], load_tensors(whole)[0], rtol=0, atol=0)


def test_resuming_under_other_settings_is_refused(fit, out, interrupt, tiny_folders):
    interrupt(0)
    with pytest.raises(KeyboardInterrupt):
        fit(out)
    others = {"epsilon": {"options": "epsilon=0.3"}, "seed": {"seed": 1}, "budget": {"steps": 9}}
    for name, settings in (others | {"model": {"model": tiny_folders("gpt2")}}).items():
        with pytest.raises(InputError, match=f"another {name}"):
            fit(out, **settings)
    fit(out, seed=1, force=True)
    assert load_tensors(out)[1]["training"]["seed"] == 1


def test_an_existing_file_is_replaced_only_by_a_finished_forced_training(fit, out, interrupt, caplog):
    out.write_text("mine")
    with pytest.raises(InputError, match="--force"):
        fit(out)
    interrupt(0)
    with pytest.raises(KeyboardInterrupt):
        fit(out, force=True)
    assert out.read_text() == "mine"
    assert "without --force" in caplog.text
    fit(out)
    assert load_tensors(out)[1]["training"]["steps"] == 3


@pytest.mark.parametrize(("gate_high", "warnings"), [("1e-12", 1), ("100", 0)])
def test_a_gate_that_stays_shut_is_reported_once(fit, out, caplog, gate_high, warnings):
    fit(out, f"recipe=paper,ramp=1,gate_low=0,gate_high={gate_high}", steps=40)
    assert caplog.text.count("The gate stays shut") == warnings


def test_a_validation_that_is_not_finite_fails(fit, out, monkeypatch):
    monkeypatch.setattr(Objective, "validate", lambda *_: {"kl": math.nan, "abs_cos": 0.1})
    with pytest.raises(PluginError, match="no finite kl"):
        fit(out)
    assert not out.exists()


def test_one_secret_gives_one_output_and_two_secrets_differ(checkpoint, tiny_model):
    first, again, other = (sent(checkpoint, tiny_model, Key(secret * 16)) for secret in (b"a", b"a", b"b"))
    assert torch.equal(first, again)
    assert (first - other).norm(dim=1).min() > 1e-3
    assert_close(first.norm(dim=1), tiny_model.embed(tiny_model.tokenizer.encode(TEXT)).norm(dim=1))


def test_the_variants_without_a_key_and_with_a_constant_length(fit, out, tiny_model):
    fit(out, "keyed=false,norm=constant")
    first, other = (sent(out, tiny_model, Key(secret * 16)) for secret in (b"a", b"b"))
    assert torch.equal(first, other)
    assert_close(first.norm(dim=1), tiny_model.table.norm(dim=1).mean().expand(len(first)))


def test_another_model_of_equal_width_is_refused_with_a_command_that_works(checkpoint, mirror, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = tiny.build(tmp_path / "my model", seed=1)
    with pytest.raises(InputError, match="another embedding table") as refusal:
        sent(checkpoint, other)
    lines = str(refusal.value).splitlines()
    command = shlex.split(next(line for line in lines if "osnip-bench train" in line))
    result = CliRunner().invoke(main, [*command[1:], "--steps", "1", "--data-dir", str(mirror), "--device", "cpu"])
    assert result.exit_code == 0, result.output
    assert protect(TEXT, shlex.split(lines[-1])[-1], model=other).shape[1] == tiny.WIDTH


@pytest.mark.parametrize(
    "fault", ["cut short", "LFS pointer", "format 2", "not a checkpoint", "damaged", "neither a file"]
)
def test_a_bad_checkpoint_is_named(checkpoint, out, tiny_model, fault):
    tensors, facts = load_tensors(checkpoint)
    {
        "cut short": lambda: out.write_bytes(checkpoint.read_bytes()[:-100]),
        "LFS pointer": lambda: out.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
        "format 2": lambda: save_tensors(out, tensors, facts | {"format": 2}),
        "not a checkpoint": lambda: save_tensors(out, tensors),
        "damaged": lambda: save_tensors(out, tensors | {"a.weight": torch.zeros(2)}, facts),
        "neither a file": lambda: None,
    }[fault]()
    with pytest.raises(InputError, match=fault) as refusal:
        sent(out, tiny_model)
    assert str(out) in str(refusal.value)


def test_training_text_among_the_prompts_and_missed_targets_are_flagged(checkpoint, tiny_model, mirror):
    defense = Osnip(checkpoint=str(checkpoint))
    attach(defense, Context(tiny_model))
    seen = [Corpora(mirror).alpaca(part)[0].prompt for part in ("train", "validation")]
    assert "2 of the 3 prompts" in str(defense.flags([*seen, TEXT]))
    [flag] = defense.flags([TEXT])
    assert "missed its training targets" in str(flag)


@pytest.mark.parametrize("share", [0, 1])
def test_openings_reach_the_model_unprotected(fit, tmp_path, monkeypatch, share):
    inputs, states = [], Objective._states
    monkeypatch.setattr(Objective, "_states", lambda self, x, early: inputs.append(x) or states(self, x, early))
    fit(tmp_path / "e.safetensors", f"openings={share}", steps=1)
    for clean, sent in zip(inputs[::2], inputs[1::2], strict=True):  # the step's, and then the validations'
        public = (clean == sent).all(-1)
        assert public[:, 0].tolist() == [bool(share)] * len(public)
        assert not public[:, public.shape[1] // 3 + 1 :].any()
    assert len(inputs) >= 4


def test_an_encryptor_without_openings_is_flagged_where_utility_is_measured(fit, checkpoint, tmp_path, tiny_model):
    fit(tmp_path / "bare.safetensors", "openings=0")
    flagged = []
    for path, prompts in (
        (tmp_path / "bare.safetensors", []),
        (tmp_path / "bare.safetensors", [TEXT]),
        (checkpoint, []),
    ):
        defense = Osnip(checkpoint=str(path))
        attach(defense, Context(tiny_model))
        flagged.append("no-openings" in [flag.name for flag in defense.flags(prompts)])
    assert flagged == [True, False, False]


def test_training_goes_on_from_an_earlier_encryptor(fit, checkpoint, tmp_path):
    fit(tmp_path / "next.safetensors", f"start={checkpoint},learning_rate=1e-9", seed=7)
    assert_close(load_tensors(tmp_path / "next.safetensors")[0], load_tensors(checkpoint)[0])
    with pytest.raises(InputError, match="same hidden and keyed"):
        fit(tmp_path / "other.safetensors", f"start={checkpoint},keyed=false")


def test_defaults_follow_the_width_and_given_options_stand(fit, checkpoint, tmp_path):
    def chosen(path):
        recipe = load_tensors(path)[1]["recipe"]
        return [recipe[name] for name in ("learning_rate", "epsilon", "privacy_weight", "blocks", "polish")]

    wide = tiny.build(tmp_path / "wide", hidden_size=1024)
    fit(left := tmp_path / "left.safetensors", model=wide, steps=1)
    fit(given := tmp_path / "given.safetensors", "learning_rate=0.0015,epsilon=0.15,blocks=3", model=wide, steps=1)
    assert chosen(checkpoint) == [0.0015, 0.15, 0.5, 3, 0.25]
    assert chosen(left) == [0.00084, 0.08, 2, 2, 0]
    assert chosen(given) == [0.0015, 0.15, 2, 3, 0]


def test_the_default_name_stands_for_the_file_that_fits_the_table(fit, checkpoint, tiny_folders, tmp_path, monkeypatch):
    monkeypatch.setattr(defense, "SHIPPED", tmp_path)
    shutil.copy(checkpoint, tmp_path / "chat.safetensors")
    fit(tmp_path / "chat-other.safetensors", model=tiny_folders("gpt2"))
    for architecture, name in (("llama", "chat"), ("gpt2", "chat-other")):
        record = run("osnip", "knn", model=tiny_folders(architecture), limit=2, out=None)[-1]
        assert record.status == "ok"
        assert record.contents["defense"]["checkpoint"] == file_digest(tmp_path / f"{name}.safetensors")
    with pytest.raises(InputError, match="train --defense osnip"):
        protect(TEXT, "osnip", model=tiny_folders("qwen3"))


def test_a_baseline_reruns_the_file_that_the_default_stood_for(fit, checkpoint, tiny_folders, tmp_path, monkeypatch):
    monkeypatch.setattr(defense, "SHIPPED", tmp_path)
    shutil.copy(checkpoint, tmp_path / "chat.safetensors")
    model, baseline = tiny_folders("gpt2"), str(tmp_path / "baseline.json")
    fit(tmp_path / "chat-other.safetensors", model=model)
    cells = ["--defense=osnip", "--attack=knn", f"--model={model}", "--limit=2"]
    assert CliRunner().invoke(main, ["check", baseline, "--update", *cells]).exit_code == 0
    fit(newer := tmp_path / "prose-other.safetensors", model=model, seed=1)
    assert run("osnip", "knn", model=model, limit=2, out=None)[-1].contents["defense"]["checkpoint"] == file_digest(
        newer
    )
    assert CliRunner().invoke(main, ["check", baseline]).exit_code == 0
    (tmp_path / "chat-other.safetensors").unlink()
    assert "The checkpoint (chat) of the defense osnip changed" in CliRunner().invoke(main, ["check", baseline]).output
