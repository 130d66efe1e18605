"""Models from the Hub, which a folder stands in for."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, errors
from transformers import AutoModelForCausalLM

from osnip_bench._internal.errors import InputError
from osnip_bench.model.served import Model

NAME, COMMIT = "someone/tiny", "a" * 40
NO_ANSWER = errors.LocalEntryNotFoundError("Please check your connection.")


def http_error(kind, status):
    return kind(f"{status} error", response=SimpleNamespace(status_code=status, headers={}, request=None))


def bare_404():
    error = errors.LocalEntryNotFoundError("Cannot locate the file.")
    error.__cause__ = http_error(errors.HfHubHTTPError, 404)
    return error


@pytest.fixture
def hub(tiny_folder, tmp_path, monkeypatch):
    """Serves `hub.source` into an empty Hub cache. It raises `hub.faults[filename]`, or that of "*"."""
    repository = tmp_path / "hub" / "models--someone--tiny"
    snapshot = repository / "snapshots" / COMMIT
    hub = SimpleNamespace(source=tiny_folder, snapshot=snapshot, asked=[], faults={})
    hub.absent = http_error(errors.RemoteEntryNotFoundError, 404)

    def download(name, filename, revision=None):
        assert (name, revision) == (NAME, None if filename == "config.json" else COMMIT)
        hub.asked.append(filename)
        if fault := hub.faults.get(filename) or hub.faults.get("*"):
            raise fault
        if not (hub.source / filename).exists():
            raise hub.absent
        snapshot.mkdir(parents=True, exist_ok=True)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(COMMIT)
        return shutil.copy(hub.source / filename, snapshot / filename)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return hub


def load():
    return Model(NAME, "cpu", "float32")


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_table_fetches_only_its_own_shard(hub, tiny_model, tmp_path, mirrored):
    hub.source = shutil.copytree(hub.source, tmp_path / "sharded", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(tiny_model.name).save_pretrained(hub.source, max_shard_size="50KB")
    if mirrored:
        hub.absent = bare_404()
    model = load()
    assert torch.equal(model.table, tiny_model.table)
    assert model.revision == COMMIT
    assert len(list(hub.snapshot.glob("*.safetensors"))) == 1
    assert len(model.network.blocks) == 3
    assert len(list(hub.snapshot.glob("*.safetensors"))) == len(list(hub.source.glob("*.safetensors"))) > 2


@pytest.mark.parametrize("filename", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_gated_model_says_how_to_get_access(hub, filename):
    hub.faults[filename] = http_error(errors.GatedRepoError, 403)
    with pytest.raises(InputError, match=f"gated.*{NAME}.*hf auth login"):
        _ = load().table


@pytest.mark.parametrize("fault", [http_error(errors.RepositoryNotFoundError, 404), bare_404(), NO_ANSWER])
def test_a_model_that_cannot_be_had_fails_at_the_first_file(hub, fault):
    hub.faults["*"] = fault
    with pytest.raises(InputError, match="Check the name"):
        _ = load().table
    assert hub.asked == ["config.json"]


def test_with_no_network_the_cache_serves_after_one_try(hub):
    fingerprint = load().fingerprint
    hub.faults["*"], hub.asked = NO_ANSWER, []
    model = load()
    assert model.fingerprint == fingerprint
    assert len(model.network.blocks) == 3
    assert len(hub.asked) == 1


@pytest.mark.parametrize("filename", ["tokenizer_config.json", "tokenizer.json", "model.safetensors"])
def test_with_no_network_a_file_missing_from_the_cache_is_named(hub, filename):
    _ = load().table
    (hub.snapshot / filename).unlink()
    hub.faults["*"] = NO_ANSWER
    with pytest.raises(InputError, match=filename):
        _ = load().table


@pytest.mark.parametrize("fault", [OSError("No space left on device"), Exception("The peer closed the connection")])
def test_a_download_that_breaks_off_is_not_taken_for_an_absent_file(hub, fault):
    hub.faults["chat_template.jinja"] = fault
    with pytest.raises(InputError, match=rf"chat_template\.jinja.*{fault}"):
        _ = load().tokenizer
