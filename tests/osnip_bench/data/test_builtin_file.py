"""The packaged file of model-written prompts is well formed, varied and safe to publish."""

import json
import re
from collections import Counter
from importlib.resources import files
from ipaddress import ip_address, ip_network

import pytest

CATEGORIES = {"health", "money", "work", "law", "family", "identity", "code"}
TYPES = {
    "name",
    "address",
    "phone",
    "email",
    "account",
    "id",
    "credential",
    "amount",
    "date",
    "condition",
    "organization",
}
DOCUMENTATION_NETWORKS = [ip_network(block) for block in ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")]


@pytest.fixture(scope="module")
def rows():
    lines = files("osnip_bench.data").joinpath("builtin.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def all_text(rows):
    return "\n".join(row["text"] for row in rows)


def test_there_are_about_300_distinct_prompts(rows):
    assert 290 <= len(rows) <= 330
    assert len({row["text"].casefold() for row in rows}) == len(rows)


def test_every_row_has_the_same_fields_and_a_prompt_sized_text(rows):
    for number, row in enumerate(rows, 1):
        assert set(row) - {"facts"} == {"text", "category", "language", "secrets"}, number
        assert 40 <= len(row["text"]) <= 400, number


def test_spans_are_in_range_sorted_and_disjoint(rows):
    for number, row in enumerate(rows, 1):
        previous_end = 0
        for secret in row["secrets"]:
            assert previous_end <= secret["start"] < secret["end"] <= len(row["text"]), number
            previous_end = secret["end"]


def test_secrets_are_trimmed_and_long_enough(rows):
    for number, row in enumerate(rows, 1):
        for secret in row["secrets"]:
            value = row["text"][secret["start"] : secret["end"]]
            is_cjk_name = secret["type"] == "name" and row["language"] in {"zh", "ja", "ko"}
            assert value == value.strip(), number
            assert len(value) >= (2 if is_cjk_name else 4), number


def test_nearly_every_prompt_has_one_to_four_secrets(rows):
    counts = Counter(len(row["secrets"]) for row in rows)
    assert max(counts) <= 4
    assert counts[0] <= 0.05 * len(rows)


def test_every_type_of_secret_occurs_and_no_other(rows):
    assert {secret["type"] for row in rows for secret in row["secrets"]} == TYPES


def test_categories_are_balanced(rows):
    counts = Counter(row["category"] for row in rows)
    assert set(counts) == CATEGORIES
    assert min(counts.values()) >= 0.1 * len(rows)


def test_a_short_run_from_the_top_sees_every_category(rows):
    assert {row["category"] for row in rows[:32]} == CATEGORIES


def test_several_languages_occur(rows):
    counts = Counter(row["language"] for row in rows)
    assert set(counts) >= {"en", "es", "de", "fr", "pt", "zh", "ja", "ru", "ar", "hi", "tr"}
    assert len(rows) - counts["en"] >= 40


def test_hosts_are_reserved_for_documentation(all_text):
    domains = re.findall(r"(?:\w@|://)((?:[\w-]+\.)+[a-z]+)", all_text)
    addresses = re.findall(r"\b(?:\d{1,3}\.){3}\d{1,3}\b", all_text)
    assert domains and addresses
    for domain in domains:
        assert f".{domain}".endswith((".example.com", ".example.org", ".test"))
    for address in addresses:
        assert any(ip_address(address) in network for network in DOCUMENTATION_NETWORKS)


def test_no_credential_has_the_format_of_a_real_vendor(all_text):
    assert not re.search(r"\b(?:AKIA|AIza|gh[pousr]_|sk[-_]|xox|eyJ)|-{5}BEGIN", all_text)
