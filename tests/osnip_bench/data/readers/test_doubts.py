"""What the readers leave out becomes a flag of the prompts, and `by` reads a column of categories."""

import json
import pickle

import openpyxl
import pytest

from osnip_bench import load_prompts
from osnip_bench._internal.errors import InputError
from osnip_bench._internal.settings import Settings
from osnip_bench.runner.context import Texts

TEXT = "Ask Mira Holt about locker 7305."
USER = {"role": "user", "content": TEXT}
USERS = {"roles": "user"}
ALL = {"roles": "user,system,tool,assistant"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": '{"who": "Mira Holt"}'}}]}


@pytest.fixture
def load(tmp_path):
    def loaded(rows, name="p.jsonl", **options):
        (tmp_path / name).write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
        return load_prompts(tmp_path / name, **options)

    return loaded


def chat(*messages, **fields):
    return {"messages": list(messages), **fields}


def with_part(part):
    return chat({"role": "user", "content": [{"type": "text", "text": TEXT}, part]})


@pytest.mark.parametrize(
    ("name", "row", "options"),
    [
        ("unread-marks", {"text": TEXT, "gold": [{"start": "4", "end": "13"}]}, {}),
        ("unread-marks", {"text": TEXT, "meta": {"pii": ["Mira Holt"]}}, {}),
        ("unread-marks", {"text": TEXT, "spans": [{"text": "Mira Holt"}]}, {}),
        ("unread-marks", {"text": TEXT, "spans": [{"offset": 4, "length": 9}]}, {}),
        ("unread-marks", {"text": TEXT, "entities": ["Mira Holt"]}, {}),
        ("unread-marks", {"text": TEXT, "sensitive": "Ms Holt, 7305"}, {}),
        ("unread-marks", {"text": TEXT, "secrets": [[5, 14]]}, {}),
        ("unread-marks", chat(USER | {"private": ["Mira Holt"]}), {}),
        ("unread-marks", chat(USER, sensitive="Mira Holt"), {}),
        ("unread-marks", with_part({"type": "text", "text": "Mira", "secrets": ["Mira"]}), {}),
        ("absent-marks", {"text": TEXT, "pii": ["Mira Holt", "Mira's locker"]}, {}),
        ("absent-marks", chat(USER, pii=["Mira's locker"]), {}),
        ("unread-marks", chat({"role": "system", "content": "Mira"}, USER | {"content": "Hi"}, pii=["Mira"]), USERS),
        ("unread-text", chat(USER | {"attachments": [{"file_name": "Mira.png"}]}), USERS),
        ("unread-text", with_part({"type": "image_url", "image_url": {"url": "Mira.png"}}), {"roles": "user"}),
        ("unread-text", with_part({"type": "document", "source": {"data": "Mira"}}), ALL),
        ("unread-text", with_part({"inline_data": {"data": "Mira"}}), {}),
        ("unread-text", {"prompt": TEXT, "system": "Serve Mira"}, {}),
        ("mixed-roles", {"role": "assistant", "content": TEXT}, {}),
        ("mixed-roles", {"speaker": "Bot", "text": TEXT}, {}),
    ],
)
def test_what_is_not_read_is_a_flag_that_quotes_nothing(load, caplog, name, row, options):
    (flag,) = load([row, json.loads(json.dumps(row).replace("Ask", "Beg").replace("Hi", "Ho"))], **options).flags
    assert flag.name == name and ": 2 (first: line 1). " in flag.message
    assert "Mira" not in flag.message and "7305" not in flag.message
    (warning,) = caplog.messages
    assert flag.message in warning


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"text": TEXT, "secrets": ["7305"], "pii_count": 7, "role": "nurse", "label": "Ask", "id": 7305}, {}),
        ({"text": TEXT, "role": "user"}, {}),
        ({"text": TEXT, "secrets": [{"start": 4, "end": 7, "text": "Mir"}]}, {}),
        ({"text": TEXT, "secrets": ["7305"], "pii": ["Mira Holt"]}, {"secrets_column": "pii"}),
        ({"prompt": TEXT, "system": "Linux"}, {"column": "prompt"}),
        (chat({"role": "system", "content": ""}, USER), {}),
        (chat({"role": "system", "content": "Serve Mira"}, USER, CALL, pii=["Mira"]), USERS),
        (chat(USER, {"role": "tool", "content": {"pin": 7, "private": ["a"]}}), ALL),
    ],
)
def test_what_is_read_whole_or_narrowed_by_a_flag_is_no_doubt(load, row, options):
    assert load([row], **options).flags == []


