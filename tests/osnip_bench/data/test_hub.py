"""The path through `datasets`, against a local stand-in for the Hub."""

import json
import random
import socket
from types import SimpleNamespace

import pytest
import tiny
from hub_stand_in import python, serving

from osnip_bench import run
from osnip_bench.benchmarks.wikitext import TEST

ROWS = [{"text": text} for text in [*tiny.SENTENCES, "", " = Zoë in 東京 🙂 = \n"]]
SPLIT = f"import json\nfrom osnip_bench.data.hub import Split\nsplit = {TEST!r}\n"
NO_WAITING = "import time\ntime.sleep = lambda seconds: os._exit(98)\n"
READ = SPLIT + "print(json.dumps([split.is_cached(), split.read(None)]))\n"


def command(*arguments):
    return f"from osnip_bench.cli.data import command\ncommand({list(map(str, arguments))})\n"


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # bound, so that nothing else takes it, and not listening
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="module")
def online(tmp_path_factory):
    """One connected process, which reads the test split and writes a mirror."""
    home, cache, mirror = (tmp_path_factory.mktemp(name) for name in ("home", "cache", "mirror"))
    train = [{"text": random.Random(seed).randbytes(1000).hex()} for seed in range(2000)]  # 4 MB
    with serving(TEST.dataset, TEST.config, {"train": train, "test": ROWS}) as (address, fetched):
        done = python(READ + command("--write", mirror, "wikitext"), address, home, cache)
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(cache=cache, mirror=mirror, fetched=fetched, output=done.stdout.splitlines())


def test_rows_arrive_and_only_the_schema_of_another_split_is_fetched(online):
    assert json.loads(online.output[0]) == [False, ROWS]
    assert online.fetched[f"{TEST.config}/test-00000-of-00001.parquet"] > 0
    assert online.fetched[f"{TEST.config}/train-00000-of-00001.parquet"] < 200_000


def test_a_written_mirror_and_a_later_offline_run_agree(online, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(online.cache))
    monkeypatch.setattr(type(TEST), "_download", lambda split: pytest.fail("went to the Hub"))
    assert TEST.read(online.mirror) == TEST.read(None) == ROWS
    mirrored, cached = (
        run("none", benchmark="wikitext", model=tiny_folder, data_dir=source, out=tmp_path / name, progress=False)[0]
        for name, source in (("mirrored", online.mirror), ("cached", None))
    )
    assert mirrored.metrics["ppl"].value == cached.metrics["ppl"].value > 1


def test_the_cache_of_datasets_serves_with_no_hub(tmp_path, closed_port):
    fill = f"datasets.load_dataset({TEST.dataset!r}, {TEST.config!r})\n"
    with serving(TEST.dataset, TEST.config, {"train": [{"text": "other"}], "test": ROWS}) as (address, _):
        filled = python(fill, address, tmp_path / "home", tmp_path / "cache", USE_TORCH="0")
    assert filled.returncode == 0, filled.stderr
    others = """
for config, name in ((None, "test"), ("other", "test"), (split.config, "validation")):
    assert not Split(split.dataset, config, name).is_cached()
assert not datasets.config.HF_HUB_OFFLINE
"""
    done = python(NO_WAITING + READ + others, closed_port, tmp_path / "home", tmp_path / "cache", USE_TORCH="0")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [True, ROWS]


def test_an_unreachable_hub_fails_with_no_retry_and_says_what_to_do(tmp_path, closed_port):
    done = python(NO_WAITING + command("--write", tmp_path / "mirror", "wikitext"), closed_port, tmp_path, tmp_path)
    assert done.returncode == 2, done.stderr
    assert f"Cannot get the dataset {TEST} from the Hub" in done.stderr
    assert "osnip-bench data --write" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_script_is_named_as_the_cause_and_its_parquet_revision_is_read(tmp_path):
    code = """
import json
from osnip_bench._internal.errors import InputError
from osnip_bench.data.hub import split_named
for name in (":en:test", "@refs/convert/parquet:en:test", "@refs/convert/parquet:de:test"):
    try:
        print(json.dumps(split_named("hf:owner/old" + name).read(None, limited=True)))
    except InputError as error:
        print(error)
"""
    with serving("owner/old", "en", {"train": [{"text": "other"}], "test": ROWS}, is_script=True) as (address, _):
        done = python(code, address, tmp_path / "home", tmp_path / "cache", USE_TORCH="0")
    assert done.returncode == 0, done.stderr
    refusal, rows, missing = done.stdout.splitlines()
    assert "It is a script" in refusal and "hf:owner/old@refs/convert/parquet:en:test" in refusal
    assert json.loads(rows) == ROWS
    assert "Check the revision, the configuration" in missing
