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
        ("predictions", [{"result": [{"value": {"start": 4, "end": 13}}]}]),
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
    with pytest.raises(InputError, match="--secrets-column describes a file"):
        load_prompts("builtin", **options)


def test_a_listed_value_that_is_not_in_the_prompt_is_counted(write, caplog):
    assert marks(write({"text": TEXT, "pii_units": "12b||ms holt"})) == UNTYPED[1:]
    assert "Of 2 listed values, those that are not in their prompts: 1 " in caplog.text


def test_offsets_count_crlf(write, caplog):
    text = "Dear all:\r\n\r\nMira Holt is away."
    assert marks(write({"text": text, "secrets": [[13, 22, "NAME"]]})) == NAME
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [("🙂🙂 Mira Holt is away", 5, 14), ("Grüß Mira Holt heute", 7, 16), (TEXT, 4, 12), (TEXT, 5, 14)],
)
def test_a_mark_that_cuts_a_word_is_a_doubt(write, caplog, text, start, end):
    marks(write({"text": text, "secrets": [[start, end]]}), encoding="utf-8")
    (warning,) = caplog.messages
    assert "[unread-marks]: Marks that cut a word" in warning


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


BOTH = [*NAME, ("FLAT", "12B")]
SPANS = [{"start": 4, "end": 13, "labels": ["NAME"]}, {"start": 25, "end": 28, "labels": ["FLAT"]}]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"secrets": ["12B"], "pii": ["Mira Holt"]}, UNTYPED),
        ({"pii": [{"text": "Mira Holt", "type": "NAME"}], "spans": [[25, 28, "FLAT"]]}, BOTH),
        ({"secret": 12}, [("secret", "12")]),
        ({"secrets": [12.0, None]}, [("secret", "12")]),
        ({"annotations": [{"id": "a", "start": "4", "end": "13", "TYPE": "NAME"}]}, NAME),
        ({"spans": {"NAME: Mira Holt": [[4, 13]], "FLAT": [[25, 28]]}}, BOTH),
        ({"pii": {"NAME": ["Mira Holt"], "FLAT": "12B"}}, BOTH),
        ({"annotations": [{"id": 2, "result": [{"type": "labels", "value": span} for span in SPANS]}]}, BOTH),
        ({"annotations": {"first": {"mentions": SPANS[:1]}, "second": {"mentions": SPANS}}}, BOTH),
        ({"entities": str([{"entity": "Mira Holt", "types": ["NAME"]}])}, NAME),
        ({"entities": str([(4, 13, "NAME")])}, NAME),
        ({"entities": [{"entity": "NAME", "start": 4, "end": 13, "score": 0.9}]}, NAME),
        ({"spans": [{"start": 4, "end": 13, "text": "MIRA holt", "label": "NAME"}]}, NAME),
        ({"secrets": "NA"}, []),
        ({"pii": {"NAME": []}}, []),
        ({"secrets": float("nan")}, []),
    ],
)
def test_every_field_of_marks_is_read_and_joined(write, caplog, fields, expected):
    assert marks(write({"text": TEXT, **fields})) == expected
    assert not caplog.messages


def test_a_value_may_begin_with_a_bracket_or_differ_in_the_form_of_its_accents(write):
    found = marks(write({"text": "Sign as [Elm Court] for Bo", "pii_units": "[elm court]||bo"}))
    assert found == [("secret", "[Elm Court]"), ("secret", "Bo")]
    assert marks(write({"text": "Ask Bo\xa0O’Dea", "secrets": ["Bo O'Dea"]})) == [("secret", "Bo\xa0O’Dea")]
    for mark in ("Renée", {"start": 9, "end": 14, "text": "Renée"}):
        assert marks(write({"text": "Cafe\u0301 for Rene\u0301e", "secrets": [mark]})) == [("secret", "Rene\u0301e")]


@pytest.mark.parametrize(
    "fields",
    [
        {"secrets": [[4, 13, "Mira Holt"]]},
        {"secrets": [[4, 13, "mira holt"]]},
        {"spans": {"Mira Holt": [[4, 13]]}},
        {"spans": [{"start": 4, "end": 13, "label": "MIRA_HOLT"}]},
        {"pii": [{"text": "Mira Holt", "type": "name of Mira Holt"}]},
    ],
)
def test_a_secrets_text_is_never_its_type(write, fields):
    assert marks(write({"text": TEXT, **fields})) == UNTYPED[:1]


def test_a_type_may_be_a_word_of_the_prompt(write):
    assert marks(write({"text": TEXT, "secrets": [[25, 28, "flat"]]})) == [("flat", "12B")]


@pytest.mark.parametrize(
    "fields",
    [
        {"secrets": [[4, 12, "Mira Holt"]]},
        {"secrets": True},
        {"pii": ["Mira Holt", True]},
        {"pii": '["Mira Holt'},
        {"pii": [{"type": "NAME", "start": 4}]},
        {"spans": [[4, 13], {"from": 25, "to": 28}]},
        {"spans": [{"start": "four", "end": 13}]},
        {"spans": [[25, 28], [4, 13, "NAME", "Mira Holt"]]},
    ],
)
def test_a_mark_that_cannot_be_understood_stops_the_run(write, fields):
    with pytest.raises(InputError, match="secret") as caught:
        read_prompts(write({"text": TEXT, **fields}))
    assert "Mira" not in str(caught.value)


def test_the_flag_takes_a_path_with_lists_or_several_fields(write):
    path = write({"text": TEXT, "gold": [{"who": "Mira Holt", "by": "Ask"}], "more": ["12B"]})
    assert marks(path, secrets_column="gold[].who") == UNTYPED[:1]
    assert marks(path, secrets_column="[gold[].who, more]") == UNTYPED
    with pytest.raises(InputError, match="no prompt has the field"):
        read_prompts(path, secrets_column="gold[].whom")
