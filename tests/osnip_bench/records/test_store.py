import errno
import json
import shutil

import pytest

from osnip_bench import load_records, run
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


def test_a_failure_never_replaces_a_result(stored, tmp_path):
    Store(tmp_path).write(stored[0].model_copy(update={"status": "failed"}))
    assert [record.status for record in load_records(tmp_path)] == ["ok"]


def leave_page(folder, saved=None, index=0):
    journal = Journal(folder)
    journal.add([Sample(index=index, group=0, values={}, saved=saved)], 1)
    journal.flush()


def test_a_lost_or_damaged_journal_page_costs_only_its_own_samples(tmp_path):
    leave_page(tmp_path, index=0)
    (lost,) = tmp_path.iterdir()
    leave_page(tmp_path, index=4)
    lost.unlink()
    (tmp_path / "cut.json").write_text('{"seconds"')
    rest = Journal(tmp_path)
    assert (list(rest.samples), rest.seconds) == ([(0, 4)], 1)


def test_a_journal_that_outlived_its_record_goes_when_the_record_is_reused(stored, tiny_model, tmp_path):
    workspace = tmp_path / ".partial" / stored[0].id
    leave_page(workspace, {"prompt": "private"})
    assert run(attack="knn", model=tiny_model, limit=3, out=tmp_path) == [stored[0]]
    assert not workspace.exists()


@pytest.mark.parametrize(("saved", "is_kept"), [(None, True), ({"prompt": "private"}, False)])
def test_a_failed_cell_keeps_its_batches_unless_they_hold_text(stored, tmp_path, saved, is_kept):
    store = Store(tmp_path / "other")
    with store.claim(stored[0].id) as workspace:
        leave_page(workspace, saved)
        store.write(stored[0].model_copy(update={"status": "failed"}))
    assert workspace.exists() == is_kept


def test_a_cell_under_a_new_label_replaces_its_file_and_spares_the_users_copy(stored, tmp_path):
    record, path = stored
    copy = shutil.copy(path, tmp_path / f"before-{record.id}.json")
    Store(tmp_path).write(record.model_copy(update={"labels": record.labels.model_copy(update={"task": "mine"})}))
    assert set(tmp_path.glob("*.json")) == {copy, tmp_path / f"none-mine-{record.id}.json"}


@pytest.mark.filterwarnings("ignore:flock")
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_serves(tiny_model, tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "No locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    records = run("gaussian", "knn", model=tiny_model, limit=3, out=tmp_path)
    assert [record.status for record in load_records(tmp_path)] == [record.status for record in records] == ["ok"] * 2
