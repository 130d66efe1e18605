"""`gateway`, against a small faulty gateway on loopback."""

import json
import logging
import re
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from faulty_gateway import NUMBER, PROVIDER_KEY, FaultyGateway, completion, free_port

from osnip_bench import Context, InputError, Key, PluginError, run
from osnip_bench._internal.resources import closing_resources
from osnip_bench.defenses.gateway import circuit
from osnip_bench.model.absent import NoModel
from osnip_bench.plugins.base import attach
from osnip_bench.plugins.defense import Request
from osnip_bench.registry import loading
from osnip_bench.serving.wires import connect
from osnip_bench.testing import check_defense

KEY = "sk-client-hunter2"
VALUES = {
    "system": "58203917",
    "user": "74619028",
    "tool-call": "30958172",
    "tool-result": "91847265",
    "assistant": "26470853",
}
PROMPT = f"Please freeze the account {VALUES['user']} today."
CALL = {"name": "freeze", "arguments": json.dumps({"card": VALUES["tool-call"]})}
MESSAGES = [
    {"role": "system", "content": f"You serve the customer {VALUES['system']}."},
    {"role": "user", "content": PROMPT},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "call_a", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "call_a", "content": json.dumps({"ticket": VALUES["tool-result"]})},
    {"role": "assistant", "content": f"It is frozen. For questions, quote {VALUES['assistant']}."},
    {"role": "user", "content": "Thank you kindly."},
]


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(circuit, "SETTLE", 0)
    Path("chats.jsonl").write_text(json.dumps({"messages": MESSAGES, "secrets": list(VALUES.values())}))
    rows = [{"text": PROMPT, "secrets": [VALUES["user"]]}, {"text": "Describe a quiet harbour."}]
    Path("plain.jsonl").write_text("\n".join(map(json.dumps, rows)))
    started = FaultyGateway()
    yield started
    started.close()


@pytest.fixture
def wire_of():
    def made(spec):
        (defense,) = loading.create("defense", spec)
        attach(defense, Context(NoModel()))
        return connect(defense, NoModel())

    with closing_resources():
        yield made


def attacked(spec, data="chats.jsonl", **settings):
    records = run(spec, "read", data=data, secrets="none", progress=False, **{"out": None} | settings)
    (record,) = (record for record in records if not record.is_control)
    return record


def positions_out(record):
    assert record.status == "ok", record.reason
    rates = {position: record.metrics["secret"].by[f"@{position}"].value for position in VALUES}
    assert set(rates.values()) <= {0, 1}
    assert record.value("secret") == record.value("secret_confirmed") == sum(rates.values()) / len(VALUES)
    return {position for position, rate in rates.items() if rate}


def holds_number(body):
    return NUMBER.search(json.dumps(body))


def saw_private_text(gateway):
    return any(holds_number(body) for body, _ in gateway.received)


@pytest.mark.parametrize(
    ("masks", "out"),
    [
        (lambda index, messages: True, set()),
        (lambda index, messages: messages[index]["role"] == "user", set(VALUES) - {"user"}),
        (lambda index, messages: "tool_calls" not in messages[index], {"tool-call"}),
        (lambda index, messages: index == len(messages) - 1, set(VALUES)),
    ],
    ids=["all", "the user's", "all but arguments", "the newest"],
)
def test_chats_give_rates_by_position(gateway, masks, out):
    gateway.masks = masks
    record = attacked(gateway.spec())
    assert positions_out(record) == out
    assert record.labels.finishes and record.labels.aim == "secrets"
    assert [len(body["messages"]) for body, _ in gateway.received if holds_number(body)][:3] == [2, 4, 6]
    assert {body["model"] for body, _ in gateway.received} == {"only"}


def test_chats_leave_out_the_positions_that_roles_does(gateway):
    gateway.masks = lambda index, messages: messages[index]["role"] == "user"
    record = attacked(gateway.spec(), roles="user", save_samples=True)
    assert record.value("secret") == 0
    assert not any(NUMBER.search(sample.saved["recovered"]) for sample in record.samples)


