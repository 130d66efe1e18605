import json

import pytest

from osnip_bench import InputError, load_records, run
from osnip_bench.records.journal import Journal
from osnip_bench.records.schema import Sample
from osnip_bench.records.store import Store


@pytest.fixture
def stored(tiny_model, tmp_path):
    (record,) = run(attack="knn", model=tiny_model, limit=3, out=tmp_path)
    return record, next(tmp_path.glob("*.json"))


def test_a_record_reads_back_as_it_was(stored, tmp_path):
    record, path = stored
    assert load_records(tmp_path) == [record]
    assert json.loads(path.read_text()) == record.to_dict()


def test_a_cut_record_is_named_and_runs_again(stored, tiny_model, tmp_path, caplog):
    record, path = stored
    path.write_text(path.read_text()[:200])
    assert load_records(tmp_path) == [] and path.name in caplog.text
    run(attack="knn", model=tiny_model, limit=3, out=tmp_path)
    assert load_records(tmp_path)[0].metrics == record.metrics


def test_a_newer_format_is_refused(stored, tmp_path):
    stored[1].write_text('{"schema": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        load_records(tmp_path)


def test_a_failure_never_replaces_a_result(stored, tmp_path):
    Store(tmp_path).write(stored[0].model_copy(update={"status": "failed"}))
    assert [record.status for record in load_records(tmp_path)] == ["ok"]


def test_a_damaged_journal_page_costs_only_its_own_samples(tmp_path):
    journal = Journal(tmp_path)
    journal.add([Sample(index=4, group=0, values={})], 1.5)
    journal.flush()
    (tmp_path / "cut.json").write_text('{"seconds"')
    again = Journal(tmp_path)
    assert (list(again.samples), again.seconds) == ([(0, 4)], 1.5)
