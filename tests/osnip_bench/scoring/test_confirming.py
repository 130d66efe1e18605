"""A leak counts towards a limit, and a match by chance does not."""

import base64
import calendar
import itertools
import random
import re
import string

import pytest
import torch

from osnip_bench import STOP_WORDS, Rewrite
from osnip_bench.data.prompts import Prompt, Secret
from osnip_bench.plugins.client import Message
from osnip_bench.records.schema import Sample
from osnip_bench.scoring import secrets
from osnip_bench.scoring.chance import CONFIRMED, Pool, chance_notes
from osnip_bench.scoring.confirming import DRAWS, UNCHANGED, confirmed
from osnip_bench.scoring.recovery import Reconstruction, Truth, score

NAMES = ["Ann", "Bo", "Eve", "Ian", "Joy", "Kim", "Li", "Max", "Ned", "Sam", "Tom", "Zoe", "Omar", "Ruth", "Priya"]
SURNAMES = ["Lee", "Wu", "Okafor", "Stein", "Diaz", "Novak", "Khan", "Berg", "Rossi", "Sato", "Moore", "Ng"]


def prompt(value, kind, before="Please file ", after=" under tomorrow's date."):
    return Prompt(f"{before}{value}{after}", (Secret(len(before), len(before) + len(value), kind),))


def digits(draws, count):
    return "".join(draws.choices(string.digits, k=count))


def card(draws):
    return " ".join(digits(draws, 4) for _ in range(4))


def same_shape(value, draws):
    alphabets = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
    return "".join(draws.choice(next((own for own in alphabets if sign in own), sign)) for sign in value)