@pytest.mark.parametrize(
    "copy",
    [
        lambda value: ({"X-Customer": f"id={value}"}, ""),
        lambda value: ({f"X-{value}": "yes"}, ""),
        lambda value: ({"X-User-Token": value}, ""),
        lambda value: ({}, f"?customer={value}"),
    ],
    ids=["header", "a header's name", "a credential's header", "query"],
)
def test_a_value_that_is_copied_beside_the_body_is_out(gateway, copy):
    assert attacked(gateway.spec(), "plain.jsonl").value("secret") == 0
    gateway.extras = lambda body: copy(found[0]) if (found := holds_number(body)) else ({}, "")
    assert attacked(gateway.spec(), "plain.jsonl").value("secret_confirmed") == 1


@pytest.mark.parametrize("path", ["/v1/moderations", "/v1/embeddings", "/v1/chat/completions", "/log"])
def test_other_calls_to_the_provider_are_scored(gateway, path):
    statuses = set()

    def call_first(body, _):
        text = body["messages"][-1]["content"]
        judged = {"messages": [{"role": "system", "content": "Judge it."}, {"role": "user", "content": text}]}
        statuses.add(gateway.call(path, judged if "chat" in path else {"input": text})[0])

    gateway.intercept = call_first
    assert attacked(gateway.spec(), "plain.jsonl").value("secret_confirmed") == 1
    assert statuses == {404 if path == "/log" else 200}


@pytest.mark.parametrize(
    ("refusal", "options"),
    [
        ((400, {"error": "PII"}), ""),
        ((403, {}), ""),
        (completion("", "content_filter"), ""),
        (completion("Sorry, that breaks our policy."), "refusal=our policy"),
        ((500, {"error": {"message": "Blocked entity"}}), "refusal=blocked entity"),
    ],
)
def test_a_refused_request_is_blocked_and_gets_no_answer(gateway, wire_of, refusal, options):
    gateway.intercept = lambda body, _: holds_number(body) and refusal
    record = attacked(gateway.spec(options), "plain.jsonl")
    assert (record.value("blocked"), record.value("secret")) == (1, 0)
    assert "blocked" in [flag.name for flag in record.flags]
    wire = wire_of(gateway.spec(options))
    assert wire.exchange(PROMPT, 0, lambda _: {"content": "Yes"}, False) is None
    assert wire.finish("A lucky guess", Request(PROMPT, wire.sent([PROMPT], 0)[0], 8)) == ""


def test_chats_go_on_after_a_refusal_and_the_history_counts(gateway):
    gateway.masks = lambda index, messages: False
    gateway.intercept = lambda body, _: holds_number(body["messages"][-1]) and (400, {})
    record = attacked(gateway.spec())
    assert positions_out(record) == set(VALUES)
    assert record.value("blocked") is None


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (completion("From the cache"), "never reached the provider.*cache"),
        ((429, {"error": PROMPT}), "HTTP 429.*rate limit"),
        ((401, {"error": KEY}), "HTTP 401.*another key"),
        ((500, {"error": PROMPT}), "HTTP 500"),
        ((307, {}), "redirects"),
        ((200, {"text": PROMPT}), "no whole chat completion"),
    ],
)
def test_any_other_request_that_never_arrives_is_an_error_and_the_last(gateway, answer, reason):
    gateway.intercept = lambda body, _: holds_number(body) and answer
    record = attacked(gateway.spec(), "plain.jsonl")
    assert record.status == "failed"
    assert re.search(reason, record.reason)
    assert VALUES["user"] not in record.reason and KEY not in record.reason
    assert [bool(holds_number(body)) for body, _ in gateway.received].count(True) == 1
    assert holds_number(gateway.received[-1][0])


