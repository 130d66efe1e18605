import pytest
import toys
from click.testing import CliRunner

from osnip_bench import over_limits, run
from osnip_bench.cli import main

HIDING = "random-tokens"


class VectorsOnly(toys.Answering):
    kinds = ("embedding",)


@pytest.fixture
def gate(tiny_folder, tmp_path):
    def gate(*flags):
        common = [f"--model={tiny_folder}", f"--out={tmp_path}", "--dtype=float32"]
        return CliRunner().invoke(main, ["run", *common, *flags])

    return gate


def test_a_defense_within_its_limit_passes_though_the_control_leaks(gate):
    result = gate(f"--defense={HIDING}", "--attack=knn", "--limit=120", "--max=secret=5%")
    assert result.exit_code == 0 and "Passed" in result.stdout


def test_one_leaking_defense_fails_the_gate(gate):
    result = gate(
        f"--defense={HIDING}", "--defense=gaussian:scale=0.01", "--attack=knn", "--limit=20", "--max=secret=0.5"
    )
    assert result.exit_code == 1
    assert [line for line in result.stdout.splitlines() if line.startswith("Failed")] == [
        "Failed: gaussian:scale=0.01 under knn: secret is 100.0%, over the limit of 50%."
    ]


def test_the_upper_end_decides_and_not_the_value(gate):
    result = gate(f"--defense={HIDING}", "--attack=knn", "--limit=20", "--max=secret=0.05", "--json")
    assert result.exit_code == 1 and result.stdout.endswith("]\n")
    assert "secret is 0.0%, but 20 prompts" in result.stderr and "takes 73 prompts" in result.stderr


def test_what_was_not_measured_never_passes(tiny_model, tmp_path):
    (tmp_path / "p.txt").write_text("\n".join(toys.PROMPTS))

    def faults(defense, attack=(), benchmark=(), **limits):
        records = run(defense, attack, benchmark, model=tiny_model, data=tmp_path / "p.txt", out=None)
        return " ".join(over_limits(records, limits))

    assert faults(HIDING, "knn", leaked=0.9) == ""
    assert "marks no secret" in faults(HIDING, "knn", secret=0.9)
    assert "the cell failed" in faults(toys.Broken(), "knn", leaked=0.9)
    assert "no attack applies" in faults(toys.Words(), VectorsOnly(), leaked=0.9)
    assert "no attack applies" in faults("gaussian", "codebook:key=oracle", leaked=0.9)
    assert "No attack ran" in faults(HIDING, (), toys.Length(), leaked=0.9)
    assert "none under knn" in faults((), "knn", leaked=0.9)


def test_the_larger_sample_of_an_attack_is_judged(tiny_model):
    small, large = (run(HIDING, "knn", model=tiny_model, limit=limit, out=None) for limit in (10, 120))
    assert over_limits(small, {"secret": 0.05}) and not over_limits(large + small, {"secret": 0.05})


@pytest.mark.parametrize("limit", ["secret", "secret=5", "secret=0", "secret=nan", "secrt=0.1", "secret=low"])
def test_a_bad_limit_is_refused_before_anything_runs(gate, tmp_path, limit):
    result = gate("--attack=knn", f"--max={limit}")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, []) and "--max" in result.stderr
