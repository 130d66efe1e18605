import json
from collections import Counter
from typing import ClassVar

import pytest
import tiny
import torch
from toys import MARK, Words

from osnip_bench import Attack, EmbeddingDefense, InputError, TextDefense, assess, render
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
    assert [record.spec.attack.name for record in records] == ["knn", "knn", "knn", "norm", "inverter", "inverter"]
    levels = headline(records)["Reversed"]
    assert levels["table"].value("leaked") < 0.3 and levels["defense"].value("leaked") > 0.95
    listed = levels["defense"].contents["auto"]["attacks"]
    vectors = {name for name in installed("attack") if "embedding" in loading.find("attack", name).kinds}
    entered = vectors - {"dictionary", "knn-vote"}  # the one follows the contest, and the other needs copies
    assert {label.partition(":")[0] for label in listed} == entered and listed["beam:width=2"] == 2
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


MANY = [f"{first} {second}" for first in tiny.SENTENCES[:6] for second in tiny.SENTENCES[4:10] if first != second] + [
    f"{first} {second}" for first in tiny.SENTENCES[6:10] for second in tiny.SENTENCES[:3]
]
CALLS: Counter = Counter()


@pytest.fixture
def calls():
    CALLS.clear()
    return CALLS


def finalists(records):
    return [(record.labels.task, record.spec.data["count"]) for record in records if "auto" in record.contents]


class Counting(Attack):
    """Copies the text but for its first `skip` words, and counts its work."""

    skip: int = 0
    strong_skip: ClassVar[int] = 0

    def setup(self, context):
        CALLS["setup", self.skip] += 1

    def recover(self, view):
        CALLS["recover", self.skip] += 1
        return " ".join((view.text or "x").split()[self.skip :])

    def strong(self):
        return type(self)(skip=self.strong_skip)

    def setup_work(self):
        return 1.0

    def work(self):
        return 1.0


def test_an_attack_that_has_it_all_is_set_up_once_and_confirmed_briefly(run, entrants, calls):
    class Whole(Counting):
        strong_skip = 1

        def work(self):
            return 0.5

    entrants("knn", whole=Whole, dear=Dear)
    records = run(Words(), "auto:access=table", prompts=MANY)
    assert finalists(records) == [("Whole", 32)]
    (final,) = (record for record in records if "auto" in record.contents)
    assert final.value("leaked") == 1 and final.contents["auto"]["stopped"] == "broken"
    assert final.contents["auto"]["untried"] == ["knn", "knn:metric=cosine,center=true", "Dear"]
    assert [record.labels.task for record in records if record.is_control] == ["knn"]
    assert calls == {("setup", 0): 1, ("recover", 0): 32}
    text = " ".join(str(records).split())
    assert f"auto left out 3 attacks, as it was broken before their turn; and {len(MANY) - 32} of {len(MANY)}" in text
    assert finalists(run(Words(), "auto:least=40,budget=1", prompts=MANY)) == [("Whole", 40)]


@pytest.mark.parametrize(("options", "setups"), [((), 2), (("skip",), 1)])
def test_the_strong_setting_answers_anew_and_keeps_only_a_set_up_that_it_shares(run, entrants, calls, options, setups):
    class Partial(Counting):
        recover_options = options
        skip: int = 4

    entrants(partial=Partial)
    records = run(Words(), "auto:access=table,least=20,budget=1", prompts=MANY)
    (final,) = (record for record in records if "auto" in record.contents)
    assert final.labels.task == "Partial:skip=0" and final.value("leaked") == 1
    assert final.contents["auto"]["stopped"] == "budget"
    assert calls["recover", 0] == 20 + 16 and calls["setup", 4] + calls["setup", 0] == setups + 1  # with the control


@pytest.mark.parametrize("attack", ["inverter", "norm"])
def test_a_final_that_goes_on_from_its_trial_gives_what_the_attack_gives_alone(run, entrants, attack):
    """`norm` learns from the traffic, which is not the trial's in the final."""
    entrants(attack)
    settings = {"prompts": MANY, "out": None, "wire_dtype": "bfloat16", "keys": 2, "key_scope": "user"}
    defense = "gaussian:scale=3,renorm=true"
    (final,) = (record for record in run(defense, "auto", **settings) if "auto" in record.contents)
    (alone,) = (record for record in run(defense, final.labels.task, **settings) if not record.is_control)
    assert 0 < alone.value("leaked") < 1 and final.samples == alone.samples


