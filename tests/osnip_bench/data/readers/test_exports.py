"""Chat exports and traces, `--roles`, messages that quote no cell, and small files that unpack to too much."""

import gzip
import json
import tracemalloc

import pytest

from osnip_bench._internal.errors import InputError
from osnip_bench._internal.settings import Settings
from osnip_bench.data import limits
from osnip_bench.data.prompt_sets import load_prompts
from osnip_bench.data.readers import read_prompts
from osnip_bench.data.training_text import load_training_text

ASKED, SYSTEM, RESULT = "Book a scan for Inès Moreau.", "The caller is a patient.", "Slot 9 is free"
CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": ASKED},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "k"}]},
    {"role": "tool", "content": RESULT},
]


@pytest.fixture
def read(read):
    return lambda *arguments, **options: [prompt.text for prompt in read(*arguments, **options)]


def node(role, *parts):
    return {"parent": "0", "message": {"author": {"role": role}, "content": {"content_type": "text", "parts": parts}}}


def parts(role, kind, **fields):
    return {"role": role, "parts": [{"type": kind, **fields}]}


EXPORTS = {
    "senders": {
        "name": "n",
        "chat_messages": [{"sender": m["role"], "text": m["content"], "content": []} for m in CHAT],
    },
    "tree": {
        "safe_urls": ["example.org"],
        "mapping": {
            "0": {"parent": None, "message": None},
            "1": node("system", ""),
            "2": node("system", SYSTEM),
            "3": node("user", {"content_type": "image_asset_pointer"}, ASKED),
            "4": node("tool", RESULT),
        },
    },
    "telemetry": {
        "attributes": {
            "gen_ai.system_instructions": [{"type": "text", "content": SYSTEM}],
            "gen_ai.input.messages": [
                parts("user", "text", content=ASKED),
                parts("tool", "tool_call_response", result=RESULT),
            ],
            "gen_ai.output.messages": [parts("assistant", "text", content="Done")],
        }
    },
    "items": {
        "id": 1,
        "body": {
            "instructions": SYSTEM,
            "input": [
                {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASKED}]},
                {"type": "reasoning", "summary": []},
                {"type": "function_call", "arguments": "{}"},
                {"type": "function_call_output", "output": RESULT},
            ],
        },
    },
    "results as parts": {
        "system": SYSTEM,
        "messages": [CHAT[1], {"role": "user", "content": [{"type": "tool_result", "content": RESULT}]}],
    },
    "types": {
        "messages": [{"type": m["role"].replace("user", "human"), "data": m} for m in CHAT[1::2]],
        "system": SYSTEM,
    },
    "twice": {"id": 1, "input": json.dumps(json.dumps(CHAT, indent=1))},
    "thrice": {"id": 1, "input": json.dumps(json.dumps(json.dumps({"messages": CHAT})))},
}


@pytest.mark.parametrize("shape", EXPORTS)
def test_exports_give_every_text(read, caplog, shape):
    for name, content in (("p.jsonl", EXPORTS[shape]), ("p.json", EXPORTS[shape]), ("p.json", [EXPORTS[shape]])):
        caplog.clear()
        assert read(name, content) == [SYSTEM, ASKED, RESULT]
        assert read(name, content, roles="User, system,tool") == [SYSTEM, ASKED, RESULT]
        assert read(name, content, roles="user") == [ASKED]
        assert len(caplog.records) == (3 if shape == "tree" else 0)  # its user sends an image


def test_a_result_that_is_not_text_is_read_as_json(read):
    assert read("p.json", [CHAT[1], {"role": "tool", "content": {"pin": 7}}], roles="tool") == ['{"pin": 7}']


def test_rows_with_a_sender_or_a_type_are_no_conversation(read):
    assert read("p.json", [{"sender": "Ann", "type": "user", "text": "a"}, {"type": "bill", "text": "b"}]) == ["a", "b"]


def test_roles_must_fit_the_file(read):
    assert read("p.json", [{"role": "Client", "content": "a"}], roles="client") == ["a"]
    for content, roles, message in (
        (CHAT, "user,sytem", "mean 'system'"),
        (CHAT, ",", "empty"),
        (["a"], "system", "Drop"),
    ):
        with pytest.raises(InputError, match=message):
            read("p.json", content, roles=roles)


