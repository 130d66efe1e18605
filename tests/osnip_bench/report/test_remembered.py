"""The verdict's lines on a prompt that is sent again, and on a long-lived key."""

from typing import ClassVar

import pytest

import osnip_bench as ob
from osnip_bench import auditing
from osnip_bench.gate.judging import over_limits
from osnip_bench.report.tables.verdict import verdicts
from osnip_bench.runner import auto


class Halving(ob.TextDefense):
    def rewrite(self, text, key):
        return " ".join(word for word in text.split() if key.generator().random() < 0.3) or "x"


class Upper(ob.TextDefense):
    def rewrite(self, text, key):
        return text.split()[0].upper()


class Uniting(ob.Attack):
    needs: ClassVar = "copies"
    kinds: ClassVar = ("text",)
    uses_model: ClassVar = False

    def recover(self, view):
        return " ".join(dict.fromkeys(word for copy in view.copies for word in copy.text.split()))


@pytest.fixture
def notes(tiny_model, monkeypatch):
    monkeypatch.setattr(auto, "installed", lambda role: ["knn"])
    monkeypatch.setattr(auditing, "_combining", lambda kind: [Uniting()])

    def notes(defense):
        found = ob.audit(defense, model=tiny_model, limit=12, out=None)
        (table,) = found.tables()
        assert len(found.assessments) == 1 and {record.spec.sends for record in found.records} == {1}
        return " ".join(table.notes)

    return notes


def test_fresh_noise_that_averages_away_gets_the_remedy(notes):
    text = notes(Halving())
    assert "Sent 10 times" in text and "Protect each message once" in text


def test_a_defense_that_repeats_itself_is_not_sent_again(notes):
    text = notes(Upper())
    assert "sends the same each time" in text and "Sent 10 times" not in text


def test_a_key_that_must_not_be_kept_is_a_doubt_and_fails_a_limit(tiny_model):
    settings = {"model": tiny_model, "limit": 12, "out": None}
    fresh = ob.run("gaussian:scale=900", "knn", **settings)
    kept = ob.run("gaussian:scale=900", "knn", key_scope="user", **settings)
    (table,) = verdicts([*fresh, *kept])
    assert "If a user keeps one key and the server knows 64 prompts" in " ".join(table.notes)
    assert "[long-lived-key]" not in " ".join(table.notes)

    kept[-1].metrics["leaked"].value = kept[-1].metrics["top1"].value = kept[-1].metrics["top1"].high = 1
    (table,) = verdicts([*fresh, *kept])
    assert "[long-lived-key]" in " ".join(table.notes) and "reads 100% of the words" in " ".join(table.notes)
    subject = next(found for found in ob.assess([*fresh, *kept]) if found.long_lived and found.role == "defense")
    assert subject.is_contradicted and subject.to_dict()["long_lived"]["leaked"]["value"] == 1
    (fault,) = over_limits([*fresh, *kept], {"top1": 0.9})
    assert "under a long-lived key" in fault
