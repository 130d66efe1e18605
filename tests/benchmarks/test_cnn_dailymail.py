"""Summaries on a tiny model and an invented mirror."""

import pytest
import tiny
import tiny_bert
import torch

from osnip_bench import BenchmarkContext, TextDefense, run
from osnip_bench._internal.settings import Settings
from osnip_bench.benchmarks import cnn_dailymail
from osnip_bench.benchmarks.cnn_dailymail import AFTER, BEFORE, TEST, CnnDailyMail
from osnip_bench.defenses.none import NoDefense
from osnip_bench.plugins.base import attach
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

ROWS = [{"article": text, "highlights": " ".join(text.split()[:6])} for text in tiny.SENTENCES]
SAMPLE = {"article": tiny.SENTENCES[0], "highlights": "the fox jumps over dogs"}


class Scripted(TextDefense):
    """Sends one word whatever the text, and gives set answers."""

    final: str | None = None
    alone: str | None = None

    def rewrite(self, text, key):
        return "nothing"

    def finish(self, answer, request):
        return answer if self.final is None else self.final

    def answer_alone(self, request):
        return self.alone


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return {"scorer": str(tiny_bert.build(tmp_path_factory.mktemp("scorer"))), "layer": 2, "new_tokens": 8}


@pytest.fixture
def prepare(tiny_model, options, tmp_path):
    def prepare(rows=ROWS):
        tiny.write_split(tmp_path, TEST, rows)
        benchmark = CnnDailyMail(**options)
        attach(benchmark, BenchmarkContext(tiny_model, Settings(data_dir=tmp_path), list))
        return benchmark

    return prepare


@pytest.fixture
def evaluate(prepare, tiny_model):
    return lambda defense, *samples: prepare().evaluate(DefendedClient(connect(defense, tiny_model)), samples)


def test_a_worked_case(evaluate):
    [result] = evaluate(Scripted(final="The fox jumped."), SAMPLE)
    assert list(result) == list(CnnDailyMail.measures)
    assert result["rouge_l"] == pytest.approx(0.75)  # after stemming, the precision is 3/3 and the recall 3/5
    assert 0 < result["bertscore"] < 0.999
    assert result["bertscore_rescaled"] == pytest.approx((result["bertscore"] - 0.831) / 0.169)
    assert result["empty"] == result["truncated"] == 0


@pytest.mark.parametrize("final", ["", " \n"])
def test_an_empty_summary_scores_zero_and_is_counted(evaluate, final):
    [result] = evaluate(Scripted(final=final), SAMPLE)
    assert result == {"rouge_l": 0, "bertscore": 0, "bertscore_rescaled": 0, "empty": 1, "truncated": 0}


def test_a_local_model_is_scored_apart(evaluate):
    [served] = evaluate(Scripted(), SAMPLE)
    [result] = evaluate(Scripted(final=SAMPLE["highlights"], alone="The fox jumped."), SAMPLE)
    assert (result["rouge_l"], result["bertscore"], result["rouge_l/alone"]) == pytest.approx((1, 1, 0.75))
    assert (result["rouge_l/raw"], result["bertscore/raw"]) == (served["rouge_l"], served["bertscore"])
    assert result["bertscore/alone"] not in (result["bertscore"], result["bertscore/raw"])


def test_only_the_article_is_protected(evaluate, tiny_model, monkeypatch):
    seen = []
    monkeypatch.setattr(tiny_model, "generate", lambda prompts, _: seen.extend(prompts) or [[]])
    evaluate(Scripted(), SAMPLE)
    received = tiny_model.tokenizer.decode(torch.cdist(seen[0], tiny_model.table).argmin(1).tolist())
    assert received == f"<s><|im_start|>user\n{BEFORE}nothing{AFTER}<|im_end|>\n<|im_start|>assistant\n"


def test_a_destroying_defense_loses_the_clean_summary(evaluate, tiny_model):
    [clean] = tiny_model.answer([BEFORE + SAMPLE["article"] + AFTER], 8)
    [kept], [lost] = (evaluate(defense, SAMPLE | {"highlights": clean}) for defense in (NoDefense(), Scripted()))
    assert (kept["rouge_l"], kept["bertscore"]) == pytest.approx((1, 1))
    assert lost["rouge_l"] < 0.5
    assert lost["bertscore"] < 0.99


def test_an_over_long_article_is_counted(evaluate):
    results = evaluate(NoDefense(), SAMPLE, SAMPLE | {"article": " ".join(tiny.SENTENCES * 3)})
    assert [result["truncated"] for result in results] == [0, 1]


def test_articles_are_chosen_by_content(prepare, monkeypatch):
    monkeypatch.setattr(cnn_dailymail, "ARTICLES", 5)
    assert len(prepare().samples()) == 5
    assert prepare().samples() == prepare(ROWS[::-1]).samples()


def test_an_interrupted_run_resumes(tiny_folder, options, tmp_path, monkeypatch):
    tiny.write_split(tmp_path, TEST, ROWS)
    calls, generate = [], DefendedClient.generate

    def stopping(client, texts, *rest):
        calls.append(list(texts))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return generate(client, texts, *rest)

    def once(out):
        settings = {"model": tiny_folder, "data_dir": tmp_path, "dtype": "float32", "progress": False}
        [record] = run("none", benchmark=CnnDailyMail(**options), out=out, **settings)
        return record

    whole = once(None)
    monkeypatch.setattr(DefendedClient, "generate", stopping)
    with pytest.raises(KeyboardInterrupt):
        once(tmp_path / "out")
    resumed = once(tmp_path / "out")
    assert len(resumed.samples) == len(ROWS)
    assert (resumed.metrics, resumed.samples) == (whole.metrics, whole.samples)
    assert sum(map(len, calls[2:])) == len(ROWS) - len(calls[0])
