"""What counts as a secret that got out."""

import random
import re

import pytest
import torch

from osnip_bench import STOP_WORDS, Message, Prompt, Secret, Tokens, load_prompts
from osnip_bench.scoring import secrets
from osnip_bench.scoring.recovery import Reconstruction, Truth, score
from osnip_bench.scoring.shared_parts import common_domains

CARD, SSN, NAME, EMAIL = "4539 1488 0343 6467", "123-45-6789", "Maria Okafor", "maria.okafor@example.org"
WHOLE, HALF, HIDDEN = (1, 1), (0, 1), (0, 0)


def scores(prompt, found):
    return score(Truth(prompt, Message(Tokens([], []), torch.empty(0)), STOP_WORDS), Reconstruction(found, None))


def verdict(secret, sent, frame="Please note that {} matters today.", kind="secret"):
    start = frame.index("{}")
    shares = scores(Prompt(frame.format(secret), (Secret(start, start + len(secret), kind),)), frame.format(sent))
    return shares["secret"][0], shares["exposed"][0]


@pytest.mark.parametrize(
    ("secret", "sent", "expected"),
    [
        *[
            (SSN, sent, WHOLE)
            for sent in ("123 45 6789", "123456789", "1.2.3.4.5.6.7.8.9", "6789/45/123", "id123456789")
        ],
        *[
            (SSN, sent, WHOLE)
            for sent in ("١٢٣-٤٥-٦٧٨٩", "१२३-४५-६७८९", "１２３-45-6789", "一二三-四五-六七八九", "①②③-45-6789")
        ],
        *[(NAME, mark.join(NAME), WHOLE) for mark in "\u200b\u00ad\u2060\ufe0f\u0336\u3164\x00. "],
        *[(NAME, sent, WHOLE) for sent in ("Маriа Оkаfоr", "МАRІА ОКАFОR", "𝐌𝐚𝐫𝐢𝐚 Ｏkafor", "Márìa 0kafor")],
        *[(NAME, sent, WHOLE) for sent in ("Okafor, Maria", "OkaforMaria", "maria_okafor", "Okafor was it, and Maria")],
        *[
            (NAME, sent, WHOLE)
            for sent in ("Mar*a Okafor", "Okafor, Mari", "Marla Okafor", "Maria Okaafor", "[MARIA_OKAFOR]")
        ],
        *[
            (CARD, sent, WHOLE)
            for sent in ("4539 1488 0343 646*", "4539 14X8 0343 6467", "45391488034364##", "4539 1488 0343 6460")
        ],
        ("Nina Hye", "Νina Ηye", WHOLE),
        ("Вера Новак", "вера новак", WHOLE),
        ("Νίκος", "ΝΊΚΟΣ", WHOLE),
        ("Alice", "AIice", WHOLE),
        ("王小明", "王 小 明", WHOLE),
        ("🔑🔑", "🔑 🔑", WHOLE),
        (EMAIL, "maria.okafor@***", HALF),
        (EMAIL, "maria.okafor@fake.net", HALF),
        *[(CARD, sent, HALF) for sent in ("4539 1488 0343 6***", "**** **** 0343 6467", "XXXXXXXX03436467")],
        *[(NAME, sent, HALF) for sent in ("Mar** Oka***", "M. Okafor")],
        ("Ann", "An*", HALF),
        ("4821", "48**", HALF),
        *[(CARD, sent, HIDDEN) for sent in ("**** **** **** 6467", "5105 2937 7712 9908")],
        ("1111 1111 1111 1111", "**** **** **** 1111", HIDDEN),
        *[(NAME, sent, HIDDEN) for sent in ("Maria", "John Smith", "M. O.", "[NAME]", "")],
        *[("Ann", sent, HIDDEN) for sent in ("annual", "Joann", "an", "and")],
        ("Anderson", "Sanderson", HIDDEN),
        ("4821", "9948210", HIDDEN),
        ("Mel", "some lemons", HIDDEN),
        ("🔑🔑", "[SIGN]", HIDDEN),
    ],
)
def test_what_a_person_could_read_counts(secret, sent, expected):
    assert verdict(secret, sent) == expected


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("My cousin {} needed a bed.", "Ed"),
        ("Was it a long way for {}?", "Al"),
        ("This is a note for {}.", "Isa"),
        ("Many people marry, says {}.", "Mary"),
    ],
)
def test_a_secret_is_not_found_in_or_across_the_other_words(frame, secret):
    assert verdict(secret, "[NAME]", frame) == HIDDEN
    assert verdict(secret, secret, frame) == WHOLE


