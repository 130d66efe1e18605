import shlex

import pytest
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench._internal.settings import DEFAULT_MODEL
from osnip_bench.cli.run import command as run_command
from osnip_bench.records.schema import Labels, PluginSpec, Record, Spec
from osnip_bench.report.html.commands import commands, is_writable
from osnip_bench.report.results import load_records

PRECISION = "--dtype float32 --wire-dtype bfloat16"


def cell(defense, task, data="builtin", keys=1, options=None):
    role = "attack" if task in ("knn", "norm") else "benchmark"
    spec = Spec(
        model={"name": DEFAULT_MODEL, "dtype": "float32", "wire_dtype": "bfloat16"},
        defense=PluginSpec(name=defense.partition(":")[0], options=options or {}),
        data={"name": data, "limit": None},
        seed=42,
        keys=keys,
        **{role: PluginSpec(name=task)},
    )
    return Record(id="", status="ok", spec=spec, labels=Labels(defense=defense, task=task, has_floor=task == "piqa"))


def test_the_commands_give_the_same_records(tiny_folder, tmp_path):
    prompts = tmp_path / "it's $HOME; a.csv"
    prompts.write_text("id,words\n1,the cat sat\n2,a dog ran home\n3,birds sing\n")
    shared = {"model": tiny_folder, "progress": False, "out": None}
    own = {"data": prompts, "column": "words", "keys": 2, "seed": 7, "key_scope": "user", "wire_dtype": "float16"}
    records = [
        *ob.run("gaussian:scale=0.5+4", "knn", "fidelity:tokens=2", **own, **shared),
        *ob.run("gaussian", "knn:metric=cosine,center=true", limit=2, save_samples=True, **shared),
        *ob.run([], "norm", limit=3, **shared),
    ]
    found = commands(records)
    assert len(found) == 3
    for command in found:
        result = CliRunner().invoke(run_command, [*shlex.split(str(command))[2:], "--out", str(tmp_path / "again")])
        assert result.exit_code == 0, result.output
    again = load_records(tmp_path / "again")
    assert {record.id for record in again} == {record.id for record in records}
    assert sum(bool(record.samples[0].saved) for record in again) == 2


def test_an_old_benchmark_record_is_read_as_the_attack_on_its_file_was():
    attack, benchmark = cell("a", "knn", "p.csv"), cell("b", "fidelity", "p.csv")
    attack.spec.data["column"] = "words"
    assert [command.settings["column"] for command in commands([attack, benchmark])] == ["words", "words"]
    benchmark.spec.data["column"] = "title"
    assert [command.settings["column"] for command in commands([attack, benchmark])] == ["words", "title"]


def test_a_full_matrix_is_one_command_without_the_controls():
    records = [cell(defense, "knn", "alpaca") for defense in ("none", "a", "b")]
    records += [cell(defense, "piqa", "baber/piqa") for defense in ("none", "a", "b", "random-tokens")]
    (command,) = commands(records)
    expected = f"osnip-bench run --defense a --defense b --attack knn --benchmark piqa {PRECISION} --data alpaca"
    assert str(command) == expected


def test_a_matrix_with_a_gap_gains_no_cell():
    found = commands([cell("a", "knn"), cell("b", "knn"), cell("a", "norm")])
    cells = [(defense, task) for command in found for defense in command.defenses for _, task in command.tasks]
    assert (len(found), sorted(cells)) == (2, [("a", "knn"), ("a", "norm"), ("b", "knn")])


@pytest.mark.parametrize(("keys", "flag"), [(5, ""), (1, " --keys 1")])
def test_composite_has_its_own_default_of_keys(keys, flag):
    (command,) = commands([cell("none", "knn", "composite"), cell("a", "knn", "composite", keys)])
    assert str(command).endswith(f"--data composite{flag}")


@pytest.mark.parametrize("words", [["x"], ["x", "y"], "x,y", None])
def test_an_option_that_no_argument_can_give_makes_no_command(words):
    record = cell(f"a:words={words}", "knn", options={"words": words})
    assert not is_writable(record)
    assert commands([record]) == []