def test_a_mark_in_a_message_that_was_left_out_is_a_doubt_until_its_role_is_read(load):
    rows = [chat({"role": "system", "content": "Serve Bo", "secrets": ["Bo"]}, USER)]
    assert "--roles leaves out: 1" in load(rows, **USERS).flags[0].message
    mended = load(rows, roles="user,system")
    assert not mended.flags and [len(prompt.secrets) for prompt in mended.prompts] == [1, 0]


@pytest.mark.parametrize(("present", "names"), [(9, []), (8, ["absent-marks"])])
def test_an_absent_value_is_kept_and_over_a_tenth_are_a_doubt(load, present, names):
    rows = [{"text": f"{TEXT} {number}", "pii": ["7305"]} for number in range(present)]
    prompts = load([*rows, {"text": "Hi", "pii": [{"text": "Bo Lind", "type": "name"}]}])
    assert [flag.name for flag in prompts.flags] == names
    assert [prompt.unplaced for prompt in prompts.prompts] == [()] * present + [(("Bo Lind", "name"),)]
    assert prompts.description["content"] != load([*rows, {"text": "Hi"}]).description["content"]


def test_lines_above_the_header_are_a_doubt(load):
    assert [flag.name for flag in load("Ask Mira\nquestion\nAsk Bo\n", "p.csv").flags] == ["unread-text"]


@pytest.mark.parametrize("state", ["visible", "hidden"])
def test_other_sheets_and_cells_beyond_the_header_are_doubts(tmp_path, state):
    book = openpyxl.Workbook()
    for sheet, header in ((book.active, "text"), (book.create_sheet(), "body")):
        sheet.append([header])
        sheet.append([TEXT])
    book.worksheets[1].sheet_state = state
    book.save(path := tmp_path / "p.xlsx")
    assert not load_prompts(path, sheet="Sheet").flags
    book.active["C2"] = book.active["B3"] = TEXT
    book.save(path)
    (flag,) = load_prompts(path).flags
    assert "Sheets, hidden or not, that are not read: 1 (first: sheet 2)" in flag.message
    assert "not read: 2 (first: row 2)" in flag.message


def test_a_run_logs_no_flag_and_every_sample_keeps_what_was_found(load, tmp_path, caplog):
    load([{"text": f"{TEXT} {number}", "pii": ["Lind"], "lang": "en"} for number in range(4)])
    caplog.clear()
    whole = Texts(Settings(data=tmp_path / "p.jsonl", by="lang", secrets="auto")).prompt_set
    assert not caplog.messages
    for prompts in (whole.sample(2, 1), pickle.loads(pickle.dumps(whole))):
        assert [flag.name for flag in prompts.flags] == ["absent-marks"]
        assert all((p.unplaced, p.fields) == ((("Lind", "secret"),), {"lang": "en"}) for p in prompts.prompts)


def test_by_fills_the_fields_and_is_in_no_description(load):
    rows = [chat(USER, USER, meta={"lang": "de"}), chat(CALL, meta={"lang": 3.0}), chat(USER | {"content": "Hi"})]
    prompts = load(rows, by="meta.lang")
    assert [prompt.fields["meta.lang"] for prompt in prompts.prompts] == ["de", "de", "3", "(empty)"]
    assert prompts.description == load(rows).description
    assert load("Lang,text\nde,a\n", "p.csv", by="lang").prompts[0].fields == {"lang": "de"}
    assert {"language": "en"} in [prompt.fields for prompt in load_prompts(by="language").prompts]


@pytest.mark.parametrize(
    ("by", "options", "message"),
    [
        ("tongue", {}, "no column 'tongue'.*'lang'"),
        ("text", {}, "the prompts' own cannot"),
        ("copy", {}, "is the prompt"),
        ("pii", {}, "marks the secrets"),
        ("who", {"secrets_column": "who"}, "marks the secrets"),
        ("note", {}, "12 different values in 12 rows"),
        ("tags", {}, "neither a number nor"),
    ],
)
def test_by_refuses_a_column_that_records_must_not_hold(load, by, options, message):
    row = {"text": TEXT, "copy": TEXT, "pii": "Mira", "who": "Mira", "lang": "en", "tags": ["a"]}
    with pytest.raises(InputError, match=message) as caught:
        load([row | {"note": f"Mira {number}"} for number in range(12)], by=by, **options)
    assert "Mira" not in str(caught.value)


@pytest.mark.parametrize("data", ["builtin", "alpaca"])
def test_by_names_the_columns_that_built_in_data_has(data):
    with pytest.raises(InputError, match=r"has no column 'tongue'.*(language|source)"):
        load_prompts(data, by="tongue")
