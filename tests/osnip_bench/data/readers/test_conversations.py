"""Requests of every API become one conversation, whose texts and marks do not depend on how the log repeats them."""

import json
import random
import tracemalloc

import pytest

from osnip_bench import load_prompts
from osnip_bench._internal.errors import InputError
from osnip_bench.data import limits
from osnip_bench.data.readers import chat_log

NAME, MAIL, CARD = "Søren Åkerlund", "soren.a@example.net", "4111111111111111"
RULES, ASKED, FOUND, THOUGHT = "Serve the bank's clients.", f"I am {NAME}, block my card.", "Blocked", "He is a client"
ARGUMENTS = {"who": NAME, "cards": [{"number": int(CARD), "lost": True}]}
SCHEMA = {"type": "object", "properties": {"who": {"type": "string"}}}
TOOL = {"name": "block", "description": "Blocks a card", "parameters": SCHEMA}


@pytest.fixture
def load(tmp_path):
    def loaded(*rows, **options):
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return load_prompts(tmp_path / "log.jsonl", **options)

    return loaded


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calls(arguments, name="block"):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": "c7", "type": "function", "function": {"name": name, "arguments": arguments}}
    return says("assistant", None, tool_calls=[call])


def chat(*texts, system=None, **fields):
    turns = [t if isinstance(t, dict) else says("assistant" if n % 2 else "user", t) for n, t in enumerate(texts)]
    return {"messages": [says("system", system)] * bool(system) + turns, **fields}


def texts(data):
    return [(prompt.position, prompt.text) for prompt in data.prompts]


def marks(data):
    return [(p.position, p.text[secret.start : secret.end]) for p in data.prompts for secret in p.secrets]


def content(data):
    """Give all that a rate can depend on, in an order of its own."""
    units = [[(p.text, p.secrets, p.unplaced, p.facts, p.conversation.digest) for p in unit] for unit in data.units]
    return sorted(units), data.flags


def check_valid(request):
    """Hold a request to what a strict server of Chat Completions asks."""
    waiting, ids = [], []
    for message in request["messages"]:
        assert message.keys() <= {"role", "content", "name", "reasoning_content", "tool_calls", "tool_call_id"}
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting and message["role"] in ("system", "user", "assistant")
        waiting = [call["id"] for call in message.get("tool_calls", ())]
        assert waiting or message["content"] is not None
        ids += waiting
    assert not waiting and all(ids) and len(set(ids)) == len(ids)


APIS = {
    "chat completions": {
        "messages": [
            says("developer", RULES),
            says("user", ASKED),
            calls(ARGUMENTS) | {"reasoning_content": THOUGHT},
            says("tool", FOUND, tool_call_id="c7"),
        ],
        "tools": [{"type": "function", "function": TOOL}],
    },
    "responses": {
        "instructions": RULES,
        "input": [
            says("user", [{"type": "input_text", "text": ASKED}], type="message"),
            {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": THOUGHT}]},
            {"type": "function_call", "id": "f", "call_id": "c7", "name": "block", "arguments": json.dumps(ARGUMENTS)},
            {"type": "function_call_output", "call_id": "c7", "output": FOUND},
        ],
        "tools": [{"type": "function", **TOOL}],
    },
    "messages": {
        "system": RULES,
        "messages": [
            says("user", ASKED),
            says(
                "assistant",
                [
                    {"type": "thinking", "thinking": THOUGHT, "signature": "abc"},
                    {"type": "tool_use", "id": "c7", "name": "block", "input": ARGUMENTS},
                ],
            ),
            says("user", [{"type": "tool_result", "tool_use_id": "c7", "content": [{"type": "text", "text": FOUND}]}]),
        ],
        "tools": [{"name": "block", "description": "Blocks a card", "input_schema": SCHEMA}],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": RULES}]},
        "contents": [
            {"parts": [{"text": ASKED}]},
            {
                "role": "model",
                "parts": [
                    {"text": THOUGHT, "thought": True},
                    {"functionCall": {"id": "c7", "name": "block", "args": ARGUMENTS}},
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"name": "block", "response": FOUND}}]},
        ],
        "tools": [{"functionDeclarations": [TOOL | {"parameters": SCHEMA | {"type": "OBJECT"}}]}],
    },
}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("is_nested", [False, True])
def test_every_api_gives_the_same_request(load, api, is_nested):
    request = APIS[api] | {"model": "m", "stream": True, "api_key": "k"}
    data = load(({"body": request, "user": "the log's"} if is_nested else request) | {"secrets": [NAME]})
    assert texts(data) == [
        *[("system", RULES), ("user", ASKED), ("other", THOUGHT)],
        *[("tool-call", NAME), ("tool-call", CARD), ("tool-result", FOUND)],
    ]
    assert marks(data) == [("user", NAME), ("tool-call", NAME), ("tool-call", CARD)] and not data.flags
    (conversation,) = {id(prompt.conversation): prompt.conversation for prompt in data.prompts}.values()
    sent = conversation.written([*(part.text for part in conversation.parts[:3]), "X", "1", FOUND])
    call = calls({"who": "X", "cards": [{"number": 1, "lost": True}]}) | {"reasoning_content": THOUGHT}
    messages = [says("system", RULES), says("user", ASKED), call, says("tool", FOUND, tool_call_id="c7")]
    assert sent == {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}


