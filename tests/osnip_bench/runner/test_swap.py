"""The swap test: ciphers fail it, honest masks and stand-ins pass it, and it says what it could not try."""

import base64
import hashlib
import itertools
import json
import re
import shlex
import sys
from collections.abc import Callable

import numpy as np
import pytest

import osnip_bench as ob
from osnip_bench.defenses.command import Command
from osnip_bench.runner.lineups import Lineups
from osnip_bench.scoring.singling_out import Tally, required_odds

NUMBERS = [str(104_729 + 91_771 * step) for step in range(6)]
COUNTER = itertools.count()


def plus_five(value, _=None):
    return "".join(str((int(digit) + 5) % 10) for digit in value)


def stand_in(value, generator):
    return "".join(map(str, generator.integers(10, size=len(value))))


def sanitizer(replace: Callable, pattern=r"\d+", keyed=False):
    class Toy(ob.TextDefense):
        result_version = 1

        def rewrite(self, text, key):
            return re.sub(pattern, lambda match: replace(match[0], key.generator()), text)

    Toy.keyed = keyed
    return Toy()


@pytest.fixture
def swap(tiny_model, tmp_path):
    def run(defense, values=NUMBERS, model=tiny_model, **settings):
        rows = [{"text": f"Pay {value} by 2030.", "secrets": [{"start": 4, "end": 4 + len(value)}]} for value in values]
        (data := tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return ob.run(defense, "dictionary:keys=4", model=model, data=data, out=None, progress=False, **settings)[-1]

    return run


def outcome(record):
    counts = record.details["swap"]
    return record.value("exposed"), sum(counts["tried"].values()), sum(counts["untested"].values())


CIPHERS = {
    "plus five": plus_five,
    "base64": lambda value, _: base64.b64encode(value.encode()).decode(),
    "octal in letters": lambda value, _: "".join("abcdefgh"[int(digit)] for digit in f"{int(value) * 7:o}"),
    "hash in a label": lambda value, _: f"<ACCOUNT_{hashlib.sha256(value.encode()).hexdigest()[:4]}>",
    "last four": lambda value, _: f"**{value[-4:]}",
    "random padding": lambda value, generator: plus_five(value) + stand_in("12", generator),
    "beside a stand-in": lambda value, generator: stand_in(value, generator) if value == "2030" else plus_five(value),
    "only the listed": lambda value, _: value if value in NUMBERS else "[NUMBER]",
    "nothing": lambda value, _: value,
}
HONEST = {
    "placeholder": lambda value, _: "[NUMBER]",
    "each character": lambda value, _: "*" * len(value),
    "numbered across requests": lambda value, _: f"[NUMBER_{next(COUNTER)}]",
    "stand-in": stand_in,
    "three labels": lambda value, _: ("[PHONE]", "[DATE]", "[ID]")[int(value) % 3],
    "misses half of the others": lambda value, _: "[NUMBER]" if value in NUMBERS or int(value) % 2 else value,
}


@pytest.mark.parametrize("name", CIPHERS)
def test_what_depends_on_the_value_is_exposed(swap, name):
    assert outcome(swap(sanitizer(CIPHERS[name]))) == (1, 6, 0)


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_sanitizer_exposes_nothing(swap, name):
    record = swap(sanitizer(HONEST[name]))
    assert outcome(record) == (0, 6, 0) and not record.flags


def test_a_short_code_is_not_taken_for_a_label(swap):
    assert swap(sanitizer(lambda value, _: plus_five(value[-2:]))).value("exposed") > 0.5


def test_a_pattern_that_names_a_prefix_is_tried_with_that_prefix(swap):
    values = [f"ACC-{number}" for number in NUMBERS]
    assert outcome(swap(sanitizer(plus_five, r"(?<=ACC-)\d+"), values)) == (1, 6, 0)
    assert outcome(swap(sanitizer(HONEST["placeholder"], r"ACC-\d+"), values)) == (0, 6, 0)


@pytest.mark.parametrize(
    "replace",
    [
        lambda value, _: "[CLIENT]" if value in NUMBERS else value,
        lambda value, _: "[CLIENT]" if value in NUMBERS else "[NUMBER]",
        lambda value, _: f"client {next(COUNTER)}" if value in NUMBERS else f"number {next(COUNTER)}",
    ],
)
def test_a_secret_with_a_label_of_its_own_is_untested(swap, replace):
    record = swap(sanitizer(replace))
    assert outcome(record) == (None, 0, 6)
    assert [flag.name for flag in record.flags] == ["few-decoys"] and "6 of 6" in record.flags[0].message


def test_a_deny_list_hides_no_cipher_among_its_own_entries(swap):
    values = [str(100_003 + 40_009 * step) for step in range(17)]
    assert outcome(swap(sanitizer(plus_five, "|".join(values)), values)) == (1, 17, 0)
    assert outcome(swap(sanitizer(HONEST["placeholder"], "|".join(values)), values)) == (None, 0, 17)


def test_a_declared_key_is_named_and_the_defense_is_not_run(swap):
    record = swap(sanitizer(lambda value, _: 1 / 0, keyed=True))
    assert record.status == "ok" and outcome(record) == (None, 0, 0) and record.details["swap"]["keyed"]
    assert [flag.name for flag in record.flags] == ["keyed"]


@pytest.mark.parametrize(
    ("replacement", "exposed"),
    [
        ("base64.b64encode(match[0].encode()).decode()", 1),
        ("table.setdefault(match[0], str(random.random()))", 1),
        ("str(random.randrange(10**6))", 0),
    ],
)
def test_a_program_is_run_as_it_stands(swap, tmp_path, replacement, exposed):
    (program := tmp_path / "program.py").write_text(
        "import base64, json, random, re, sys\nrandom.seed(0)\ntable = {}\nfor line in sys.stdin:\n"
        f"    print(json.dumps({{'text': re.sub(r'\\d+', lambda match: {replacement}, json.loads(line)['text'])}}))"
    )
    defense = Command(run=shlex.join([sys.executable, str(program)]))
    assert outcome(swap(defense)) == (exposed, 6, 0)


def test_a_text_defense_needs_no_network(swap, tiny_folder):
    model = ob.Model(str(tiny_folder))
    assert swap(sanitizer(plus_five), model=model).value("exposed") == 1
    assert "network" not in vars(model)


def test_the_sample_covers_each_type():
    kinds = ["name"] * 200 + ["card", "email", "phone"]
    prompts = [ob.Prompt(f"{number:04}", (ob.Secret(0, 4, kind),)) for number, kind in enumerate(kinds)]
    for size, count in ((2, 4), (10, 10), (None, 203)):
        chosen = [secret.type for secrets in Lineups(prompts, 0).sample(size).values() for secret in secrets]
        assert len(chosen) == count and set(chosen) == set(kinds)


@pytest.mark.parametrize("favour", [1 / 16, 0.3, 0.9])
def test_chance_exposes_less_often_than_the_odds_say_however_the_attack_favours_the_secret(favour):
    generator, weights = np.random.default_rng(0), [favour] + [(1 - favour) / 15] * 15
    draws = iter(generator.choice(16, (150_000, 16), p=weights).tolist())

    def reaches(odds):
        tally = Tally(odds)
        while not tally.draws or tally.is_open:
            tally.add(next(draws))
        return tally.is_exposed

    # A rate of one in a million cannot be counted, so the bound is checked where it can be, and then as it is used.
    assert sum(reaches(4) for _ in range(4000)) <= 4000 / 4
    assert sum(reaches(100) for _ in range(10_000)) <= 10_000 / 100
    assert not any(reaches(required_odds(48)) for _ in range(48 * 1000 if favour < 0.1 else 4000))
    assert all(count / required_odds(count) < 1 / 1000 for count in (1, 48, 600, 10**6))
