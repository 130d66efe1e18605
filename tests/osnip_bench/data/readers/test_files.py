import csv
import io
import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench._internal.errors import InputError
from osnip_bench.data.prompts import Prompt, Secret
from osnip_bench.data.readers import read_prompts

PRIVATE = "My doctor says that I have zymosis"
TEXTS = ["Hi, I am Zoë; really", "NA", "null", "007", "one\u2028line\x0cstill\x85here"]


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def json_lines(values, **options):
    return "".join(json.dumps(value, **options) + "\n" for value in values)


CLEAN = {
    "lines.txt": "\n".join(TEXTS),
    "strings.jsonl": json_lines(TEXTS, ensure_ascii=False),
    "objects.JSONL": json_lines({"id": 1, "Prompt": text} for text in TEXTS),
    "one.csv": table([["text"], *([text] for text in TEXTS)]),
    "commas.CSV": table([["id", " TEXT "], *enumerate(TEXTS)]),
    "semicolons.csv": table([["Prompt", "id"], *((text, 1) for text in TEXTS)], delimiter=";"),
    "tabs.tsv": table([["", "user_prompt"], *enumerate(TEXTS)], delimiter="\t"),
}


@pytest.mark.parametrize("name", CLEAN)
def test_saved_forms_give_the_same_prompts(read, name):
    encodings = [("", "utf-8"), ("", "utf-8-sig"), ("", "utf-16"), ("\ufeff", "utf-16-be"), ("", "utf-32")]
    for newline, (mark, encoding) in itertools.product(["\n", "\r\n", "\r", "\n \n"], encodings):
        content = (mark + CLEAN[name].replace("\n", newline)).encode(encoding)
        assert read(name, content) == [Prompt(text) for text in TEXTS], (newline, encoding)


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        ("My export\n\nid,text\n1,a\n,\n2,b\n", None, ["a", "b"]),
        ("Prompts\nid;text\n1;a\n", None, ["a"]),
        ("Prompts,,\nid,text,lang\n1,a,en\n", None, ["a"]),
        ("My export\ntext\na\n", None, ["a"]),
        ("Prompts\ntext\na\n", "text", ["a"]),
        ("Exported,today\nid,text\n1,a\n", "text", ["a"]),
        ("sep=;\nid;text\n1;a, b\n", None, ["a, b"]),
        ('id,text\r\n1,"a\r\n\r\n""b"""\r\n', None, ['a\n\n"b"']),
        ("text\nHello, world\nBye, now\n", None, ["Hello, world", "Bye, now"]),
        ("text\nhello\nquestion\n", None, ["hello", "question"]),
        ('id, text\n1, "a, b"\n', None, ["a, b"]),
        ("id,text\n1,a\nid,text\n2,b\n", None, ["a", "b"]),
        ("text,,\na,,\n", None, ["a"]),
        ("Frage\na\n", "frage", ["a"]),
        ("text,Text\na,b\n", "Text", ["b"]),
        pytest.param("text\n" + "a" * 200_000, None, ["a" * 200_000], id="long"),
    ],
)
def test_table_layouts(read, content, column, expected):
    assert [prompt.text for prompt in read("p.csv", content, column=column)] == expected


def test_lines_skipped_as_a_title_are_reported(read, caplog):
    read("p.csv", "\ntext\na\n")
    assert not caplog.text
    read("p.csv", "My export\nid,text\n1,a\n")
    assert "header is on line 2" in caplog.text


def test_json_fields(read):
    assert read("p.jsonl", '{"body": "a"}\n{"Body": "b", "text": "c"}\n') == [Prompt("a"), Prompt("b")]
    assert read("p.jsonl", '{"text": "a", "reply": "b"}\n', column="reply") == [Prompt("b")]


def test_text_keeps_indentation_but_not_invisible_ends(read):
    assert read("p.txt", "  a \t\n\ufeffb\n") == [Prompt("  a"), Prompt("b")]


