import csv
import json

import pytest

from osnip_bench._internal.errors import InputError
from osnip_bench._internal.settings import Settings
from osnip_bench.data.prompt_sets import load_prompts
from osnip_bench.data.readers import read_prompts

TEXT = "Ask Mira Holt about flat 12B."
NAME = [("NAME", "Mira Holt")]
UNTYPED = [("secret", "Mira Holt"), ("secret", "12B")]


@pytest.fixture(params=[".jsonl", ".json", ".csv"])
def write(request, tmp_path):
    def written(row):
        path = tmp_path / f"p{request.param}"
        with path.open("w", encoding="utf-8", newline="") as stream:
            if request.param == ".csv":
                cells = [value if isinstance(value, str) else json.dumps(value) for value in row.values()]
                csv.writer(stream).writerows([list(row), cells])
            else:
                json.dump(row, stream)
        return path

    return written


def marks(path, **options):
    (prompt,) = read_prompts(path, **options)
    return [(secret.type, prompt.text[secret.start : secret.end]) for secret in prompt.secrets]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        (
            "spans",
            [{"entity_type": "NAME", "entity_value": "Mira Holt", "start_position": 4, "end_position": 13}],
            NAME,
        ),
        ("privacy_mask", [{"value": "Mira Holt", "start": 4, "end": 13, "label": "NAME", "label_index": 1}], NAME),
        ("Entities", [{"id": 3, "label": "NAME", "start_offset": 4, "end_offset": 13}], NAME),
        ("label", [{"start": 4, "end": 13, "text": "Mira Holt", "labels": ["NAME"]}], NAME),
        ("label", [[4, 13, "NAME"]], NAME),
        ("secrets", [[4, 13, "NAME"]], NAME),
        ("pii_units", "mira holt || 12b", UNTYPED),
        ("secret", ["MIRA HOLT", "12B"], UNTYPED),
        ("secret", "12B", UNTYPED[1:]),
        ("secret", True, []),
        ("label", "Ask", []),
        ("labels", [1, 0, 1], []),
        ("spans", [], []),
    ],
)
def test_other_tools_marks_are_read_and_other_fields_are_left(write, caplog, field, value, expected):
    assert marks(write({"full_text": TEXT, field: value})) == expected
    assert not caplog.messages


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("gold", [[4, 13, "NAME"]]),
        ("annotations", [{"result": [{"value": {"start": 4, "end": 13}}]}]),
        ("sensitive_terms", ["Mira Holt"]),
        ("my_pii", "mira holt||12b"),
        ("tags", ["O", "B-NAME", "I-NAME"]),
    ],
)
def test_a_field_that_looks_like_marks_is_named(write, caplog, field, value):
    assert marks(write({"text": TEXT, field: value})) == []
    (warning,) = caplog.messages
    assert f"'{field}' looks like" in warning
    assert "Mira" not in warning


@pytest.mark.parametrize("column", ["gold", "meta.gold"])
def test_the_flag_picks_the_field(write, caplog, column):
    gold = {"gold": [[4, 13, "NAME"]]}
    path = write({"text": TEXT, "secrets": ["12B"], **(gold if column == "gold" else {"meta": gold})})
    assert marks(path, secrets_column=column) == NAME
    assert "'secrets' looks like" in caplog.text
    options = Settings(secrets_column=column).file_options()
    assert load_prompts(path, **options).description["secrets_column"] == column
    with pytest.raises(InputError, match=r"no prompt has the field 'silver'.*--secrets-column"):
        read_prompts(path, secrets_column="silver")
    with pytest.raises(InputError, match="--secrets-column names a column of a file"):
        load_prompts("builtin", **options)


def test_a_listed_value_that_is_not_in_the_prompt_is_counted(write, caplog):
    assert marks(write({"text": TEXT, "pii_units": "12b||ms holt"})) == UNTYPED[1:]
    assert "Of 2 listed values, those that are not in their prompts: 1 " in caplog.text


def test_offsets_count_crlf(write, caplog):
    text = "Dear all:\r\n\r\nMira Holt is away."
    assert marks(write({"text": text, "secrets": [[13, 22, "NAME"]]})) == NAME
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "start", "end", "cause"),
    [
        ("🙂🙂 Mira Holt is away", 5, 14, "UTF-16"),
        ("Grüß Mira Holt heute", 7, 16, "bytes of UTF-8"),
        ("Hi:\n\nMira Holt is away", 7, 16, "as CRLF"),
        (TEXT, 4, 12, "the end is included"),
        (TEXT, 5, 14, "count from 1"),
    ],
)
def test_a_mark_that_cuts_a_word_gets_its_likely_cause(write, caplog, text, start, end, cause):
    marks(write({"text": text, "secrets": [[start, end]]}), encoding="utf-8")
    (warning,) = caplog.messages
    assert cause in warning


@pytest.mark.parametrize(("before", "start"), [("🙂🙂 ", 5), ("Grüß ", 7)])
def test_a_marks_text_settles_how_its_offsets_count(write, before, start):
    mark = {"start": start, "end": start + 9, "text": "Mira Holt", "type": "NAME"}
    assert marks(write({"text": before + "Mira Holt", "secrets": [mark]}), encoding="utf-8") == NAME


@pytest.mark.parametrize(
    ("text", "value", "starts"),
    [
        ("Вера и Веранда", "Вера", [0]),
        ("Ζωή, Ζωής", "Ζωή", [0]),
        ("Rene\u0301 and Rene", "Rene", [10]),
        ("राम और रामू", "राम", [0]),
        ("王伟，请找王伟吧", "王伟", [0, 5]),
        ("민수, 민수는", "민수", [0, 4]),
        ("Bo: 请找Bo吧", "bo", [0, 6]),
    ],
)
def test_whole_words_in_every_script(tmp_path, caplog, text, value, starts):
    (path := tmp_path / "p.jsonl").write_text(json.dumps({"text": text, "secrets": [value]}))
    assert [secret.start for secret in read_prompts(path)[0].secrets] == starts
    assert not caplog.messages


def test_the_builtin_prompts_get_no_warning(caplog):
    assert load_prompts("builtin").prompts
    assert not caplog.messages