@pytest.mark.parametrize(
    ("row", "position"),
    [
        (chat("Hi", calls({"to": MAIL})), "tool-call"),
        (chat("Hi", calls(f"to={MAIL}, and no JSON")), "tool-call"),
        (chat("Hi", calls({MAIL: "vip"})), "tool-call"),
        (chat("Hi", calls(f'{{"to": "{MAIL}", "to": "b"}}')), "tool-call"),
        (chat("Hi", says("assistant", None, function_call={"name": "f", "arguments": MAIL})), "tool-call"),
        (chat("Hi", {"type": "web_search_call", "action": {"query": MAIL}}), "tool-call"),
        (chat("Hi", {"type": "mcp_call", "arguments": "{}", "output": MAIL}), "tool-result"),
        (chat("Hi", says("tool", {"text": "Found", "customer": MAIL})), "tool-result"),
        (chat("Hi", says("tool", [{"type": "file", "owner": MAIL}])), "tool-result"),
        (chat("Hi", says("assistant", None, refusal=MAIL)), "assistant"),
        (chat("Hi", {"type": "ai", "data": says("ai", "", tool_calls=[{"args": {"to": MAIL}}])}), "tool-call"),
        (chat("Hi", {"from": "function_call", "value": json.dumps({"arguments": {"to": MAIL}})}), "tool-call"),
        (chat(says("user", [{"type": "document", "source": {"type": "text", "data": MAIL}}])), "other"),
        (chat(says("user", "Hi", attachments=[{"extracted_content": MAIL}])), "other"),
        (chat(says("user", "Hi", name=MAIL)), "other"),
        (chat("Hi", says("client", MAIL)), "other"),
        (chat("Hi", user=MAIL), "other"),
        (chat("Hi", metadata={"client": {"mails": [MAIL]}}), "other"),
        (chat("Hi", metadata={MAIL: "vip"}), "other"),
        (chat("Hi", tools=[TOOL | {"description": f"Writes to {MAIL}"}]), "other"),
        ({"model": "m", "input": "Hi", "instructions": MAIL}, "system"),
    ],
)
def test_an_address_is_marked_wherever_it_is_sent(load, row, position):
    data = load(row)
    assert marks(data) == [(position, MAIL)] and not data.flags
    conversation = data.prompts[0].conversation
    check_valid(conversation.request)
    assert MAIL not in json.dumps(conversation.written([part.text.replace(MAIL, "X") for part in conversation.parts]))


def test_calls_and_results_are_paired_however_the_log_has_them(load):
    both = {"role": "model", "parts": [{"functionCall": {"name": name, "args": {}}} for name in "ab"]}
    results = {"role": "user", "parts": [{"functionResponse": {"name": name, "response": name}} for name in "ba"]}
    row = chat("Hi", both, results, calls({}), says("user", "Wait"), calls({}), says("tool", "x", tool_call_id="z"))
    request = load(row).prompts[0].conversation.request
    check_valid(request)
    names = {call["id"]: call["function"]["name"] for call in request["messages"][1]["tool_calls"]}
    assert [(names[m["tool_call_id"]], m["content"]) for m in request["messages"][2:4]] == [("b", "b"), ("a", "a")]


def test_credentials_and_marks_in_metadata_are_not_sent(load):
    data = load(chat(ASKED, metadata={"user_api_key": "k1", "pii": [NAME], "team": 7}), secrets_column="metadata.pii")
    assert data.prompts[0].conversation.request["metadata"] == {"team": "7"} and marks(data) == [("user", NAME)]
    assert [flag.name for flag in data.flags] == ["unread-text"] and "like a credential" in data.flags[0].message
    keyed = load(chat("Hi", metadata={"Varga": "vip"}, secrets=["Varga"]))
    assert marks(keyed) == [("other", "Varga")] and texts(keyed)[0] == ("other", "Varga: vip")


