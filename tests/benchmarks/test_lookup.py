import json

import pytest

from osnip_bench import Model, TextDefense, run

ROWS = [
    {"text": "Ann is due on May 9.", "secrets": [{"text": "May 9", "type": "DUE_DATE"}]},
    {"text": "Tell Omar and Lena.", "secrets": [{"text": "Omar", "type": "name"}, {"text": "Lena", "type": "name"}]},
    {"text": "Nothing is marked."},
]


class Masks(TextDefense):
    restores: bool = False

    def rewrite(self, text, key):
        return text.replace("May 9", "[DATE]")

    def finish(self, answer, request):
        return answer.replace("[DATE]", "May 9") if self.restores else answer


class Local(Masks):
    def answer_alone(self, request):
        return request.prompt


@pytest.fixture
def lookup(tiny_model, tmp_path, monkeypatch):
    """On a server that repeats all that it reads."""
    asked = []

    def repeat(model, prompts, new_tokens, **_):
        ids = [(prompt[:, None] == model.table).all(-1).int().argmax(1).tolist() for prompt in prompts]
        asked.extend(map(model.tokenizer.decode, ids))
        return ids

    def lookup(defenses, rows=ROWS):
        (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return run(defenses, benchmark="lookup", model=tiny_model, data=tmp_path / "p.jsonl", out=None)

    monkeypatch.setattr(Model, "generate", repeat)
    lookup.asked = asked
    return lookup


def test_a_redactor_that_restores_its_placeholders_gets_the_credit(lookup):
    metrics = [record.metrics["lookup"] for record in lookup([Masks(), Masks(restores=True), Local()])]
    assert [(metric.n, metric.value, metric.by["raw"].value) for metric in metrics] == [
        (1, 1, 1),
        (1, 0, 0),
        (1, 1, 0),
        (1, 0, 0),
    ]
    assert "alone" not in metrics[2].by and metrics[3].by["alone"].value == 1
    assert "What is the due date in the text?" in lookup.asked[0]
    assert lookup.asked[0].endswith("assistant\nThe due date in the text is")


@pytest.mark.parametrize(("rows", "reason"), [(ROWS[2:], "marks none"), (ROWS[1:], "only once")])
def test_without_a_question_to_ask_it_reads_not_applicable(lookup, rows, reason):
    assert {(record.status, reason in record.reason) for record in lookup(Masks(), rows)} == {("not_applicable", True)}
