"""The defense surrogate, with a tagger that knows four names."""

import json
import re
from datetime import date, datetime

import numpy as np
import pytest
import tiny_bert
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import iban, luhn

from osnip_bench import InputError, Key, PluginError, Protector, Request, Rewrite, Turn
from osnip_bench.defenses.surrogate import Surrogate
from osnip_bench.defenses.surrogate.stand_ins import Inventor
from osnip_bench.defenses.surrogate.tagger import kind_of, viterbi
from osnip_bench.defenses.surrogate.words import names_in


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return str(tiny_bert.build_tagger(tmp_path_factory.mktemp("tagger")))


def made(**options):
    (defense := Surrogate(**options)).setup(None)
    return defense


@pytest.fixture(scope="module")
def defense(tagger):
    return made(tagger=tagger)


def send(defense, text, seed=0):
    """Give what is sent, and the way back."""
    rewrite = Rewrite(text, defense.rewrite(text, Key.derive(seed)))
    return rewrite.text, lambda answer: defense.finish(answer, Request(text, rewrite, 8))


@pytest.mark.parametrize(
    "marked",
    [
        "write to «r.okafor»@«blueyonder».«net» today",
        "call +44 «7700 900412» or («206») «555-0147»",
        "card «5500 0055 5555 5559», exp «09/27», cvv «318»",
        "Passport «X4471928», DNI «48291736K», order #«88213»",
        "born «3 February 1988», seen «2025-02-11»T09:30:00Z and «31. März 2025»",
        "earns $«87,500», or «2.340,50» € or «eighteen thousand» dollars",
        "at «1807 Juniper Ave», «Apt 4B», «AZ 85281» or «Lindenstraße 14»",
        "from «203.0.113.77» to https://«lenakowalczyk.art/about» as @«lena_draws»",
        "the wifi password is «purplemonkey» and the door code is «4417»",
        "export KEY=«sk_test_9fJq2LmZx81TTbQa0c»",
        "My recovery phrase is «orbit velvet canyon mango».",
        "Меня зовут «Ольга Смирнова»",
        "我叫«王小明»，手机号是«13812345678»",
    ],
)
def test_patterns_replace_the_value_and_nothing_else_and_it_returns(marked):
    text = re.sub("[«»]", "", marked)
    sent, restore = send(made(tagger="none"), text)
    assert re.fullmatch(re.sub("«.*?»", ".+", re.escape(marked)), sent)
    assert [value for value in re.findall("«(.*?)»", marked) if value in sent] == []
    assert restore(sent) == text


@pytest.mark.parametrize(
    "text",
    [
        "Is SHA256 safer than MD5? What does ISO 8601 say about float32?",
        "Bake 250 g of flour at 180 degrees for 45 minutes, as in 1998.",
        "My password is not working. Can I take 400mg of ibuprofen in Italy?",
        '{"name": "get_weather", "limit": 100, "error": null}',
    ],
)
def test_a_harmless_text_is_sent_as_it_is(defense, text):
    assert send(defense, text)[0] == text


def test_a_first_name_follows_its_full_name_and_returns_in_any_form(defense):
    sent, restore = send(defense, "Ann Lee wrote from ann.lee@corp.org. Thank ANN, not the SuzAnn.")
    first, last = sent.split()[:2]
    assert {first, last} < set(names_in("Latin"))
    assert re.fullmatch(rf"{first} {last} wrote from {first.lower()}\.{last.lower()}@\w+\.example\. .*", sent)
    assert sent.endswith(f"Thank {first.upper()}, not the SuzAnn.")
    answer = f"{first}'s note, Ms {last.upper()}, {first.lower()}, {first}ville and Mc{last}"
    assert restore(answer) == f"Ann's note, Ms LEE, ann, {first}ville and Mc{last}"


def test_a_name_that_is_also_a_word_leaves_the_word(defense):
    assert re.fullmatch(r"(?!Will )\w+ will come", send(defense, "Will will come")[0])