def test_roles_reach_records_and_training(tmp_path):
    path = tmp_path / "p.jsonl"
    path.write_text("\n".join(json.dumps([{"role": "system", "content": f"Rule {n}"}]) for n in range(10)))
    assert load_prompts(path, **Settings(roles="system").file_options()).description["roles"] == "system"
    assert len(load_training_text(path, None, roles="system").train) == 9
    assert "roles" not in load_prompts().description
    with pytest.raises(InputError, match="--roles"):
        load_prompts(roles="system")


@pytest.mark.parametrize(
    "text",
    [json.dumps(CHAT), json.dumps(json.dumps(CHAT)), '[["human", "Moreau"]]', "[HumanMessage(content='Moreau')]"],
)
def test_a_conversations_json_as_a_prompt_gives_a_warning(read, caplog, text):
    files = {"p.txt": text, "p.json": [{"text": prompt} for prompt in ("a", "b", text)]}
    if "role" in text:  # in a field, it is read as a conversation
        del files["p.json"]
    for name, content in (files | {"p.jsonl": [{"role": "user", "content": text}]}).items():
        caplog.clear()
        assert read(name, content)[-1] == text
        assert "conversation's JSON" in caplog.text and "Moreau" not in caplog.text


@pytest.mark.parametrize(("name", "cut"), [("p.tsv", "\t"), ("p.csv", ","), ("p.csv", ";")])
def test_quotes_that_join_rows_give_a_warning(read, caplog, name, cut):
    assert len(read(name, 'id|text\n1|"Dear all,\nThanks, Ann"\n'.replace("|", cut))) == 1 and not caplog.text
    read(name, 'id|text\n0|a\n1|"Moreau\n2|a screen of 15"\n'.replace("|", cut))
    assert "[joined-rows]" in caplog.text
    assert "of their own: 1 (first: line 3)" in caplog.text and "Moreau" not in caplog.text


@pytest.mark.parametrize("options", [{}, {"column": "body"}, {"column": "Ann", "id_column": "id"}])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", "Moreau has gout,yes\nRay has flu,no\n"),
        ("p.tsv", "Ann\tMoreau\tstatus\nBob\tRay\topen\n"),
        ("p.jsonl", '{"Moreau has gout": 1, "Ray": 2}'),
        ("p.jsonl", '{"Moreau has gout": "a"}\n{"Ray has flu": "b"}'),
    ],
)
def test_errors_show_no_name_that_may_be_data(read, name, content, options):
    with pytest.raises(InputError) as caught:
        read(name, content, **options)
    assert "moreau" not in str(caught.value).casefold()


@pytest.mark.parametrize(
    ("name", "start", "piece", "message"),
    [
        ("p.json.gz", b"[", b'{"a":1},', "tiny JSON values"),
        ("p.jsonl.gz", b'"a"\n{"text":"a","b":[', b"[],", "tiny JSON values"),
        ("p.csv.gz", b"text\n", b",", "50,000,000 cells"),
        ("p.txt.gz", b"", b"\r", "5,000,000 rows"),
        ("p.txt.gz", b"", b"a" * 2**18 + b"\n", "300 times its size"),
        ("p.txt.gz", b"", b"a", "a line over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_file_is_refused_long_before_it_is_unpacked(read, name, start, piece, message):
    content = gzip.compress(start) + gzip.compress(piece * (2**20 // len(piece))) * 450
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read(name, content)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


def test_a_wide_row_and_a_mirrors_long_line_are_refused(read, tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*100,000 cells"):
        read("p.csv", "id,text\n" + "," * 200_000, encoding="utf-8")
    (folder := tmp_path / "a__b" / "default").mkdir(parents=True)
    (folder / "train.jsonl.gz").write_bytes(gzip.compress(b"[" + b"{}," * 2**18) * 400)
    with pytest.raises(InputError, match="tiny JSON values"):
        read_prompts("hf:a/b", data_dir=tmp_path)


def test_many_values_pass_where_they_are_text_or_on_many_lines(read, monkeypatch):
    monkeypatch.setattr(limits, "TINY_VALUES", 1000)
    assert len(read("p.json", [{"text": f"Well, {ASKED} {n}"} for n in range(2000)])) == 2000
    assert len(read("p.jsonl", (json.dumps({"text": ASKED, "flags": [1] * 500}) + "\n") * 50)) == 50
