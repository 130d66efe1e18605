"""Limits and baselines on what a sanitizer breaks, and limits by position."""

import json
import os
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from osnip_bench import TextDefense, over_limits, run
from osnip_bench.cli import main

NUMBER = re.compile(r"\d{3}-\d\d-\d{4}")


def switch(name, default):
    """A change that no option shows, as one in the user's own sanitizer."""
    return os.environ.get(f"HIDES_{name}", default)


class Hides(TextDefense):
    """Puts a placeholder for each number, but in the position `spare`, and restores it."""

    uses_model = False
    aim = "secrets"
    spare: str = ""
    word: str = "nothing"
    back: str = "lenient"
    how: str = "placeholder"

    def rewrite(self, text, key):
        return self._hidden(text, {})

    def rewrite_turn(self, text, key, turn):
        return text if turn.position == switch("spare", self.spare) else self._hidden(text, turn.state)

    def _hidden(self, text, names):
        def stand_in(found):
            if self.how == "add":
                return re.sub(r"\d", lambda digit: str((int(digit[0]) + 5) % 10), found[0])
            if self.how == "ending":
                return f"***{found[0][3:]}"
            return names.setdefault(found[0], f"<ID_{len(names)}>")

        return NUMBER.sub(stand_in, text).replace(switch("word", self.word), "<THING>")

    def finish(self, answer, request):
        back = switch("back", self.back)
        for value, name in request.turn.state.items() if back != "none" else ():
            answer = re.sub(name if back == "exact" else f"(?i)<?{name[1:-1]}>?", value, answer)
        return answer


def defense(options=""):
    return f"--defense={__file__}:Hides{options and ':'}{options}"


def conversation(row):
    number = f"{100 + 37 * row}-31-{6048 + 171 * row}"
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": json.dumps({"pin": number})}}
    messages = [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": f"Please find parcel {number} now"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    return {"id": f"c{row}", "messages": messages, "secrets": [{"text": number, "type": "pin"}]}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = {"id": "clean", "messages": [{"role": "user", "content": "Please explain rainbows"}]}
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, [*map(conversation, range(12)), clean])))
    return "chats.jsonl"


@pytest.fixture
def cli(data):
    def cli(*flags, command="run"):
        found = CliRunner().invoke(main, [command, *flags, f"--data={data}", "--id-column=id", "--secrets=none"])
        return found.exit_code, " ".join(found.output.split())

    return cli


def test_limits_add_the_benchmark_and_pass_with_no_attack_and_no_model(cli, tmp_path):
    code, output = cli(defense(), "--min=restored=1,consistent=1,valid=1", "--max=removed=0,touched=0", "--junit=j.xml")
    assert code == 0 and "restored of 100.0% (24 of 24) on 13 samples" in output
    cases = [case.get("name").rpartition(": ")[2] for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")]
    assert cases == ["removed ≤ 0", "touched ≤ 0", "restored ≥ 1", "consistent ≥ 1", "valid ≥ 1"]
    records = [json.loads(path.read_text()) for path in tmp_path.glob("results/runs/*.json")]
    assert {(record["labels"]["task"], record["spec"]["model"]["name"]) for record in records} == {
        ("breaks", "no model")
    }


def test_each_defense_is_judged(cli):
    flags = defense(), defense("back=exact"), defense("word=rainbows"), "--min=restored=1", "--max=touched=0"
    code, output = cli(*flags)
    assert code == 1 and output.count("Failed:") == 2
    assert "restored is 0.0% (0 of 24), under the limit of 100%. Back by form: brackets 0 of 24, case 0 of 24" in output
    assert "word=rainbows: touched is 100.0% (1 of 1), over the limit of 0%. See id clean." in output


@pytest.mark.parametrize(
    ("options", "limit", "code", "said"),
    [
        ("", "--min=restored=0.5", 0, "Passed"),
        ("", "--min=restored=0.95", 1, "but its interval reaches"),
        ("", "--max=removed=0.01", 1, "or --max removed=0 to ask"),
        ("word=parcel", "--max=removed=0.05", 1, "over the limit of 5%"),
        ("back=exact", "--min=restored/as-sent=1", 0, "Passed"),
        ("", "--min=restored/streamed=1", 1, "not tried in that form"),
        ("spare=user", "--min=consistent=1", 1, "consistent is 0.0% (0 of 12)"),
        ("", "--min=removed=0.5", 2, "a higher rate is worse. Write --max removed=0.05"),
        ("", "--max=restored=0.5", 2, "a higher rate is better. Write --min restored=1"),
        ("", "--min=breaks/removed=0.5", 2, "Give removed or touched to --max"),
        ("", "--max=removed/person=0", 2, "Limit removed as a whole"),
        ("", "--min=restord=1", 2, "restored"),
        ("", "--max=remove=0", 2, "removed"),
    ],
)
def test_a_limit_passes_only_on_evidence(cli, options, limit, code, said):
    found, output = cli(defense(options), limit)
    assert found == code and said in output, output


def test_a_rate_that_is_undefined_or_not_applicable_never_passes(data, tiny_model):
    records = run(["none", "gaussian"], benchmark="breaks", data=data, model=tiny_model, out=None)
    assert "gaussian: removed was not measured. It reads the text" in over_limits(records, {"removed": 0})[0]
    assert over_limits(records[:1], {}, {"restored": 1}) == ["none: restored is undefined, as it hid no marked secret."]


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        ({}, {"word": "rainbows"}, ["removed", "touched"]),
        ({}, {"spare": "user"}, ["consistent"]),
        ({"back": "exact"}, {"back": "none"}, ["restored/as-sent", "restored/tool-call"]),
    ],
)
def test_a_check_fails_when_any_rate_gets_worse(cli, monkeypatch, before, after, worse):
    for name, value in before.items():
        monkeypatch.setenv(f"HIDES_{name}", value)
    assert cli("base.json", "--update", defense(), "--benchmark=breaks", command="check")[0] == 0
    assert CliRunner().invoke(main, ["check", "base.json"]).exit_code == 0
    for name, value in after.items():
        monkeypatch.setenv(f"HIDES_{name}", value)
    checked = CliRunner().invoke(main, ["check", "base.json", "--only-worse"])
    assert checked.exit_code == 1 and re.findall(r"([a-z/-]+) +WORSE", checked.output) == worse


