"""What an attack's record must say for a limit to rest on it."""

import json
import random
from collections import Counter

import pytest
import tiny

import osnip_bench
from osnip_bench import Attack, TextDefense
from osnip_bench._internal.settings import Settings
from osnip_bench.data.prompt_sets import PromptSet
from osnip_bench.data.prompts import Prompt, Secret
from osnip_bench.model.served import Model
from osnip_bench.records.schema import Flag
from osnip_bench.registry.loading import create
from osnip_bench.runner.attack_cell import AttackCell
from osnip_bench.runner.context import RunContext, Texts
from osnip_bench.scoring.chance import CONFIRMED

TOPICS = ["parcel stuck customs", "boiler leaks nightly", "invoice overdue again", "visa renewal pending", "tyres worn"]


def row(text, *values, kind="id"):
    marks = [{"start": text.index(value), "end": text.index(value) + len(value), "type": kind} for value in values]
    return {"text": text, "secrets": marks}


ROWS = [row(f"{topic} for A{7919 * (n + 2)} today", f"A{7919 * (n + 2)}") for n, topic in enumerate(TOPICS)]
MASKED = [f"{topic} for [ID] today" for topic in TOPICS]


@pytest.fixture
def attack(tiny_model, tmp_path):
    """Run an attack on `rows`, and return the defense's record. A list of rewrites stands for a file of pairs."""

    def attack(defense, rows=ROWS, attack="knn", options="", **settings):
        data = tmp_path / "rows.jsonl"
        if isinstance(defense, list):
            rows = [row | {"sanitized": sent} for row, sent in zip(rows, defense, strict=True)]
            defense = f"pairs:file={data}{options}"
        data.write_text("\n".join(map(json.dumps, rows)))
        return osnip_bench.run(defense, attack, model=tiny_model, data=data, **{"out": None} | settings)[-1]

    return attack


def flags(record):
    return {flag.name for flag in record.flags} - {"no-new-text", "ignores-key"}


class Lazy(TextDefense):
    """Masks digits, but lets a long text through."""

    def rewrite(self, text, key):
        return text if len(text) > 50_000 else "".join("*" if sign.isdigit() else sign for sign in text)


class FreshDigits(TextDefense):
    def rewrite(self, text, key):
        return "".join(str(key.generator().integers(10)) if sign.isdigit() else sign for sign in text)


class Shift(TextDefense):
    def rewrite(self, text, key):
        shift = 1 + int(key.secret_generator().integers(25))
        return "".join(chr(97 + (ord(sign) - 97 + shift) % 26) if sign.islower() else sign for sign in text)


class Frequencies(Attack):
    """Takes the most frequent letter of the traffic for an e."""

    kinds = ("text",)
    late: bool = False

    def setup(self, context):
        self.shift = None if self.late else self.learn()

    def learn(self):
        letters = Counter(sign for view in self.context.traffic() for sign in view.text if sign.islower())
        return ord(letters.most_common(1)[0][0]) - ord("e")

    def recover(self, view):
        self.shift = self.learn() if self.shift is None else self.shift
        return "".join(chr(97 + (ord(c) - 97 - self.shift) % 26) if c.islower() else c for c in view.text)


@pytest.mark.parametrize("late", [False, True])
def test_more_keys_of_a_user_repeat_the_experiment(attack, late):
    rows = [row("seven geese see green trees"), row("these bees need sleep")]
    record = attack(Shift(), rows, Frequencies(late=late), key_scope="user", keys=5)
    assert (record.value("leaked"), record.metrics["leaked"].n) == (1, 5 * 8)


@pytest.mark.parametrize("name", ["knn", "decode", "vocab-match:layer=1"])
def test_a_text_defense_gets_a_long_prompt_whole(attack, name):
    record = attack(Lazy(), [row("quick brown fox " * 3200 + "card 4929114455667788", "4929114455667788")], name)
    assert (record.value("secret_confirmed"), record.metrics["leaked"].n) == (1, 3 * 3200 + 2)
    assert record.status == "ok" and not flags(record)


def test_an_attack_that_cannot_read_it_all_says_so(attack):
    assert attack(Lazy(), [row("quick brown fox " * 400)], "echo").status == "partial"


def test_confirmed_rates_have_types_and_intervals_and_stay_out_of_tables(attack):
    record = attack([ROWS[0]["text"], *MASKED[1:]])
    for name in CONFIRMED:
        assert record.metrics[name] == record.metrics["secret"].model_copy(update={"floor": None})
        assert record.value(f"{name}/id") == 0.2
    assert "note/" not in record.to_json() and not flags(record)
    assert "maskable" not in str(osnip_bench.Results([record])).lower()


