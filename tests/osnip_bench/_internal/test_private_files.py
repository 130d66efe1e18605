import os

import pytest
import torch

from osnip_bench._internal.storage import atomic_path, require_writable, write_text
from osnip_bench._internal.tensor_files import save_tensors


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


def test_a_private_file_is_closed_to_others_before_its_first_byte(tmp_path):
    with atomic_path(tmp_path / "text", private=True) as draft:
        assert (mode(draft), draft.stat().st_size) == (0o600, 0)
    save_tensors(tmp_path / "tensors", {"ones": torch.ones(2)}, private=True)
    write_text(tmp_path / "public", "")
    assert {path.name: mode(path) for path in tmp_path.iterdir()} == {"text": 0o600, "tensors": 0o600, "public": 0o644}


@pytest.mark.parametrize(
    ("before", "private", "after"),
    [(0o600, False, 0o600), (0o640, False, 0o640), (0o400, True, 0o400), (0o644, True, 0o600)],
)
def test_a_rewrite_never_loosens_a_mode(tmp_path, before, private, after):
    path = tmp_path / "file"
    path.touch(before)
    write_text(path, "new", private)
    assert (path.read_text(), mode(path)) == ("new", after)


def test_git_ignores_only_a_folder_that_was_created_for_private_files(tmp_path):
    write_text(tmp_path / "file", "", private=True)
    write_text(tmp_path / "public" / "file", "")
    write_text(tmp_path / "public" / "state", "", private=True)
    write_text(tmp_path / "pages" / "file", "", private=True)
    require_writable(tmp_path / "results" / "runs", private=True)
    found = {path.parent.name: path.read_text().splitlines()[-1] for path in tmp_path.rglob(".gitignore")}
    assert found == {"pages": "*", "runs": "*"}
