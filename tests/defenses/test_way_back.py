"""What `command` and `http` are told of a conversation, and how they put values back into an answer."""

import json
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from round_trips import chat, round_trip

from osnip_bench import InputError, Key, PluginError, Request, Rewrite, run
from osnip_bench.defenses import command
from osnip_bench.defenses._shared.dialogue import Dialogue
from osnip_bench.serving.text_wire import TextWire
from osnip_bench.testing import check_defense

PYTHON = f"{shlex.quote(sys.executable)} -S"
MINE = f"{PYTHON} {shlex.quote(str(Path(__file__).parents[2] / 'examples/mine.py'))}"


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Start a program, or one that answers each `request` with the value of an expression, and give its wire."""
    monkeypatch.chdir(tmp_path)

    def start(reply=None, **options):
        Path("program.py").write_text(
            "import json, sys\nfor line in sys.stdin:\n    print(line, end='', file=open('lines', 'a'), flush=True)\n"
            f"    request = json.loads(line); text = request['text']\n    print(json.dumps({reply}))"
        )
        defense = command.Command(run=f"{PYTHON} program.py" if reply else MINE, **options)
        defense.setup(SimpleNamespace(shared=lambda _, start: programs.enter_context(start())))
        return TextWire(defense, None)

    with ExitStack() as programs:
        yield start


def lines():
    return [json.loads(line) for line in Path("lines").read_text().splitlines()]


def test_a_program_that_echoes_is_told_of_conversations_alone_and_never_asked_to_restore(started):
    wire = started("request")
    assert round_trip(wire, "Plain") == ("Plain", "Plain")
    assert round_trip(wire, chat("Rules", "Hi", roles=("system", "user"))) == ("Rules | Hi", "Rules | Hi")
    plain, first, second = lines()
    assert plain == {"text": "Plain"}
    assert first == {"text": "Rules", "position": "system", "conversation": second["conversation"]}
    assert (second["text"], second["position"]) == ("Hi", "user")


def test_a_conversation_that_is_sent_again_has_a_new_id(started):
    """Or a sanitizer could hide in the first turn what it learnt from the last."""
    wire, asked = started("request"), chat("Hi")
    for _ in range(2):
        round_trip(wire, asked)
    assert len({line["conversation"] for line in lines()}) == 2


def test_turns_never_wait_for_a_surplus_line_and_one_still_fails_the_program(started, monkeypatch):
    waits, require_silence = [], command.Program.require_silence
    monkeypatch.setattr(
        command.Program, "require_silence", lambda self, seconds: waits.append(seconds) or require_silence(self, 0)
    )
    wire = started("request if text != 'last' else print(line, end='') or request")
    round_trip(wire, chat("one", "two", "last"))
    assert waits == [0] * 3
    with pytest.raises(PluginError, match="more lines"), wire.defense.program:
        pass


def test_the_example_keeps_its_stand_ins_and_restores_them(started):
    wire = started()
    texts = ["Card 4539 1488", "Mail a@example.org?", "Yes, not <ID_1>, and 4539 1488", " "]
    sent = "Card <ID_1> | Mail <ID_2>? | Yes, not <ID_3>, and <ID_1> |  "
    assert round_trip(wire, chat(*texts)) == (sent, " | ".join(texts))
    assert round_trip(wire, chat("b@example.org"), "<ID_1> <ID_2>")[1] == "b@example.org <ID_2>"


def test_plain_prompts_are_restored_each_by_its_own_state_in_any_order(started):
    wire = started()
    rewrites = wire.sent(["PIN 11111", "PIN 22222"], 0)
    wire.defense.forget()
    answers = [wire.finish("It is <ID_1>.", Request("", rewrite, 8)) for rewrite in rewrites]
    assert answers == ["It is 11111.", "It is 22222."]
    assert wire.finish("<ID_1>", Request("", Rewrite("unknown", "<ID_1>"), 8)) == "<ID_1>"


def test_the_example_keeps_the_contract(tiny_model):
    check_defense(command.Command(run=MINE), tiny_model, uses_key=False)


def test_lookup_sees_the_way_back_and_no_attack_does(tmp_path, tiny_model, monkeypatch):
    from osnip_bench.serving.server import Server

    (data := tmp_path / "prompts.jsonl").write_text(json.dumps({"text": "My code is 47110", "secrets": ["47110"]}))
    monkeypatch.setattr(Server, "answer", lambda self, messages, *_: ["It is <ID_1>"] * len(messages))
    records = run(command.Command(run=MINE), "read", "lookup", model=tiny_model, data=str(data), out=None)
    read, lookup = (record for record in records if record.labels.defense == "command")
    assert (read.value("secret"), lookup.value("lookup"), lookup.value("lookup/raw")) == (0, 1, 0)


SWAP = "text.replace('Ann Lee', 'Bo').replace('Eve', 'Bo Ek').replace('Ida', 'Eve')"


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ("'stand_ins': {'Bo': 'Ann Lee', 'Bo Ek': 'Eve', 'Eve': 'Ida'}", {}),
        (
            "'found': [dict(new='Bo', old='Ann Lee'), dict(new='Bo Ek', old='Eve'), dict(new='Eve', old='Ida')]",
            {"stand_ins": "found[].[new, old]"},
        ),
    ],
)
def test_a_map_is_applied_to_whole_words_in_one_pass(started, fields, options):
    wire = started(f"{{'text': {SWAP}, {fields}}}", **options)
    answer = "Bo Ek, Eve, Bo's Bonn, TurBo, bo, 是Bo的"
    restored = "Eve, Ida, Ann Lee's Bonn, TurBo, bo, 是Ann Lee的"
    assert round_trip(wire, chat("Ann Lee called", "Eve too", "And Ida"), answer)[1] == restored
    assert round_trip(wire, "Ann Lee called", answer)[1] == "Ann Lee Ek, Eve, Ann Lee's Bonn, TurBo, bo, 是Ann Lee的"


@pytest.mark.parametrize(
    "pair",
    [("is", "Ann"), ("Z", "Ann"), ("<N>", "Eve"), ("<N>", "Ann is 41"), ("", "Ann")],
    ids=["a word of the prompt", "never sent", "another prompt's value", "the whole prompt", "empty"],
)
def test_a_map_gains_nothing_by_what_the_rewrite_did_not_do(pair):
    (dialogue := Dialogue(False)).note("Ann is 41", "<N> is <AGE>", [pair, ("<AGE>", "41")])
    assert dialogue.restored("Z is <N>, <AGE>") == "Z is <N>, 41"


@pytest.mark.parametrize("field", ["'text'", "{'<N>': 7}", "[['<N>']]"])
def test_a_map_of_another_shape_is_an_error(started, field):
    with pytest.raises(PluginError, match="no map of texts in 'stand_ins'"):
        started(f"{{'text': text, 'stand_ins': {field}}}").defense.rewrite("Ann", Key.derive(0))


def test_the_place_of_the_map_is_checked():
    with pytest.raises(InputError, match="no JMESPath"):
        command.Command(run="unused", stand_ins="a[")


@pytest.mark.parametrize(
    ("restoring", "message"),
    [
        ("{'text': text, 'error': 'expired'}", "in the field 'error'"),
        ("{}", "no text in the field 'text'"),
        ("{'text': ''}", "no stand-ins"),
        ("{'text': request['restore']}", "no stand-ins"),
        ("{'text': text + ' ' + request['restore']}", "no stand-ins"),
        ("sys.exit(3)", "exited with code 3"),
    ],
)
def test_a_restore_that_fails_or_writes_its_own_answer_is_an_error(started, restoring, message):
    wire = started(f"{restoring} if 'restore' in request else {{'text': 'Hi <N>', 'restore': text}}")
    with pytest.raises(PluginError, match=message):
        round_trip(wire, "Hi Ann", "<N> wrote to us today")


@pytest.mark.parametrize(
    ("answer", "restored", "is_allowed"),
    [
        ("Dear <NAME_1> Lee , we know", "Dear Ann Lee Lee , we know", True),
        ("So it is name 1 or <NAME_1>0, we are sure", "So it is Ann Lee or Ann Lee0, we are  sure\n", True),
        ("to be or <NAME_1> not to be", "to be or Ann to be Lee not to be", True),
        ("a b <NAME_1> c d e f <NAME_1> g h", "a b Ann c d e f Ann g h", True),
        ("a b <NAME_1> c d e f <NAME_1> g h", "a b Ann c d Ann e f Ann g h", False),
        ("a b <NAME_1> c d", "Ann a b Ann c d", False),
        ("a b <NAME_1> c d", "a b Ann c d Ann", False),
        ("I cannot say", "I cannot say Ann", False),
    ],
)
def test_only_stand_ins_may_change(answer, restored, is_allowed):
    (dialogue := Dialogue(False)).note("I am Ann Lee", "I am <NAME_1>", [])
    assert dialogue.only_restores(answer, restored) == is_allowed


@pytest.mark.parametrize(
    ("reply", "finishes"),
    [
        ("{'text': text.replace('4821', '#')}", False),
        ("{'text': text.replace('4821', '<ID>'), 'stand_ins': {'<ID>': '4821'}}", True),
        ("{'text': text, 'restore': 1}", True),
    ],
)
def test_only_a_program_with_a_way_back_has_a_last_step(started, reply, finishes):
    """`kept` goes on standing for the usefulness of any other, and `--min kept` for its limit."""
    wire = started(reply)
    assert not wire.defense.finishes()
    round_trip(wire, "My PIN is 4821")
    assert wire.defense.finishes() == finishes
