"""The shared loop, through the worked example of docs/training.md."""

import re
from pathlib import Path

import pytest
import tiny
import torch
from torch.testing import assert_close

from osnip_bench import FrozenModel, InputError, PluginError, Trainer, protect, train
from osnip_bench._internal.tensor_files import load_tensors
from osnip_bench.paper.figures.training import load_logs, present
from osnip_bench.training import trainer

PAGE = (Path(__file__).parents[3] / "docs" / "training.md").read_text(encoding="utf-8")
EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]
SPEC = "tilt.py:tokens=8,batch=5"


@pytest.fixture
def fit(tmp_path, tiny_folder, mirror, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trainer, "VALIDATION_TOKENS", 64)

    def fit(out, spec=SPEC, steps=4, source=EXAMPLE):
        Path("tilt.py").write_text(source)
        train(spec, out, model=tiny_folder, data_dir=mirror, steps=steps, dtype="float32", device="cpu")
        return load_tensors(Path(out))[0]

    return fit


def test_the_example_learns_and_its_files_are_read(fit, tiny_model, tiny_folders):
    fit("t.safetensors", steps=30)
    spec = "tilt.py:checkpoint=t.safetensors"
    (log,) = load_logs([spec])
    assert log.rows[-1].privacy < log.rows[0].privacy
    assert [row["kept"] for row in present([log]).tables["training"]] == [0, 0, 1]
    assert protect("Hello", spec, model=tiny_model).shape[1] == tiny.WIDTH
    with pytest.raises(InputError, match=r"train --defense tilt\.py"):
        protect("Hello", spec, model=tiny_folders("gpt2"))
    with pytest.raises(InputError, match="'checkpoint' is required"):
        protect("Hello", "tilt.py", model=tiny_model)


def test_it_resumes_to_the_same_weights_with_dropout(fit, monkeypatch):
    source, step = EXAMPLE.replace("nn.GELU()", "nn.Dropout()"), Trainer._step
    whole = fit("whole.safetensors", source=source)

    def stopping(self):
        if self.state.step == 2:
            raise KeyboardInterrupt
        step(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", stopping)
        fit("t.safetensors", source=source)
    assert_close(fit("t.safetensors", source=source), whole, rtol=0, atol=0)


def test_accumulation_and_running_out_of_memory_change_only_rounding(fit, monkeypatch, caplog):
    whole, states = fit("whole.safetensors"), FrozenModel.states
    assert_close(fit("parts.safetensors", f"{SPEC},accumulation=2"), whole, rtol=0, atol=2e-4)

    def refusing(self, embeddings, *rest):
        if len(embeddings) > 2:
            raise torch.OutOfMemoryError
        return states(self, embeddings, *rest)

    monkeypatch.setattr(FrozenModel, "states", refusing)
    assert_close(fit("halved.safetensors"), whole, rtol=0, atol=2e-4)
    assert "Training ran out of memory on a batch of 5" in caplog.text


@pytest.mark.parametrize("separate", [False, True])
def test_another_required_option_is_still_required(fit, separate):
    source = EXAMPLE.replace("    checkpoint: Path\n", "    checkpoint: Path\n    angle: float\n")
    source = source if separate else source.replace("    training_options = TrainingOptions\n", "")
    with pytest.raises(InputError, match="'angle' is required"):
        fit("t.safetensors", "tilt.py", source=source)
    assert "0.weight" in fit("t.safetensors", "tilt.py:angle=1", 1, source)


def test_a_loss_without_its_total_is_explained(fit):
    with pytest.raises(PluginError, match="one named 'loss'"):
        fit("t.safetensors", source=EXAMPLE.replace('"loss":', '"total":'))


@pytest.mark.parametrize(("ratio", "ruined"), [(1.9, False), (71.0, True)])
def test_an_encryptor_that_ruins_the_model_is_named_and_flagged(fit, monkeypatch, caplog, ratio, ruined):
    validate = Trainer.validate
    monkeypatch.setattr(Trainer, "validate", lambda self: validate(self) | {"ppl_ratio": ratio})
    fit("t.safetensors")
    assert ("ruins the model, whose perplexity on held-out text is 71.0 times" in caplog.text) == ruined
    assert bool(load_tensors(Path("t.safetensors"))[1]["missed_targets"]) == ruined
