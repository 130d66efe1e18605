"""tests/test_outside_packages.py installs and runs what `new` writes."""

import runpy

import pytest
from click.testing import CliRunner

from osnip_bench import EmbeddingDefense
from osnip_bench.cli import main
from osnip_bench.testing import check_scorer


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["new", *arguments])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *((["defense", name], "cannot name") for name in ("2fast", "Mine", "a b", "../up", "a:b", "a-", "", "a" * 41)),
        (["defense", "knn"], "taken by the attack from osnip-bench"),
        (["attack", "auto"], "uses the name"),
        (["attack", "osnip_bench"], "uses the name"),
        (["attack", "mine", "--kind", "text"], "Leave it out"),
    ],
)
def test_a_refusal_writes_nothing(new, tmp_path, arguments, message):
    result = new(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_only_an_empty_folder_is_filled(new, tmp_path):
    (tmp_path / "my place").mkdir()
    result = new("defense", "mine", "--out", "my place")
    assert "pip install -e './my place'" in result.stdout and "run --suite quick --defense mine" in result.stdout
    readme = tmp_path / "my place" / "README.md"
    readme.write_text("edited")
    for out in ("my place", str(readme)):
        result = new("defense", "mine", "--out", out)
        assert result.exit_code == 2 and "not an empty folder" in result.stderr
    assert readme.read_text() == "edited"


@pytest.mark.parametrize("name", ["true", "key", "embedding-defense"])
def test_a_name_that_python_or_the_template_uses_gets_another_class(new, tmp_path, name):
    assert new("defense", name).exit_code == 0
    module = runpy.run_path(str(next(tmp_path.rglob("__init__.py"))))
    assert module[name.title().replace("-", "") + "Plugin"].__base__ is EmbeddingDefense


def test_a_new_scorer_keeps_the_contract(new, tmp_path):
    assert "--scorer my-judge" in new("scorer", "my-judge").stdout
    assert "osnip_bench.scorers" in (tmp_path / "my-judge" / "pyproject.toml").read_text()
    check_scorer(str(next(tmp_path.rglob("__init__.py"))))
