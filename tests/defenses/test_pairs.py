"""A file of pairs is read as `--data` is, and its rewrite's column is never a guess."""

import gzip
import json
import unicodedata

import pytest
from click.testing import CliRunner

from osnip_bench import InputError, NotApplicable, Turn
from osnip_bench.cli import main
from osnip_bench.data import limits
from osnip_bench.defenses.pairs import Pairs

PROMPT, SENT = "Réserve une table pour Anaïs Corbel, près de la fenêtre", "Réserve une table pour <NOM>, près"
CLEAN = f'prompt,sanitized\n"{PROMPT}","{SENT}"\n'


@pytest.fixture
def pairs(tmp_path):
    def loaded(content, name="p.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        defense = Pairs(file=tmp_path / name, **options)
        defense.setup(None)
        return defense

    return loaded


SAVED = {
    "clean": CLEAN,
    "hint": f"sep=;\nprompt;sanitized\n{PROMPT};{SENT}",
    "bars": f"Prompt | Sanitized\n{PROMPT}| {SENT}",
    "title": f"Export of May\n\n{CLEAN},\n",
    "cr": CLEAN.replace("\n", "\r"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "wide": CLEAN.encode("utf-16"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "packed": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_rewrite(pairs, form):
    assert pairs(SAVED[form]).rewrite(PROMPT, None) == SENT


def test_a_prompt_that_a_benchmark_cut_gets_its_rewrite_and_a_short_beginning_is_new_text(pairs):
    assert pairs(CLEAN).rewrite(PROMPT[:-5], None) == SENT
    with pytest.raises(NotApplicable):
        pairs(CLEAN).rewrite(PROMPT[:9], None)


@pytest.mark.parametrize("header", ["input,masked_input,output", "input,v2,output", "text,redacted,sanitized"])
def test_two_columns_that_could_be_the_rewrite_must_be_told_apart(pairs, header):
    with pytest.raises(InputError, match=r"several columns could be the rewrite.*sanitized="):
        pairs(f"{header}\na,b,c")
    assert pairs(f"{header}\na,b,c", sanitized=header.split(",")[1]).rewrite("a", None) == "b"


def test_the_columns_that_were_taken_are_named(pairs, caplog):
    pairs("id,Input,Output\n1,a,b")
    assert "the column 'Input', and what was sent is 'Output'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", "prompt,sanitized,sanitized\nCorbel,b,c", "Rename"),
        ("p.csv", "Corbel,Ray\nCorbel,b", "no column 'original'.*original="),
        ("p.csv", "prompt,Corbel\na,b", "no column 'sanitized'"),
        ("p.csv", b"prompt,sanitized\nCorbel\x81,b", "with encoding="),
        ("p.jsonl", '{"text": "Corbel", "sanitized": null}', "line 1: .*no text"),
        ("p.jsonl", '{"text": "a", "sanitized": "b"}\n{"text": "Corbel", "output": "c"}', "line 2: other columns"),
        ("p.csv", "prompt,sanitized\n" + "Corbel,b\n" * 200, "over the limit of 1,000 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_without_quoting_a_cell(pairs, monkeypatch, name, content, message):
    monkeypatch.setattr(limits, "BYTES", 1000)
    with pytest.raises(InputError, match=message) as caught:
        pairs(content, name)
    assert "Corbel" not in str(caught.value)


def request(said, argument):
    call = {"id": "c", "function": {"name": "book", "arguments": json.dumps({"who": argument})}}
    return {"messages": [{"role": "user", "content": said}, {"role": "assistant", "tool_calls": [call]}]}


def test_whole_requests_are_paired_text_by_text(pairs):
    rows = [{"original": request("Corbel", "Corbel"), "sanitized": request(sent, "Corbel")} for sent in ("<1>", "<2>")]
    defense = pairs("\n".join(map(json.dumps, rows)), "p.jsonl")
    sent = [defense.rewrite_turn("Corbel", None, Turn(position, "c", {})) for position in ("user", "tool-call")]
    assert sent == ["<1>\n<2>", "Corbel"]
    rows[0]["sanitized"]["messages"].append({"role": "user", "content": "Corbel"})
    with pytest.raises(InputError, match=r"line 1: .*the same messages"):
        pairs(json.dumps(rows[0]), "p.jsonl")


def test_pairs_of_the_users_turns_alone_offer_roles(tmp_path):
    (data := tmp_path / "chat.jsonl").write_text(json.dumps(request("Book for Corbel", "Corbel")))
    (file := tmp_path / "p.csv").write_text("prompt,sanitized\nBook for Corbel,Book for X")
    flags = ["run", "--defense", f"pairs:file={file}", "--attack", "read", "--data", str(data), "--out", str(tmp_path)]
    refused = CliRunner().invoke(main, flags)
    assert refused.exit_code == 2 and "--roles user" in " ".join(refused.output.split())
    assert CliRunner().invoke(main, [*flags, "--roles", "user"]).exit_code == 0
