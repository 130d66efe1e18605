"""Models from the Hub, which a folder stands in for."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, errors
from transformers import AutoModelForCausalLM

import osnip_bench as ob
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
    hub = SimpleNamespace(source=tiny_folder, snapshot=snapshot, asked=[], faults={}, pin=None)
    hub.absent = http_error(errors.RemoteEntryNotFoundError, 404)

    def download(name, filename, revision=None):
        assert (name, revision) == (NAME, hub.pin if filename in ("config.json", "adapter_config.json") else COMMIT)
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
    is_absent = isinstance(fault, errors.LocalEntryNotFoundError) and fault is not NO_ANSWER  # it may be an adapter
    assert hub.asked == ["config.json"] + ["adapter_config.json"] * is_absent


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


@pytest.mark.parametrize("filename", ["chat_template.jinja", "generation_config.json", "added_tokens.json"])
def test_a_503_is_not_taken_for_an_absent_file(hub, filename):
    hub.faults[filename] = errors.LocalEntryNotFoundError("Cannot locate the file.")
    hub.faults[filename].__cause__ = http_error(errors.HfHubHTTPError, 503)
    model = load()
    with pytest.raises(InputError, match=f"no answer on {filename}"):
        _ = model.tokenizer, model.network


def test_a_run_on_the_table_leaves_the_stop_ids_for_one_offline(hub):
    _ = load().table
    hub.faults["*"] = NO_ANSWER
    assert (hub.snapshot / "generation_config.json") in hub.snapshot.iterdir()
    (hub.snapshot / "generation_config.json").unlink()  # as earlier releases left it
    assert len(load().table)
    with pytest.raises(InputError, match=r"no answer on generation_config\.json"):
        _ = load().network


@pytest.mark.skipif(not hasattr(huggingface_hub, "get_cached_repo_tree"), reason="this release keeps no list of files")
def test_a_model_from_hf_download_works_offline(hub):
    shutil.copytree(hub.source, hub.snapshot)
    files = {path.name: {"size": 1, "blob_id": COMMIT} for path in hub.snapshot.iterdir()}
    (hub.snapshot.parents[1] / "trees").mkdir()
    (hub.snapshot.parents[1] / "trees" / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": files}))
    hub.faults["*"] = NO_ANSWER
    model = Model(f"{NAME}@{COMMIT}", "cpu", "float32")
    assert len(model.table) and len(model.network.blocks) == 3


@pytest.mark.parametrize("pin", [COMMIT, "v1.0", "refs/pr/1"])
def test_a_pin_decides_the_files_and_is_no_part_of_the_name(hub, pin):
    hub.pin = pin
    model = Model(f"{NAME}@{pin}", "cpu")
    assert (model.name, model.revision, hub.asked) == (NAME, COMMIT, ["config.json"])


def test_bad_pins_are_named(hub, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "tiny@v1")
    assert Model(folder, "cpu").name == str(folder) and Model(folder, "cpu").layers == 3
    hub.pin = "b" * 40
    faults = {
        f"{NAME}@": "names no revision",
        f"{NAME}@a/../b": "names no revision",
        f"{tiny_folder}@v1": "Only a model",
    }
    for name, message in (faults | {f"{NAME}@{hub.pin}": f"gave revision {COMMIT}"}).items():
        with pytest.raises(InputError, match=message):
            _ = Model(name, "cpu").revision
    hub.faults["*"] = http_error(errors.RevisionNotFoundError, 404)
    with pytest.raises(InputError, match=f"no revision '{hub.pin}'"):
        _ = Model(f"{NAME}@{hub.pin}", "cpu").revision
    with pytest.raises(InputError, match="are one model"):
        ob.run("none", "knn", model=[f"{NAME}@v1", f"{NAME}@v2"], out=None)


def test_a_pinned_run_shares_records_and_a_baseline_stays_on_its_revision(hub, tmp_path):
    def run(model):
        return ob.run("none", "knn", model=model, limit=2, dtype="float32", out=tmp_path / "runs", progress=False)[0]

    first = run(NAME)
    ob.update_baseline(tmp_path / "baseline.json", records=tmp_path / "runs")
    shutil.copytree(hub.snapshot, hub.snapshot.with_name("b" * 40))
    (hub.snapshot.parents[1] / "refs" / "main").write_text("b" * 40)
    assert load().revision == "b" * 40
    assert run(f"{NAME}@{COMMIT}").id == first.id
    assert ob.check(tmp_path / "baseline.json", progress=False)
