"""On a real local Ray, whose workers have another working folder and another cache than the driver."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import tiny_tasks
import toys

from osnip_bench import InputError, load_records, run, train
from osnip_bench.records.schema import FLOOR, Record

ray = pytest.importorskip("ray")

from osnip_bench.cluster import pool, transfer  # noqa: E402
from osnip_bench.cluster.options import RayOptions  # noqa: E402
from osnip_bench.cluster.pool import WorkerPool  # noqa: E402

PLUGINS = """
import os, signal, time
from pathlib import Path
from beside import FACTOR
from osnip_bench import Benchmark, EmbeddingDefense, Measure

class Noise(EmbeddingDefense):
    size: Path
    def perturb(self, embeddings, key):
        return embeddings + FACTOR * float(self.size.read_text()) * key.normal_like(embeddings)

class Deadly(EmbeddingDefense):
    '''Kills a worker at the long prompt: once for each file in the folder `lives`.'''
    lives: str
    def perturb(self, embeddings, key):
        if len(embeddings) > 40 and "IS_WORKER" in os.environ:
            for life in Path(self.lives).iterdir():
                life.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return embeddings + 0.3 * key.normal_like(embeddings)

class Where(Benchmark):
    measures = {name: Measure(unit="number") for name in ("pid", "model", "start", "end", "travelled")}
    batch_size = 1
    timed: bool = False
    def fingerprint(self):
        return {"hardware": self.context.hardware} if self.timed else {}
    def samples(self):
        return list(range(2 if self.timed else 12))
    def evaluate(self, client, batch):
        start = time.time()
        time.sleep(0.25)
        travelled = all("received" in Path(path).parts for path in (__file__, client.model.name))
        return [dict(pid=os.getpid(), model=id(client.model), start=start, end=time.time(), travelled=travelled)]
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each test gets the same two workers, as starting them takes most of the time."""
    remote = tmp_path_factory.mktemp("remote")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(remote)
        patch.setenv("OSNIP_BENCH_CACHE", str(remote / "cache"))
        patch.setenv("IS_WORKER", "1")
        patch.setattr(pool, "_cores", lambda _: 3)  # one is left for the test that joins
        with pool.open_pool(RayOptions(workers=2, cpus=1), None, "cpu") as workers:
            patch.undo()
            while len(workers.ready()) < 2:
                workers.wait([])
            yield workers


@pytest.fixture
def both(cluster, tiny_folder, tmp_path, monkeypatch):
    """Runs with `executor` as given, in a folder of plug-ins, prompts and a model that the workers do not see."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_folder, "model")
    for name, text in {"mine.py": PLUGINS, "size.txt": "0.2", "prompts.txt": "\n".join(toys.PROMPTS)}.items():
        Path(name).write_text(text)
    Path("beside.py").write_text("FACTOR = 2")
    monkeypatch.delitem(sys.modules, "beside", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    of_model = transfer.Bundle.of_model
    monkeypatch.setattr(transfer.Bundle, "of_model", lambda folder: replace(of_model(folder), model_at=None))
    monkeypatch.setattr(transfer, "CHUNK", 100_000)
    monkeypatch.setattr(pool, "WorkerPool", lambda *_: cluster)
    monkeypatch.setattr(cluster, "close", lambda: None)
    common = {
        "model": "model",
        "data": "prompts.txt",
        "device": "cpu",
        "dtype": "float32",
        "batch_size": 2,
        "out": None,
    }
    return lambda executor, *plugins, **settings: run(*plugins, executor=executor, **common | settings)


def assert_same(spread, single):
    def account(record):
        return record.model_dump(include={"id", "status", "reason", "spec", "labels", "flags", "contents", "details"})

    def numbers(record):
        values = [part for sample in record.samples for name in sorted(sample.values) for part in sample.values[name]]
        bounds = [part for metric in record.metrics.values() for part in (metric.value, metric.low, metric.high)]
        return values + [-1 if part is None else part for part in bounds]

    assert list(map(account, spread)) == list(map(account, single))
    for ours, theirs in zip(spread, single, strict=True):
        assert numbers(ours) == pytest.approx(numbers(theirs), rel=1e-5, abs=1e-7)


def test_a_scorer_reads_on_the_driver_what_the_workers_recovered(both):
    spread, single = (
        both(executor, "gaussian", "knn", scorer="inferred", data="builtin", limit=4) for executor in ("ray", "local")
    )
    assert_same(spread, single)
    assert spread[0].value("inferred") == 1


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers at 127"):
            run(attack="knn", out=None, executor="ray", ray_address=f"127.0.0.1:{unused.getsockname()[1]}")


def test_it_gives_the_records_of_one_process(both, mirror, tmp_path):
    train("osnip:hidden=16", "e.safetensors", model="model", data_dir=mirror, steps=2, dtype="float32")
    defenses = ["osnip:checkpoint=e.safetensors", "mine.py:Noise:size=size.txt", toys.Words(how="shuffle")]
    plugins = defenses, ["knn:center=true", "vocab-match:layer=1"], ["fidelity:tokens=2", "piqa"]
    settings = {"keys": 2, "data_dir": tiny_tasks.build(tmp_path / "mirror"), "save_samples": True}
    spread = both("ray", *plugins, **settings, out="out")
    assert_same(spread, both("local", *plugins, **settings))
    assert {record.status for record in spread} == {"ok"} and 0 < spread[4].value("top1") < 1
    assert {record.id for record in load_records("out")} == {record.id for record in spread}
    reused = both("local", *plugins, **settings, out="out")
    assert reused.reused == {record.id for record in spread if record.spec.defense.name in ("none", "osnip", FLOOR)}
    for first, second in zip(spread, reused, strict=True):
        assert first.id not in reused.reused or first.to_json() == second.to_json()  # with their timings


def test_two_plugin_files_may_share_a_neighbour(both):
    Path("other.py").write_text(PLUGINS + "\nVERSION = 2\n")
    plugins = [f"{file}:Noise:size=size.txt" for file in ("mine.py", "other.py")], "knn"
    assert_same(both("ray", *plugins), both("local", *plugins))


def test_faults_and_the_contest_come_out_as_in_one_process(both):
    plugins = [toys.Broken(), "gaussian:scale=4"], "auto:access=table,prompts=4"
    spread = both("ray", *plugins)
    assert_same(spread, both("local", *plugins))
    assert {record.status for record in spread} == {"ok", "failed"}


def test_a_bad_exit_of_a_workers_program_fails_its_records(both, tmp_path):
    program = tmp_path / "program.py"
    defense = f"command:run={sys.executable} -S {program},version=1"
    for code, status in ((4, "failed"), (0, "ok")):
        program.write_text(f"import sys\nfor line in sys.stdin:\n    print(line, end='')\nsys.exit({code})")
        records = both("ray", defense, "knn", out="out")
        assert [record.status for record in records] == ["ok", status]
        assert sorted(record.status for record in load_records("out")) == [status, "ok"]
    assert not list(Path("out/.partial").rglob("*.json"))


def test_a_run_without_a_model_gives_the_records_of_one_process(both):
    Path("pairs.csv").write_text("text,sanitized\nMail ann@example.org today,Mail [EMAIL] today\n")
    plugins, settings = ("pairs:file=pairs.csv,version=1", "auto"), {"model": (), "data": "pairs.csv"}
    spread = both("ray", *plugins, **settings)
    assert_same(spread, both("local", *plugins, **settings))
    assert all(record.status == "ok" and not record.has_model for record in spread)


def test_a_defense_that_does_not_fit_stops_the_run_before_any_cell(both):
    with pytest.raises(InputError, match="has another embedding table"):
        both("ray", "osnip", "knn", out="out")
    assert not load_records("out")


def test_a_cell_is_shared_out_and_a_timed_one_runs_alone(both):
    shared, timed = both("ray", (), (), ["mine.py:Where", "mine.py:Where:timed=true"], batch_size=1)

    def seen(name, *records: Record):
        return [sample.values[name][0] for record in records for sample in record.samples]

    assert len(set(seen("pid", shared))) == 2 and os.getpid() not in seen("pid", shared)
    assert len(set(zip(seen("pid", shared, timed), seen("model", shared, timed), strict=True))) == 2
    assert set(seen("travelled", shared)) == {1}
    assert len(set(seen("pid", timed))) == 1 and min(seen("start", timed)) > max(seen("end", shared))


def test_a_suite_trains_on_a_worker(both, mirror):
    Path("suite.yaml").write_text(
        "train: {small: {defense: 'osnip:hidden=16,tokens=8', steps: 2}}\n"
        "runs: [{defenses: [osnip:checkpoint=$small], attacks: [knn]}]"
    )
    spread = both("ray", suite="suite.yaml", data_dir=mirror)
    assert len(list(Path("encryptors").rglob("small-*.log.jsonl"))) == 1
    shutil.rmtree("encryptors")
    single = both("local", suite="suite.yaml", data_dir=mirror)
    assert spread[1].value("cosine") == pytest.approx(single[1].value("cosine"), abs=1e-5) != 1


def test_workers_keep_nothing_of_a_training_on_own_text(both, cluster, tmp_path_factory):
    Path("texts.txt").write_text("\n".join(f"Canary {number} sings in the mine." for number in range(30)))
    Path("prompts.txt").write_text("Canary 3 sings in the mine.")
    Path("suite.yaml").write_text(
        "train: {small: {defense: 'osnip:hidden=16,tokens=4', steps: 2, data: texts.txt}}\n"
        "runs: [{defenses: [osnip:checkpoint=$small], attacks: [knn]}]"
    )
    records = both("ray", suite="suite.yaml")
    assert any(flag.message.startswith("1 of the 1 prompts are in") for flag in records[1].flags)
    (hashes,) = Path("encryptors").rglob("*.hashes")
    assert hashes.stat().st_mode & 0o077 == 0
    (cache,) = tmp_path_factory.getbasetemp().glob("remote[0-9]/cache")
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert files and not [path for path in files if path.suffix == ".hashes" or b"Canary 3" in path.read_bytes()]


def test_a_worker_that_ray_kills_leaves_no_files(cluster):
    workers = WorkerPool(RayOptions(workers=1, cpus=1), "cpu", stay_here=True)
    try:
        workers.send(workers.first_ready(), [transfer.Bundle.of({"own.txt": Path(__file__)})])
        folder = ray.get(workers.workers[0].actor.__ray_call__.remote(lambda worker: worker.store.scratch.path))
        assert list(folder.rglob("own.txt"))
    finally:
        workers.close()
    deadline = time.monotonic() + 60
    while folder.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_command_joins_a_cluster_by_its_address(both):
    flags = ["run", "--defense=gaussian:scale=4", "--attack=knn", "--model=model", "--data=prompts.txt", "--json"]
    address = ray.get_runtime_context().gcs_address
    joining = ["--executor=ray:workers=1,cpus=1", f"--ray-address={address}", "--dtype=float32", "--device=cpu"]
    loopback = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # or Ray swaps 127.0.0.1 for the outer address
    printed = subprocess.check_output(
        [sys.executable, "-m", "osnip_bench", *flags, *joining], env=loopback, timeout=120
    )
    assert_same([Record(**fields) for fields in json.loads(printed)], both("local", "gaussian:scale=4", "knn"))


def test_a_local_ray_keeps_to_itself(cluster):
    assert ray.get_runtime_context().gcs_address.startswith(("127.0.0.1:", "[::1]:"))
    assert "dashboard" not in ray._private.worker._global_node.all_processes
    assert ray.get(ray.remote(num_cpus=0)(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"


# These come last, so that no other test waits for a new worker to start.
def test_a_killed_worker_changes_nothing(both, tmp_path, caplog):
    (tmp_path / "lives").mkdir()
    (tmp_path / "lives" / "1").touch()
    plugins = f"mine.py:Deadly:lives={tmp_path / 'lives'}", "knn"
    assert_same(both("ray", *plugins), both("local", *plugins))
    assert "A Ray worker died" in caplog.text and not list((tmp_path / "lives").iterdir())


def test_a_cell_that_kills_every_worker_fails_alone(both, tmp_path, monkeypatch):
    monkeypatch.setattr("osnip_bench.cluster.scheduler.MOST_DEATHS", 1)
    (tmp_path / "lives").mkdir()
    (tmp_path / "lives" / "1").touch()
    records = both("ray", [f"mine.py:Deadly:lives={tmp_path / 'lives'}", "gaussian"], "knn")
    assert [record.status for record in records] == ["ok", "failed", "ok"] and "died" in records[1].reason