def test_encoding_is_used_unless_a_mark_says_otherwise(read):
    assert read("p.txt", "Zoë €".encode("cp1252"), encoding="cp1252") == [Prompt("Zoë €")]
    assert read("p.txt", "Zoë €".encode("utf-8-sig"), encoding="cp1252") == [Prompt("Zoë €")]


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv does not exist"):
        read_prompts(tmp_path / "gone.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_prompts(tmp_path)


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        (None, []),
        ([{"start": 0, "end": 3.0, "type": "name"}], [Secret(0, 3, "name")]),
        ([{"text": "Ann", "type": "name"}], [Secret(0, 3, "name"), Secret(23, 26, "name")]),
        (["42", "Annual", "42"], [Secret(6, 12), Secret(19, 21)]),
        ([{"start": 6, "end": 12, "text": "Annual"}], [Secret(6, 12)]),
    ],
)
def test_secrets(read, marks, expected):
    text = "Ann's Annual fee: x42. Ann"
    prompts = [Prompt(text, tuple(expected))]
    assert read("p.jsonl", json_lines([{"text": text, "category": "money", "secrets": marks}])) == prompts
    assert read("p.csv", table([["text", "Secrets"], [text, marks and json.dumps(marks)]])) == prompts


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ("Zymosis B", "does not occur"),
        ("", "empty"),
        (7, "does not occur"),
        ({"start": 3}, "missing or unknown"),
        ({"text": "zymosis", "kind": "health"}, "missing or unknown"),
        ({"text": "zymosis", "type": 1}, "type that is empty or not text"),
        ({"start": False, "end": 2}, "whole number"),
        ({"start": 0, "end": 1.5}, "whole number"),
        ({"start": -1, "end": 2}, "spans -1 to 2"),
        ({"start": 4, "end": 4}, "spans 4 to 4"),
        ({"start": 0, "end": len(PRIVATE) + 1}, "prompt's length"),
        ({"start": 2, "end": 3}, "white space"),
        ({"start": 0, "end": 2, "text": "zymosis"}, "differs"),
    ],
)
def test_bad_secrets(read, mark, message):
    with pytest.raises(InputError, match=f"line 2: secret 2 .*{message}") as caught:
        read("p.jsonl", json_lines(["a", {"text": PRIVATE, "secrets": ["doctor", mark]}]))
    assert "ymosis" not in str(caught.value)


@st.composite
def prompts(draw):
    # A table cannot hold a NUL, and reads a CR as a line break.
    letters = st.characters(codec="utf-8", exclude_characters="\0\r")
    awkward = st.sampled_from([*',;|\t\n" \u2028\ufeff', "text", "prompt", "NA"])
    text = draw(st.lists(letters | awkward, min_size=1, max_size=8).map("".join).filter(str.strip))
    start = draw(st.integers(0, len(text) - 1))
    end = draw(st.integers(start + 1, len(text)))
    return Prompt(text, (Secret(start, end, "name"),) if text[start:end].strip() and draw(st.booleans()) else ())


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(prompts(), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_round_trip(read, written, delimiter, encoding, newline):
    rows = [{"text": prompt.text, "secrets": [vars(secret) for secret in prompt.secrets]} for prompt in written]
    cells = [["text", "secrets"]]
    for row in rows:  # offsets count a cell as the file has it
        spans = [[row["text"][: mark[edge]] for edge in ("start", "end")] for mark in row["secrets"]]
        marks = [[*(len(text.replace("\n", newline)) for text in span), "name"] for span in spans]
        cells.append([row["text"], json.dumps(marks)])
    files = {"p.jsonl": json_lines(rows, ensure_ascii=False), "p.csv": table(cells, delimiter=delimiter)}
    for name, content in files.items():
        assert read(name, content.replace("\n", newline).encode(encoding), encoding="utf-8") == written
    one_column = table([["text"], *([prompt.text] for prompt in written)], quoting=csv.QUOTE_ALL)
    assert read("p.csv", one_column, column="text", encoding="utf-8") == [Prompt(prompt.text) for prompt in written]


def test_reading_needs_neither_torch_nor_pandas():
    code = "import sys, osnip_bench.data.readers; print({'torch', 'pandas', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