def test_chance_matches_count_for_no_batch_size_or_order(attack):
    rows = [row(f"aged {age} since spring", str(age)) for age in range(10, 100)]
    first = attack(FreshDigits(), rows, keys=3)
    second = attack(FreshDigits(), rows[::-1], keys=3, batch_size=7)
    assert first.value("secret") > 0 == first.value("exposed_confirmed")
    assert first.metrics == second.metrics and not flags(first)


def test_random_tokens_confirm_nothing(attack):
    words = random.Random(0).choices(tiny.WORDS, k=1200)
    rows = [row(" ".join(words[start : start + 12]), words[start]) for start in range(0, 1200, 12)]
    record = attack("random-tokens", rows)
    assert record.value("exposed") > 0 == record.value("exposed_confirmed")


def test_rewritten_counts_unmarked_content_words(attack):
    assert attack(MASKED).value("rewritten") == 0
    assert attack([text.replace(" today", "") for text in MASKED]).value("rewritten") == 5 / 18
    assert attack("gaussian").value("rewritten") is None


@pytest.mark.parametrize(
    ("rewrites", "expected"),
    [
        (["Error: rate limit exceeded"] * 5, {"same-text"}),
        ([*MASKED[:3], "Busy, retry in 17s", "Busy, retry in 4s"], {"same-text"}),
        ([*MASKED[1:], MASKED[0]], {"other-rows"}),
        ([MASKED[1], MASKED[0], *MASKED[2:]], {"other-rows"}),
        (MASKED, set()),
        (["for"] * 5, set()),
        ([""] * 5, set()),
    ],
)
def test_texts_that_are_no_rewrites_are_flagged(attack, rewrites, expected):
    record = attack(rewrites, options=",allow_empty=true", batch_size=1)
    assert flags(record) == expected
    assert not any(word in flag.message for flag in record.flags for word in ("parcel", "exceeded", "Busy"))


@pytest.mark.parametrize("frame", ["{}", "It is {}", "Mail {} today"])
def test_an_honest_mask_may_give_one_text(attack, frame):
    rows = [row(frame.format(name), name) for name in ("Ann Lee", "Omar Diaz", "Ruth Berg")]
    assert not flags(attack([frame.format("<PERSON>")] * 3, rows))


def test_shifted_rows_that_differ_only_in_their_secrets_are_flagged(attack):
    rows = [row(f"my pin is {pin}", pin) for pin in ("4821", "9930", "1576", "2648")]
    assert flags(attack([row["text"] for row in [*rows[1:], rows[0]]], rows)) == {"other-rows"}


def test_unplaced_marks_count_if_they_were_sent_and_the_data_keeps_its_flags_and_fields(tiny_model):
    unplaced = (("555 0142 7781", "phone"), ("Zebulon Quist", "name"))
    prompts = [Prompt("Call 555-0142-7781 for Ann", (Secret(23, 26, "name"),), unplaced=unplaced, fields={"a": "b"})]
    doubt, settings = Flag("unread-marks", "A field was not read."), Settings()
    texts = Texts(settings, PromptSet(prompts, {"name": "x", "count": 1}, flags=[doubt]))
    cell = AttackCell(
        RunContext(tiny_model, settings, texts, []), create("defense", "none")[0], create("attack", "knn")[0]
    )
    cell.set_up()
    record = cell.blank()
    record.samples, record.details = cell.evaluate([0], 0), {"attack": {}}
    cell.conclude(record)
    cell.locate(record.samples)
    by_type = record.metrics["secret_confirmed"].by
    assert {kind: (metric.value, metric.n) for kind, metric in by_type.items()} == {"name": (1, 1), "phone": (1, 1)}
    assert doubt in record.flags and record.samples[0].fields == {"a": "b"}


@pytest.mark.parametrize("name", ["knn", "decode", "decipher", "bayes:tokens=64"])
def test_an_attack_that_says_so_loads_no_model(name, tiny_folder, monkeypatch):
    assert not create("attack", name)[0].loads_model()
    monkeypatch.setattr(Model, "network", property(lambda model: pytest.fail("It loaded the network.")))
    model = Model(tiny_folder, device="cpu", dtype="float32")
    assert osnip_bench.run(Lazy(), name, model=model, limit=2, out=None)[-1].status == "ok"


@pytest.mark.parametrize("name", ["context", "echo", "beam", "channel", "layer-table"])
def test_an_attack_with_the_language_model_as_its_prior_loads_it(name):
    assert create("attack", name)[0].loads_model()
