"""Comparisons, notebooks and LaTeX captions, from records built by hand."""

import itertools
import json
import math
import re

import pytest
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench.cli import main
from osnip_bench.records.schema import Labels, PluginSpec, Record, Sample, Spec
from osnip_bench.records.store import Store
from osnip_bench.report.formats.files import as_latex
from osnip_bench.report.tables.table import Entry, Table
from osnip_bench.scoring.intervals import summarize

RATES = ("top1", "top5", "top10", "content", "leaked", "secret", "exposed", "prompt")
SERIAL = itertools.count()
SPREAD = [10 + 2 * n for n in range(40)]
"""Far wider than the differences below, so only a paired test sees those."""


def made(defense, task, parts, metric="leaked", measure=None, keys=1, model="m", access="table", options=None, **more):
    """`parts` are out of 100, one for each prompt."""
    samples = [
        Sample(index=n, key=key, group=n, values={metric: (part, 100)})
        for key in range(keys)
        for n, part in enumerate(parts)
    ]
    role = "attack" if metric == "leaked" else "benchmark"
    spec = Spec(
        model={"name": model, "dtype": "float32", "wire_dtype": "bfloat16"},
        defense=PluginSpec(name=defense.partition(":")[0], options=options or {}),
        data={"name": "builtin", "count": len(parts), "content": more.pop("content", f"c{len(parts)}")},
        seed=more.pop("seed", 42),
        keys=keys,
        **{role: PluginSpec(name=task.partition(":")[0], options={"as": task})},
    )
    return Record(
        id=f"{next(SERIAL):020}",
        status="ok",
        spec=spec,
        labels=Labels(defense=defense, task=task, access=access if role == "attack" else None),
        metrics=summarize(samples, dict.fromkeys(RATES if role == "attack" else [metric], measure or ob.Measure())),
        contents={"scoring": 2} | more,
        samples=samples,
    )


def test_pairing_is_by_prompt_whatever_the_order_and_the_keys():
    a, b = made("a", "knn", SPREAD), made("b", "knn", [part + 12 for part in SPREAD], keys=3)
    b.samples.reverse()
    b.samples = [sample.model_copy(update={"index": 39 - sample.index}) for sample in b.samples]
    found = ob.compare("a", "b", [a, b])["leaked"]
    assert found.difference.value == pytest.approx(-0.12) and found.a.high > found.b.low
    assert found.clear and found.prompts == 40
    assert ob.compare(b, a)["leaked"].difference.low == pytest.approx(-found.difference.high)


def searched(defense, parts, **more):
    """The winner of `auto`, and its control."""
    contest = {"prompts": len(parts), "attacks": {"knn": 1}}
    return [made(defense, "knn", parts, auto=contest, **more), made("none", "knn", [100] * len(parts), **more)]


def test_only_a_defense_that_met_every_attack_clearly_leaks_less():
    weak, strong, other = made("weak", "knn", [5] * 40), searched("strong", [5] * 40), made("b", "knn", [60] * 40)
    records = [weak, *strong, other, made("weak", "kept", [90] * 40, "kept")]
    found = ob.compare("weak", "b", records)
    assert found["leaked"].clear and found["leaked"].doubts == ("fewer-attacks", "readable")
    assert "clearly leaks" not in str(found) and any("weak [readable]" in note for note in found.notes)
    assert ob.compare("b", "weak", records)["leaked"].finding == "B reads lower, but is in doubt"
    assert ob.compare("strong", "b", records)["leaked"].finding == "A clearly leaks less"


def test_the_aims_rate_leads_and_has_its_own_worst_attack():
    def attacked(defense, task, words, secrets):
        record = made(defense, task, [words] * 30)
        for sample in record.samples:
            sample.values["secret"] = (secrets, 100)
        record.metrics = summarize(record.samples, dict.fromkeys(RATES, ob.Measure()))
        return record

    records = [attacked("a", "knn", 90, 10), attacked("a", "digits", 20, 80), attacked("b", "knn", 90, 30)]
    assert [row.metric for row in ob.compare("a", "b", records).differences] == ["leaked", "secret"]
    records[2].labels.aim = "secrets"
    first = ob.compare("a", "b", records).differences[0]
    assert (first.metric, first.tasks, first.difference.value) == ("secret", ("digits", "knn"), pytest.approx(0.5))