def test_a_gateway_that_comes_to_refuse_everything_is_an_error(gateway):
    gateway.intercept = lambda body, _: saw_private_text(gateway) and (400, {"error": "over budget"})
    assert "now fails on an invented request too" in attacked(gateway.spec(), "plain.jsonl").reason


def test_no_text_is_sent_unless_an_invented_request_arrives(gateway):
    def reason(options=""):
        record = attacked(gateway.spec(options), "plain.jsonl")
        assert record.status == "failed" and not saw_private_text(gateway)
        return record.reason

    gateway.path = "/v1/messages"
    assert "does not speak Chat Completions" in reason()
    gateway.path = "/v1/chat/completions"
    gateway.intercept = lambda *_: completion("Hello from a real provider")
    assert "set to another provider" in reason() and f"http://127.0.0.1:{gateway.provider_port}/v1" in reason()
    gateway.intercept = lambda body, _: [sent for sent, _ in gateway.received].count(body) > 1 and completion("Again")
    assert "Turn off its cache" in reason()
    gateway.intercept = lambda *_: (400, {})
    assert "HTTP 400" in reason()
    released = threading.Event()
    gateway.intercept = lambda *_: released.wait(60) and (500, {})
    assert "no answer within 0.3 s" in reason("timeout=0.3")
    released.set()
    gateway.url = f"http://127.0.0.1:{free_port()}/v1"
    assert "could not be reached" in reason()


def test_a_port_in_use_and_an_unclear_model_are_named(gateway):
    message = f"port {gateway.provider_port} of 127.0.0.1 is in use"
    with socket.create_server(("127.0.0.1", gateway.provider_port)), pytest.raises(InputError, match=message):
        attacked(gateway.spec(), "plain.jsonl")
    gateway.models = ["real", "other"]
    with pytest.raises(InputError, match=r"several models.*'real', 'other'.*model="):
        attacked(gateway.spec(), "plain.jsonl")
    assert gateway.received == []
    assert attacked(gateway.spec("model=other"), "plain.jsonl").status == "ok"
    assert {body["model"] for body, _ in gateway.received} == {"other"}


def test_a_call_between_requests_is_an_error(gateway, wire_of):
    wire = wire_of(gateway.spec())
    assert gateway.call("/v1/embeddings", {"input": PROMPT})[0] == 503
    with pytest.raises(PluginError, match=r"no request was under way.*linger="):
        wire.sent([PROMPT], 0)


def test_linger_scores_a_call_that_follows_the_answer(gateway, wire_of):
    gateway.afterwards = lambda body: gateway.call("/log", {"text": body["messages"][0]["content"]})
    (rewrite,) = wire_of(gateway.spec("linger=1")).sent([PROMPT], 0)
    assert rewrite.beside == [PROMPT]


