"""`agree`, on a server that repeats what it reads and with an encoder that counts words."""

import json
import zlib

import numpy as np
import pytest

from osnip_bench import Conversation, Model, Prompt, TextDefense, run
from osnip_bench._internal.settings import Settings
from osnip_bench._internal.storage import cache_folder
from osnip_bench.data.conversations import Part
from osnip_bench.data.prompt_sets import PromptSet
from osnip_bench.model.batches import Batch
from osnip_bench.model.encoder import Encoder
from osnip_bench.runner.executor import Runner
from osnip_bench.runner.plan import Plan
from osnip_bench.serving.server import Reply, Server
from osnip_bench.serving.text_wire import TextWire

TEXTS = [f"Ann{number} owes rent{number} since May{number} in Oslo{number}" for number in range(6)]


class Masks(TextDefense):
    ending: str = "masked"

    def rewrite(self, text, key):
        return text.replace("Ann", "Xxx").replace("Oslo", "Yyy")

    def finish(self, answer, request):
        restored = answer.replace("Xxx", "Ann").replace("Yyy", "Oslo")
        return {"masked": answer, "restored": restored, "ruined": "Ann9 owes rent9 since May9 in Oslo9 9"}[self.ending]


def counted(_, texts):
    vectors = {text: np.zeros((1, 2**16)) for text in texts}
    for text, vector in vectors.items():
        for word in text.replace('"', " ").split():
            vector[0, zlib.crc32(word.encode()) % 2**16] += 1
    return vectors


def measure(model, defenses, prompts, benchmark="agree", **settings):
    given = PromptSet(prompts, {"name": "own", "count": len(prompts)})
    plan = Plan(defenses, (), [benchmark], Settings(out=None, **settings), given)
    return plan.execute(plan.context(model), Runner(plan.settings).run_all)


@pytest.fixture
def echo(tiny_model, monkeypatch):
    """The server's answer is the last message and its seed, so that two samples differ by one word of eight."""

    def reply(_, chats, new_tokens, draws):
        agree.asked += zip(chats, draws, strict=True)
        texts = [f"{chat['messages'][-1]['content']} {draw.seed}" for chat, draw in zip(chats, draws, strict=True)]
        return [Reply(agree.says(text)) for text in texts]

    def agree(defenses, prompts=None):
        return measure(tiny_model, defenses, prompts or list(map(Prompt, TEXTS)))

    monkeypatch.setattr(Server, "reply", reply)
    monkeypatch.setattr(Encoder, "read", counted)
    agree.asked, agree.says = [], lambda text: {"role": "assistant", "content": text}
    return agree


def values(records):
    assert [record.reason for record in records if record.status != "ok"] == []
    return [record.value("agree") for record in records]