@pytest.mark.parametrize(
    "part",
    [{"type": "image", "source": {"type": "base64", "data": "AA"}}, {"type": "input_file", "file_id": "f"}],
)
def test_a_part_that_is_not_text_is_a_doubt_also_in_a_result(load, part):
    for message in (says("user", [part]), says("tool", [part, {"type": "text", "text": FOUND}])):
        data = load(chat("Hi", message), chat("Hi", message, says("user", "Well?")))
        assert [flag.name for flag in data.flags] == ["unread-text"] and ": 1 (first: line 1)" in data.flags[0].message


def test_a_mark_of_any_message_marks_every_position_and_every_spelling(load):
    result = json.dumps({"note": f"Client:\n{NAME}"})
    system = says("system", f"Serve {NAME}", secrets=[{"start": 6, "end": 20, "type": "name"}])
    tools = [TOOL | {"description": f"Only for {NAME}"}]
    data = load(chat(system, calls({"Åkerlund": 1}), says("tool", result), secrets=["Åkerlund"], tools=tools))
    named = [(p.position, p.text[s.start : s.end]) for p in data.prompts for s in p.secrets if s.type == "name"]
    assert named == [("other", NAME), ("system", NAME), ("tool-result", json.dumps(NAME)[1:-1])]
    assert ("tool-call", "\\u00c5kerlund") in marks(data)


def test_what_a_pattern_finds_by_its_context_is_marked_everywhere(load):
    row = chat("My phone is 5550132211", calls({"contact": "5550132211", "password": "tr0ub4dor-horse"}))
    assert marks(load(row)) == [("user", "5550132211"), ("tool-call", "5550132211"), ("tool-call", "tr0ub4dor-horse")]
    assert marks(load(row, secrets="none")) == []


def test_a_number_is_read_as_it_is_spelt(load):
    assert marks(load(chat("Pay", calls('{"sum": 1250.00}'), secrets=["1250.00"]))) == [("tool-call", "1250.00")]


def test_a_mark_in_no_position_is_a_doubt_with_the_id(load):
    rows = [chat(f"{ASKED} {n}", "Yes", id=f"t{n}", secrets=[NAME]) for n in range(20)]
    data = load(*rows, chat("Hi", "Yes", "Bye", id="t-last", secrets=[NAME]), id_column="id")
    (flag,) = data.flags
    assert flag.name == "absent-marks" and "1 (first: id t-last at line 21)" in flag.message
    assert [prompt.unplaced for prompt in data.prompts if prompt.unplaced] == [((NAME, "secret"),)]


@pytest.mark.parametrize("row", [chat("Hi", calls({"to": MAIL})), chat("Hi", system=ASKED, secrets=[NAME])])
def test_a_secret_that_roles_leave_out_is_a_doubt(load, row):
    assert [flag.name for flag in load(row, roles="user").flags] == ["unread-marks"]


@pytest.mark.parametrize(
    ("roles", "recorded"),
    [
        (None, "all"),
        ("user,system,tool,assistant", "all"),
        ("Human", "user"),
        ("tool,developer", "system,tool-call,tool-result"),
        ("other,tool-call", "tool-call,other"),
    ],
)
def test_roles_choose_positions_and_are_recorded(load, roles, recorded):
    data = load(APIS["messages"], roles=roles)
    positions = ",".join(dict.fromkeys(prompt.position for prompt in data.prompts))
    assert data.description["roles"] == recorded
    assert recorded == "all" or set(positions.split(",")) == set(recorded.split(","))
    assert [prompt.text for prompt in data.prompts] == [part.text for part in data.prompts[0].conversation.parts]
    assert "roles" not in load({"text": "Hi"}, roles="user").description


PEOPLE = (NAME, "Ines Varga", "Tom Okafor")


def requests(name, window=99, system=lambda stop: RULES, extra=lambda stop: {}):
    """Give the requests of one person, who begins as everyone does. Only the second request marks the name."""
    said = ["Hi", "Hello", f"I am {name}", f"Thanks, {name}", "yes", f"Sure, {name}?", "yes", "Done", f"Bye, {name}"]
    turns = chat(*said)["messages"]
    return [
        chat(
            *turns[max(stop - window, 0) : stop], system=system(stop), secrets=[name] * (stop in (3, 9)), **extra(stop)
        )
        for stop in range(1, 10, 2)
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"window": 5},
        {"system": lambda stop: f"{RULES} It is Friday, 2031-05-0{stop} 10:0{stop}."},
        {"extra": lambda stop: {"metadata": {"request": f"r{stop}"}}},
    ],
    ids=["whole", "window", "date", "metadata"],
)
def test_a_log_gives_what_its_last_requests_give(load, kind, seed):
    last = load(*(requests(name, **kind | {"window": 99})[-1] for name in PEOPLE))
    log = [row for name in PEOPLE for row in requests(name, **kind)]
    log += log[2:6]  # sent again
    random.Random(seed).shuffle(log)
    data = load(*log)
    assert content(data) == content(last) and len(data.units) == 3 and len(marks(data)) == 12
    assert len({prompt.place for prompt in data.prompts}) == len(data.prompts)