def test_several_seeds_give_one_row_for_each_measure():
    records = [
        made(name, task, [rate] * 30, metric, seed=seed, content=f"sample {seed}")
        for seed in (1, 2, 3)
        for name, rate in (("a", 10 * seed), ("b", 70))
        for task, metric in (("knn", "leaked"), ("kept", "kept"))
    ]
    found = ob.compare("a", "b", records)
    assert [row.metric for row in found.differences] == ["leaked", "kept"]
    for row in found.differences:
        assert row.difference.value == pytest.approx(-0.5) and row.seeds == pytest.approx((-0.6, -0.5, -0.4))


def swept(name, points, chosen="", kept=True):
    """Each point is a setting's kept and leaked, in %."""
    records = []
    for scale, (useful, leaked) in enumerate(points, 2):
        label, options = f"{name}:scale={scale}{chosen}", {"scale": scale, "by": chosen}
        records += searched(label, [leaked + n % 5 - 2 for n in range(60)], options=options)[:1]
        if kept:
            records.append(made(label, "kept", [useful + n % 3 - 1 for n in range(60)], "kept", options=options))
    return [*records, made("none", "knn", [100] * 60)]


LOWER, LINE = [(30, 5), (60, 35), (90, 65)], [(10, 10), (40, 40), (70, 70)]


def test_sweeps_are_compared_over_the_usefulness_that_both_cover():
    found = ob.compare("g", "d", swept("g", LOWER) + swept("d", LINE))
    assert [end for row in found.gaps for end in row.usefulness] == pytest.approx(
        [0.3, 0.7, 0.4, 0.4, 0.5, 0.5, 0.6, 0.6]
    )
    assert [row.difference.value for row in found.gaps] == pytest.approx([-0.25] * 4)
    assert {row.finding for row in found.gaps} == {"A clearly leaks less"} and not found.differences


def test_one_setting_meets_a_sweep_at_its_own_usefulness():
    (row,) = ob.compare("d", "g:scale=3", swept("g", LOWER) + swept("d", LINE)).gaps
    assert (*row.usefulness, row.a.value, row.b.value) == pytest.approx((0.6, 0.6, 0.6, 0.35))


def test_a_sweep_under_one_named_attack_is_in_doubt():
    records = swept("g", LOWER) + swept("d", LINE)
    for record in records:
        record.contents.pop("auto", None)
    assert {row.finding for row in ob.compare("g", "d", records).gaps} == {"A reads lower, but is in doubt"}


def test_a_name_that_is_a_default_setting_and_a_sweep_gives_both():
    records = swept("g", LOWER) + swept("d", LINE)
    for record in records:
        if record.labels.defense.endswith(":scale=3"):
            record.labels.defense, record.spec.defense.chosen = record.spec.defense.name, []
    found = ob.compare("g", "d", records)
    assert found.sweeps == ("g", "d") and len(found.gaps) == 4
    assert found.a == "g:scale=3" and found["leaked"].difference.value == pytest.approx(-0.05)
    assert not ob.compare("g", "g:scale=4", records).gaps


def test_settings_with_a_second_option_are_another_curve():
    records = swept("g", LOWER) + swept("d", LINE) + swept("d", [*LOWER, (95, 70)], ",by=rarity")
    found = ob.compare("g", "d", records)
    assert found.gaps[0].difference.value == pytest.approx(-0.25) and "Left out" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (swept("d", [(10, 10), (20, 20)]), "do not overlap: 30.0 to 90.0% for g, and 10.0 to 20.0% for d"),
        (swept("d", LINE, kept=False), "usefulness of d was not measured on builtin. Run it with --benchmark kept"),
    ],
)
def test_no_curve_is_extended_or_guessed(other, said):
    with pytest.raises(ob.InputError, match=said):
        ob.compare("g", "d", swept("g", LOWER) + other)


