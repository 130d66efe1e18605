"""Every format and way of saving gives the same prompts, and a fault is named by its place."""

import csv
import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench import load_prompts
from osnip_bench._internal.errors import InputError
from osnip_bench.data import limits
from osnip_bench.data.prompts import Secret

PRIVATE = "My doctor says that I have zymosis"
CHAT = [
    {"role": "system", "content": "Be brief"},
    {"role": "User", "content": "I am Ann"},
    {"role": "assistant", "content": None},
    {"role": "user", "content": "Greet Ann"},
]
SAID = ["Be brief", "I am Ann", "Greet Ann"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


def texts(prompts):
    return [prompt.text for prompt in prompts]


def cells(rows):
    return [list(rows[0]), *([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)]


def delimited(rows, delimiter=","):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", delimiter=delimiter).writerows(cells(rows))
    return out.getvalue()


def parquet(rows, **options):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), out, **options)
    return out.getvalue()


def workbook(formats=(), hidden=(), **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cell in formats:
            sheet[cell].number_format = formats[cell]
    book.save(out)
    return out.getvalue()


def patched(content, old, new):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return out.getvalue()


def every_format(rows):
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return {
        "list.json": json.dumps(rows, ensure_ascii=False, indent=1),
        "wrapped.json": json.dumps({"version": 2, "tags": ["a"], "data": rows}),
        "lines.json": lines,
        "p.jsonl": lines,
        "p.csv": delimited(rows),
        "hinted.csv": "sep=;\n" + delimited(rows, ";"),
        "p.tsv": delimited(rows, "\t"),
        "p.parquet": parquet(rows, row_group_size=2),
        "p.xlsx": workbook(Log=[["My export"], [], *cells(rows)]),
    }


PIECES = [*'aZ7,;|\t\n"\\ [{é猫🙂\u2028', "NA", "null", "007", "text", "sep=;"]
prompt_texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(str.strip)


@seeded
@given(
    st.lists(prompt_texts, min_size=1, max_size=4),
    st.sampled_from(["flat", "nested", "chat"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_round_trip(read, written, shape, encoding, newline, packed):
    column, field = {
        "flat": (None, lambda text: {"Prompt": text}),
        "nested": ("body.words", lambda text: {"body": {"words": text}}),
        "chat": (None, lambda text: {"messages": [CHAT[0], {"role": "user", "content": text}]}),
    }[shape]
    rows = [{"id": 1, **field(text), "secrets": [{"start": 0, "end": len(text)}]} for text in written]
    for name, content in every_format(rows).items():
        saved = content.replace("\n", newline).encode(encoding) if isinstance(content, str) else content
        named = encoding if isinstance(content, str) else None  # random characters are no basis for detection
        found = read(name + ".gz" * packed, gzip.compress(saved) if packed else saved, column=column, encoding=named)
        expected = [(text, (Secret(0, len(text)),)) for text in written]
        asked = [(prompt.text, prompt.secrets) for prompt in found if prompt.position == "user"]
        assert asked == expected or (shape == "chat" and set(asked) == set(expected)), name


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(["p.txt", "p.json", "p.jsonl", "p.csv"]),
    st.lists(st.sampled_from([*'[]{},:\n"1\0é', '"text"', "text", '"role"', '"user"', '"messages"', "null"])),
    st.sampled_from([None, "text", "text.0"]),
)
def test_any_text_gives_prompts_or_an_input_error(read, name, pieces, column):
    try:
        assert all(prompt.text.strip() for prompt in read(name, "".join(pieces).encode("cp1252"), column=column))
    except InputError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"messages": CHAT}, None),
        ({"body": {"model": "m", "messages": CHAT}}, "body.messages"),
        ({"body": {"model": "m", "messages": CHAT}}, "body"),
        ({"conversations": [{"from": m["role"].replace("user", "human"), "value": m["content"]} for m in CHAT]}, None),
        (
            {"messages": [m | {"content": [{"type": "image"}, {"type": "text", "text": m["content"]}]} for m in CHAT]},
            None,
        ),
    ],
)
def test_each_turn_is_a_prompt_with_the_secrets_that_it_holds(read, row, column):
    expected = [("Be brief", ()), ("I am Ann", (Secret(5, 8),)), ("Greet Ann", (Secret(0, 5), Secret(6, 9)))]
    for name, content in every_format([{"id": 1, **row, "secrets": ["Ann", "Greet"]}] * 2).items():
        assert [(prompt.text, prompt.secrets) for prompt in read(name, content, column=column)] == expected, name