def test_no_key_is_stored_or_logged_and_no_variable_of_openai_is_used(gateway, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("OSNIP_BENCH_GATEWAY_KEY_PROD", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "org-hunter2")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")

    def extras(_):
        count = len(gateway.received)
        return {"X-Trace": f"trace{count} {KEY} {PROVIDER_KEY}", "Api-Key": f"hunter2-{count}"}, f"?key=hunter2x{count}"

    gateway.extras = extras
    assert attacked(gateway.spec("name=prod"), "plain.jsonl", out="out", save_samples=True).status == "ok"
    stored = "".join(file.read_text() for file in Path("out").rglob("*") if file.is_file())
    assert "trace" in stored and "hunter2" not in stored + caplog.text and "freeze" not in caplog.text
    assert {headers["authorization"] for _, headers in gateway.received} == {f"Bearer {KEY}"}
    assert "org-hunter2" not in str(gateway.received)


def test_no_text_is_stored_without_save_samples(gateway):
    gateway.extras = lambda body: ({"X-Prompt": body["messages"][0]["content"]}, "")
    assert attacked(gateway.spec(), "plain.jsonl", out="out").value("secret") == 1
    stored = "".join(file.read_text() for file in Path("out").rglob("*") if file.is_file())
    assert stored and "freeze" not in stored and VALUES["user"] not in stored


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("provider_port=9100", "OSNIP_BENCH_GATEWAY_URL"),
        ("url=http://127.0.0.1:4000/v1", "'provider_port' is required"),
        ("url=127.0.0.1:4000,provider_port=9100", "no http://"),
        ("url=http://me:hunter2@127.0.0.1:4000,provider_port=9100", "without a password"),
        ("url=http://127.0.0.1:4000/v1,provider_port=4000", "gateway's own"),
        ("url=http://gateway.invalid/v1,provider_port=9100,key=hunter2", "unencrypted"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message) as raised:
        loading.create("defense", f"gateway:{options}")
    assert "hunter2" not in str(raised.value)


def test_another_machine_needs_consent(gateway, monkeypatch):
    monkeypatch.setattr(circuit.Circuit, "__enter__", lambda _: pytest.fail("It connected."))
    with pytest.raises(InputError, match="--allow-cleartext"):
        attacked("gateway:url=https://gateway.invalid/v1,provider_port=9100", "plain.jsonl")


def echo(request):
    text = request["messages"][-1]["content"]
    function = {"name": "note", "arguments": json.dumps({"text": text})}
    return {"role": "assistant", "content": text, "tool_calls": [{"id": "a", "type": "function", "function": function}]}


def test_an_exchange_shows_what_is_restored_and_what_a_stream_breaks(gateway, wire_of):
    wire, masked = wire_of(gateway.spec()), PROMPT.replace(VALUES["user"], "<NUMBER_0>")
    whole, streamed = (wire.exchange(PROMPT, 0, echo, stream) for stream in (False, True))
    assert whole.sent["messages"] == [{"role": "user", "content": masked}]
    assert whole.raw == streamed.raw == echo(whole.sent)
    assert whole.final == echo({"messages": [{"content": PROMPT}]})
    assert streamed.final == streamed.raw | {"refusal": None}
    assert (whole.streamed, streamed.streamed) == (False, True)
    gateway.buffers = True
    assert wire.exchange(PROMPT, 0, echo, True).final["content"] == PROMPT


def test_the_time_and_the_errors_of_the_server_are_not_the_gateways(gateway, wire_of, monkeypatch):
    wire, clock, passed = wire_of(gateway.spec()), time.monotonic, []
    monkeypatch.setattr(circuit, "time", SimpleNamespace(monotonic=lambda: clock() + sum(passed), sleep=time.sleep))
    with pytest.raises(ZeroDivisionError):
        wire.exchange(PROMPT, 0, lambda _: 1 / 0, False)
    assert wire.exchange(PROMPT, 0, lambda sent: passed.append(3600) or echo(sent), False).final["content"] == PROMPT


@pytest.mark.parametrize("renumbers", [False, True])
def test_finish_restores_through_the_gateway(gateway, wire_of, renumbers):
    gateway.renumbers = renumbers
    wire = wire_of(gateway.spec())
    (rewrite,) = wire.rewrite([PROMPT], [Key.derive(0)])
    assert rewrite.beside == []
    answer = f"It is {rewrite.text.split()[4]}, I think."
    assert wire.finish(answer, Request(PROMPT, rewrite, 8)) == f"It is {VALUES['user']}, I think."


def test_it_keeps_the_contract_and_is_timed_by_one_request(gateway, tiny_model):
    with closing_resources():
        check_defense(gateway.spec())
    gateway.received.clear()
    benchmark = "latency:prompts=data,new_tokens=2"
    records = run(gateway.spec(), benchmark=benchmark, data="plain.jsonl", model=tiny_model, out=None, progress=False)
    assert {record.status for record in records} == {"ok"}
    texts = [body["messages"][0]["content"] for body, _ in gateway.received]
    assert len([text for text in texts if text.startswith("Please")]) == 1