def test_sweeps_on_other_prompts_are_refused():
    other = swept("d", LINE)
    for record in other:
        record.spec.data["content"] = "edited"
    with pytest.raises(ob.InputError, match="prompts or their marks differ"):
        ob.compare(swept("g", LOWER), other)


def test_the_command_gives_the_gaps_in_every_format(tmp_path):
    for record in swept("g", LOWER) + swept("d", LINE):
        Store(tmp_path).write(record)

    def run(*flags):
        return CliRunner().invoke(main, ["compare", "g", "d", str(tmp_path), *flags])

    assert json.loads(run("--json").stdout)["gaps"][0]["difference"]["value"] == pytest.approx(-0.25)
    for format in ("table", "markdown", "csv", "latex", "html"):
        assert re.search(r"-\}?25\.0|\$-\$25\.0", run("--format", format).stdout)
    assert "tabular" in run("--bare").stdout and "documentclass" not in run("--bare").stdout
    assert run("--bare", "--json").exit_code == 2


def test_equal_defenses_show_no_clear_difference_and_an_interval_that_is_not_empty():
    found = ob.compare(made("a", "knn", [0] * 30), made("b", "knn", [0] * 30))["leaked"]
    assert found.finding == "no clear difference"
    assert found.difference.high == pytest.approx(1 - 0.025 ** (1 / 30), abs=0.02)


def test_one_prompt_gives_no_verdict():
    found = ob.compare(made("a", "kept", [50], "kept"), made("b", "kept", [-20], "kept"))["kept"]
    assert found.clear is None and found.difference.value == pytest.approx(0.7)


@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_one_measurement_that_every_sample_repeats_is_never_clear(aggregate):
    a, b = (made(name, "s", [part] * 30, "s", ob.Measure(aggregate, "number")) for name, part in (("a", 20), ("b", 90)))
    assert ob.compare(a, b)["s"].finding == "too little to tell"


def test_each_faces_its_own_strongest_attack_but_never_the_key():
    rates = {("a", "knn"): 10, ("a", "norm"): 70, ("b", "knn"): 40, ("b", "norm"): 5}
    records = [made(*cell, [rate] * 30) for cell, rate in rates.items()] + [made("b", "key", [99] * 30, access="key")]
    found = ob.compare("a", "b", records)["leaked"]
    assert found.tasks == ("norm", "knn") and found.difference.value == pytest.approx(0.3)


def test_winners_on_different_samples_meet_on_the_largest_that_both_have():
    contest = {"prompts": 20, "attacks": {"knn": 1}}
    records = [made(name, "knn", [rate] * count) for name, rate in (("a", 30), ("b", 50)) for count in (4, 20)]
    records += [made("a", "knn:k=9", [60] * 50, auto=contest), made("b", "knn", [50] * 80, auto=contest)]
    found = ob.compare("a", "b", records)
    assert found["leaked"].prompts == 20
    assert any("[smaller-sample]" in note and "60.0% leaked under knn:k=9 on 50" in note for note in found.notes)


def test_a_weak_attack_on_shared_prompts_never_stands_in_for_the_winner():
    records = [made("a", "knn", [1] * 30), made("b", "knn", [50] * 30), made("a", "norm", [90] * 20)]
    with pytest.raises(ob.InputError, match=r"20 prompts of builtin.*30 prompts.*--attack for norm and knn"):
        ob.compare("a", "b", records)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model": "n"}, "differ in model: a has m, and b has n"),
        ({"content": "other"}, r"prompts or their marks differ: a ran on 40 prompts of builtin \(hash c40\)"),
        ({"scoring": 1}, "differ in scoring: a has 2, and b has 1"),
        ({}, "of b holds no samples"),
    ],
)
@pytest.mark.parametrize("metric", ["leaked", "kept"])
def test_what_does_not_pair_is_refused_by_name(change, said, metric):
    b = made("b", "t", SPREAD, metric, **change)
    b.samples = b.samples if change else []
    with pytest.raises(ob.InputError, match=said):
        ob.compare(made("a", "t", SPREAD, metric), b)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (ob.Measure(), -0.4),
        (ob.Measure("median", "number"), -0.3),
        (ob.Measure("exp", "number"), math.exp(-0.1) - math.exp(0.3)),
    ],
)
def test_a_utility_keeps_its_aggregate_and_may_be_negative(measure, expected):
    a, b = made("a", "u", [-20, -20, 10] * 9, "u", measure), made("b", "u", [10, 10, 70] * 9, "u", measure)
    found = ob.compare(a, b)
    assert found["u"].difference.value == pytest.approx(expected) and found["u"].finding == "A is clearly lower"
    assert "Privacy is not compared" in str(found)


