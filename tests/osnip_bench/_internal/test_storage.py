import hashlib
import os
import subprocess
import sys

import pytest

from osnip_bench._internal import storage
from osnip_bench._internal.errors import InputError
from osnip_bench._internal.storage import (
    atomic_path,
    cache_folder,
    digest,
    file_digest,
    remembered,
    require_writable,
    write_text,
)


def test_a_digest_ignores_key_order_and_keeps_parts_apart():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    assert len({digest("ab", "c"), digest("a", "bc"), digest(1), digest("1")}) == 4


def test_a_folders_digest_follows_its_visible_contents(tmp_path):
    write_text(tmp_path / "inner" / "a.txt", "one")
    before = file_digest(tmp_path)
    write_text(tmp_path / ".git" / "index", "hidden")
    assert file_digest(tmp_path) == before
    write_text(tmp_path / "inner" / "a.txt", "two")
    assert file_digest(tmp_path) != before
    with pytest.raises(InputError, match="absent"):
        file_digest(tmp_path / "absent")


def test_an_interrupted_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "record.json"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="runs"):
        require_writable(tmp_path / "file" / "runs")
    with pytest.raises(InputError, match="record"):
        write_text(tmp_path / "file" / "record", "")


def test_a_write_that_the_system_cuts_short_keeps_the_old_file(tmp_path):
    path = tmp_path / "record.json"
    write_text(path, "old")
    code = (
        "import pathlib, resource, sys; from osnip_bench._internal.storage import write_text; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); write_text(pathlib.Path(sys.argv[1]), 'new' * 99)"
    )
    result = subprocess.run([sys.executable, "-B", "-c", code, path], capture_output=True, text=True)
    assert f"InputError: Cannot write {path}: File too large" in result.stderr
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_only_drafts_of_ours_that_lay_for_a_day_are_deleted(tmp_path):
    abandoned, foreign = tmp_path / ".0123.osnip-bench.tmp", tmp_path / ".notes.0123.tmp"
    for path in (abandoned, foreign):
        path.touch()
        os.utime(path, (0, 0))
    with atomic_path(tmp_path / "slow") as draft:
        draft.write_text("whole")
        write_text(tmp_path / "quick", "")
    assert {path.name for path in tmp_path.iterdir()} == {foreign.name, "quick", "slow"}
    assert (tmp_path / "slow").read_text() == "whole"


@pytest.mark.parametrize(
    "damage", [lambda text: "", lambda text: "null", lambda text: "[]", lambda text: text.replace(", 100]", ", 10]")]
)
def test_a_note_is_built_again_only_for_new_inputs_or_after_damage(damage):
    build = iter(range(100, 109)).__next__
    assert [remembered("note", inputs, build) for inputs in "aab"] == [100, 100, 101]
    for path in cache_folder().rglob("*.json"):
        path.write_text(damage(path.read_text()))
    assert remembered("note", "a", build) == 102


def test_a_note_needs_no_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path / "file"))
    assert remembered("note", 1, lambda: "built") == "built"


@pytest.mark.parametrize("block_bytes", [1, 4, 1 << 20])
@pytest.mark.parametrize(
    ("stored", "hashed"),
    [
        (b"one\r\n\r\nZo\xeb\r\nlast", b"one\n\nZo\xeb\nlast"),
        *((same, same) for same in (b"", b"one\ntwo\n", b"one\r\ntwo\n", b"one\r\r\n", b"one\r\n\r", b"one\r\n\0")),
    ],
)
def test_only_a_text_with_crlf_throughout_is_hashed_in_its_lf_form(tmp_path, monkeypatch, block_bytes, stored, hashed):
    monkeypatch.setattr(storage, "BLOCK_BYTES", block_bytes)
    (tmp_path / "file").write_bytes(stored)
    assert file_digest(tmp_path / "file") == hashlib.sha256(hashed).hexdigest()
