from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench import Edit, Rewrite

PIECES = ["a", "A", "cat", "dog", " ", " ", "  ", "\n", ".", "'", "7", "猫", "ß", "\u0301", "🙂"]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    ("new", "edits", "cat"),
    [
        ("the cat sat", [], "cat"),
        ("the tiger sat", [Edit(4, 7, "tiger")], "tiger"),
        ("the big cat sat", [Edit(3, 3, " big")], "cat"),
        ("the sat", [Edit(3, 4, ""), Edit(4, 7, "")], ""),
        ("the snow leopard sat", [Edit(4, 7, "snow leopard")], "snow leopard"),
        ("a dog sat", [Edit(0, 3, "a"), Edit(4, 7, "dog")], "dog"),
        ("the CAT sat", [Edit(4, 7, "CAT")], "CAT"),
    ],
)
def test_worked_cases(new, edits, cat):
    rewrite = Rewrite("the cat sat", new)
    assert (rewrite.text, rewrite.edits) == (new, edits)
    assert new[slice(*rewrite.follow(4, 7))] == cat
    assert new[slice(*rewrite.follow(5, 6))] == ("a" if cat == "cat" else cat)
    assert new[slice(*rewrite.follow(8, 11))] == "sat"


def test_edits_may_come_in_any_order_and_idle_ones_are_dropped():
    rewrite = Rewrite("the cat sat", [Edit(8, 11, "ran"), Edit(4, 7, "cat"), Edit(0, 3, "a")])
    assert (rewrite.text, rewrite.edits) == ("a cat ran", [Edit(0, 3, "a"), Edit(8, 11, "ran")])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ([Edit(0, 2, "x"), Edit(1, 3, "y")], "overlap"),
        ([Edit(2, 9, "x")], "outside"),
        ([Edit(2, 1, "x")], "outside"),
        ([Edit(0.5, 1, "x")], "whole number"),
        ([(0, 1, "x")], "neither"),
        (None, "neither"),
    ],
)
def test_bad_edits_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Rewrite("cat", change)


def check(rewrite, expected):
    old = rewrite.original
    assert rewrite.text == expected
    assert all(a.start <= a.end <= b.start <= b.end for a, b in pairwise(rewrite.edits))
    assert all(old[edit.start : edit.end] != edit.text for edit in rewrite.edits)
    for start in range(len(old)):
        for end in range(start + 1, len(old) + 1):
            first, last = rewrite.follow(start, end)
            assert 0 <= first <= last <= len(expected)
            if not rewrite.touching(start, end):
                assert expected[first:last] == old[start:end]


@seeded
@given(texts, texts)
def test_any_two_texts_align(old, new):
    check(Rewrite(old, new), new)


@seeded
@given(st.lists(st.tuples(texts, texts, texts), max_size=2))
def test_any_edits_apply(parts):
    old, new, edits = "", "", []
    for kept, removed, added in parts:
        edits.append(Edit(len(old + kept), len(old + kept + removed), added))
        old, new = old + kept + removed, new + kept + added
    check(Rewrite(old, edits), new)


@seeded
@given(st.lists(st.booleans(), min_size=1, max_size=8))
def test_each_word_is_followed_to_its_own_replacement(replaced):
    old = [f"old{letter}" for letter, _ in zip("abcdefgh", replaced, strict=False)]
    new = [f"other{word}" if change else word for word, change in zip(old, replaced, strict=True)]
    rewrite = Rewrite(" ".join(old), " ".join(new))
    spans = [rewrite.follow(5 * place, 5 * place + 4) for place in range(len(old))]
    assert [rewrite.text[start:end] for start, end in spans] == new


def test_a_long_text_is_aligned_in_windows_as_it_is_whole(monkeypatch):
    original = " ".join(f"w{number}" for number in range(600))
    sent = " ".join(f"w{number}" if number % 7 else "new words" for number in range(600) if number % 50 != 3)
    whole = Rewrite(original, sent)
    monkeypatch.setattr("osnip_bench.alignment.WINDOW", 64)
    assert Rewrite(original, sent).edits == whole.edits
    assert Rewrite(original, "x " * 700).text == "x " * 700
