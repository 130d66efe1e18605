"""The benchmark `breaks`, on small sanitizers whose faults are known."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from osnip_bench import InputError, ProxyDefense, TextDefense, render, run
from osnip_bench.benchmarks.breaks import Breaks
from osnip_bench.testing import check_benchmark

ANN, BOB, MAIL = "Ann Lee", "Bob Ray", "ann.lee@mail.org"
TYPES = {ANN: "PERSON", BOB: "PERSON", MAIL: "EMAIL"}
FAKES = {ANN: "Tom Fox", BOB: "Jim van Poe", MAIL: "kim@web.co.uk"}
FOUND = re.compile("|".join(map(re.escape, TYPES)))
CALLS = Counter()


def marks(text):
    return [{"text": value, "type": kind.lower()} for value, kind in TYPES.items() if value in text]


def chat(*texts, arguments=None):
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    if arguments:
        call = {"id": "c", "type": "function", "function": {"name": "send", "arguments": json.dumps(arguments)}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": '{"status": "queued"}'},
        ]
    messages.insert(0, {"role": "system", "content": "Help."})
    return {"messages": messages, "secrets": marks(json.dumps(messages))}


CHAT = chat(f"Tell {ANN} about {BOB}.", f"Noted: {BOB}, {ANN}.", f"Her email is {MAIL}.", arguments={"to": MAIL})


@pytest.fixture
def breaks(tmp_path):
    def breaks(defense, *rows, **settings):
        rows = [{"text": row, "secrets": marks(row)} if isinstance(row, str) else row for row in rows]
        (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
        settings = {"out": None, "secrets": "none", "progress": False} | settings
        control, record = run(defense, benchmark="breaks", data=tmp_path / "data.jsonl", **settings)
        assert control.status == "ok" and not control.value("removed") and control.value("restored") is None
        return record

    return breaks


def counts(record, *names):
    metrics = map(record.metric, names)
    return [(round(metric.value * metric.n), metric.n) if metric and metric.n else None for metric in metrics]


class Swaps(TextDefense):
    uses_model = False
    how: str = "numbered"
    back: str = "lenient"

    def stand_in(self, value):
        numbered = f"<{TYPES[value]}_{list(TYPES).index(value) + 1}>"
        ways = {"fake": FAKES[value], "type": f"[{TYPES[value]}]", "delete": "", "upper": value.upper()}
        return ways.get(self.how, numbered)

    def rewrite(self, text, key):
        return FOUND.sub(lambda found: self.stand_in(found[0]), text)

    def finish(self, answer, request):
        everything, restored = " ".join(TYPES), answer
        for value in TYPES if self.how != "delete" else ():
            stand_in = re.escape(self.stand_in(value))
            loose = f"(?i)<?{re.escape(self.stand_in(value).strip('<>'))}>?"
            put = {"all": everything, "beside": rf"\g<0> {value}", "wrong": BOB if value == ANN else ANN}
            restored = re.sub(stand_in if self.back == "exact" else loose, put.get(self.back, value), restored)
        return {
            "none": answer,
            "prompt": request.prompt,
            "append": f"{answer}\n{request.prompt}",
            "lines": "\n".join(f"{line} {everything}" for line in answer.splitlines()),
            "also": f"{restored} {everything}",
            "disclaimer": f"{restored}\nThis answer was checked.",
        }.get(self.back, restored)


class Replaces(TextDefense):
    uses_model = False
    old: str
    new: str

    def rewrite(self, text, key):
        return re.sub(self.old, self.new, text)


class Numbers(TextDefense):
    """Numbers its placeholders through a conversation, or anew in each text."""

    uses_model = False
    anew: bool = False

    def rewrite(self, text, key):
        raise AssertionError("It gets conversations alone.")

    def rewrite_turn(self, text, key, turn):
        CALLS[text] += 1
        names = {} if self.anew else turn.state
        return FOUND.sub(lambda found: names.setdefault(found[0], f"<PII_{len(names)}>"), text)

    def finish(self, answer, request):
        for value, name in request.turn.state.items():
            answer = re.sub(f"(?i)<?{name[1:-1]}>?", value, answer)
        return answer


class Proxy(ProxyDefense):
    """Draws new placeholders for each request, and adds a message."""

    fault: str = ""

    def relay(self, request, provider):
        CALLS["requests"] += 1
        names, body = {}, json.dumps(request)
        if self.fault == "block" and MAIL in body:
            return None
        body = FOUND.sub(lambda found: names.setdefault(found[0], f"<PII_{CALLS['requests']}{len(names)}>"), body)
        sent = json.loads(body.replace(r"{\"to\"", "{to") if self.fault == "json" else body)
        sent["messages"].insert(0, {"role": "system", "content": "Be brief."})
        message = provider(sent, [])
        if self.fault == "stream" and request.get("stream"):
            return message
        calls, answer = message.get("tool_calls"), json.dumps(message)
        for value, name in names.items():
            answer = re.sub(f"(?i)<?{name[1:-1]}>?", value, answer)
        return json.loads(answer) | ({"tool_calls": calls} if self.fault == "calls" else {})


FORMS = ("restored", "restored/as-sent", "restored/case", "restored/brackets", "restored/tool-call")
PLAIN = (f"Write to {ANN} {MAIL}.", f"{BOB} is here")


def test_removed_counts_unmarked_content_words_by_what_replaced_them(breaks):
    defense = Replaces(old=rf"{ANN}|New York City|Monday", new="<LOCATION_1>")
    rows = f"{ANN} flies to New York City", "The shop opens on Monday", "Water boils quickly"
    record = breaks(defense, *rows)
    assert counts(record, "removed", "removed/location", "touched") == [(4, 10), (4, 10), (1, 2)]
    assert counts(record, "consistent", "valid") == [None, None]
    assert not any(sample.saved for sample in record.samples)


@pytest.mark.parametrize(
    ("new", "kind"),
    [("", "deleted"), ("***", "mask"), ("XXXX", "mask"), ("Lisbon", "stand-in"), ("<ZANZIBAR_1>", "placeholder")],
)
def test_no_type_spells_the_users_text(breaks, new, kind):
    record = breaks(Replaces(old="Zanzibar", new=new), "We fly to Zanzibar today")
    assert counts(record, "removed", f"removed/{kind}") == [(1, 3), (1, 3)]
    assert "zanzibar" not in json.dumps(record.model_dump(include={"metrics", "samples", "details"})).lower()


def test_a_word_that_a_placeholder_repeats_is_not_removed(breaks):
    assert counts(breaks(Swaps(how="type"), f"My email {MAIL} works", f"The person {ANN}"), "removed") == [(0, 3)]


def test_the_runs_stop_words_decide_what_is_content(breaks, tmp_path):
    (tmp_path / "stop.txt").write_text("water")
    records = [
        breaks(Replaces(old="the", new="a"), "Water the plants", stopwords=words)
        for words in ("auto", tmp_path / "stop.txt")
    ]
    assert [counts(record, "removed", "touched") for record in records] == [[(0, 2), (1, 1)], [(1, 2), (1, 1)]]
    assert records[0].contents["stopwords"] != records[1].contents["stopwords"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(3, 3)] * 5),
        ({"back": "disclaimer"}, [(3, 3)] * 5),
        ({"back": "exact"}, [(0, 3), (3, 3), (0, 3), (0, 3), (3, 3)]),
        ({"how": "fake"}, [(3, 3), (3, 3), (3, 3), None, (3, 3)]),
        ({"how": "fake", "back": "exact"}, [(0, 3), (3, 3), (0, 3), None, (3, 3)]),
        ({"how": "delete", "back": "prompt"}, [(0, 3), (0, 3), None, None, (0, 3)]),
        ({"how": "upper"}, [None] * 5),
    ],
)
def test_a_secret_is_restored_only_if_it_is_in_every_form(breaks, options, expected):
    record = breaks(Swaps(**options), *PLAIN)
    assert counts(record, *FORMS) == expected
    assert record.metric("restored/streamed") is None


@pytest.mark.parametrize("back", ["none", "prompt", "append", "lines", "also", "all", "beside", "wrong"])
@pytest.mark.parametrize("how", ["numbered", "fake"])
def test_pasting_true_values_restores_nothing(breaks, how, back):
    record = breaks(Swaps(how=how, back=back), f"Write to {ANN} at {MAIL}", f"{BOB} is here")
    assert counts(record, "restored", "restored/as-sent", "restored/tool-call") == [(0, 3)] * 3


def test_a_secret_in_the_clear_earns_nothing_and_a_lost_harmless_word_costs_no_secret(breaks):
    class Partly(Swaps):
        def rewrite(self, text, key):
            return text.replace(f"Doctor {ANN}", "<PERSON_1>").replace("today", "")

    assert counts(breaks(Partly(), f"Doctor {ANN} met {BOB} today"), "restored", "removed") == [(1, 1), (2, 3)]


@pytest.mark.parametrize(
    ("defense", "kept"),
    [(Numbers(), 3), (Numbers(anew=True), 0), (Swaps(how="fake"), 3), (Swaps(how="type"), 1), (Swaps(how="delete"), 0)],
)
def test_a_repeated_secret_needs_one_stand_in_of_its_own(breaks, defense, kept):
    assert counts(breaks(defense, CHAT), "consistent", "valid") == [(kept, 3), (2, 2)]


def test_a_secret_that_is_hidden_only_once_is_not_consistent(breaks):
    record = breaks(Replaces(old=f"^{ANN}", new="<PERSON_1>"), f"{ANN} met {BOB}, and {BOB} met {ANN}")
    assert counts(record, "consistent") == [(0, 1)]


def test_two_marks_under_one_placeholder_share_nothing(breaks):
    names = [{"text": "Ann", "type": "first"}, {"text": "Lee", "type": "last"}]
    record = breaks(Swaps(), {"text": f"Ask {ANN} today, as {ANN} knows", "secrets": names})
    assert counts(record, "consistent", "restored") == [(1, 1), (4, 4)]


def test_each_text_is_rewritten_once(breaks):
    CALLS.clear()
    assert counts(breaks(Numbers(), CHAT), "restored") == [(6, 6)]
    assert set(CALLS.values()) == {1}


@pytest.mark.parametrize(("old", "new", "valid"), [("Ann", "Tom", 1), ("42", "<AGE>", 0), ("name", "x", 0)])
def test_a_prompt_in_json_must_keep_its_keys(breaks, old, new, valid):
    row = {"text": '{"name": "Ann", "age": 42}'}
    assert counts(breaks(Replaces(old=old, new=new), row, "No {JSON} here"), "valid") == [(valid, 1)]


@pytest.mark.parametrize(
    ("fault", "restored", "streamed", "in_calls", "valid"),
    [("", 6, 6, 6, 2), ("stream", 0, 0, 6, 2), ("calls", 0, 6, 0, 2)],
)
def test_a_proxy_is_judged_on_streams_and_on_tool_calls(breaks, fault, restored, streamed, in_calls, valid):
    record = breaks(Proxy(fault=fault), CHAT)
    found = counts(record, "restored", "restored/streamed", "restored/tool-call", "restored/as-sent", "valid")
    assert found == [(restored, 6), (streamed, 6), (in_calls, 6), (6, 6), (valid, 2)]


def test_a_proxy_that_breaks_json_or_blocks_a_request_loses(breaks):
    assert counts(breaks(Proxy(fault="json"), CHAT), "valid") == [(1, 2)]
    blocked = breaks(Proxy(fault="block"), CHAT)
    assert counts(blocked, "restored", "valid", "blocked") == [(0, 6), (0, 2), (1, 1)]
    assert blocked.value("removed/blocked") > 0


def test_conversations_that_share_a_system_message_are_samples_of_their_own(breaks):
    rows = [chat(f"Call {ANN}") | {"team": "a"}, chat("Say hello") | {"team": "b"}]
    record = breaks(Swaps(), *rows, by="team")
    assert len({sample.group for sample in record.samples}) == 2
    assert [sample.fields for sample in record.samples] == [{"team": "a"}, {"team": "b"}]


def test_vectors_read_not_applicable_and_no_server_is_asked(breaks, tiny_model):
    assert breaks("gaussian", *PLAIN, model=tiny_model).status == "not_applicable"
    record = breaks(Swaps(), *PLAIN, model=tiny_model, server="http://127.0.0.1:9/v1")
    assert record.value("restored") == 1 and record.spec.server is None and not record.flags


def test_pairs_need_no_model_and_no_torch(tmp_path):
    rows = [{"original": "Pay Ann today", "redacted": "Pay <PERSON> <DATE>", "secrets": ["Ann"]}]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    program = (
        "import sys, osnip_bench as ob\n"
        "found = ob.run('pairs:file=pairs.jsonl', [], 'breaks', data='pairs.jsonl', column='original', out=None)\n"
        "print(found[1].value('removed'), found[1].has_model, 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["0.5", "False", "False"], done.stderr


def test_it_keeps_the_contract_of_a_benchmark(tiny_model):
    check_benchmark(Breaks, tiny_model)


def test_the_report_lists_the_removed_words_of_your_text_only_on_your_word(breaks):
    defense, rows = Replaces(old="Monday|Paris", new="<DATE>"), ("On Monday in Paris", "Not on Monday")
    saved = breaks(defense, *rows, save_samples=True)
    for record, shows in ((breaks(defense, *rows), True), (saved, False)):
        with pytest.raises(InputError, match="--save-samples to the run, and --show-prompts"):
            render([record], "csv", removed=True, show_prompts=shows)
    listing = render([saved], "markdown", removed=True, show_prompts=True)
    assert re.search(r"Monday *\| date *\| +2 \|\n\| Paris *\| date *\| +1 \|", listing)
    assert ">Paris<" in render([saved], "html", removed=True, show_prompts=True)
    assert ">Paris<" not in render([saved], "html", show_prompts=True)


def test_the_words_of_public_data_are_listed_without_saving_samples(tmp_path):
    records = run(Replaces(old="email", new="<ID>"), benchmark="breaks", out=tmp_path)
    assert re.search(r"email +id +\d+", render(records, "table", removed=True))
    assert re.search(r"Harmless words removed +removed +0\.\d", render(records, "table"))


@pytest.mark.parametrize(
    ("text", "marked", "back"),
    [
        ('{"holder": "J\\u00fcrgen Wei\\u00df"}', "J\\u00fcrgen Wei\\u00df", "Jürgen Weiß"),
        ("Merhaba, ben Karadağlı burada", "Karadağlı", "Karadağlı"),
        ("These are Liesel's eggs", "Liesel", "Liesel"),
    ],
)
@pytest.mark.parametrize("wrong", ["", "x"])
def test_a_value_is_back_without_its_escapes_and_in_the_case_of_its_stand_in(breaks, text, marked, back, wrong):
    class Recasing(TextDefense):
        uses_model = False

        def rewrite(self, text, key):
            return text.replace(marked, "Vincent")

        def finish(self, answer, request):
            return answer.replace("Vincent", wrong + back).replace("VINCENT", wrong + back.upper())

    record = breaks(Recasing(), {"text": text, "secrets": [marked]})
    assert counts(record, "restored", "restored/case") == [(not wrong, 1)] * 2
