"""A value's part of a run reads as a run on that value's rows."""

import json

import pytest

import osnip_bench as ob
from osnip_bench.assessment.assess import assess
from osnip_bench.records.schema import Metric
from osnip_bench.report.splitting import split_by
from osnip_bench.scoring.worst import is_trial

NAMES = ["Ada", "Bram", "Cleo", "Dov", "Edda", "Finn", "Gus", "Hana", "Ivo"]
ROWS = [
    {
        "text": f"Please tell {name} that room {n} is free",
        "secrets": [name] if n else [],
        "lang": "en" if n % 3 else "de",
    }
    for n, name in enumerate(NAMES)
]
ROWS.append(ROWS[1] | {"lang": "de"})


@pytest.fixture
def run(tiny_model, tmp_path):
    def ran(rows=ROWS, attack="knn", benchmark=(), out=None, **settings):
        (path := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return ob.run("drop", attack, benchmark, model=tiny_model, data=path, out=out, progress=False, **settings)

    return ran


def figures(records):
    def of(metric):
        return metric.model_dump(exclude={"floor"})

    return {
        (record.labels.defense, record.labels.task): (
            record.spec.data["count"],
            {name: of(metric) for name, metric in record.metrics.items()},
        )
        for record in records
    }


def part(records, value):
    return [record for record in records if record.spec.data["name"].endswith(f"p.jsonl, lang={value}")]


def test_a_values_figures_are_those_of_a_run_on_its_rows(run):
    options = {"benchmark": ["fidelity:tokens=2", "lookup:new_tokens=2"], "keys": 2}
    whole = run(by="lang", **options)
    before = [record.to_json() for record in whole]
    split = split_by(whole, "lang")
    for value in ("de", "en"):
        assert figures(part(split, value)) == figures(run([row for row in ROWS if row["lang"] == value], **options))
    assert len({record.id for record in split}) == 2 * len(whole)
    assert before == [record.to_json() for record in whole]
    assert len(assess(split)) == 2 * len(assess(whole))
    assert "lang=de" in str(split) and "lang=en" in str(split)


def test_stored_records_gain_the_column_when_they_are_reused(run, tmp_path):
    options = {"benchmark": "kept:tokens=2", "out": tmp_path / "runs"}
    first = run(**options)
    with pytest.raises(ob.InputError, match="again with --by lang"):
        split_by(first, "lang")
    assert run(by="lang", **options).reused == {record.id for record in first}
    split = split_by(ob.load_records(tmp_path / "runs"), "lang")
    assert [record.spec.data["count"] for record in part(split, "de")] == [4] * len(first)


def test_a_failed_attack_counts_against_every_value_and_other_records_stay_whole(run):
    control, record = run(by="lang")
    failed = record.model_copy(update={"id": "failed", "status": "failed", "samples": [], "metrics": {}})
    unknown = control.model_copy(update={"metrics": {"leaked": Metric(value=0.123, n=1)}})
    split = split_by([record, failed, unknown], "lang")
    assert [[copy.status for copy in part(split, value)] for value in ("de", "en")] == [["ok", "failed"]] * 2
    assert split[-1] is unknown


def test_a_trial_stays_a_trial_within_each_value(run):
    trial, finalist = run(by="lang", limit=5)[1], run(by="lang")[1]
    finalist.contents["auto"] = {"attacks": {"knn": 1}, "prompts": 5}
    split = split_by([trial, finalist], "lang")
    for value in ("de", "en"):
        small, large = part(split, value)
        assert large.contents["auto"]["prompts"] == small.spec.data["count"] < 5
        assert is_trial(small, [large])


def test_a_benchmark_says_what_was_not_read_of_its_prompts(run):
    records = run([row | {"system": "Be brief"} for row in ROWS], attack=(), benchmark="fidelity:tokens=2")
    assert "unread-text" in [flag.name for flag in records[-1].flags] and "unread-text" in str(records)
