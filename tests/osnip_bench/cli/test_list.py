import subprocess
import sys

from click.testing import CliRunner

from osnip_bench.cli import main


def test_the_overview_imports_neither_torch_nor_a_plugin():
    code = "import sys, osnip_bench.cli as cli; cli.main(['list'], standalone_mode=False); print(*sys.modules)"
    *overview, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert {"none", "gaussian", "osnip", "knn", "wikitext"} <= {line.split()[0] for line in overview if line}
    heavy = ("torch", "transformers", "osnip_bench.defenses", "osnip_bench.attacks", "osnip_bench.benchmarks")
    assert [module for module in modules.split() if module.startswith(heavy)] == []


def test_a_name_shows_its_options():
    result = CliRunner().invoke(main, ["list", "knn"])
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("access: table", "metric=l2", "Guesses for each position"))


def test_an_unknown_name_suggests_the_nearest():
    for arguments, nearest in ((["list", "gausian"], "gaussian"), (["lst"], "list")):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 2 and f"Did you mean '{nearest}'?" in result.stderr
