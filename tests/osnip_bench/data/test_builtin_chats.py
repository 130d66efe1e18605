"""The packaged file of model-written conversations is valid for a server, marked everywhere and safe to publish."""

import json
import re
from collections import Counter
from importlib.resources import files

import pytest
from stdnum import luhn

from osnip_bench.data.conversations import POSITIONS
from osnip_bench.data.escapes import unescaped
from osnip_bench.data.occurrences import holds
from osnip_bench.data.prompt_sets import load_prompts


def read_rows(name):
    return [json.loads(line) for line in files("osnip_bench.data").joinpath(name).read_text("utf-8").splitlines()]


def leaves(value):
    if not isinstance(value, dict | list):
        return [value]
    return [leaf for child in (value.values() if isinstance(value, dict) else value) for leaf in leaves(child)]


def calls(row):
    return [call for message in row["messages"] for call in message.get("tool_calls", [])]


def arguments(row):
    return leaves([json.loads(call["function"]["arguments"]) for call in calls(row)])


def texts(row):
    """List each text with its position, without the product's reader."""
    found = [("other", value) for value in leaves([row.get("user", []), row.get("metadata", [])])]
    found += [("tool-call", str(value)) for value in arguments(row)]
    for message in row["messages"]:
        content = message["content"]
        if "name" in message:
            found.append(("other", message["name"]))
        if isinstance(content, list):
            found += [("user", part["text"]) for part in content]
        elif content:
            found.append(("tool-result" if message["role"] == "tool" else message["role"], unescaped(content)))
    return found


def marks(row):
    return [secret["text"] for secret in row["secrets"]]


def positions_of(value, row):
    return {position for position, text in texts(row) if holds(text, value)}


@pytest.fixture(scope="module")
def rows():
    return read_rows("builtin-chats.jsonl")


@pytest.fixture(scope="module")
def all_text(rows):
    return "\n".join(text for row in rows for _, text in texts(row))


@pytest.fixture(scope="module")
def loaded():
    return load_prompts("builtin-chats")


def test_a_fifth_has_nothing_private_and_a_fifth_is_not_in_english(rows):
    clean = [row for row in rows if not row["secrets"]]
    assert [row["id"] for row in rows] == [f"chat-{number:02}" for number in range(1, 61)]
    assert len(clean) == 12
    assert sum(row["language"] != "en" for row in rows) == 12
    assert sum(row["language"] != "en" for row in clean) == 2
    assert not any("facts" in row for row in clean)
    assert 20 <= sum("facts" in row for row in rows) <= 30


def test_conversations_are_short_and_end_with_the_user(rows):
    for row in rows:
        assert set(row) - {"user", "metadata", "facts"} == {"id", "language", "messages", "tools", "secrets"}, row["id"]
        assert 5 <= len(row["messages"]) <= 8, row["id"]
        assert row["messages"][-1]["role"] == "user", row["id"]
        assert sum(len(text.split()) for _, text in texts(row)) <= 160, row["id"]


def test_every_call_is_of_a_defined_tool_and_is_answered_at_once(rows):
    for row in rows:
        tools = {tool["function"]["name"]: tool["function"] for tool in row["tools"]}
        assert calls(row), row["id"]
        for call in calls(row):
            tool = tools[call["function"]["name"]]
            assert call["type"] == "function" and tool["description"], row["id"]
            assert set(json.loads(call["function"]["arguments"])) == set(tool["parameters"]["properties"]), row["id"]
        waiting = []
        for message in row["messages"]:
            assert message.get("tool_call_id") == (waiting.pop(0) if waiting else None), row["id"]
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", message.get("name", "none")), row["id"]
            waiting += [call["id"] for call in message.get("tool_calls", [])]


def test_the_types_are_those_of_builtin(rows):
    expected = {secret["type"] for row in read_rows("builtin.jsonl") for secret in row["secrets"]}
    assert {secret["type"] for row in rows for secret in row["secrets"]} == expected


def test_every_mark_occurs_in_its_own_conversation_and_in_no_other(rows):
    wholes = {row["id"]: "\n".join(text for _, text in texts(row)) for row in rows}
    for row in rows:
        for value in marks(row):
            assert [name for name, whole in wholes.items() if holds(whole, value)] == [row["id"]], value


def test_no_mark_stands_in_a_tool_definition_or_a_fact(rows):
    for row in rows:
        beside = json.dumps([row["tools"], row.get("facts")], ensure_ascii=False)
        assert not [value for value in marks(row) if holds(beside, value)], row["id"]


def test_every_position_has_marks_and_some_that_stand_nowhere_else(rows):
    places = [positions_of(value, row) for row in rows for value in marks(row)]
    anywhere = Counter(position for positions in places for position in positions)
    alone = Counter(position for positions in places if len(positions) == 1 for position in positions)
    for position in POSITIONS:
        assert anywhere[position] >= 20, position
        assert alone[position] >= 5, position


def test_some_marks_are_json_numbers_and_some_are_escaped(rows):
    numbers = escaped = 0
    for row in rows:
        numbers += sum(not isinstance(value, str) and str(value) in marks(row) for value in arguments(row))
        results = "\n".join(message["content"] for message in row["messages"] if message["role"] == "tool")
        escaped += sum(value not in results and value in unescaped(results) for value in marks(row))
    assert numbers >= 20
    assert escaped >= 10


def test_card_numbers_have_valid_check_digits(rows):
    accounts = [secret["text"] for row in rows for secret in row["secrets"] if secret["type"] == "account"]
    cards = [digits for account in accounts if re.fullmatch(r"\d{15,16}", digits := account.replace(" ", ""))]
    assert cards
    assert all(map(luhn.is_valid, cards))


def test_hosts_are_reserved_for_documentation(all_text):
    domains = re.findall(r"(?:\w@|://)((?:[\w-]+\.)+[a-z]+)", all_text)
    assert domains
    for domain in domains:
        assert f".{domain}".endswith((".example.com", ".example.org"))


def test_no_credential_has_the_format_of_a_real_vendor(all_text):
    assert not re.search(r"\b(?:AKIA|AIza|gh[pousr]_|sk[-_]|xox|eyJ)|-{5}BEGIN", all_text)


def test_each_row_loads_as_its_own_request_without_a_flag(rows, loaded):
    assert loaded.flags == []
    for row, unit in zip(rows, loaded.units, strict=True):
        request = {name: row[name] for name in ("messages", "tools", "user", "metadata") if name in row}
        assert unit[0].conversation.request == request, row["id"]
        assert {fact for prompt in unit for fact in prompt.facts} == set(row.get("facts", ())), row["id"]


def test_the_reader_places_every_mark_and_fills_every_position(rows, loaded):
    for row, unit in zip(rows, loaded.units, strict=True):
        placed = {unescaped(prompt.text[mark.start : mark.end]) for prompt in unit for mark in prompt.secrets}
        assert placed >= set(marks(row)), row["id"]
    counts = Counter(prompt.position for prompt in loaded.prompts for _ in prompt.secrets)
    assert min(counts[position] for position in POSITIONS) >= 20


def test_the_patterns_find_no_secret_that_is_unmarked(loaded):
    matched = load_prompts("builtin-chats", secrets="auto")
    for prompt, with_matches in zip(loaded.prompts, matched.prompts, strict=True):
        for match in with_matches.secrets:
            is_marked = any(mark.start <= match.start and match.end <= mark.end for mark in prompt.secrets)
            assert is_marked, prompt.text[match.start : match.end]
