"""Plug-in files that import the files beside them."""

import sys

import pytest

from osnip_bench import InputError
from osnip_bench._internal.storage import write_text
from osnip_bench.registry.loading import find

SOURCE = """
from osnip_bench import EmbeddingDefense

class Scale(EmbeddingDefense):
    def perturb(self, embeddings, key):
        from {module} import FACTOR
        return embeddings * FACTOR
"""


@pytest.fixture(autouse=True)
def _forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("factors", "other_factors", "go_between"):
        sys.modules.pop(name, None)


def load(folder, module, **files):
    for name, text in (files | {"plug": SOURCE.format(module=module)}).items():
        write_text(folder / f"{name}.py", text)
    return find("defense", str(folder / "plug.py"))()


@pytest.mark.parametrize("module", ["factors", "go_between"])
@pytest.mark.parametrize("used", [True, False])
def test_another_folders_file_never_stands_in(tmp_path, module, used):
    first = load(tmp_path / "a", "factors", factors="FACTOR = 2")
    if used:
        assert first.perturb(1, None) == 2
    with pytest.raises(InputError, match=r"a.factors\.py and not .*b.factors\.py\. Rename"):
        load(tmp_path / "b", module, factors="FACTOR = 3", go_between="from factors import FACTOR")
    assert first.perturb(1, None) == 2


def test_files_of_different_names_are_both_used(tmp_path):
    first = load(tmp_path / "a", "factors", factors="FACTOR = 2")
    second = load(tmp_path / "b", "other_factors", other_factors="FACTOR = 3")
    assert (first.perturb(1, None), second.perturb(1, None)) == (2, 3)