class Lossy(Attack):
    """Copies the first half of the text, and also the last word of the first `lucky` prompts that it meets."""

    lucky: ClassVar[int] = 0

    def setup(self, context):
        self.met = 0

    def recover(self, view):
        self.met += 1
        words = (view.text or "x").split()
        return " ".join(words[: len(words) // 2] + words[-1:] * (self.met <= self.lucky))

    def work(self):
        return 1.0


@pytest.mark.parametrize(
    ("count", "options", "winner"), [(1, "", "Lossy"), (16, "", "Lucky"), (1, ":thorough=true", "Lucky")]
)
def test_a_lead_within_noise_does_not_buy_a_dearer_attack_unless_a_limit_asks(run, entrants, count, options, winner):
    class Lucky(Lossy):
        lucky = count

        def work(self):
            return 5.0

    entrants(lossy=Lossy, lucky=Lucky)
    records = run(Words(), f"auto{options}", prompts=MANY)
    assert finalists(records)[0][0] == winner
    lossy, lucky = (
        next(record for record in records if record.labels.task == task and not record.is_control)
        for task in ("Lossy", "Lucky")
    )
    assert lucky.value("leaked") > lossy.value("leaked")


class MissingOne(Counting):
    def recover(self, view):
        return view.text.replace("kq0zx0w", "")


@pytest.mark.parametrize(("options", "untried"), [("", ["Dear"]), (",thorough=true", None)])
def test_one_missed_secret_of_many_prolongs_the_trials_only_under_a_limit(run, entrants, tmp_path, options, untried):
    rows = [
        {"text": f"kq{number}zx{number}w {text}", "secrets": [{"start": 0, "end": 5 + 2 * len(str(number))}]}
        for number, text in enumerate(MANY[:30])
    ]
    (data := tmp_path / "marked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    entrants(missing=MissingOne, dear=Dear)
    records = run(Words(), f"auto:prompts=30{options}", data=data)
    final = next(record for record in records if "auto" in record.contents)
    assert final.value("secret") == pytest.approx(29 / 30) and final.contents["auto"].get("untried") == untried


class SlowNoise(EmbeddingDefense):
    slow = True

    def perturb(self, embeddings, key):
        CALLS["perturb"] += 1
        return embeddings + key.normal_like(embeddings)


def test_a_slow_defense_protects_each_prompt_once_for_all_the_attacks(run, calls):
    records = run(SlowNoise(), ["knn", "knn:center=true", "norm"], prompts=PROMPTS[:5])
    assert calls["perturb"] == 5 + 2 * 5  # with the probes of its key
    (alone,) = (record for record in run(SlowNoise(), "norm", prompts=PROMPTS[:5], out=None) if not record.is_control)
    assert records[-1].samples == alone.samples


class SlowWords(TextDefense):
    slow = True

    def rewrite(self, text, key):
        CALLS[text] += 1
        return f"{text} {key.generator().integers(10**9)}"


class Sampling(Attack):
    access = "defense"
    kinds = ("text",)

    count: int = 2

    def setup(self, context):
        messages = context.own_traffic(self.count)
        self.sent = [message.rewrite.text for message in messages]
        messages[0].tokens.ids.clear()

    def recover(self, view):
        return view.text

    def details(self):
        return {"sent": self.sent, "tokens": len(self.context.own_traffic(1)[0].tokens)}


def test_attacks_share_their_own_traffic_whichever_draws_first(run, calls):
    def sent(*counts):
        calls.clear()
        records = run(SlowWords(), [Sampling(count=count) for count in counts], prompts=PROMPTS[:1], out=None)
        details = [record.details["attack"] for record in records if not record.is_control]
        assert all(detail["tokens"] for detail in details)
        assert sum(number for text, number in calls.items() if text != PROMPTS[0]) == max(counts)
        return {len(detail["sent"]): detail["sent"] for detail in details}

    first = sent(2, 15)
    assert first == sent(15, 2) and first[2] == first[15][:2]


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
