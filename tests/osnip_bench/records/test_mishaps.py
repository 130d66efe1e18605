"""Whole runs that share their folders, are killed, or meet a full disk."""

import errno
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from toys import PROMPTS

from osnip_bench import InputError, load_records, run
from osnip_bench.records import journal

DEFENSE = """
import os, time, torch
from pathlib import Path
from osnip_bench import EmbeddingDefense, cached_tensors

def note(event):
    with Path("events").open("a") as file:
        file.write(event + "\\n")

class Noted(EmbeddingDefense):
    result_version = 1

    def setup(self, context):
        note("setup")
        while Path("events").read_text().count("setup") < int(os.environ.get("RUNS", 1)):
            time.sleep(0.01)
        self.scale = cached_tensors("scale", 1, self.build)["scale"]

    def build(self):
        note("build")
        time.sleep(0.3 * ("RUNS" in os.environ))
        return {"scale": torch.tensor(0.5)}

    def perturb(self, embeddings, key):
        note("perturb")
        return embeddings + self.scale * embeddings.new_tensor(key.generator().standard_normal(embeddings.shape))
"""
KILLED_IN_FIFTH_PAGE = """
import os, pathlib, signal
from osnip_bench.records import journal

journal.SECONDS_BETWEEN_WRITES = 0
write, pages = pathlib.Path.write_text, []

def write_and_die(path, text, **options):
    pages.extend([path] * (".partial" in path.parts))
    if len(pages) == 5:
        write(path, text[: len(text) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, text, **options)

pathlib.Path.write_text = write_and_die
"""
BATCH = 2


class Job:
    """Two cells of three batches each, in the current folder."""

    def __init__(self, model):
        self.model = model
        Path("noted.py").write_text(DEFENSE)
        Path("prompts.txt").write_text("\n".join(PROMPTS))

    def run(self, out="out"):
        return run("./noted.py", "knn", model=self.model, data="prompts.txt", batch_size=BATCH, out=out, device="cpu")

    def launch(self, prelude="", **variables):
        arguments = f"run --defense ./noted.py --attack knn --data prompts.txt --batch-size {BATCH} --out out".split()
        command = [sys.executable, "-c", f"{prelude}\nfrom osnip_bench.cli import main; main()", *arguments]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
        return subprocess.Popen([*command, "--model", self.model, "--device", "cpu"], env=environment)

    def events(self):
        """What the defense did since the last call."""
        Path("events").touch()
        found = Path("events").read_text().split()
        Path("events").unlink()
        return found


def results(records):
    return sorted((record.id, record.status, record.metrics, record.samples) for record in records)


def leftovers(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return [path for path in files if path.suffix != ".lock" and path.name != ".gitignore"]


@pytest.fixture
def job(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = Job(tiny_folder)
    job.expected = results(job.run(out=None))
    job.perturbations = job.events().count("perturb")
    assert [status for _, status, *_ in job.expected] == ["ok", "ok"]
    return job


def test_two_runs_on_one_folder_and_cache_do_the_work_of_one(job):
    next(Path(os.environ["OSNIP_BENCH_CACHE"]).glob("scale-*.safetensors")).unlink()
    processes = [job.launch(RUNS="2") for _ in range(2)]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert results(load_records("out")) == job.expected
    events = job.events()
    assert [events.count(name) for name in ("setup", "build", "perturb")] == [2, 1, job.perturbations]
    assert len(leftovers("out")) == 2


def test_a_run_killed_in_the_middle_of_a_write_resumes(job, caplog):
    assert job.launch(KILLED_IN_FIFTH_PAGE).wait(120) == -signal.SIGKILL
    assert sorted(path.suffix for path in leftovers("out/.partial")) == [".json", ".tmp"]
    job.events()
    job.run()
    assert job.events().count("perturb") == job.perturbations - BATCH
    assert results(load_records("out")) == job.expected
    assert len(leftovers("out")) == 2 and "damaged" not in caplog.text


class Disk:
    """It takes `room` files. Each later one is cut in half."""

    def __init__(self, patch, room):
        self.room, self.refused = room, []
        for name in ("write_text", "write_bytes"):
            patch.setattr(Path, name, self._limited(getattr(Path, name)))

    def _limited(self, write):
        def limited(path, content, **options):
            self.room -= 1
            if self.room >= 0:
                return write(path, content, **options)
            self.refused.append(path)
            write(path, content[: len(content) // 2], **options)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return limited


def test_a_disk_that_fills_up_at_any_write_loses_no_finished_batch(job, monkeypatch, caplog):
    monkeypatch.setattr(journal, "SECONDS_BETWEEN_WRITES", 0)
    first_refused = []
    for room in itertools.count():
        out, cache = f"{room}/out", f"{room}/cache"
        monkeypatch.setenv("OSNIP_BENCH_CACHE", cache)
        with monkeypatch.context() as patch:
            disk = Disk(patch, room)
            try:
                job.run(out)
                break
            except InputError as error:
                assert out in str(error) and "Free some space" in str(error)
        first_refused.append(disk.refused[0].parent.name)
        assert not list(Path(str(room)).rglob("*.tmp"))
        kept = sum(len(journal.Journal(folder).samples) for folder in Path(out).glob(".partial/*/"))
        was_done = len(load_records(out)) if Path(out).exists() else 0
        done_before = job.events().count("perturb")
        job.run(out)
        assert results(load_records(out)) == job.expected
        assert job.events().count("perturb") == job.perturbations - kept * was_done
        assert min(done_before, len(PROMPTS)) - kept * was_done <= BATCH
    assert not disk.refused and "damaged" not in caplog.text
    assert set(first_refused) == {"notes", "cache", "out", ".partial", *(cell for cell, *_ in job.expected)}
