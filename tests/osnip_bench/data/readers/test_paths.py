"""Paths with lists, `--reader`, and errors whose remedy reads the file."""

import json
import re
from pathlib import Path

import pytest

from osnip_bench import load_prompts
from osnip_bench._internal.errors import InputError
from osnip_bench.data import limits
from osnip_bench.data.readers import read_prompts

FIRST, SECOND = "Tell Imre Vadas the gate code.", "The lift is stuck."
CHAT = [{"role": "user", "content": FIRST}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
    return name


def found(path, **options):
    prompts = read_prompts(path, **options)
    return [(prompt.text, *(prompt.text[s.start : s.end] for s in prompt.secrets)) for prompt in prompts]


MARKED = [(FIRST, "Imre Vadas"), (SECOND,)]
POSTS = [{"text": FIRST, "pii": [[5, 15]]}, {"text": SECOND}]


@pytest.mark.parametrize(
    ("row", "column", "expected"),
    [
        ({"user": "u7", "posts": POSTS}, None, MARKED),
        ({"user": "u7", "posts": POSTS}, "posts[].text", MARKED),
        ({"user": "u7", "posts": json.dumps(POSTS)}, "Posts[*].text", MARKED),
        ({"posts": POSTS}, "posts[?pii].text", MARKED[:1]),
        ({"posts": POSTS}, "posts[0].text", MARKED[:1]),
        ({"posts": POSTS}, "posts.0.text", MARKED[:1]),
        ({"turns": [FIRST, SECOND], "secrets": ["Imre Vadas"]}, "turns[]", MARKED),
        ({"turns": [FIRST, SECOND]}, "turns.1", MARKED[1:]),
        ({"subject": FIRST, "body": SECOND, "secrets": ["Imre Vadas"]}, "[subject, body]", MARKED),
        ({"a": {"c": 1}, "b": SECOND}, "a.b || b", MARKED[1:]),
        ({"What was asked? [v2]": SECOND, "id": 1}, "What was asked? [v2]", MARKED[1:]),
        (
            {"data": {"text": FIRST}, "annotations": [{"result": [{"value": {"start": 5, "end": 15}}]}]},
            None,
            MARKED[:1],
        ),
        ([FIRST, {"entities": [[5, 15, "PERSON"]]}], None, MARKED[:1]),
    ],
)
def test_a_path_gives_each_text_with_the_marks_around_it(row, column, expected):
    assert found(write("p.jsonl", [row]), column=column) == expected
    assert found(write("p.json", [[row]]), column=column) == expected


def test_a_table_takes_several_columns():
    assert found(write("p.csv", f"Export\nsubject,body\n{FIRST},{SECOND}"), column="[subject, body]") == [
        (FIRST,),
        (SECOND,),
    ]


def test_each_cell_is_read_by_its_own_shape_and_empty_requests_are_counted(caplog):
    rows = [{"id": 1, "input": cell} for cell in ('{"city": "Gyor"}', json.dumps(CHAT), '{"from": "Pecs"}')]
    assert found(write("p.jsonl", rows)) == [('{"city": "Gyor"}',), (FIRST,), ('{"from": "Pecs"}',)]
    assert not caplog.messages
    assert found(write("p.csv", f'id,messages\n1,{{}}\n2,\n3,"{CHAT}"')) == [(FIRST,)]
    assert "Empty rows with that: 2" in caplog.text


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        read_prompts(path, **options)
    assert "Imre" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("row", [{"bio": "A tenant", "posts": POSTS}, {"id": 1, "text": POSTS}])
def test_the_path_that_an_error_shows_reads_the_file(row):
    path = write("p.jsonl", [row])
    assert found(path, column=re.search("--column '(.*?)'", refusal(path))[1]) == MARKED


@pytest.mark.parametrize("summary", [{"total": 2}, 2])
def test_the_reader_that_an_error_shows_reads_a_log_with_summary_lines(summary):
    path = write("p.jsonl", [POSTS[0], summary, POSTS[1]])
    write("reader.py", refusal(path).partition("reader.py:prompts\n")[2])
    assert found(path, reader="reader.py:prompts") == MARKED


READER = """
from osnip_bench import Prompt, Secret

def objects(row):
    yield {"text": row["a"], "secrets": [row["who"]]}
    yield row["b"]

def prompts(row):
    return [Prompt(row["a"], (Secret(5, 15),)), Prompt(row["b"])]

def bare(row):
    return row["a"]

def broken(row):
    yield row[row["a"]]
"""


@pytest.mark.parametrize("name", ["objects", "prompts"])
def test_a_reader_gives_prompts_that_keep_the_rows_id_and_place(name):
    path = write("p.csv", f"n,a,b,who\n4,{FIRST},{SECOND},Imre Vadas")
    reader = f"{write('mine.py', READER)}:{name}"
    assert found(path, reader=reader) == MARKED
    prompts = load_prompts(path, reader=reader, id_column="n").prompts
    assert [(prompt.id, prompt.place) for prompt in prompts] == [("4", "line 2")] * 2


def test_a_reader_that_fails_quotes_no_row_and_one_that_drops_marks_is_a_doubt():
    path, reader = write("p.jsonl", [{"a": FIRST, "pii": ["Imre"]}]), write("mine.py", READER)
    assert "line 1: mine.py, line 15, raised KeyError" in refusal(path, reader=f"{reader}:broken")
    assert "no function 'gone'" in refusal(path, reader=f"{reader}:gone")
    assert "FILE.py:NAME" in refusal(path, reader=reader)
    assert "SyntaxError" in refusal(path, reader=f"{write('bad.py', 'def')}:f")
    assert [flag.name for flag in load_prompts(path, reader=f"{reader}:bare").flags] == ["unread-marks"]


def test_a_line_past_the_limit_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    assert "a line over the limit of 1,000 bytes" in refusal(write("p.txt", "a" * 2000))