@pytest.mark.parametrize("by_request", [False, True])
def test_a_conversation_has_the_id_of_its_last_request(load, by_request):
    rows = [row | {"id": f"{p}-{n}" if by_request else p} for p in (0, 1) for n, row in enumerate(requests(PEOPLE[p]))]
    data = load(*rows, id_column="id")
    assert [unit[0].id for unit in data.units] == (["0-4", "1-4"] if by_request else ["0", "1"])
    assert [prompt.place for prompt in data.units[1][:2]] == ["line 10, turn 1", "line 10, turn 2"]


def test_marks_of_an_earlier_request_reach_its_own_conversation(load):
    rows = [chat("Hi", secrets=[name]) for name in PEOPLE] + [chat("Hi", "Hello", f"I am {name}") for name in PEOPLE]
    data = load(*rows)
    assert marks(data) == [("user", name) for name in PEOPLE] and not data.flags


def test_branches_are_one_conversation_and_shared_examples_are_not(load):
    rows = [chat(ASKED, "Which?", "The red one"), chat(ASKED, "Which?", "The blue one", "Done", "Thanks")]
    expected = [ASKED, "Which?", "The red one", "The blue one", "Done", "Thanks"]
    for data in (load(*rows), load(*rows[::-1])):
        assert [prompt.text for prompt in data.prompts] == expected and len(data.units) == 1
    assert len(load(*(chat(ASKED, "Which?", f"Card {number}") for number in range(6))).units) == 6
    assert len(load(*(row | {"user": f"u{number}"} for number, row in enumerate(rows))).units) == 2


def test_what_a_later_request_replaced_is_kept_if_it_may_be_private(load):
    first = chat(ASKED, system="Notes: he owes 900. Born 1980-02-03.", metadata={"from": MAIL}, secrets=["1980-02-03"])
    data = load(first, chat(ASKED, "Which?", "The red one", system="Notes: none.", metadata={"from": "web"}))
    assert len(data.units) == 1 and marks(data) == [("other", MAIL), ("system", "1980-02-03")]
    dated = [chat(*["Hi", "Hello", "Bye"][:n], system=f"Born 1980-02-0{n}.", secrets=[f"1980-02-0{n}"]) for n in (1, 3)]
    assert marks(load(*dated)) == [("system", "1980-02-01"), ("system", "1980-02-03")]


def test_one_question_under_different_system_messages_is_not_a_repeat(load):
    assert len(load(*(chat(ASKED, system=f"The client has the number {n}.") for n in range(3))).units) == 3


def test_a_repeated_message_is_converted_once_and_takes_no_memory(load, tmp_path, monkeypatch):
    turns, seen = [f"{number} " + "word " * 400 for number in range(199)], []
    (path := tmp_path / "long.jsonl").write_text("\n".join(json.dumps(chat(*turns[:n])) for n in range(1, 200, 2)))
    convert = chat_log.converted
    monkeypatch.setattr(chat_log, "converted", lambda message: seen.append(1) or convert(message))
    monkeypatch.setattr(limits, "BYTES", path.stat().st_size // 10)
    load(chat("So that nothing is imported later"))
    tracemalloc.start()
    try:
        assert len(load_prompts(path, secrets="none").prompts) == len(seen) - 1 == 199
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(limits, "BYTES", 100_000)
    with pytest.raises(InputError, match="without repeated messages, is over the limit"):
        load_prompts(path)


def test_the_built_in_chats_have_ids_and_languages():
    data = load_prompts("builtin-chats", by="language")
    assert len({prompt.id for prompt in data.prompts}) == len(data.units) > 50 and not data.flags
    for unit in data.units:
        check_valid(unit[0].conversation.request)
        assert unit[0].conversation.request.keys() <= {"messages", "tools", "metadata", "user"}
    assert {prompt.position for prompt in load_prompts("builtin-chats", roles="user").prompts} == {"user"}