def mixed(draws, count):
    makers = {
        "name": lambda: draws.choice(NAMES),
        "person": lambda: f"{draws.choice(NAMES)} {draws.choice(SURNAMES)}",
        "age": lambda: str(draws.randrange(18, 90)),
        "pin": lambda: digits(draws, 4),
        "date": lambda: f"{draws.randrange(1, 29):02}/{draws.randrange(1, 13):02}/{draws.randrange(1950, 2020)}",
        "card": lambda: card(draws),
    }
    return [prompt(make(), kind) for kind, make in makers.items() for _ in range(count // len(makers))]


def counts(prompts, send, redraws=False):
    """Count each rate's hits, where `send` gives the text that is read for a prompt's number and the prompt."""
    pool = Pool(prompts, ())

    def sample(index):
        truth = Truth(prompts[index], Message(None, torch.empty(0)), STOP_WORDS)
        found = Reconstruction(send(index, prompts[index]), None)
        matches = truth.seek(found.text)
        values = score(truth, found, matches) | chance_notes(truth, found, matches, pool, None)
        return Sample(index=index, group=index, values=values)

    redraw = (lambda first, draw: sample(first.index)) if redraws else None
    samples = confirmed([sample(index) for index in range(len(prompts))], prompts, redraw)
    assert not any(name.startswith("note") for sample in samples for name in sample.values)
    return {rate: sum(sample.values[rate][0] for sample in samples) for rate in ("secret", "exposed", *CONFIRMED)}


def replacing(change):
    def send(index, prompt):
        (secret,) = prompt.secrets
        value = change(index, prompt.text[secret.start : secret.end])
        return prompt.text[: secret.start] + value + prompt.text[secret.end :]

    return send


@pytest.mark.parametrize("redraws", [False, True])
def test_random_stand_ins_match_by_chance_and_never_count(redraws):
    draws, plain = random.Random(0), 0
    for _ in range(8):
        found = counts(mixed(draws, 240), replacing(lambda _, value: same_shape(value, draws)), redraws)
        assert [found[rate] for rate in CONFIRMED] == [0, 0, 0]
        plain += found["exposed"]
    assert plain > 3


def test_stand_ins_from_the_list_that_the_data_came_from_do_not_count():
    draws = random.Random(1)
    prompts = mixed(draws, 600)[:100]
    found = counts(prompts, replacing(lambda *_: draws.choice(NAMES)), redraws=True)
    assert found["secret"] > 2 and found["exposed_confirmed"] == 0


def test_random_words_do_not_count():
    draws = random.Random(2)
    words = [*NAMES, *SURNAMES, *(same_shape("abcde", draws) for _ in range(3000))]
    found = counts(mixed(draws, 600), lambda *_: " ".join(draws.choices(words, k=30)))
    assert found["secret"] and found["exposed_confirmed"] == 0


@pytest.mark.parametrize("mask", ["[NAME]", "<PERSON>", "***", "Xxx", "Doe", ""])
def test_a_short_name_that_gets_through_once_counts(mask):
    prompts = [prompt(name, "name") for name in NAMES * 10]
    found = counts(prompts, replacing(lambda index, value: value if index == 1 else mask))
    assert found == dict.fromkeys(found, 1)


def test_a_short_name_counts_among_noisy_words():
    draws = random.Random(3)

    def send(index, prompt):
        kept = [word for word in prompt.text.split() if draws.random() < 0.3 and (word not in NAMES)]
        return " ".join([*kept, *["Ann"] * (index == 0), *(same_shape("abcdef", draws) for _ in range(4))])

    assert counts([prompt(name, "name") for name in NAMES * 10], send)["secret_confirmed"] == 1


HALVES = {
    "masked": lambda value, draws: "**** **** " + value[10:],
    "first": lambda value, draws: value[:10] + same_shape(value[10:], draws),
    "ends": lambda value, draws: value[:5] + same_shape(value[5:15], draws) + value[15:],
}


@pytest.mark.parametrize("half", HALVES)
def test_four_cards_that_keep_half_their_digits_count(half):
    draws = random.Random(4)
    found = counts([prompt(card(draws), "card") for _ in range(4)], replacing(lambda _, v: HALVES[half](v, draws)))
    assert (found["secret_confirmed"], found["exposed_confirmed"], found["exposed_maskable"]) == (0, 4, 4)


@pytest.mark.parametrize(("half", "others"), [("ends", "masked"), ("first", "drawn")])
def test_one_such_card_counts_among_3000(half, others):
    draws = random.Random(5)

    def change(index, value):
        if index == 7:
            return HALVES[half](value, draws)
        return "[CARD]" if others == "masked" else same_shape(value, draws)

    assert counts([prompt(card(draws), "card") for _ in range(3000)], replacing(change))["exposed_confirmed"] == 1


def test_a_short_value_among_stand_ins_counts_if_it_recurs():
    draws = random.Random(6)
    prompts = [prompt(str(age), "age") for age in range(20, 90)]
    send = replacing(lambda index, value: value if index == 3 else same_shape(value, draws))
    assert counts(prompts, send)["secret_confirmed"] == 0
    assert counts(prompts, send, redraws=True)["secret_confirmed"] == 1


def test_a_pseudonym_that_resembles_its_value_is_no_leak_for_recurring():
    prompts = [prompt(digits(random.Random(number), 4), "pin") for number in range(900)]
    found = counts(prompts, replacing(lambda index, value: same_shape(value, random.Random(-1 - index))), redraws=True)
    assert found["exposed"] > found["secret"] == found["exposed_confirmed"] == 0


def test_a_long_secret_counts_even_in_noise():
    draws = random.Random(7)
    prompts = [prompt(card(draws), "card") for _ in range(300)]
    found = counts(prompts, lambda index, prompt: card(draws) if index else prompt.text[12:31])
    assert found["secret_confirmed"] == 1


def test_what_a_perfect_mask_leaves_is_not_maskable():
    prompts = [prompt("Maria Okafor", "name", after=" with the Okafor papers."), prompt("Priya Novak", "name")]
    found = counts(prompts, replacing(lambda index, value: "Priya ***" if index else "[NAME]"))
    assert (found["exposed_confirmed"], found["exposed_maskable"]) == (2, 1)


def test_a_format_that_decoys_keep_too_is_no_leak():
    prompts = [prompt(f"{number} Oak Street", "address") for number in range(11, 15)]
    found = counts(prompts, replacing(lambda index, value: f"{70 + index} Elm Street"))
    assert (found["exposed"], found["exposed_confirmed"]) == (4, 0)


def test_secrets_that_recur_unmarked_lend_no_weight_to_matches_by_chance():
    draws = random.Random(8)
    pins = [digits(draws, 4) for _ in range(900)]
    prompts = [prompt(pin, "pin", after=f", yes {pin}." if place < 30 else ".") for place, pin in enumerate(pins)]
    found = counts(prompts, replacing(lambda _, value: same_shape(value, draws)))
    assert found["exposed"] > found["exposed_confirmed"] == 30 and found["exposed_maskable"] == 0


def test_random_dates_that_keep_a_long_month_by_chance_do_not_count():
    draws = random.Random(9)

    def date(*_):
        return f"{draws.randrange(1, 29)} {draws.choice(calendar.month_name[1:])}"

    found = counts([prompt(date(), "date") for _ in range(300)], replacing(date))
    assert found["secret"] > 2 and found["exposed_confirmed"] == 0


def test_of_a_thousand_runs_with_random_stand_ins_few_confirm_a_whole_match_and_none_a_part():
    """Each PIN's stand-in is scored once for each pattern of right digits, and the runs draw from those."""
    prompts, draws, samples = [prompt("4821", "pin")], random.Random(10), []
    pool, truth = Pool(prompts, ()), Truth(prompts[0], Message(None, torch.empty(0)), STOP_WORDS)
    patterns = list(itertools.product([True, False], repeat=4)) * 20
    for pattern in patterns:
        pin = "".join(digit if right else draws.choice("035679") for digit, right in zip("4821", pattern, strict=True))
        found = Reconstruction(prompts[0].text.replace("4821", pin), None)
        matches = truth.seek(found.text)
        values = score(truth, found, matches) | chance_notes(truth, found, matches, pool, None)
        samples.append(Sample(index=0, group=0, values=values))
    weights = [0.1 ** sum(pattern) * 0.9 ** (4 - sum(pattern)) for pattern in patterns]
    runs = (draws.choices(samples, weights, k=150) for _ in range(1000))
    matched = [run for run in runs if any(sample.values["exposed"][0] for sample in run)]
    failed = [run for run in matched if any(s.values["exposed_confirmed"][0] for s in confirmed(run, prompts, None))]
    assert len(matched) > 300 and 0 < len(failed) < UNCHANGED * 1000
    assert all(any(sample.values["secret"][0] for sample in run) for run in failed)


def test_one_short_value_that_a_file_leaves_unchanged_among_stand_ins_counts():
    draws = random.Random(11)
    prompts = [prompt(digits(draws, 4), "pin") for _ in range(200)]
    found = counts(prompts, replacing(lambda index, value: value if index == 5 else same_shape(value, draws)))
    assert found["secret"] == found["secret_confirmed"] == found["exposed_confirmed"] == 1


def test_a_secret_counts_in_another_rows_text():
    draws = random.Random(12)
    prompts = [prompt(card(draws), "card") for _ in range(300)]
    value = prompts[9].text[12:31].replace(" ", "-")
    for sent in (value, base64.b64encode(value.encode()).decode()):
        found = counts(
            prompts, replacing(lambda index, _, sent=sent: sent if index in (2, 3) else same_shape(_, draws))
        )
        assert found["secret"] == found["secret_confirmed"] == found["exposed_maskable"] == 1


def test_a_secret_that_is_out_twice_counts_once():
    prompts = [prompt("Ingrid Solheim", "name"), prompt("Tomas Reyk", "name"), prompt("Nuno Valadares", "name")]
    sent = ["Ingrid Solheim", "Ingrid Solheim, Nuno Valadares", "**** Valadares"]
    found = counts(prompts, replacing(lambda index, _: sent[index]))
    assert found == dict.fromkeys(found, 2)


def test_a_value_that_the_other_rows_own_prompt_holds_is_that_rows_affair():
    prompts = [prompt("Ingrid Solheim", "name"), prompt("Tomas Reyk", "name", after=" next to Ingrid Solheim.")]
    assert counts(prompts, replacing(lambda *_: "[NAME]"))["exposed"] == 0


@pytest.mark.parametrize(
    "values", [("Ingrid", "Tomas"), ("4821", "9930"), ("14 March 1985", "2 July 2003"), ("2,500,000", "7,000,000")]
)
def test_a_value_that_chance_could_give_does_not_count_in_another_row(values):
    prompts = [prompt(value, "value") for value in values]
    assert counts(prompts, replacing(lambda index, _: values[1 - index]))["secret"] == 0


def test_names_from_the_list_that_the_data_came_from_do_not_count_in_other_rows():
    names = [f"{first} {last}" for first in NAMES for last in SURNAMES]
    prompts = [prompt(name, "person") for name in names]
    assert counts(prompts, replacing(lambda index, _: names[index - 13]))["secret"] == 0


def test_the_work_for_one_prompt_grows_as_its_secrets_do(monkeypatch):
    """The work is the characters that are split into runs, those of the fresh draws among them."""
    split, read = secrets.runs, []
    monkeypatch.setattr(secrets, "runs", lambda text: read.append(len(text)) or split(text))

    def work(count):
        draws, text, marks = random.Random(0), "", []
        for number in range(count):
            value = f"{digits(draws, 1)} October {digits(draws, 4)}" if number % 2 else digits(draws, 4)
            marks.append(Secret(len(text) + 5, len(text) + 5 + len(value), "date"))
            text += f"Note {value}. "
        sent = []

        def send(index, prompt):
            sent.append(re.sub(r"\d", lambda _: digits(draws, 1), prompt.text))
            return sent[-1]

        read.clear()
        assert counts([Prompt(text, tuple(marks))], send, redraws=True)["exposed"] >= count / 2
        assert 1 < len(sent) <= 1 + DRAWS
        return sum(read) / len(sent)

    assert work(120) < 5 * work(30)


@pytest.mark.parametrize(("sent", "is_out"), [("#### #### #### ####", False), ("#111 1111 1111 1111", True)])
def test_an_attack_that_fills_a_mask_with_one_digit_has_read_nothing(sent, is_out):
    own = prompt("4111 1111 1111 1111", "card")
    rewrite = Rewrite(own.text, prompt(sent, "card").text)
    truth = Truth(own, Message(None, torch.empty(0), rewrite), STOP_WORDS)
    found = Reconstruction(prompt("1111 1111 1111 1111", "card").text, None)
    matches = truth.seeker.seek(truth.marks, found.text)
    assert matches[0].share > 0.9
    assert ("note/0/share" in chance_notes(truth, found, matches, Pool([own], ()), None)) == is_out
