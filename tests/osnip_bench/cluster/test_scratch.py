"""A worker's private folder, without Ray."""

from osnip_bench.cluster.scratch import Scratch


def test_a_new_worker_removes_only_the_folders_of_dead_ones(tmp_path):
    living = Scratch(tmp_path)
    (living.create() / "texts.txt").touch()
    (dead := tmp_path / ".run-0123456789abcdef").mkdir()
    (dead / "texts.txt").touch()
    Scratch(tmp_path)
    assert not dead.exists() and (living.path / "texts.txt").exists()
    assert living.path.stat().st_mode & 0o077 == 0
    living.clear()
    assert not living.path.exists()
