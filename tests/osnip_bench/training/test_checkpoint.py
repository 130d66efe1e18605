"""What a checkpoint tells of the text that it was trained on."""

import shutil
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch.testing import assert_close

from osnip_bench import Checkpoint, Trainer, train
from osnip_bench._internal.storage import file_digest
from osnip_bench._internal.tensor_files import load_tensors, save_tensors
from osnip_bench.cli import main
from osnip_bench.data.corpora import text_hash
from osnip_bench.data.training_text import load_training_text
from osnip_bench.paper.figures.training import load_logs
from osnip_bench.training import trainer
from osnip_bench.training.checkpoint import hashes_path

PROMPTS = [f"The PIN of my card is {4000 + number}, so keep it safe." for number in range(30)]
DATA, OUT = Path("patients.txt"), Path("shared/e.safetensors")


@pytest.fixture
def fit(tmp_path, tiny_folder, mirror, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trainer, "VALIDATION_TOKENS", 16)
    DATA.write_text("\n".join(PROMPTS))

    def fit(out=OUT, options="", data=DATA, **settings):
        defense = f"osnip:hidden=8,tokens=4,batch=2{options}"
        train(defense, out, model=tiny_folder, data=data, data_dir=mirror, steps=2, dtype="float32", **settings)
        return Path(out)

    return fit


def overlap(path, model, prompts=(PROMPTS[3], "Another prompt")):
    return "".join(flag.message for flag in Checkpoint.load(path, model).flags(prompts) if flag.name == "overlap")


def traces(path):
    content = load_training_text(DATA, None).description["content"]
    marks = [content.encode(), file_digest(DATA).encode(), DATA.stem.encode()]
    for number in map(text_hash, PROMPTS):
        marks += [number.to_bytes(8, "little"), str(number).encode()]
    return [mark for mark in marks if mark in path.read_bytes()]


def test_only_the_private_file_knows_the_prompts(fit, tiny_model):
    fit()
    assert not traces(OUT) and not traces(OUT.with_suffix(".log.jsonl"))
    assert len(traces(hashes_path(OUT))) == len(PROMPTS)
    assert hashes_path(OUT).stat().st_mode & 0o077 == 0 and hashes_path(OUT).with_name(".gitignore").exists()
    assert overlap(OUT, tiny_model).startswith("1 of the 2 prompts")
    assert not overlap(OUT, tiny_model, ["Another prompt"])
    assert load_logs([f"osnip:checkpoint={OUT}"])[0].train_texts == 27


def test_without_its_own_private_file_the_overlap_is_unknown(fit, tiny_model, caplog):
    fit()
    other = fit("other.safetensors")
    shutil.copy(hashes_path(other), hashes_path(OUT))
    assert overlap(OUT, tiny_model).startswith("It is not known")
    hashes_path(OUT).unlink()
    assert overlap(OUT, tiny_model).startswith("It is not known")
    assert not overlap(OUT, tiny_model, []) and "--strip" not in caplog.text
    assert overlap(fit("later.safetensors", f",start={OUT}", "paper"), tiny_model).startswith("It is not known")


def test_going_on_with_public_text_keeps_the_prompts_private(fit, tiny_model):
    later = fit("later.safetensors", f",start={fit()}", "paper")
    assert not traces(later) and overlap(later, tiny_model).startswith("1 of the 2 prompts")


def test_public_text_needs_no_private_file(fit, tiny_model):
    fit(fit(), data="paper", force=True)
    assert not hashes_path(OUT).exists() and len(load_tensors(OUT)[0]["prompt_hashes"]) > 100
    before = OUT.read_bytes()
    assert not Checkpoint.strip(OUT) and OUT.read_bytes() == before and not overlap(OUT, tiny_model)


def test_the_state_is_private(fit, monkeypatch):
    def stop(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_step", stop)
    with pytest.raises(KeyboardInterrupt):
        fit()
    assert Path(f"{OUT}.state").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("inherited", [False, True])
def test_an_earlier_releases_file_opens_with_a_warning_until_it_is_stripped(fit, tiny_model, caplog, inherited):
    (weights, facts), old = load_tensors(fit()), Path("old.safetensors")
    text = load_training_text(DATA, None)
    public = {"name": "80% Alpaca, 20% ARC and SciQ", "train_texts": 9, "validation_texts": 1, "content": "0"}
    hashes = {"prompt_hashes": torch.tensor(text.prompt_hashes)}
    save_tensors(old, weights | hashes, facts | {"data": public if inherited else text.description})
    assert overlap(old, tiny_model).startswith("1 of the 2") and f"train --strip {old}" in caplog.text
    assert traces(old)

    result = CliRunner().invoke(main, ["train", "--strip", str(old)])
    assert result.exit_code == 0 and "Moved" in result.output and not traces(old)
    caplog.clear()
    assert overlap(old, tiny_model).startswith("1 of the 2") and "--strip" not in caplog.text
    assert_close(load_tensors(old)[0], weights, rtol=0, atol=0)
    assert "unchanged" in CliRunner().invoke(main, ["train", "--strip", str(old)]).output


def test_stripping_another_file_is_refused(tmp_path):
    result = CliRunner().invoke(main, ["train", "--strip", str(tmp_path / "missing")])
    assert result.exit_code == 2 and "There is no file" in result.output


def test_the_shipped_checkpoints_keep_their_hashes():
    paths = list((Path(__file__).parents[3] / "defenses").glob("*/checkpoints/*.safetensors"))
    assert paths and not any(Checkpoint._read(path, "osnip").is_private for path in paths)
