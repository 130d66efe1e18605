"""The index of a long prompt finds exactly what a scan finds."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench import load_prompts
from osnip_bench.data.occurrences import Occurrences

PIECES = [*"aA '’\n\xa0éİıiIſsSßẞσςΣKk猫\0", "e\u0301", "\u212a", "aaaa", "ab ab"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(texts, texts)
def test_the_index_agrees_with_a_scan(value, other):
    prompt = other + value + value.upper() + other + value.lower().replace(" ", " \n").replace("'", "’") + value
    scanned = Occurrences(prompt, is_indexed=False).of(value)
    assert Occurrences(prompt, is_indexed=True).of(value) == scanned
    assert scanned or not value.strip()


def test_each_of_many_values_is_marked_wherever_it_stands(tmp_path):
    names = [f"Ann Lee{number}" for number in range(300)]
    text = ", ".join(f"{name} or {name.upper()}" for name in names)
    (tmp_path / "p.jsonl").write_text(json.dumps({"text": text, "secrets": names * 2}))
    (prompt,) = load_prompts(tmp_path / "p.jsonl").prompts
    marked = [text[secret.start : secret.end] for secret in prompt.secrets]
    assert marked == [form for name in names for form in (name, name.upper())]