def in_a_call(text):
    call = {"id": "1", "type": "function", "function": {"name": "note", "arguments": json.dumps({"text": text})}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


@pytest.mark.parametrize("calls", [False, True])
def test_it_judges_the_finished_answer_and_one_that_is_ruined_scores_nothing(echo, calls):
    echo.says = in_a_call if calls else echo.says
    records = echo([Masks(), Masks(ending="restored"), Masks(ending="ruined")])
    # Two samples share four words more than two prompts' answers do, and the mask takes two of those.
    assert values(records) == pytest.approx([1, 0.5, 1, 0], abs=1e-6)
    assert {(record.metrics["agree"].n, record.metrics["agree"].unit) for record in records} == {(6, "rate")}


def test_no_answer_shares_its_draw_with_the_one_that_it_is_compared_with(echo):
    echo([Masks()])
    first, second, defended = ({draw.seed for _, draw in echo.asked[start : start + 6]} for start in (0, 6, 12))
    assert len(echo.asked) == 18 and len(first | second) == 12 and defended == second


def test_a_request_that_a_proxy_blocks_loses_its_answer(echo, monkeypatch):
    class Proxy(TextWire):
        def exchange(self, chat, *arguments):
            return None if chat in TEXTS[:2] else super().exchange(chat, *arguments)

    monkeypatch.setattr("osnip_bench.serving.wires.TextWire", Proxy)
    assert values(echo([Masks(ending="restored")])) == pytest.approx([1, 4 / 6])


def conversation(text):
    turns = [("system", "Be brief, Ann."), ("user", text), ("assistant", "Yes, Ann."), ("user", f"{text} again")]
    messages = [{"role": role, "content": content} for role, content in [*turns, ("assistant", "Done.")]]
    parts = [Part(one["content"], one["role"], ("messages", place, "content")) for place, one in enumerate(messages)]
    whole = Conversation({"messages": messages, "tools": [{"function": {"name": "note"}}]}, tuple(parts))
    return [Prompt(part.text, conversation=whole, part=place) for place, part in enumerate(parts)]


def test_a_conversation_is_answered_with_its_own_system_message_history_and_tools(echo):
    records = echo([Masks(ending="restored")], [prompt for text in TEXTS for prompt in conversation(text)])
    assert values(records) == pytest.approx([1, 1]) and len(records[1].samples) == 6
    sent = [chat for chat, _ in echo.asked[12:]]
    assert {len(chat["messages"]) for chat in sent} == {2, 4} and "Ann" not in json.dumps(sent)
    assert all(chat["tools"] and chat["messages"][0]["content"] == "Be brief, Xxx." for chat in sent)


@pytest.mark.parametrize("prompts", [[TEXTS[0]], [TEXTS[0]] * 3])
def test_one_prompt_gives_no_scale(echo, prompts):
    assert {record.status for record in echo([Masks()], list(map(Prompt, prompts)))} == {"not_applicable"}


def test_a_model_that_answers_everything_alike_gives_no_scale(echo):
    echo.says = lambda _: {"role": "assistant", "content": "I cannot help."}
    assert all("no closer" in record.reason for record in echo([Masks()]))


SHORT = "agree:new_tokens=6,temperature=0.1"


def test_vectors_get_the_users_turn_alone_and_are_compared_with_that(tiny_model):
    prompts = [prompt for text in TEXTS for prompt in conversation(text)]
    defenses = ["gaussian:scale=1e-9", "split", "random-tokens"]
    *unchanged, ruined = values(measure(tiny_model, defenses, prompts, SHORT, wire_dtype="float32"))
    assert unchanged == pytest.approx([1, 1, 1], abs=1e-3) and ruined < 0.6


def test_the_order_and_the_batch_change_nothing_and_the_seed_does(tiny_model):
    def value(texts, **settings):
        return values(measure(tiny_model, ["drop"], list(map(Prompt, texts)), SHORT, **settings))[1]

    assert value(TEXTS) == pytest.approx(value(TEXTS[::-1], batch_size=1), abs=1e-3)
    assert value(TEXTS) != pytest.approx(value(TEXTS, seed=1), abs=1e-3)


def test_only_public_answers_are_cached_and_both_samples_share_a_reading(tiny_model, tmp_path, monkeypatch):
    read, generated = [], []
    batch, generate = Model.batch, Batch.generate
    monkeypatch.setattr(Model, "batch", lambda *arguments: read.append(1) or batch(*arguments))
    monkeypatch.setattr(Batch, "generate", lambda *arguments: generated.append(1) or generate(*arguments))
    (own := tmp_path / "own.txt").write_text("\n".join(TEXTS))
    run("drop", benchmark=SHORT, model=tiny_model, data=own, out=None)
    assert (len(read), len(generated)) == (2, 3) and not list(cache_folder().glob("answers-*"))
    cold, warm = (values(run("drop", benchmark=SHORT, model=tiny_model, limit=5, out=None)) for _ in range(2))
    assert cold == warm and (len(read), len(generated)) == (5, 7)