@pytest.fixture
def sweep():
    cells = [(f"g:scale={scale}", {"scale": float(scale), "seed": 7}, 90 // scale) for scale in (1, 2)]
    return ob.Results(
        made(label, task, [rate - less] * 30, metric, options=options)
        for label, options, rate in cells
        for task, metric, less in (("knn", "leaked", 20), ("norm", "leaked", 0), ("kept", "kept", 5))
    )


def test_the_command_takes_arguments_folders_and_formats(sweep, tmp_path):
    for record in sweep:
        Store(tmp_path / "all").write(record)
        Store(tmp_path / record.labels.defense[-1]).write(record)

    def run(*arguments):
        return CliRunner().invoke(main, ["compare", *map(str, arguments)])

    by_name = json.loads(run("g:scale=1.0", "g:scale=2", tmp_path / "all", "--json").stdout)
    assert by_name == json.loads(run(tmp_path / "1", tmp_path / "2", "--json").stdout)
    assert [(row["metric"], row["difference"]["value"], row["clear"]) for row in by_name["differences"]] == [
        (name, pytest.approx(0.45), True) for name in ("leaked", "kept")
    ]
    assert "+45.0" in run(tmp_path / "1", tmp_path / "2").stdout
    assert "[fewer-attacks]" in run(tmp_path / "1", tmp_path / "2", "--bare").stderr
    for a, said in (("g", "same records"), ("h", "No record is of"), ("g:scale=2", "same records")):
        result = run(a, "g:scale=2", tmp_path / "all")
        assert result.exit_code == 2 and said in result.stderr


def test_a_defense_with_a_short_label_answers_to_it_and_to_its_argument(sweep):
    for record in sweep[:3]:
        record.labels.short = "Mild"
    assert [ob.compare(name, "g:scale=2", sweep).a for name in ("Mild", "g:scale=1")] == ["Mild", "Mild"]


def test_a_frame_by_defense_has_options_rates_and_utilities(sweep):
    rows = sweep.to_frame("defense")[["scale", "option_seed", "seed", "attack", "leaked", "kept"]].to_numpy().tolist()
    assert rows == [[1.0, 7, 42, "norm", 0.9, 0.85], [2.0, 7, 42, "norm", 0.45, 0.4]]
    assert len(sweep.to_frame()) == 6


def test_notebooks_get_a_short_repr_and_an_escaped_table(sweep):
    results = sweep[:1] + ob.Results([made("<img src=x>", "knn", [5] * 30)])
    assert repr(results) == "<Results: 2 records of 2 defenses, 0 failed>" and len(repr(results[0])) < 100
    for html in (results._repr_html_(), ob.compare(*results)._repr_html_()):
        assert "<table>" in html and "&lt;img src=x&gt;" in html and "<img" not in html


def test_each_latex_table_has_a_caption_and_a_label_of_its_own():
    table = Table("Table 5: a_b", "m", ["x"], rows=[[Entry("1")]] * 30, name="5")
    text = as_latex([table, Table("%漢", "", ["x"]), Table("Notes", "", []), table])
    assert re.findall(r"\\label\{(.*?)\}", text) == ["tab:5", "tab:5-2", "tab:results", "tab:5-3", "tab:5-4"]
    assert text.count(r"\caption") == 5 and r"\caption[]{a\_b (as the paper's Table 5). m}" in text