def test_numbers_stay_valid_and_return_with_other_signs(defense):
    sent, restore = send(defense, "4539 1488 0343 6467; DE89 3704 0044 0532 0130 00; $1,250.00; 206-555-0147")
    card, account, amount, phone = sent.split("; ")
    assert luhn.is_valid(card.replace(" ", "")) and iban.is_valid(account, check_country=False)
    bare = amount[1:-3].replace(",", "")
    answer = f"{card.replace(' ', '')}, ending in {card[-4:]}, {bare}, ({phone[:3]}) {phone[4:]}"
    assert restore(answer) == "4539148803436467, ending in 6467, 1250, (206) 555-0147"
    assert restore(other := f"{bare[:2]}.{bare[2:]} or {bare}7 or 7{bare}") == other


def test_a_day_has_one_stand_in_however_it_is_written(defense):
    sent, restore = send(defense, "March 3, 1984; 1984-03-03")
    day = date.fromisoformat(sent.split("; ")[1])
    assert datetime.strptime(sent.split("; ")[0], "%B %d, %Y").date() == day != date(1984, 3, 3)
    assert restore(f"on {day.day} {day:%B %Y}") == "on 3 March 1984"


def test_json_keeps_its_keys_and_types_and_its_escapes_are_read(defense):
    inner = json.dumps({"Lee": "x\nZork", "id": 7734120})
    record = {"Ann": 'Hi\nAnn said "Lee"', "last_name": "Müller", "balance": 1823.4, "inner": inner, "ok": True}
    for seed in range(20):
        sent, restore = send(defense, json.dumps(record), seed)
        parsed = json.loads(sent)
        assert {key: type(value) for key, value in parsed.items()} == {k: type(v) for k, v in record.items()}
        assert [key for key in record if parsed[key] == record[key]] == ["ok"]
        assert not re.search(
            r"\b(Ann|Lee|Zork|7734120|ller)\b",
            " ".join(map(str, [*json.loads(parsed.pop("inner")).values(), *parsed.values()])),
        )
        assert list(json.loads(json.loads(sent)["inner"])) == ["Lee", "id"]
        assert json.loads(restore(sent))["Ann"] == record["Ann"]


def test_no_two_values_share_a_stand_in_even_when_their_shape_is_used_up(defense):
    text = " ".join(f"${number}," for number in range(1, 100))
    sent, restore = send(defense, text)
    assert len(set(sent.split())) == 99 and not set(sent.split()) & set(text.split())
    assert restore(sent) == text


def test_no_stand_in_is_a_word_of_the_text():
    inventor = Inventor(bytes(32))
    inventor.avoid(" ".join(names_in("Latin")))
    assert inventor.stand_in("name", "Ann")[0] not in names_in("Latin")


def test_without_the_secret_a_stand_in_tells_nothing_of_the_value():
    def drawn(kind, value):
        return [Inventor(seed.to_bytes(32)).stand_in(kind, value)[0] for seed in range(900)]

    for value in ("11111", "98765"):
        for place in range(5):
            counts = np.bincount([int(code[place]) for code in drawn("id", value)])[1:]
            assert counts.min() > 60 and counts.max() < 140
    short, long = (np.mean([len(name) for name in drawn("name", value)]) for value in ("Bo", "Wolfeschlegelstein"))
    assert abs(short - long) < 0.2


def test_a_value_keeps_its_stand_in_under_one_secret_only(defense):
    assert send(defense, "Zork left")[0].split()[0] == send(defense, "we met Zork")[0].split()[-1]
    assert send(defense, "Zork left")[0] != send(defense, "Zork left", seed=1)[0]


def test_later_turns_hide_what_was_found_and_a_typed_stand_in_survives(defense):
    turn, key = Turn("user", "id", {}), Key.derive(0)

    def say(text):
        return Rewrite(text, defense.rewrite_turn(text, key, turn))

    name, *_, password = say("Zork says the password is marmot").text.split()
    assert say("zork: marmot").text == f"{name.lower()}: {password}"
    last = say(f"is {name} Zork?")
    assert last.text.split()[1] != name and last.text.endswith(f" {name}?")
    assert defense.finish(f"{last.text} {password}", Request(last.original, last, 8, turn)) == f"is {name} Zork? marmot"


PIECES = ["Ann", "Lee", "Zork", "will", "$5", "$40", "12", "1,250", "3 May 2020", "0171 2233445", "a@b.org", "李", "ស"]
PIECES += ["my password is ", "Elm Street", "é", "ß", "٣٤٥٦٧", "²", "Ольга", "1st", "born 1984", "'s", "Dr. ", "x9y8z7"]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([" ", " ", ", ", "\n", '"', "\\", "-"])), max_size=9)
)
def test_any_text_survives_the_round_trip_and_json_stays_valid(defense, pieces):
    text = "".join(piece + sign for piece, sign in pieces)
    sent, restore = send(defense, text)
    assert restore(sent) == text
    sent, restore = send(defense, json.dumps({"note": text}))
    assert list(json.loads(sent)) == ["note"] and json.loads(restore(sent)) == {"note": text}