@pytest.mark.parametrize(
    ("name", "content", "column", "expected"),
    [
        ("p.json", ["a", "b"], None, ["a", "b"]),
        ("p.json", {"prompts": ["a"], "tags": ["b"]}, None, ["a"]),
        ("p.json", {"text": "a", "tags": ["b"], "secrets": ["a"]}, None, ["a"]),
        ("p.json", {"result": {"items": [{"text": "a"}]}}, None, ["a"]),
        ("p.json", {"old": [{"q": "a"}], "new": [{"q": "b", "r": "c"}]}, "new.q", ["b"]),
        ("p.json", CHAT, None, SAID),
        ("p.json", [CHAT], None, SAID),
        ("p.json", {"model": "m", "messages": CHAT, "tools": [{"name": "t"}]}, None, SAID),
        ("p.json", {"body": {"messages": CHAT}, "tags": ["t"]}, None, SAID),
        ("p.jsonl", {"id": 1, "body": {"messages": CHAT}}, None, SAID),
        ("p.jsonl", {"messages": CHAT}, "messages.1.content", ["I am Ann"]),
        ("p.jsonl", {"a.b": "a", "a": {"b": "b"}}, "a.b", ["a"]),
        ("p.jsonl", {"messages": [{"role": "user", "content": ["a", {"text": "b"}]}]}, None, ["a", "b"]),
        ("p.csv", delimited([{"messages": repr(CHAT)}]), None, SAID),
        ("p.csv", delimited([{"text": t} for t in ("a", "b", CHAT)]), None, ["a", "b", *SAID]),
        ("p.txt", CHAT, None, [json.dumps(CHAT)]),
        ("p.txt.gz", "unpacked", None, ["unpacked"]),
        ("p.parquet", parquet([{"text": b"a", "at": datetime.date.min}, {}]), None, ["a"]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_shapes(read, name, content, column, expected):
    assert texts(read(name, content, column=column)) == expected


def test_what_is_skipped_or_may_be_the_models_is_reported(read, caplog):
    alone = [{"role": "system", "content": "Be kind"}]
    assert len(read("p.json", [{"messages": CHAT}, {"messages": alone}], roles="user")) == 2
    assert "item 2: no chosen message" in caplog.text
    assert read("p.json", [*CHAT, {"role": "client", "content": "a"}])[-1].position == "other"
    for name, content in every_format([CHAT[1], CHAT[0]]).items():
        caplog.clear()
        found = texts(read(name, content))
        assert len(found) == 2 and (name.endswith(".json") or "[mixed-roles]" in caplog.text), name


def test_a_delimiter_can_be_named(read):
    assert texts(read("p.csv", "id^text\n1^a, b\n", delimiter="^")) == ["a, b"]
    assert texts(read("p.csv", "sep=^\nid^text\n1^a, b\n")) == ["a, b"]
    assert texts(read("p.csv", "id\ttext\n1\ta\n", delimiter="tab")) == ["a"]


def test_cells_are_read_as_text(read):
    values = [7, 7, 0.1 + 0.2, 0.25, True, datetime.date(2024, 2, 1), "a_x000D_\nb", "=1+1"]
    content = workbook({"A3": "000", "A5": "0%"}, Log=[["text"], *([value, None, "=note"] for value in values)])
    for empty in (b"<v></v>", b"<v />", b"<v/>"):
        content = patched(content, b"1+1</f>" + empty, b"1+1</f><v>2</v>")
    found = read("p.xlsm", patched(content, b'ref="A1:C9"', b'ref="A1"'))
    assert texts(found) == ["7", "007", "0.3", "25%", "TRUE", "2024-02-01", "a\nb", "2"]


def test_the_sheet_is_the_only_visible_one_with_prompts_or_the_named_one(read):
    content = workbook(hidden=["Old"], About=[["An export"]], Log=[["text"], ["a"]], Old=[["text"], ["b"]])
    assert texts(read("p.xlsx", content)) == ["a"]
    assert texts(read("p.xlsx", content, sheet="old")) == ["b"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_encoding_with_no_mark_is_detected_and_only_utf_8_gives_no_warning(read, caplog, encoding):
    written = [
        text for text in texts(load_prompts().prompts) if text.encode(encoding, "ignore").decode(encoding) == text
    ]
    for prompts in (written, ["Größe: 20 m², 5°C"], ["¿Qué año es? Nº 3"], ["Très créée, l’œuf"]):
        caplog.clear()
        assert texts(read("p.csv", delimited([{"text": text} for text in prompts]).encode(encoding))) == prompts
        assert ("Windows-1252" in caplog.text and "--encoding" in caplog.text) == (encoding != "utf-8")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["Hello", "Zoë’s café"])
def test_wide_unicode_with_no_mark_is_refused_with_the_flag_that_reads_it(read, text, encoding):
    with pytest.raises(InputError, match=r"--encoding.* utf-16-le"):
        read("p.txt", text.encode(encoding))
    assert texts(read("p.txt", text.encode(encoding), encoding=encoding)) == [text]


def test_valid_utf_8_is_always_read_as_such(read):
    odd = ["a\u200bb\u200bc", "€€€ §§ ¶¶ ±± ÃÂ", "é" * 9, "\x01\x02 é", "😀👩\u200d👩", "Z\u0336\u0336a\u0336\u0336"]
    for text in [*odd, *(text for text in texts(load_prompts().prompts) if not text.isascii())]:
        assert texts(read("p.csv", delimited([{"text": text}]).encode())) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет, как дела", "cp1251"),
        ("Proszę o pomoc, był błąd", "cp1250"),
        ("Můj přítel", "cp1250"),
        ("Nasılsın", "cp1254"),
        ("Καλημέρα", "cp1253"),
        ("こんにちは", "shift-jis"),
        ("我的医生", "gbk"),
        ("it’s a café", "mac-roman"),
        ("un café", "cp850"),
        ("我的医生说过", "utf-16-le"),
        ("Zoë’s café – 5 € “ok”…", "cp1252"),
        ("Não, ações", "cp1252"),
        ("Blåbær", "cp1252"),
    ],
)
def test_bytes_in_doubt_give_an_error_or_a_warning_and_the_flag_reads_them(read, caplog, text, encoding):
    try:
        read("p.txt", text.encode(encoding))
        told = caplog.text
    except InputError as error:
        told = str(error)
    assert "--encoding" in told
    assert texts(read("p.txt", text.encode(encoding), encoding=encoding)) == [text]


TWO_SHEETS = workbook(A=[["text"], [PRIVATE]], B=[["prompt"], [PRIVATE]])
FAULTS = [  # @ stands for PRIVATE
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
    ("p.jsonl", '{"a":' * 100_000, {}, "nested too deeply"),
    ("p.txt", "é\nzymosis ".encode() + b"\xe9", {"encoding": "utf-8"}, "damaged.*--encoding"),
    ("p.txt", b"zymosis\n\0\0\0\0", {}, "line 2: a NUL"),
    ("p.txt", "a", {"sheet": "A"}, "Drop --sheet"),
    ("p.txt", "a", {"delimiter": ";"}, "Drop --delimiter"),
    ("p.csv", "text\na", {"delimiter": "::"}, "not one character"),
    ("p.csv", "id^text\n1^zymosis", {}, "--delimiter"),
    ("p.csv", TWO_SHEETS, {}, "Rename it to .xlsx"),
    ("p.csv", delimited([{"messages": json.dumps(CHAT)[:-9] + PRIVATE}]), {}, "line 2: not valid JSON"),
    ("p.gz", gzip.compress(b"a"), {}, "format before .gz"),
    ("p.txt.gz", gzip.compress(PRIVATE.encode())[:-6], {}, "cut short"),
    ("p.xls", b"", {}, "^(?!.*Did you mean).*Save it as .xlsx"),
    ("p.xlsx", TWO_SHEETS[:900], {}, "damaged"),
    ("p.xlsx", TWO_SHEETS, {}, "'A', 'B'.*--sheet"),
    ("p.xlsx", TWO_SHEETS, {"sheet": "C"}, "no sheet 'C'"),
    ("p.xlsx", workbook(A=[["id", "body"], [1, PRIVATE]]), {}, "'id', 'body'.*--column"),
    ("p.xlsx", workbook(A=[["text"], [], ["=zymosis"]]), {}, "sheet 'A', row 3: .*formula"),
    ("p.xlsx", workbook(A=[["text"], ["#NAME?"]]), {}, "row 2: .*error"),
    ("p.parquet", parquet([{"text": PRIVATE}])[:-9], {}, "not Parquet"),
    ("p.parquet", parquet([{"id": 1, "text": t} for t in (PRIVATE, None)], row_group_size=1), {}, "row 2: .*missing"),
    ("p.json", '[\n"a",\n"zymosis" "b"]', {}, "line 3: not valid JSON"),
    ("p.json", '"a"\n"zymosis', {}, "line 2: not valid JSON"),
    ("p.json", [PRIVATE, 7], {}, "item 2: a JSON int"),
    ("p.json", {"old": [PRIVATE], "new": ["b"]}, {}, "'old', 'new'.*--column"),
    ("p.json", {"message": "ok", "data": [{"text": PRIVATE}]}, {}, "'message', 'data'.*--column"),
    ("p.json", {"text": [PRIVATE], "secrets": [["zymosis"]]}, {}, r"--column 'text\[\]'"),
    ("p.txt", "zymosis".encode("utf-8-sig") + b"\xe9", {}, "not utf-8, so"),
    ("p.json", {"messages": [{"role": "client", "content": PRIVATE}]}, {"roles": "user"}, "no text has the role user"),
    ("p.json", {"messages": [*CHAT, {"content": PRIVATE}]}, {}, "message 5 has no role"),
    ("p.json", {"messages": [{"role": "user", "body": PRIVATE}]}, {}, "message 1 has no readable content"),
    ("p.json", {"messages": CHAT, "secrets": [{"start": 0, "end": 1}]}, {}, "which turn"),
    ("p.jsonl", {"body": {"a": PRIVATE, "b": 1}}, {"column": "body.c"}, "line 1: .*'a', 'b'"),
    ("p.jsonl", '{"text": "a", "b": ' + "[" * 100 + "]" * 100 + "}", {}, "limit of 100 levels"),
    ("p.txt", "zymosis " * 130_000, {}, "line 1: .*limit of 1,000,000"),
]


@pytest.mark.parametrize(("name", "content", "options", "message"), FAULTS, ids=[fault[3] for fault in FAULTS])
def test_faults_are_named_without_quoting_the_prompt(read, name, content, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(name, content.replace("@", PRIVATE) if isinstance(content, str) else content, **options)
    assert "zymosis" not in str(caught.value)
    assert name in str(caught.value) or str(caught.value).startswith("--")


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("p.txt.gz", lambda text: gzip.compress(f"{text}\n".encode() * 200)),
        ("p.xlsx", lambda text: workbook(A=[["text"], *[[text]] * 200])),
        (
            "wide.xlsx",
            lambda text: patched(workbook(A=[["text"], ["a"]]), b"<sheetData>", b"<sheetData>" + b" " * 10**6),
        ),
        ("plain.parquet", lambda text: parquet([{"text": text}] * 200, use_dictionary=False, compression="zstd")),
        ("repeated.parquet", lambda text: parquet([{"text": text}] * 200)),
        ("nested.parquet", lambda text: parquet([{"messages": [{"role": "user", "content": text}] * 200}])),
    ],
)
def test_the_size_limit_holds_for_what_a_small_file_unpacks_to(read, monkeypatch, name, make):
    content = make("a" * 5000)
    assert len(content) < 100_000 and read(name, content)
    monkeypatch.setattr(limits, "BYTES", 100_000)
    with pytest.raises(InputError, match="over the limit of 100,000 bytes"):
        read(name, content)
