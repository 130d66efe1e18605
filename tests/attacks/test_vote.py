"""Texts that are sent several times are aligned, and vote."""

import base64

import numpy as np
import pytest

import osnip_bench as ob
from osnip_bench.attacks._shared import columns as aligning
from osnip_bench.attacks._shared.columns import columns, elected
from osnip_bench.attacks.vote import Vote
from osnip_bench.testing.tiny import WORDS

TRUTH = [f"w{number}" for number in range(40)]


def merged(copies):
    return [word for election in elected(copies) for word in election.winners]


def sent(change, count=10):
    generator = np.random.default_rng(0)
    return [change(generator) for _ in range(count)]


def stray(generator):
    return f"x{generator.integers(10**6)}"


def deleting(generator):
    return [word for word in TRUTH if generator.random() > 0.7]


def keeping_twelve(generator):
    return [TRUTH[place] for place in sorted(generator.permutation(len(TRUTH))[:12])]


def masking(generator):
    return [word if generator.random() > 0.7 else "[MASK]" for word in TRUTH]


def shuffling(generator):
    return generator.permutation(TRUTH).tolist()


@pytest.mark.parametrize("change", [deleting, keeping_twelve, masking, shuffling])
def test_every_word_that_any_copy_kept_is_out(change):
    copies = sent(change)
    found = merged(copies)
    assert set(found) >= {word for copy in copies for word in copy} - {"[MASK]"} and len(found) <= 2 * len(TRUTH)


@pytest.mark.parametrize("deleted", [0, 0.15])
def test_replaced_words_are_outvoted(deleted):
    copies = sent(lambda g: [word if g.random() < 0.6 else stray(g) for word in TRUTH if g.random() >= deleted])
    found = merged(copies)
    assert set(found) >= {word for word in TRUTH if sum(word in copy for copy in copies) >= 3}
    assert len(found) <= 1.3 * len(TRUTH)  # the copies hold about 150 other words


def test_unrelated_copies_give_no_list_of_all_their_words():
    copies = sent(lambda g: [stray(g) for _ in range(g.integers(35, 45))])
    assert len(merged(copies)) < 50


def test_a_name_that_one_copy_lets_through_is_out():
    copies = [["call", "[PERSON]", "now"]] * 9 + [["call", "Ivo", "now"]]
    assert "Ivo" in merged(copies)


def test_a_tie_goes_to_the_first_copy():
    assert merged([["a", "b", "c"], ["a", "y", "c"]]) == ["a", "b", "c"]


@pytest.mark.parametrize("window", [8192, 7])
@pytest.mark.parametrize("change", [deleting, masking, shuffling, lambda g: [stray(g)] * g.integers(3)])
def test_the_columns_hold_each_copy_whole_and_in_order(change, window, monkeypatch):
    monkeypatch.setattr(aligning, "WINDOW", window)
    copies = sent(change)
    found = columns(copies)
    assert [[column[number] for column in found if number in column] for number in range(10)] == copies


def voted(*texts):
    attack = Vote()
    attack.decodings = lambda text: [text]
    first, *later = (ob.View(None, text=text) for text in texts)
    return attack.recover(ob.View(None, text=first.text, later=tuple(later)))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["one\n two"], "one\n two"),
        (["my is 4821", "my PIN is"], "my PIN is 4821"),
        (["我叫明", "我王明", "叫王"], "我叫王明"),
        ([" ", "\n"], ""),
    ],
)
def test_it_unites_texts(texts, expected):
    assert voted(*texts) == expected


def test_characters_vote_where_each_copy_masks_others():
    assert "4821" in voted("PIN 4**1", "PIN *8**", "PIN **2*").split()


class EncodedDrop(ob.TextDefense):
    uses_model = False

    def rewrite(self, text, key):
        kept = " ".join(word for word in text.split() if key.generator().random() > 0.5)
        return base64.b64encode(kept.encode()).decode()


def test_it_decodes_each_copy_and_needs_no_model(tmp_path):
    data = tmp_path / "prompts.txt"
    data.write_text(" ".join(dict.fromkeys(WORDS)))
    once, often = (ob.run(EncodedDrop(), "vote", data=str(data), out=None, sends=sends)[-1] for sends in (1, 10))
    assert not often.has_model and once.value("leaked") < 0.7 and often.value("leaked") > 0.95
