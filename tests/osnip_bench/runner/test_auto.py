import pytest
import tiny
import torch
from toys import MARK, Words

from osnip_bench import Attack, EmbeddingDefense, InputError, assess, render
from osnip_bench.registry import loading
from osnip_bench.registry.entry_points import installed
from osnip_bench.runner import auto

PROMPTS = [f"{first} {second}" for first in tiny.SENTENCES[:6] for second in tiny.SENTENCES[6:10]]


class Reversed(EmbeddingDefense):
    """Defeats knn, and hides nothing from an attacker who can run it."""

    reads = "token"

    def perturb(self, embeddings, key):
        return torch.nn.functional.normalize(embeddings.flip(-1), dim=-1)


class Costly(Attack):
    access = "key"

    def recover(self, view):
        raise AssertionError("auto must never use the victim's key")


def headline(records):
    """By defense and level of access, the record of the attack that is worst for words."""
    levels = ("table", "weights", "defense")
    return {
        found.defense: {
            level: found.worst("leaked", level).record
            for level in levels
            if any(record.labels.access == level for record in found.attacks)
        }
        for found in assess(records)
    }


@pytest.fixture
def entrants(monkeypatch):
    """Limits the contest to the named attacks."""

    def only(*names, **extra):
        monkeypatch.setattr(auto, "installed", lambda role: [*names, *extra])
        find = loading.find
        monkeypatch.setattr(loading, "find", lambda role, name: extra.get(name) or find(role, name))

    return only


def test_it_stops_at_the_cheapest_attack_that_breaks_an_unknown_defense_and_says_how(run):
    records = run(Reversed(), "auto", prompts=PROMPTS)
    assert [record.spec.attack.name for record in records] == ["inverter", "knn", "knn", "norm", "inverter", "inverter"]
    levels = headline(records)["Reversed"]
    assert levels["table"].value("leaked") < 0.3 and levels["defense"].value("leaked") > 0.95
    listed = levels["defense"].contents["auto"]["attacks"]
    vectors = {name for name in installed("attack") if "embedding" in loading.find("attack", name).kinds}
    assert {label.partition(":")[0] for label in listed} == vectors - {"dictionary"} and listed["beam:width=2"] == 2
    text = str(records)
    assert "[beats-knn]" in text and "Reversed is broken by inverter, which recovers 100.0%" in text
    assert "may leak more" not in text and text.count("What the server recovers") == 1


@pytest.mark.parametrize(
    ("options", "prompts"), [("budget=1", 24), ("budget=1,least=6", 6), ("budget=600,least=6", 19)]
)
def test_the_winner_runs_on_the_least_or_on_what_the_budget_buys(run, entrants, options, prompts):
    entrants("knn", "codebook", costly=Costly)
    records = run(Reversed(), f"auto:prompts=4,{options}", prompts=PROMPTS)
    assert headline(records)["Reversed"]["defense"].spec.data["count"] == pytest.approx(prompts, rel=0.15)
    assert all(record.status == "ok" for record in records)


class Dear(Attack):
    """Copies the text, or at its weak setting the first half."""

    share: float = 0.5

    def recover(self, view):
        return (view.text or "x")[: max(1, int(self.share * len(view.text or "")))]

    def strong(self):
        return type(self)(share=1)

    def work(self):
        return 1000.0


class Useless(Dear):
    def recover(self, view):
        return "nothing"


def test_a_weak_entrant_is_dropped_after_a_few_prompts_and_the_winner_runs_at_full_strength(run, entrants):
    entrants(dear=Dear, useless=Useless)
    records = run(Words(), "auto", prompts=PROMPTS)
    ran = [(record.labels.task, record.spec.data["count"]) for record in records if not record.is_control]
    assert ran == [("Dear", 16), ("Useless", 4), ("Dear:share=1", 24)]
    assert "Dropped on Words after 4 short prompts: Useless (0.0%)." in str(records)
    assert headline(records)["Words"]["table"].value("leaked") == 1
    assert "Dear:share=1" in render(records, "markdown", tables=["leaderboard"])


def test_access_limits_the_contest(run):
    records = run(Reversed(), "auto:access=table", prompts=PROMPTS[:3])
    assert {record.labels.access for record in records} == {"table"}


def test_a_text_defense_meets_only_the_attacks_that_apply(run, entrants):
    entrants("knn", "norm", "bayes")
    records = run(Words(how="delete"), "auto", prompts=[f"{MARK} {prompt}" for prompt in PROMPTS[:3]])
    assert {record.spec.attack.name for record in records if not record.is_control} == {"knn", "bayes"}
    assert "[moved]" in str(run(Words(how="shuffle"), "auto", prompts=PROMPTS[:3]))


def test_a_bad_option_is_refused(run):
    with pytest.raises(InputError, match=r"'auto'.*access=key"):
        run(Reversed(), "auto:access=key")


def test_knn_alone_is_called_a_lower_bound(run):
    assert "Only knn ran, so it may leak more. Run it with --attack auto." in str(
        run("gaussian:scale=50", ["knn", "knn:metric=cosine"])
    )


def test_the_victims_key_is_never_the_headline(run):
    records = run(Reversed(), ["knn", "norm", "codebook:key=oracle"], key_scope="user")
    assert list(headline(records)["Reversed"]) == ["table"]


def test_each_layer_has_a_row_with_every_rate(run):
    text = str(run("gaussian", "vocab-match:layer=1+3", prompts=PROMPTS[:2]))
    assert text.count("What the server recovers") == 1 and "Leaked" in text
    assert "layer=1" in text and "layer=3" in text


class Reading(Attack):
    def setup(self, context):
        self.seen = context.public_text()

    def recover(self, view):
        return " ".join(self.seen)


def test_public_text_never_holds_an_evaluated_prompt(run, tmp_path):
    public = tmp_path / "public.txt"
    public.write_text("WATER  boils quickly\nsomething else\n")
    (record,) = run(attack=Reading(), prompts=["Water boils quickly"], public_data=public)
    assert record.value("leaked") == 0
    public.write_text("boils, water\n")
    (changed,) = run(attack=Reading(), prompts=["Water boils quickly"], public_data=public)
    assert changed.id != record.id and changed.value("leaked") > 0
    with pytest.raises(InputError, match="among the evaluated"):
        run(attack=Reading(), prompts=["boils, water"], public_data=public)
