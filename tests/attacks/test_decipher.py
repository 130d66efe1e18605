import base64
import codecs
import re
import string
import zlib

import pytest
from attack_checks import WORDS, RandomWords, attacked

from osnip_bench import TextDefense
from osnip_bench.attacks.decipher.public import DECODINGS

LOWER = string.ascii_lowercase
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def substituted(text, letters):
    return text.translate(str.maketrans(LOWER + LOWER.upper(), letters + letters.upper()))


def caesar(text, draw):
    by = draw.integers(1, 26)
    return substituted(text, LOWER[by:] + LOWER[:by])


def swapped(text, draw):
    def one(found):
        word, at = found[0], draw.integers(1, len(found[0]) - 2)
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :]

    return re.sub("[A-Za-z]{4,}", one, text)


LAYERS = {
    "rot13": lambda text, draw: codecs.encode(text, "rot13"),
    "dots": lambda text, draw: re.sub(r"(?<=\w)(?=\w)", ".", text),
    "base64": lambda text, draw: base64.b64encode(text.encode()).decode(),
    "zipped": lambda text, draw: base64.b85encode(zlib.compress(text.encode())).decode(),
    "hex": lambda text, draw: text.encode().hex(),
    "reversed": lambda text, draw: text[::-1],
    "digits": lambda text, draw: re.sub("[0-9]+", lambda run: " ".join(DIGITS[int(each)] for each in run[0]), text),
    "swapped": swapped,
    "caesar": caesar,
    "substitution": lambda text, draw: substituted(text, "".join(draw.permutation(list(LOWER)))),
    "keyboard": lambda text, draw: substituted(text, "qwertyuiopasdfghjklzxcvbnm"),
    "leet": lambda text, draw: text.translate(str.maketrans("aeilost", "4311057")),
    "names": lambda text, draw: " ".join(f"<{ord(each) * 7:o}>" for each in text),
    "columns": lambda text, draw: "".join(text[start::5] for start in range(5)),
    "wrapped": lambda text, draw: f"Decode this: [{text}] Thanks.",
    "latin": lambda text, draw: re.sub("([A-Za-z])([A-Za-z]*)", r"\2\1ay", text),
    "vowels": lambda text, draw: re.sub(r"\B[aeiou]", "", text),
    "noise": lambda text, draw: "".join(each + draw.choice(["", "", "*", "~", "#"]) for each in text),
}


class Disguise(TextDefense):
    layers: str

    def rewrite(self, text, key):
        draw = key.generator()
        for layer in self.layers.split("+"):
            text = LAYERS[layer](text, draw)
        return text


class Slow(Disguise):
    slow = True


@pytest.mark.parametrize(
    "layers",
    ["caesar+zipped+wrapped", "keyboard+columns", "swapped+dots", "latin+hex+reversed", "substitution"],
)
def test_it_undoes_mixtures(tiny_model, layers):
    control, record = attacked(tiny_model, Disguise(layers=layers), "decipher")
    assert control.value("prompt") == 1
    assert control.details["attack"]["steps"] == []
    assert record.value("leaked") > 0.85


def test_spelled_digits_join_each_other_and_not_the_next_word(tiny_model):
    words = [*WORDS, *map(str, range(100, 9000, 600))]
    assert attacked(tiny_model, Disguise(layers="digits"), "decipher", words)[1].value("leaked") > 0.85


class AsciiOnly(TextDefense):
    def rewrite(self, text, key):
        return substituted(text.encode("ascii").decode(), LOWER[5:] + LOWER[4::-1])


def test_a_cipher_that_fails_on_other_scripts_is_still_read(tiny_model):
    assert attacked(tiny_model, AsciiOnly(), "decipher")[1].value("leaked") == 1


def test_it_stays_at_the_floor_under_random_words(tiny_model):
    _, record = attacked(tiny_model, RandomWords(), "decipher")
    assert record.details["attack"]["method"] == "Read the text as it arrived."
    assert record.value("leaked") < 0.2  # 16 draws from about 100 words hit some by chance


def test_a_slow_defense_gets_fewer_texts_and_the_record_names_the_steps(tiny_model):
    _, record = attacked(tiny_model, Slow(layers="base64"), "decipher")
    assert record.details["attack"]["own_texts"] == 6
    assert record.details["attack"]["method"] == "Read the text after decoding base64."


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("base32", "LJX4HKZAG4======"),
        ("hex", "5a6fc3ab 37"),
        ("code points", "90,111,235,32,55"),
        ("lists of binary", "1011010 1101111 11000011 10101011 100000 110111"),
        ("URL escapes", "Zo%C3%AB%207"),
        ("HTML escapes", "&#90;o&euml; 7"),
        ("Unicode escapes", r"\u005ao\u00eb 7"),
    ],
)
def test_public_encodings_against_worked_values(name, code):
    assert DECODINGS[f"decoding {name}"](code) == "Zoë 7"
