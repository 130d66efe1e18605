"""Finding plug-ins, listing them, and hashing their source."""

import importlib
import sys

import pytest

from osnip_bench._internal.errors import InputError
from osnip_bench._internal.storage import write_text
from osnip_bench.plugins.defense import EmbeddingDefense
from osnip_bench.registry.entry_points import installed, summary
from osnip_bench.registry.loading import create, label
from osnip_bench.registry.source import begin_run, source_digest

SOURCE = '''
from osnip_bench import Options
from osnip_bench.plugins.defense import EmbeddingDefense

class Training(Options):
    steps: int = 1

class Scale(EmbeddingDefense):
    """Scales the vectors.

    And does no more.
    """

    training_options = Training
    factor: float = 2

    def perturb(self, embeddings, key):
        return embeddings * self.factor
'''


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The working folder is on the path, and what a test imports or installs there is forgotten after it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    installed.cache_clear()
    yield
    installed.cache_clear()
    for name in [name for name in sys.modules if name.startswith("outsider")]:
        del sys.modules[name]


@pytest.fixture
def install(tmp_path):
    def install(module, source=SOURCE):
        write_text(tmp_path / f"{module.replace('.', '/')}.py", source)
        package = module.partition(".")[0]
        info = tmp_path / f"{package}-1.0.dist-info"
        write_text(info / "METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        write_text(info / "entry_points.txt", f"[osnip_bench.defenses]\nscale = {module}:Scale\n")
        importlib.invalidate_caches()

    return install


def test_an_installed_plug_in_is_built_for_each_swept_value(install):
    install("outsider")
    assert [label(defense) for defense in create("defense", "scale:factor=2+3")] == ["scale", "scale:factor=3"]


@pytest.mark.parametrize("module", ["outsider", "outsider.scale", "outsider.inner.scale"])
def test_listing_imports_no_plug_in(install, module):
    install(module)
    assert summary(*installed("defense")["scale"]) == "Scales the vectors."
    assert "outsider" not in sys.modules


@pytest.mark.parametrize(
    ("role", "argument", "message"),
    [
        ("defense", "scael", "Unknown defense 'scael'. Did you mean 'scale'"),
        ("attack", "scale", "Give it with --defense"),
        ("defense", "scale:factr=2", "The defense 'scale': Unknown option 'factr'. Did you mean 'factor'"),
        ("defense", "scale:steps=2", "option of `osnip-bench train"),
        ("defense", "absent.py", "no plug-in file absent.py"),
        ("defense", "outsider.py:Scael", "Did you mean 'Scale'"),
        ("defense", "outsider.py:Training", "not a subclass"),
        ("defense", "outsider.py:EmbeddingDefense", "lacks the method perturb"),
        ("attack", "outsider.py", "defines 0 attacks"),
        ("defense", EmbeddingDefense, "by name or as an instance"),
    ],
)
def test_a_wrong_name_or_option_is_explained(install, role, argument, message):
    install("outsider")
    with pytest.raises(InputError, match=message):
        create(role, argument)


def test_two_plug_ins_of_one_name_are_both_named(install):
    install("outsider_a")
    install("outsider_b")
    with pytest.raises(InputError, match="Two defenses") as caught:
        create("defense", "scale")
    assert "from outsider_a" in str(caught.value)
    assert "from outsider_b" in str(caught.value)


@pytest.mark.parametrize("argument", ["scale", "outsider.py"])
@pytest.mark.parametrize("source", ["def broken(", "import a_missing_library", "raise SystemExit(0)"])
def test_a_plug_in_that_fails_to_import_is_named(install, argument, source):
    install("outsider", source)
    with pytest.raises(InputError, match=r"outsider.* failed to import"):
        create("defense", argument)


def test_an_edited_file_runs_anew_and_has_a_new_digest(tmp_path):
    write_text(tmp_path / "mine.py", SOURCE)
    [before] = create("defense", "mine.py")
    digest = source_digest(before)
    assert label(before) == "mine.py:Scale"
    assert source_digest(*create("defense", "./mine.py:Scale:factor=5")) == digest
    write_text(tmp_path / "mine.py", SOURCE.replace("= 2", "= 3"))
    [after] = create("defense", "mine.py")
    assert after.factor == 3
    assert source_digest(after) != digest


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("from .maths import X", "outsider/maths.py"),
        ("from . import maths", "outsider/maths.py"),
        ("from . import X", "outsider/__init__.py"),
        ("import outsider.maths", "outsider/maths.py"),
    ],
)
def test_the_digest_covers_the_plug_ins_own_package_and_no_other(install, tmp_path, statement, file):
    for name in ("outsider/__init__.py", file, "outsider_library.py"):
        write_text(tmp_path / name, "X = 1")
    install("outsider.scale", f"import outsider_library\n{statement}{SOURCE}")
    [defense] = create("defense", "scale")
    before = source_digest(defense)
    write_text(tmp_path / "outsider_library.py", "X = 2")
    assert source_digest(defense) == before
    write_text(tmp_path / file, "X = 2")
    assert source_digest(defense) != before


@pytest.mark.parametrize("marker", ["README", "__init__.py"])
def test_the_digest_covers_a_file_beside_a_plug_in_file(tmp_path, marker):
    write_text(tmp_path / "own" / marker, "")
    write_text(tmp_path / "own" / "outsider_maths.py", "X = 1")
    write_text(tmp_path / "own" / "mine.py", f"import outsider_maths{SOURCE}")
    [defense] = create("defense", "own/mine.py")
    before = source_digest(defense)
    write_text(tmp_path / "own" / "outsider_maths.py", "X = 2")
    assert source_digest(defense) != before


def test_a_plug_in_with_no_source_is_never_reused():
    kind = type("Typed", (EmbeddingDefense,), {"__module__": "a_shell", "perturb": lambda self, vectors, key: vectors})
    first = source_digest(kind())
    assert source_digest(kind()) == first
    begin_run()
    assert source_digest(kind()) != first
