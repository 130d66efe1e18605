"""`osnip-bench data`, between mirrors."""

import pytest
import tiny
from click.testing import CliRunner

from osnip_bench import InputError, Split
from osnip_bench.cli.data import command
from osnip_bench.data.corpora import ALPACA, ARC, SCIQ, WIKITEXT_103


@pytest.fixture(autouse=True)
def _no_hub(monkeypatch):
    monkeypatch.setattr(Split, "_download", lambda split: pytest.fail(f"asked the Hub for {split}"))
    monkeypatch.setattr(Split, "_arrow_files", lambda split: [])


def data(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def line(result, split):
    return next(line for line in result.output.splitlines() if str(split) in line)


def test_each_state_is_shown(tmp_path):
    tiny.write_split(tmp_path, ALPACA, [{}] * 3)
    tiny.write_split(tmp_path, ARC[0], [{}] * ARC[0].size)
    tiny.write_split(tmp_path, SCIQ, [{}] * 3)
    SCIQ.mirror_path(tmp_path).write_bytes(SCIQ.mirror_path(tmp_path).read_bytes()[:-6])
    result = data("--data-dir", tmp_path, "train")
    states = {ALPACA: "partial (3 of 52,002 rows)", ARC[0]: "complete", ARC[1]: "missing", SCIQ: "damaged"}
    assert all(state in line(result, split) for split, state in states.items())
    for split in (ARC[1], SCIQ):
        with pytest.raises(InputError, match="osnip-bench data --write"):
            split.require(tmp_path)


def test_with_no_mirror_it_shows_what_is_cached(monkeypatch):
    monkeypatch.setattr(Split, "_download", lambda split: [{}])
    ALPACA.require(None)
    result = data()
    assert "cached" in line(result, ALPACA)
    assert "would be downloaded" in line(result, SCIQ)
    assert "wikitext-2-raw-v1/test" in result.output


def test_few_shot_examples_are_listed():
    assert "mmlu:shots=5" in line(data("mmlu"), "/dev")


def test_writing_goes_on_after_a_failure_and_keeps_what_is_there(mirror, tmp_path):
    tiny.write_split(tmp_path, ARC[0], [{}] * ARC[0].size)
    tiny.write_split(tmp_path, ARC[1], [{}] * 500)
    result = data("--write", tmp_path, "--data-dir", mirror, "composite")
    assert result.exit_code == 2
    assert f"Could not write {WIKITEXT_103}." in result.stderr
    assert [split.count(tmp_path) for split in ARC] == [ARC[0].size, 500]
    for split in (ALPACA, Split(WIKITEXT_103.dataset, WIKITEXT_103.config, "test")):
        assert split.read(tmp_path) == split.read(mirror)


def test_a_mirror_is_filled_from_the_hub_and_the_large_split_must_be_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Split, "_download", lambda split: [{"text": "row"}])
    monkeypatch.setenv("OSNIP_BENCH_DATA", str(tmp_path))
    assert data("--write", tmp_path).exit_code == 0
    assert SCIQ.count(tmp_path) == 1
    assert not WIKITEXT_103.mirror_path(tmp_path).exists()
    assert data("--write", tmp_path, "composite").exit_code == 0
    assert WIKITEXT_103.count(tmp_path) == 1


def test_a_failed_write_leaves_the_old_split(tmp_path):
    SCIQ.write(tmp_path, [{"a": 1}])
    with pytest.raises(InputError, match="cannot hold"):
        SCIQ.write(tmp_path, [{"a": 2}, {"a": b"bytes"}])
    assert SCIQ.read(tmp_path) == [{"a": 1}]
    assert len(list(SCIQ.mirror_path(tmp_path).parent.iterdir())) == 1


def test_bad_input_is_named(tmp_path):
    for arguments, message in (
        (["alpacca"], "Did you mean 'alpaca'"),
        (["--data-dir", tmp_path / "no"], "not a folder"),
    ):
        result = data(*arguments)
        assert result.exit_code == 2
        assert message in result.stderr


def test_a_users_own_hub_dataset_can_be_mirrored(tmp_path, monkeypatch):
    monkeypatch.setattr(Split, "_download", lambda split, *_: [{"text": str(split)}])
    assert data("--write", tmp_path, "hf:org/logs:main:test").exit_code == 0
    assert Split("org/logs", "main", "test").read(tmp_path) == [{"text": "org/logs/main/test"}]


def test_a_prompt_file_is_counted_by_position_and_not_quoted(tmp_path):
    messages = '[{"role": "user", "content": "Hi"}, {"role": "tool", "content": "mira@example.org"}]'
    (path := tmp_path / "log.jsonl").write_text(f"{messages}\n{messages}")
    result = data(path)
    assert "2 texts in 1 conversation" in result.output and "mira" not in result.output
    assert line(result, "tool-result").split() == ["tool-result", "1", "16", "1"]
    assert "[unread-marks]" in data(path, "--roles", "user").output
    assert data("alpaca", "--roles", "user").exit_code == 2