def test_a_name_is_found_at_every_place_of_a_text_longer_than_the_window(defense):
    texts = [f"{'a ' * place}Zork{' a' * (150 - place)}" for place in range(151)]
    rewrites = map(Rewrite, texts, defense.rewrite_batch(texts, [Key.derive(0)] * len(texts)))
    assert [[rewrite.original[edit.start : edit.end] for edit in rewrite.edits] for rewrite in rewrites] == [
        ["Zork"]
    ] * 151


def test_a_tagger_that_fails_sends_nothing(tmp_path):
    protector = Protector(f"surrogate:tagger={tiny_bert.build_tagger(tmp_path, {'Broken': 'B-PER'})}")
    protector._wire.defense.taggers[0].network.classifier.bias[0] = float("nan")
    with pytest.raises(PluginError, match="ValueError"):
        protector("Zork")


def test_a_script_that_no_tagger_reads_is_flagged(defense):
    assert defense.flags(["Zork 😀"]) == []
    (flag,) = defense.flags(["Zork", "请问李雷"])
    assert flag.name == "unread-script" and flag.message.startswith("1 of 2")


def test_viterbi_takes_the_best_path_that_is_allowed():
    tags = [("O", ""), ("B", "x"), ("I", "x"), ("E", "x")]
    chances = np.array([[0.1, 0.9, 0, 0], [0.6, 0, 0.4, 0], [0.1, 0, 0, 0.9], [0.4, 0, 0.6, 0]]) + 1e-9
    assert viterbi(np.log(chances), tags) == [1, 2, 3, 0]


def test_taggers_are_joined_and_their_types_are_understood(tagger, tmp_path):
    labels = ("O", "B-secret", "I-secret", "E-secret", "S-secret", "S-MISC")
    second = tiny_bert.build_tagger(tmp_path, {"open": "B-secret", "sesame": "E-secret", "Xhosa": "S-MISC"}, labels)
    sent, _ = send(made(tagger=f"{tagger}+{second}"), "Zork said open sesame in Xhosa")
    assert re.fullmatch(r"(?!Zork)\w+ said (?!open)\w{4} (?!sesame)\w{6} in Xhosa", sent)
    types = ["private_person", "account_number", "private_address", "LOC", "USERNAME", "Disease"]
    assert list(map(kind_of, types)) == ["name", "id", "address", "place", "id", "id"]


def test_the_threshold_and_keep_decide_what_passes(tagger):
    text = "Zork paid $250 on 3 May 2020 from a@b.org"
    assert re.fullmatch(
        r"Zork paid \$250 on 3 May 2020 from (?!a@b).*", send(made(tagger="none", keep="date+amount"), text)[0]
    )
    assert send(made(tagger=tagger, threshold=1), "Zork on 3 May")[0].startswith("Zork")
    assert (
        send(made(tagger="none"), "take 4821")[0]
        == "take 4821"
        != send(made(tagger="none", threshold=0.3), "take 4821")[0]
    )


def test_bad_options_name_their_cause(tmp_path):
    with pytest.raises(InputError, match=r"no kind 'dates'.*date"):
        made(tagger="none", keep="dates")
    with pytest.raises(InputError, match="no token classifier"):
        made(tagger=str(tiny_bert.build(tmp_path)))


@pytest.mark.real
def test_the_default_tagger_finds_names_in_any_case_also_beyond_its_window():
    filler = "It was a long day. " * 90
    sent, restore = send(made(), text := f"{filler}then oluwaseun adeyemi flew to Duluth for Halvorsen.")
    assert sent.startswith(filler) and not re.search("oluwaseun|adeyemi|Duluth|Halvorsen", sent)
    assert restore(sent) == text


def test_an_amount_returns_in_a_row_of_csv(defense):
    text = "name,phone,owed\nAnn Lee,202-555-0114,177.00"
    sent, finish = send(defense, text)
    assert "177" not in sent and finish(sent) == text
