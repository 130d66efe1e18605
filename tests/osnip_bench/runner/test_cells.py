"""What sound cells measure."""

import pytest
import tiny
from toys import MARK, PROMPTS, Answering, Length, Words

from osnip_bench import STOP_WORDS, EmbeddingDefense

CONTENT = [word for prompt in PROMPTS for word in prompt.split() if word.lower() not in STOP_WORDS]


def test_special_tokens_are_not_scored_and_literal_ones_are_text(run, tiny_model):
    text = f"Say {tiny.END} and {tiny.BOS} now"
    ids = tiny_model.tokenizer.encode(text)
    assert tiny_model.tokenizer.prefix and min(ids) > 2
    (record,) = run(prompts=[text], save_samples=True)
    assert (record.value("top1"), record.metrics["top1"].n) == (1, len(ids))
    assert record.samples[0].saved["recovered"] == text


def test_a_long_prompt_is_cut_and_counted_once(run):
    records = run("gaussian", prompts=["fox " * 400, "dog " * 400], keys=3)
    assert records[0].metrics["top1"].n == 2 * (tiny.CONTEXT - 1)
    assert [record.value("truncated") for record in records] == [2, 2]
    assert [flag.name for flag in records[1].flags] == ["unscored-text"]
    assert "the end of 2 of the prompts" in str(records)
    assert not run("gaussian")[1].flags


@pytest.mark.parametrize(("scope", "distinct"), [("prompt", 15), ("user", 3)])
def test_keys_are_more_draws_of_the_same_prompts(run, scope, distinct):
    seen = []

    class Noting(EmbeddingDefense):
        def perturb(self, embeddings, key):
            seen.append(key.fingerprint)
            return embeddings + key.normal_like(embeddings)

    control, record = run(Noting(), keys=3, key_scope=scope)
    assert len(set(seen[:15])) == distinct
    assert record.metrics["top1"].n == 3 * control.metrics["top1"].n
    assert len({sample.group for sample in record.samples}) == 5
    assert len({sample.values["cosine"] for sample in record.samples}) == 15
    assert not record.flags


@pytest.mark.parametrize("how", ["same", "insert"])
def test_words_that_stay_are_recovered(run, how):
    record = run(Words(how=how))[1]
    assert [record.value(name) for name in ("top1", "content", "leaked", "untouched")] == [1] * 4
    assert [flag.name for flag in record.flags] == ["ignores-key"]


def test_deleted_words_are_hidden_and_the_rest_do_not_drift(run, tiny_model):
    record = run(Words(how="delete"))[1]
    assert record.value("leaked") == pytest.approx(1 - CONTENT.count(MARK) / len(CONTENT))
    lost = 4 * len(tiny_model.tokenizer.encode(f" {MARK}"))
    assert record.value("top1") == pytest.approx(1 - lost / record.metrics["top1"].n)


@pytest.mark.parametrize("how", ["shuffle", "upper"])
def test_moving_or_respelling_hides_nothing(run, how):
    records = run(Words(how=how))
    assert records[1].value("leaked") == 1 and records[1].value("content") < 0.8
    assert "[moved]" in str(records)


@pytest.mark.parametrize("attack", ["knn", "knn:center=true", Answering()], ids=["knn", "centred", "text"])
def test_deleting_everything_hides_everything(run, attack):
    record = run(Words(how="erase"), attack)[1]
    assert record.status == "ok"
    assert [record.value(name) for name in ("leaked", "prompt", "deleted")] == [0, 0, 1]


def test_rates_that_the_guesses_cannot_give_are_undefined(run):
    _, _, text, single = run(Words(), [Answering(), "knn:k=1"])
    assert (text.value("top1"), text.value("content"), text.value("leaked")) == (None, None, 1)
    assert (single.value("top1"), single.value("top5"), single.value("top10")) == (1, None, None)


def test_a_benchmark_is_paired_with_the_control(run, tiny_model):
    records = run(Words(how="erase"), (), Length())
    mean = sum(len(tiny_model.tokenizer.encode(text)) for text in PROMPTS) / len(PROMPTS)
    metric = records[1].metrics["positions"]
    assert (metric.value, metric.baseline, metric.difference.value) == pytest.approx((0, mean, -mean))
    assert metric.difference.low < -mean < metric.difference.high
    assert f"{metric.difference.low:+.2f} to {metric.difference.high:+.2f}" in str(records)


def test_records_become_a_frame(run):
    records = run("gaussian:scale=3", "knn", Length())
    frame = records.to_frame()
    assert list(frame.defense) == ["none", "gaussian:scale=3"] * 2
    assert list(frame.attack.notna()) == list(frame.benchmark.isna()) == [True, True, False, False]
    assert frame.top1_low[1] < frame.top1[1] == records[1].value("top1") < frame.top1_high[1]
    assert frame.positions_baseline[3] == frame.positions[2]
