import gzip
import os
import time
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from osnip_bench import cached_tensors
from osnip_bench._internal.storage import cache_folder, remembered, write_text
from osnip_bench._internal.tensor_files import save_tensors
from osnip_bench.cli import main
from osnip_bench.data.hub import Split, downloads

HASH, SPLIT = "0" * 24, Split("some/rows", None, "train")


def cache(*arguments):
    result = CliRunner().invoke(main, ["cache", *arguments])
    assert result.exit_code == 0, result.output
    return result.output


def files():
    """Unlike `rglob`, `walk` bears with a worker's folder that its cleaner removes meanwhile."""
    paths = (Path(folder, name) for folder, _, names in os.walk(cache_folder()) for name in names)
    return {path for path in paths if path.suffix != ".lock"}


def table(name):
    return cached_tensors(name, 1, lambda: {"ones": torch.ones(500_000)})["ones"]


def fill():
    pytest.importorskip("ray")
    from osnip_bench.cluster.transfer import Bundle, BundleStore

    table("first"), table("second"), remembered("note", 1, lambda: 1)
    SPLIT.write(downloads(), [{"text": "a"}])
    store, bundle = BundleStore(), Bundle("c" * 32, {}, is_kept=True)
    store.append("mine.py", b"pass")
    store.commit(bundle)
    return store.folder(bundle)


def age():
    for path in files():
        os.utime(path, (time.time() - 31 * 24 * 3600,) * 2)


def test_stale_is_what_no_run_has_used():
    fill(), age()
    table("first"), SPLIT.read(None)
    assert "tables: 2 items, 4 MB; stale: 1 item, 2 MB" in cache()
    assert "Deleted 3 items, 2 MB" in cache("--clear", "stale")
    assert {path.name.split("-")[0] for path in files()} == {"first", "train.jsonl.gz"}


def test_a_running_job_keeps_what_it_needs():
    received, ones = fill(), table("first")
    write_text(draft := cache_folder() / ".0123.osnip-bench.tmp", "half")
    assert "Deleted 3 items" in cache("--clear", "all")
    assert draft.exists() and (received / "mine.py").exists() and SPLIT.is_cached()
    assert ones.sum() == table("first").sum() == 500_000


def test_other_files_stay_whatever_their_names(tmp_path):
    root = cache_folder()
    for name in ("a.txt", f"a-{HASH}.safetensors", f"notes/a-{HASH}.checked.json", f"received/{'d' * 32}/a.txt"):
        write_text(root / name, "[1, 2]")
    save_tensors(root / f"checkpoint-{HASH}.safetensors", {"a": torch.ones(1)}, {"model": "mine"})
    (root / "datasets/a/b").mkdir(parents=True)
    (root / "datasets/a/b/c.jsonl.gz").write_bytes(gzip.compress(b"{}"))
    Split("linked/rows", None, "train").write(tmp_path, [{"text": "a"}])
    (root / "datasets/linked").symlink_to(tmp_path / "linked__rows")
    others = files()
    fill(), age()
    os.utime(tmp_path / "linked__rows/default/train.jsonl.gz", (0, 0))
    assert "Deleted 5 items" in cache("--clear", "all")
    assert files() == others and (tmp_path / "linked__rows/default/train.jsonl.gz").exists()


def test_a_mirror_in_the_cache_stays(monkeypatch):
    fill(), age()
    monkeypatch.setenv("OSNIP_BENCH_DATA", str(downloads()))
    cache("--clear", "all")
    assert files() == {SPLIT.mirror_path(downloads())}