@pytest.fixture
def attacked(data):
    def attacked(**options):
        settings = {"data": data, "id_column": "id", "secrets": "none", "out": None}
        return run(Hides(**options), "auto:thorough=true", **settings)

    return attacked


def test_a_limit_by_position_names_the_conversation_the_turn_and_the_position(attacked):
    records = attacked(spare="tool-call")
    for name in ("secret/tool-call", "secret/@tool-call", "secret", "secret/pin"):
        (fault,) = over_limits(records, {name: 0})
        assert "Out: pin (id c0, line 1, turn 3, tool-call); pin (id c1," in fault and ", user)" not in fault
    assert over_limits(records, {"secret/user": 0}) == []
    (fault,) = over_limits(records, {"secret/system": 0})
    assert fault.endswith("no secret stands in the position system. These positions hold some: user, tool-call.")
    assert "Did you mean 'tool-call'" in over_limits(records, {"secret/toolcall": 0})[0]


def test_the_swap_test_counts_towards_a_position(attacked):
    (fault,) = over_limits(attacked(how="add"), {"secret/tool-call": 0})
    assert "exposed/tool-call is 100.0% in the swap test" in fault


def test_parts_of_a_type_or_a_position_may_be_let_out(attacked):
    records = attacked(how="ending")
    assert "exposed/user is 100.0%" in over_limits(records, {"secret/user": 0})[0]
    assert over_limits(records, {"secret/user": 0, "exposed/user": 1}) == []
    assert over_limits(records, {"secret/user": 0, "exposed/pin": 1}) == []
    assert over_limits(records, {"secret": 0, "exposed/pin": 1}) == []
    assert "exposed is 100.0%" in over_limits(records, {"secret": 0, "exposed/user": 1})[0]


def test_a_baseline_lists_no_position_as_a_type_and_names_where_a_secret_got_out(cli, tmp_path, monkeypatch):
    assert cli("base.json", "--update", defense(), "--attack=read", command="check")[0] == 0
    monkeypatch.setenv("HIDES_spare", "tool-call")
    checked = CliRunner().invoke(main, ["check", "base.json"])
    output = " ".join(checked.output.split())
    assert checked.exit_code == 1 and "Newly out: pin (id c0, line 1, turn 3, tool-call), pin (id c1," in output
    assert CliRunner().invoke(main, ["check", "base.json", "--update"]).exit_code == 0
    assert "1/1/pin" in (written := (tmp_path / "base.json").read_text()) and "/@" not in written
