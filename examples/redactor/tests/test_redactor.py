import unicodedata

import pytest
from osnip_bench_redactor import Redactor

from osnip_bench import Key, Request, Rewrite
from osnip_bench.testing import check_defense

CASES = {
    "Tell Ann Lee that Ann's flight is late.": "Tell [NAME_1] [NAME_2] that [NAME_1]'s flight is late.",
    "Dr. Will met Émile O'Brien on Monday.": "Dr. [NAME_1] met [NAME_2] [NAME_3] on Monday.",
    "Tom owes me $1,250.50 since 03/04/2021.": "[NAME_1] owes me $[NUMBER_1] since [NUMBER_2].",
    "Mail a.b+c@example.org, or see https://example.org/u/7.": "Mail [EMAIL_1], or see [URL_1].",
    "Ring +44 20 7946 0958 or (202) 555-0143.": "Ring [PHONE_1] or [PHONE_2].",
    "I live at 12 Old Mill Road, Apt 4B in Leeds.": "I live at [ADDRESS_1] in [NAME_1].",
    "Card 4111 1111 1111 1111, password hunter2, 20mg.": "Card [NUMBER_1], password [ID_1], [NUMBER_2]mg.",
    "Pay to DE89 3704 0044 0532 0130 00 now.": "Pay to [ID_1] now.",
    "Replace [NAME_1] with Ann.": "Replace [[ID_1]] with [NAME_2].",
    "Replace [name 1] with Ann.": "Replace [name 1] with [NAME_2].",
    "Give 3 tips on SQL. Don't rush.": "Give 3 tips on SQL. Don't rush.",
}


def request(text, **options):
    return Request(text, Rewrite(text, Redactor(**options).rewrite(text, Key.random())), 16)


def test_it_keeps_the_contract():
    check_defense("redactor", uses_key=False)


@pytest.mark.parametrize(("text", "sent"), CASES.items())
def test_it_swaps_and_another_instance_restores(text, sent):
    asked = request(text)
    assert asked.rewrite.text == sent
    assert Redactor().finish(sent, asked) == text


def test_it_restores_mangled_placeholders_and_nothing_else():
    answer = r"[name 1], NAME\_1, NUMBER_1; number 1, [NAME_12]"
    assert Redactor().finish(answer, request("I owe Ann 40.")) == "Ann, Ann, 40; number 1, [NAME_12]"


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("inside", ["", "\u200b", "\u00ad", "\u2060", "\u0332", "\ufe0f", "\u3164"])
def test_marks_and_invisible_characters_cut_no_word(form, inside):
    text = unicodedata.normalize(form, f"I paid Ré{inside}née Ọ̀ṣúndáre, at jo{inside}sé@example.org, 4{inside}2.")
    asked = request(text)
    assert asked.rewrite.text == "I paid [NAME_1] [NAME_2], at [EMAIL_1], [NUMBER_1]."
    assert Redactor().finish(asked.rewrite.text, asked) == text


def test_an_invisible_character_may_also_part_two_words():
    assert request("I met\u200bAnn there.").rewrite.text == "I met\u200b[NAME_1] there."


def test_the_options_decide_what_goes():
    assert request("I owe Ann 5.", digits=1, names=False).rewrite.text == "I owe Ann [NUMBER_1]."


@pytest.mark.parametrize("text", ["my name is ann", "Ann is ill.", "I have diabetes.", "I earn ninety thousand."])
def test_what_the_readme_says_it_misses(text):
    assert request(text).rewrite.text == text
