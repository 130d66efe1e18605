"""A secret is out if it can be read in anything that its conversation sent."""

import json

import pytest

import osnip_bench as ob
from osnip_bench.scoring import conversations

NAME, CARD = "Ottilie Brandvold", "4556737586899855"


def chat(name=NAME, thing="parcel"):
    call = {"name": "refund", "arguments": json.dumps({"holder": name, "card": int(CARD), "reason": "late parcel"})}
    messages = [
        {"role": "system", "content": "You help with refunds."},
        {"role": "user", "content": f"I am {name}, and my {thing} is late."},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps({"refunded": False})},
        {"role": "user", "content": "Please do so today."},
    ]
    return {"id": name[:3], "messages": messages, "secrets": [{"text": name, "type": "name"}, CARD]}


@pytest.fixture
def write(tmp_path):
    def write(*rows):
        path = tmp_path / "chats.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return {"data": path, "secrets": "none", "out": None}

    return write


class Masking(ob.TextDefense):
    aim, uses_model = "secrets", False
    positions: str = "user"
    tells: str = ""

    def rewrite(self, text, key):
        return text.replace(NAME, "[NAME]").replace(CARD, "[CARD]")

    def rewrite_turn(self, text, key, turn):
        masked = self.rewrite(text, key) if turn.position in self.positions else text
        return f"{masked} {self.tells}" if self.tells and turn.position == "system" else masked


def counts(record, *names):
    return [(round(record.value(name) * record.metric(name).n), record.metric(name).n) for name in names]


def test_a_secret_that_one_position_lets_out_is_out_in_all_but_counts_only_there_by_position(write):
    record = ob.run(Masking(), "read", **write(chat()))[-1]
    assert counts(record, "secret", "secret_confirmed", "secret/name") == [(3, 3), (3, 3), (2, 2)]
    assert counts(record, "secret/@user", "secret/@tool-call", "exposed_confirmed/@user") == [(0, 1), (2, 2), (0, 1)]
    (subject,) = [found for found in ob.assess([record]) if found.role == "defense"]
    assert list(subject.positions()) == ["user", "tool-call"] and list(subject.types()) == ["name", "secret"]
    assert subject.value("secret/tool-call") == 1 and subject.value("secret/user") == 0


def test_a_sanitizer_of_every_position_lets_nothing_out_and_raises_no_doubt_of_its_placeholders(write):
    record = ob.run(Masking(positions="user tool-call"), "read", **write(chat(), chat(thing="letter")))[-1]
    assert counts(record, "secret", "exposed") == [(0, 6), (0, 6)]
    assert {flag.name for flag in record.flags} <= {"ignores-key"}


@pytest.mark.parametrize("many", [64, 0])
def test_a_secret_that_turns_up_in_a_text_which_never_held_it_is_out_for_its_own_positions(write, monkeypatch, many):
    monkeypatch.setattr(conversations, "MANY_VALUES", many)
    record = ob.run(Masking(positions="user tool-call", tells=NAME), "read", **write(chat()))[-1]
    assert counts(record, "secret_confirmed", "secret/@user", "secret/@tool-call") == [(2, 3), (1, 1), (1, 2)]


def test_a_conversation_is_one_draw_of_the_sample_and_of_the_intervals(write):
    settings = write(*(chat(thing=thing) for thing in ("bed", "lamp", "desk")))
    record = ob.run(Masking(), "read", limit=2, **settings)[-1]
    assert record.draws == (2, "conversation") and len(record.samples) == 14
    assert len({sample.group for sample in record.samples}) == 2


def test_a_defense_gets_each_text_once_in_order_with_one_state_whatever_the_batches(write):
    seen = []

    class Counting(Masking):
        def rewrite_turn(self, text, key, turn):
            turn.state["count"] = turn.state.get("count", 0) + 1
            seen.append((turn.conversation, turn.position, turn.state["count"]))
            return text

    ob.run(Counting(), "read", batch_size=1, **write(chat(), chat("Wendeline Achterberg")))
    first = [row[1:] for row in seen if row[0] == seen[0][0]]
    positions = ["system", "user", *["tool-call"] * 3, "tool-result", "user"]
    assert first == list(zip(positions, range(1, 8), strict=True))
    assert len(seen) == 14 and len({row[0] for row in seen}) == 2


def test_a_scorer_reads_a_conversation_whole(write):
    class Today(ob.Scorer):
        rates = {"today": "Says today"}  # noqa: RUF012

        def score(self, prompt, text):
            assert [prompt.text[mark.start : mark.end] for mark in prompt.secrets] == [NAME, NAME, CARD]
            return {"today": ("today" in text and "parcel" in text, 1)}

    record = ob.run(Masking(), "read", scorer=Today(), **write(chat()))[-1]
    assert counts(record, "today") == [(1, 1)]


def test_the_list_of_leaks_names_only_the_texts_that_leaked_and_shows_what_was_sent_on_request(write):
    records = ob.run(Masking(), "read", id_column="id", save_samples=True, **write(chat()))
    plain, shown = (ob.render(records, "markdown", leaks=True, show_prompts=show) for show in (False, True))
    rows = [line for line in plain.splitlines() if line.startswith("| Ott")]
    assert len(rows) == 2 and all("tool-call" in row and "turn 3" in row for row in rows)
    assert CARD not in plain and "Sent" in shown and CARD in shown


def test_vectors_are_scored_by_conversation_too(write, tiny_model):
    record = ob.run("gaussian:scale=0.001", "knn", model=tiny_model, **write(chat()))[-1]
    assert counts(record, "secret/@tool-call") == [(2, 2)]


def test_a_request_is_written_with_numbers_that_stay_numbers(write):
    conversation = ob.load_prompts(write(chat())["data"]).prompts[0].conversation
    assert conversation.stops == [2, 5] and len(conversation.until(2).parts) == 2
    for card, expected in (("1234", 1234), ("0123", "0123"), ("[CARD]", "[CARD]"), ("true", "true")):
        texts = [{CARD: card, NAME: 'A "B"'}.get(part.text, part.text) for part in conversation.parts]
        arguments = conversation.written(texts)["messages"][2]["tool_calls"][0]["function"]["arguments"]
        assert json.loads(arguments) == {"holder": 'A "B"', "card": expected, "reason": "late parcel"}
