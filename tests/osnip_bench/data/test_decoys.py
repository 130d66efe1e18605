"""Decoys have the shape of the secret, and pass the checks that it passes."""

import ipaddress
import subprocess
import sys
import unicodedata
from datetime import datetime

import numpy as np
import phonenumbers
import pytest
from stdnum import iban, luhn
from stdnum.us import ssn

from osnip_bench.data.decoys import decoys
from osnip_bench.data.prompt_sets import load_prompts


def draw(value, kind="anything", count=30):
    return decoys(value, kind, count, np.random.default_rng(0))


def classes(text):
    return [unicodedata.category(character) for character in text]


def test_each_built_in_secret_gets_distinct_decoys_of_its_shape():
    for prompt in load_prompts("builtin").prompts:
        for secret in prompt.secrets:
            value = prompt.text[secret.start : secret.end]
            drawn = draw(value, secret.type, 15)
            assert len(set(drawn) - {value}) == 15, value
            assert all(classes(decoy) == classes(value) for decoy in drawn), value


@pytest.mark.parametrize(
    ("value", "is_valid"),
    [
        ("4242 4242 4242 4242", lambda text: luhn.is_valid(text.replace(" ", "")) and text[0] == "4"),
        ("GB82 WEST 1234 5698 7654 32", lambda text: iban.is_valid(text, check_country=False)),
        ("536-90-4399", ssn.is_valid),
        ("+44 20 7946 0381", lambda text: phonenumbers.is_valid_number(phonenumbers.parse(text))),
        ("(415) 555-0132", lambda text: phonenumbers.is_valid_number(phonenumbers.parse(text, "US"))),
        ("1987-11-30", lambda text: datetime.strptime(text, "%Y-%m-%d")),
        ("31/01/1987", lambda text: datetime.strptime(text, "%d/%m/%Y")),
        ("22 August 2019", lambda text: datetime.strptime(text, "%d %B %Y")),
        ("192.168.10.4", ipaddress.ip_address),
        ("j.farrow@example.com", lambda text: text.endswith(".com") and "farrow" not in text),
        ("b4e07a19c3d85f62", lambda text: int(text, 16)),
        ("Иванов", lambda text: all(unicodedata.name(letter).startswith("CYRILLIC") for letter in text)),
        ("王小明", lambda text: all(unicodedata.name(letter).startswith("CJK") for letter in text)),
        ("٤٨٢١", lambda text: all(unicodedata.name(digit).startswith("ARABIC") for digit in text)),
    ],
)
def test_decoys_are_valid_under_any_name_of_the_type(value, is_valid):
    drawn = draw(value)
    assert len(drawn) == 30 and all(map(is_valid, drawn))


@pytest.mark.parametrize("value", ["", " ", "7", "ß", "İzmir", "🙂🙂", "Dr", "é", "x²", "9" * 5000, "a\nb"])
def test_odd_values_give_what_there_is(value):
    drawn = draw(value, "date")
    assert value not in drawn and len(set(drawn)) == len(drawn) and {*map(len, drawn)} <= {len(value)}
    assert drawn == draw(value, "date") and bool(drawn) == bool(value.strip())


def test_it_imports_no_torch():
    code = "import sys, osnip_bench.data.decoys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