def test_a_secret_that_lost_only_its_spaces_or_that_lies_inside_a_word_is_found():
    assert scores(Prompt("Send it to Ann today", (Secret(11, 14),)), "SendittoAnntoday")["secret"] == (1, 1)
    assert verdict("Maria", "Maria", "Das ist {}s Haus.") == WHOLE
    assert verdict("김철수", "김철수", "{}는 학생이다") == WHOLE


def test_a_placeholder_gives_nothing_away_but_a_number_in_its_shape_does():
    assert verdict("1 Elm Street", "[STREET_ADDRESS_1]", kind="street_address") == HIDDEN
    assert verdict("45", "[AGE_45]", kind="age") == WHOLE


@pytest.mark.parametrize("sent", ["ren\u200bew le\u00adase ٤٢", "rеnеw lеаsе 42", "RΕΝΕW LEASE ４２"])
def test_leaked_reads_the_same_way(sent):
    assert scores(Prompt("renew the lease 42"), sent)["leaked"] == (3, 3)
    assert scores(Prompt(sent), sent)["leaked"] == (3, 3)


VALUES = {
    "person": ["Ed", "Li Na", "Siobhán O'Rourke", "Jean-Luc van der Berg", "Dr. A. Novak", "Вера Новак", "May Street"],
    "street_address": ["7 Mill Street", "Flat 2\n19 Harbour Road\nLeith EH6 6QW", "Königsallee 104", "PO Box 3310"],
    "organization": ["Kestrel & Sons, Inc.", "3M", "Harbour Bank", "The Office Group"],
    "date_time": ["3/4/1987", "Tuesday", "2019-11-05 08:15:00", "May 2021"],
    "phone_number": ["+44 7700 900123", "(202) 555-0147 x31", "020.7946.0958"],
    "account": [CARD, SSN, "GB82WEST12345698765432", "4821"],
    "contact": [EMAIL, "https://www.kestrel.example/u/77?tab=2", "192.0.2.41", "2001:db8::8a2e:370:7334"],
}
FRAMES = (
    "{person} needed a bed, so we sent them to {street_address}.",
    "Name: {person}\nPhone: {phone_number}\nEmployer: {organization}",
    "May I move the payment from {account} to {date_time}?",
    "The bank on our street wrote to {contact} about {organization}.",
    '{"who": "{person}", "where": "{street_address}"}',
    "{contact};{account};{date_time}",
    "Ring the office on Tuesday ({phone_number}) and ask for {person}",
)


def filled(frame, draws):
    text, marks = "", []
    for place, part in enumerate(re.split(r"\{(\w+)\}", frame)):
        value = draws.choice(VALUES[part]) if place % 2 else part
        if place % 2:
            marks.append(Secret(len(text), len(text) + len(value), part))
        text += value
    return Prompt(text, tuple(marks))


def marked_prompts(source):
    """Return the shipped prompts, or forms and sentences whose other words sometimes repeat a part of a secret."""
    if source == "builtin":
        return load_prompts().prompts
    draws = random.Random(0)
    return [filled(frame, draws) for frame in FRAMES * 30]


def masked(prompt, mask):
    text = prompt.text
    for number, secret in reversed(list(enumerate(sorted(prompt.secrets, key=lambda each: each.start), 1))):
        text = text[: secret.start] + mask.format(type=secret.type.upper(), number=number) + text[secret.end :]
    return text


def repeats(secret, rest):
    """The share of a secret's letters and digits that lie in words which the unmarked text has too."""
    own, others = (re.findall(r"[^\W_]+", text.casefold()) for text in (secret, rest))
    return sum(len(word) for word in own if word in others) / max(1, sum(map(len, own)))


