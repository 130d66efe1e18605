import csv
import io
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


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")

    def read(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(folder / name, **options)

    return read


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
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("", "utf-8-sig"), ("", "utf-16"), ("\ufeff", "utf-16-be"), ("", "utf-32")]
)
def test_saved_forms_give_the_same_prompts(read, name, newline, mark, encoding):
    content = (mark + CLEAN[name].replace("\n", newline)).encode(encoding)
    assert read(name, content) == [Prompt(text) for text in TEXTS]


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


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("p.txt", "", {}, "no prompts"),
        ("p.csv", "\ufeff\n", {}, "no prompts"),
        ("p.csv", "id,text\n", {}, "no prompts"),
        ("p.docx", "@", {}, r"unknown suffix '\.docx'.*\.jsonl"),
        ("p.txt", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", {}, "git lfs pull"),
        ("p.txt", b"a\r\nZo\x81 zymosis!", {}, "--encoding"),
        ("p.txt", b"a\r\nZo\x81 zymosis", {"encoding": "utf-8"}, "not utf-8.*--encoding"),
        ("p.txt", PRIVATE.encode("utf-32-le"), {"encoding": "utf-8"}, "--encoding .*utf-32-le"),
        ("p.txt", "@", {"encoding": "klingon"}, "--encoding 'klingon'"),
        ("p.txt", "@", {"column": "text"}, "Drop --column"),
        ("p.csv", "@\nsecond\n", {}, "no header.*--column"),
        ("p.csv", "zymosis\nsecond\n", {}, "no header.*--column"),
        ("p.csv", "Help, zymosis\nHi, there\n", {}, "no header.*--column"),
        ("p.csv", "1,@\n2,b\n", {}, "no header.*--column"),
        ("p.csv", "question,@\nrequest,b\n", {}, "line 1: .*header or data"),
        ("p.csv", "question,@\nrequest,b\n", {"column": "text"}, "no header"),
        ("p.csv", "kind,body\nquestion,@\nrequest,b\n", {}, "'kind', 'body'.*--column"),
        ("p.csv", "Prompts\nid;body\n1;@\n", {}, "'id', 'body'.*--column"),
        ("p.csv", "Prompts\ntext\n@\n", {}, "line 2: .*--column"),
        ("p.csv", "id,secrets\n1,[]\n", {}, "'id', 'secrets'.*--column"),
        ("p.csv", "text,prompt\n@,b\n", {}, "'text', 'prompt'.*--column"),
        ("p.csv", "id,text\n1,@\n", {"column": "txt"}, "'txt'.*'id', 'text'.*--column"),
        ("p.csv", "text,text\n@,b\n", {}, "Rename"),
        ("p.csv", 'id,text\n1,"a\nb"\n2,@, sadly\n', {}, "line 4: 3 cell"),
        ("p.csv", "text,lang\n@, sadly,\n", {}, "line 2: 3 cell"),
        ("p.csv", "text,,\n@, sadly,\n", {}, "line 2: 3 cell"),
        ("p.csv", "text,lang\n@\nsadly,en\n", {}, "line 2: 1 cell"),
        ("p.csv", 'id,text\n1,"@\n2,b\n', {}, "line 2: a quoted cell"),
        ("p.csv", "id,text\n1,@\n2, \n", {}, "line 3: the prompt is empty"),
        ("p.csv", "text,secrets\n@,['zymosis\n", {}, "line 2: the secrets begin as a JSON list"),
        ("p.jsonl", '"a"\n\n{"text": "@\n', {}, "line 3: not valid JSON"),
        ("p.jsonl", '[\n"@"\n]', {}, "line 1: a JSON list"),
        ("p.jsonl", "7", {}, "line 1: a JSON int"),
        ("p.jsonl", '{"text": ["@"]}', {}, "line 1: .*list, not text"),
        ("p.jsonl", '{"text": null}', {}, "line 1: .*missing"),
        ("p.jsonl", '"@ \\ud83d"', {}, "line 1: .*surrogate"),
        ("p.jsonl", '{"text": "@", "text": "b"}', {}, "same field twice"),
        ("p.jsonl", '{"text": "a"}\n{"prompt": "@"}', {}, "line 2: no field 'text'"),
        ("p.jsonl", '{"a": "@", "b": "c"}', {}, "'a', 'b'.*--column"),
        ("p.jsonl", '{"@": 1, "b": 2}', {}, "--column"),
        ("p.jsonl", '"@"', {"column": "text"}, "Drop --column"),
        pytest.param("p.jsonl", '{"a":' * 100_000, {}, "nested too deeply", id="deep"),
    ],
)
def test_bad_files_are_refused_without_quoting_the_prompt(read, name, content, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(name, content.replace("@", PRIVATE) if isinstance(content, str) else content, **options)
    assert "zymosis" not in str(caught.value)
    assert name in str(caught.value) or "encoding" in options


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