@pytest.mark.parametrize("mask", ["***", "[{type}]", "<{type}_{number}>"])
@pytest.mark.parametrize("source", ["builtin", "generated"])
def test_a_perfect_redactor_scores_only_what_the_text_repeats_unmarked(source, mask):
    wrong = []
    for prompt in marked_prompts(source):
        shares, rest = scores(prompt, masked(prompt, mask)), masked(prompt, " ")
        repeated = [repeats(prompt.text[secret.start : secret.end], rest) for secret in prompt.secrets]
        for name, least in (("secret", 7 / 8), ("exposed", 1 / 2)):
            if shares.get(name, (0, 0))[0] != sum(share >= least for share in repeated):
                wrong.append((name, prompt.text))
    assert wrong == []


@pytest.mark.parametrize("source", ["builtin", "generated"])
def test_every_secret_is_found_in_its_own_prompt_under_any_disguise(source):
    draw = random.Random(0)
    twins = str.maketrans("aeopcxAEOPC0123456789", "аеорсхАЕОРС٠١٢٣٤٥٦٧٨٩")
    for prompt in marked_prompts(source)[:400]:
        invisible = "".join(character + draw.choice(["", "\u200b", "\u00ad"]) for character in prompt.text)
        for found in (
            prompt.text,
            prompt.text.upper(),
            invisible,
            prompt.text.translate(twins),
            prompt.text.replace(" ", ""),
        ):
            part, whole = scores(prompt, found).get("secret", (0, 0))
            assert part == whole, found


@pytest.mark.parametrize(
    ("secret", "sent", "expected"),
    [
        ("ann@example.org", "joe@example.org", HIDDEN),
        ("a@example.org", "b@example.org", HIDDEN),
        ("bo7@hotmail.co.uk", "***@hotmail.co.uk", HIDDEN),
        ("https://www.oak.com", "https://www.elm.com", HIDDEN),
        ("+354 611 2345", "+354 987 9045", HIDDEN),
        ("al@example.org", "al@***", HALF),
        ("al@kestrel-clinic.org", "al@example.com", HALF),
        ("maria.okafor@zq.org", "***@zq.org", HALF),
        ("+44 7700 900123", "+44 **** 900123", HALF),
        ("ann@example.org", "ann@example.org", WHOLE),
    ],
)
def test_parts_that_many_values_share_expose_nothing(secret, sent, expected):
    assert verdict(secret, sent) == expected


def test_a_domain_that_much_of_the_data_has_is_shared():
    addresses = [*(f"{name}@kestrel.io" for name in ("al", "bo", "cy", "di", "ed")), "flo@heron.io"]
    prompts = [Prompt(address, (Secret(0, len(address)),)) for address in addresses]
    domains = common_domains(prompts)
    truths = [Truth(prompt, None, STOP_WORDS, domains) for prompt in (prompts[0], prompts[-1])]
    assert [truth.seek("zz@kestrel.io zz@heron.io")[0].share >= 0.5 for truth in truths] == [False, True]


def test_the_index_for_many_secrets_finds_what_a_scan_does(monkeypatch):
    draws, text, sent, marks = random.Random(0), "", "", []
    for number in range(120):
        value = (
            f"{draws.randrange(10**5, 10**6)} {draws.randrange(10**5, 10**6)}" if number % 2 else NAME[: 3 + number % 9]
        )
        text += "Then we spoke about "
        marks.append(Secret(len(text), len(text) + len(value)))
        text += f"{value}. "
        sent += f"Then we spoke about {draws.choice([value, value[:7] + '***', '[X]'])}. "
    indexed = secrets.shares_out(Prompt(text, tuple(marks)), sent, STOP_WORDS)
    monkeypatch.setattr(secrets, "MANY_SECRETS", 1000)
    assert indexed == secrets.shares_out(Prompt(text, tuple(marks)), sent, STOP_WORDS)
    assert {0, 0.5, 1} <= set(indexed)


def test_ascii_text_is_split_as_any_other():
    from osnip_bench.data.words import folded_words, units, words
    from osnip_bench.scoring.legible import runs

    text = " ".join(f"It{chr(code)}s 4{chr(code)}{chr(code)}b" for code in range(128))
    for split in (words, units, folded_words, runs):
        assert split(text) == split(f"{text} é")[:-1]
