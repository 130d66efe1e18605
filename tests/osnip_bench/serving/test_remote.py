"""`--server`, against a real `transformers serve` and a stand-in for vLLM. Both are on loopback."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import tiny
from click.testing import CliRunner
from server_stand_in import KEY, chat_completion, completion, serving

from osnip_bench import (
    Benchmark,
    Conversation,
    InputError,
    Model,
    PluginError,
    TextDefense,
    audit,
    check,
    run,
    update_baseline,
)
from osnip_bench._internal.settings import Settings
from osnip_bench.cli import main
from osnip_bench.data.conversations import Part
from osnip_bench.document import render
from osnip_bench.runner.plan import Plan
from osnip_bench.serving import connection, remote

ELSEWHERE = "https://server.invalid/v1"


@pytest.fixture
def server(tiny_model, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_SERVER_KEY", KEY)
    monkeypatch.setattr(connection, "PAUSES", (0.001,) * len(connection.PAUSES))
    with serving(tiny_model) as own:
        yield own


@pytest.fixture
def usual(tiny_model, tmp_path):
    rows = [f"Write to ivo{number}@example.org about the rent." for number in range(4)]
    (data := tmp_path / "own.txt").write_text("\n".join(rows))
    return {"model": tiny_model, "data": data, "secrets": "auto", "out": tmp_path / "out", "progress": False}


def client_of(model, defense, **settings):
    plan = Plan([defense], (), ["lookup"], Settings(**settings))
    plan.settings = remote.with_server_api(plan.settings, plan.defenses)
    context = plan.context(model)
    return context.client(context.defenses[-1])


def answers(model, defense, texts=tiny.SENTENCES[:3], opening="It is", **settings):
    return [each.raw for each in client_of(model, defense, **settings).generate(texts, 6, "Text:\n", "\nWho?", opening)]


def conversation(*texts, **beside):
    roles = ["system", *["user", "assistant"] * len(texts)]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    parts = [Part(text, roles[place], ("messages", place, "content")) for place, text in enumerate(texts)]
    return Conversation({"messages": messages, **beside}, tuple(parts))


def test_a_real_server_gives_the_local_answers(tiny_model, tiny_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(tiny_folder), *flags]
    with (log := tmp_path / "log").open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    try:
        deadline = time.monotonic() + 120
        while True:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.1)
        url = f"http://127.0.0.1:{port}/v1"
        for defense in ("none", "drop"):
            local = answers(tiny_model, defense)
            assert len(set(local)) == 3
            assert answers(tiny_model, defense, server=url, server_api="completions") == local
            chats = [conversation("Be brief.", text, "Yes.", "And then?") for text in tiny.SENTENCES[:3]]
            here, there = (
                [exchange.final["content"] for exchange in client_of(tiny_model, defense, server=at).chat(chats, 6)]
                for at in (None, url)
            )
            assert here == there and len(set(here)) > 1
        with pytest.raises(PluginError, match=r"HTTP 422.*--enable-prompt-embeds"):
            answers(tiny_model, "gaussian", server=url)
    finally:
        process.kill()
        process.wait()


def test_vectors_give_the_local_answers(tiny_model, server):
    assert answers(tiny_model, "gaussian", server=server.url) == answers(tiny_model, "gaussian")
    assert [each["prompt"] for each in server.seen] == [None] * 3


def test_the_control_goes_as_text_and_past_any_proxy(tiny_model, server, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, server.url.removesuffix("/v1"))  # a proxy would get the whole URL as the path
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    (echoed,) = answers(
        tiny_model, "none", ["Ivo owes €9."], server=server.url, server_model="theirs", server_api="completions"
    )
    assert "Text:\nIvo owes €9.\nWho?" in echoed and echoed.startswith(tiny.START) and echoed.endswith("It is")
    (seen,) = server.seen
    assert (seen["path"], seen["model"], seen["key"]) == ("/v1/completions", "theirs", f"Bearer {KEY}")


def test_requests_run_side_by_side_up_to_the_limit(tiny_model, server):
    pair, texts = threading.Barrier(2, timeout=10), [f"<{number}>" for number in range(6)]
    server.fault = lambda _: (pair.wait(), time.sleep(0.02))[1]
    echoed = answers(tiny_model, "none", texts, server=server.url, server_requests=2)
    assert server.most == 2 and all(text in answer for text, answer in zip(texts, echoed, strict=True))


@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        (429, 7, "HTTP 429 in 7 tries"),
        (503, 7, "HTTP 503 in 7 tries"),
        (409, 1, r"HTTP 409\. "),
        (401, 1, "OSNIP_BENCH_SERVER_KEY"),
        (307, 1, "redirects"),
        ({"choices": []}, 1, "not one completion"),
        (completion(None), 1, "not one completion"),
        (completion("", reason="content_filter"), 1, "filtered"),
        (completion("It ignored them."), 1, "read the vectors"),
    ],
)
def test_a_fault_is_no_answer(tiny_model, server, caplog, reply, tries, message):
    server.fault = lambda _: reply
    with caplog.at_level(logging.DEBUG), pytest.raises(PluginError, match=message) as caught:
        answers(tiny_model, "gaussian", ["Ivo"], server=server.url)
    assert len(server.seen) == tries and caught.value.__context__ is None
    assert KEY not in caplog.text + str(caught.value)


def test_a_time_out_is_retried_and_then_fails(tiny_model, server):
    server.fault = lambda _: time.sleep(1)
    server.handle_error = lambda *_: None
    with pytest.raises(PluginError, match="timed out in 3 tries"):
        answers(tiny_model, "none", ["Ivo"], server=server.url, server_timeout=0.4)
    assert len(server.seen) == 3


def test_a_failed_cell_stores_no_secret_and_resumes(server, usual, caplog):
    settings = usual | {"server": server.url.replace("/v1", "/tok3n/v1"), "batch_size": 1, "server_version": "1"}
    server.fault = lambda number: 500 if number > 2 else None
    with caplog.at_level(logging.DEBUG):
        (failed,) = run(benchmark="lookup", **settings)
    assert failed.status == "failed" and "HTTP 500" in failed.reason and not failed.metrics
    stored = caplog.text + "".join(path.read_text() for path in usual["out"].rglob("*") if path.is_file())
    assert not any(secret in stored for secret in (KEY, "tok3n", "example.org"))
    server.fault, server.seen = lambda number: 429 if number == 1 else None, []
    (resumed,) = run(benchmark="lookup", **settings)
    assert (resumed.id, resumed.value("lookup"), len(server.seen)) == (failed.id, 1, 3)


def test_a_servers_records_are_reused_only_under_one_version(server, usual):
    def asks(version):
        server.seen = []
        run(benchmark="lookup", **usual | {"server": server.url, "server_version": version})
        return bool(server.seen)

    assert [asks(version) for version in (None, None, "1", "1", "2")] == [True, True, True, False, True]


class Direct(Benchmark):
    through: str

    def samples(self):
        return ["Hello"]

    def evaluate(self, client, batch):
        model = client.model if self.through == "client" else self.context.model
        return [{"length": len(answer)} for answer in model.answer(batch, 2)]


def test_what_needs_the_local_model_is_not_applicable(server, usual):
    benchmarks = ["kept", "fidelity", "latency:prompts=data", Direct(through="client"), Direct(through="context")]
    records = run("drop", benchmark=benchmarks, server=server.url, **usual)
    assert len(records) == 10 and {record.status for record in records} == {"not_applicable"}
    assert all("--server only answers" in record.reason for record in records) and not server.seen
    control, split = run("split:layer=1", benchmark="lookup", server=server.url, **usual)
    assert (control.status, split.status, len(server.seen)) == ("ok", "not_applicable", 4)


def test_only_benchmarks_name_the_server_and_tables_keep_them_apart(server, usual):
    local, served = (run("drop", "knn", "lookup", **usual, server=url) for url in (None, server.url))
    for one, other in zip(local, served, strict=True):
        assert "server" not in one.to_dict()["spec"] and (one.id == other.id) == bool(one.spec.attack)
    assert served[-1].spec.server == {"url": server.url, "model": usual["model"].name, "api": "chat"}
    assert render([*local, *served], "markdown").count("lookup (measured)") == 2
    assert f"--server={server.url}" in render(served, "html")


def test_an_audit_joins_the_answers_with_the_attacks(server, usual, monkeypatch):
    from osnip_bench import auditing
    from osnip_bench.suites import suite

    tasks = [(["knn"], []), ([], ["kept", "agree", "lookup"]), ([], ["latency:prompts=data"])]
    monkeypatch.setattr(
        auditing, "load_suite", lambda _: suite.Suite([suite.Part("", [], *row, {"scorer": ()}) for row in tasks])
    )
    monkeypatch.setattr(auditing, "drops", lambda *_, **__: ["drop:share=0.5,by=random"])
    found = audit("gaussian", server=server.url, **usual | {"out": None})
    verdict = " ".join(str(found).split())
    assert all(
        part in verdict for part in ("meaning kept", "Questions on a secret answered", "[server]: A server gave")
    )


def test_a_baseline_names_no_destination(server, usual, tmp_path):
    path, settings = tmp_path / "baseline.json", usual | {"model": usual["model"].name}
    update_baseline(path, "drop", benchmark="lookup", server=server.url, server_model="theirs", **settings)
    server.seen.clear()
    with pytest.raises(InputError, match="--server"):
        check(path, progress=False)
    assert not server.seen
    assert check(path, progress=False, server=server.url).passed
    assert {each["model"] for each in server.seen} == {"theirs"}


def test_a_baseline_is_checked_by_the_api_that_it_was_made_with(server, usual, tmp_path):
    path, settings = tmp_path / "baseline.json", usual | {"model": usual["model"].name}
    update_baseline(path, "drop", benchmark="lookup", server=server.url, server_api="completions", **settings)
    baseline = json.loads(path.read_text())
    for record in baseline["records"]:
        del record["spec"]["server"]["api"]  # as release 09757a3 wrote it
    path.write_text(json.dumps(baseline))
    server.seen.clear()
    assert check(path, progress=False, server=server.url).passed
    assert server.seen and not any("messages" in body for body in server.seen)


def test_own_prompts_stay_here_unless_allowed(usual, tmp_path, monkeypatch):
    monkeypatch.setattr(connection.Connection, "_post", lambda *_: pytest.fail("It connected."))
    with pytest.raises(InputError, match="--allow-cleartext"):
        run("drop", benchmark="lookup", server=ELSEWHERE, **usual)
    shown = CliRunner().invoke(main, ["show", "Ivo", "--server", ELSEWHERE])
    assert shown.exit_code == 2 and "--allow-cleartext" in shown.output
    (suite := tmp_path / "suite.yaml").write_text("allow_cleartext: true\nruns:\n  - benchmarks: [lookup]\n")
    with pytest.raises(InputError, match="allow_cleartext"):
        run(suite=suite, server=ELSEWHERE, **usual)
    remote.check_server(Settings(server=ELSEWHERE))
    remote.check_server(Settings(server=ELSEWHERE, data=usual["data"], allow_cleartext=True))


OPENAI = {
    "OPENAI_API_KEY": "theirs-key",
    "OPENAI_ORG_ID": "theirs-organization",
    "OPENAI_PROJECT_ID": "theirs-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: theirs-header",
}


@pytest.mark.parametrize(("base", "is_theirs"), [("", False), ("{}/other", False), ("http://[", False), ("{}/", True)])
def test_openais_variables_go_only_to_their_own_server(server, tiny_model, monkeypatch, base, is_theirs):
    for name, value in (OPENAI | {"OPENAI_BASE_URL": base.format(server.url), "OPENAI_ADMIN_KEY": "admin"}).items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    answers(tiny_model, "none", server=server.url)
    assert server.headers.count("theirs-") == (4 if is_theirs else 0) and "admin" not in server.headers
    assert (KEY in server.headers) != is_theirs and dict(os.environ) == before


def test_an_authorization_among_openais_headers_stays_here(server, tiny_model, monkeypatch):
    monkeypatch.delenv("OSNIP_BENCH_SERVER_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "theirs-key")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer theirs-header")
    answers(tiny_model, "none", server=server.url)
    assert "theirs-" not in server.headers


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "theirs"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://gateway.example/v1", None),
        ("http://gateway.example/v1", None),
    ],
)
def test_the_key_follows_from_the_url_alone(monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://gateway.example/v1")
    assert remote.key_for(url) == key


def test_loopback_is_judged_from_the_url():
    assert all(remote.is_loopback(f"http://{host}:1/v1") for host in ("127.0.0.1", "127.8.0.1", "[::1]", "LocalHost"))
    assert not any(remote.is_loopback(f"http://{host}/v1") for host in ("127.0.0.1.invalid", "localhost.invalid"))


@pytest.mark.parametrize(
    "url", ["http://me:{}@localhost/v1", "http://localhost/v1?key={}", "localhost/{}", "http://a:99999/{}"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(InputError, match="--server takes a URL") as caught:
        Settings(server=url.format(KEY))
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("setting", [{"server_model": "theirs"}, {"server_api": "chat"}])
def test_what_is_missing_is_named(setting):
    with pytest.raises(InputError, match=r"--server-\w+ needs --server"):
        remote.check_server(Settings(**setting))


def only_chats(request):
    return None if request["path"] == "/v1/chat/completions" else 404


def test_a_server_that_only_chats_is_asked_for_the_opening_which_is_taken_off_again(tiny_model, server):
    server.refuses, server.fault = (
        only_chats,
        lambda number: chat_completion(["it is Ivo.", "Ivo, I think."][number - 1]),
    )
    assert answers(tiny_model, "none", ["Ivo"] * 2, server=server.url, server_requests=1) == [" Ivo.", "Ivo, I think."]
    assert server.seen[0]["messages"] == [
        {"role": "user", "content": 'Text:\nIvo\nWho?\n\nBegin your answer with "It is".'}
    ]
    assert server.seen[0]["max_tokens"] > 6 + remote.PREAMBLE_TOKENS


def test_a_conversation_goes_whole_and_its_tool_calls_come_back_finished(tiny_model, server):
    class Masks(TextDefense):
        def rewrite(self, text, key):
            return text.replace("Ivo", "X1")

        def finish(self, answer, request):
            return answer.replace("X1", "Ivo")

    tools = [{"type": "function", "function": {"name": "mail"}}]
    call = {"id": "a", "type": "function", "function": {"name": "mail", "arguments": '{"to": "X1"}'}}
    server.fault = lambda _: chat_completion(None, tool_calls=[call])
    chat = conversation("Serve Ivo.", "I am Ivo.", "Hello Ivo.", "Mail me.", tools=tools, metadata={"a": "b"}, n=3)
    (exchange,) = client_of(tiny_model, Masks(), server=server.url).chat([chat], 6, 0.5, [7])
    (seen,) = server.seen
    assert [turn["content"] for turn in seen["messages"]] == ["Serve X1.", "I am X1.", "Hello X1.", "Mail me."]
    assert (seen["tools"], seen["temperature"], seen["seed"]) == (tools, 0.5, 7) and not seen.keys() & {"metadata", "n"}
    assert exchange.final["tool_calls"][0]["function"]["arguments"] == '{"to": "Ivo"}'


@pytest.mark.parametrize(("defenses", "path"), [(["drop"], "chat/completions"), (["drop", "gaussian"], "completions")])
def test_the_control_goes_the_same_way_as_the_defenses(server, usual, defenses, path):
    records = run(defenses, benchmark=["lookup", "agree:new_tokens=2"], server=server.url, **usual)
    assert {(record.status, record.spec.server["api"]) for record in records} == {("ok", path.split("/")[0])}
    assert {request["path"] for request in server.seen} == {f"/v1/{path}"}


def test_vectors_cannot_go_as_a_chat(server, usual):
    with pytest.raises(InputError, match="gaussian sends vectors"):
        run("gaussian", benchmark="lookup", server=server.url, server_api="chat", **usual)


def test_a_base_model_gets_completions_unless_the_server_runs_another(tiny_folder, server):
    model = Model(tiny_folder, "cpu", "float32")
    model.tokenizer.hf.chat_template = None
    for name in (None, "theirs"):
        answers(model, "none", ["Ivo"], server=server.url, server_model=name)
    assert [request["path"] for request in server.seen] == ["/v1/completions", "/v1/chat/completions"]


@pytest.mark.parametrize(
    "habit", [{"template": "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"}, {"context": 9}]
)
def test_completions_that_get_a_second_template_or_are_cut_fail(tiny_model, server, habit):
    vars(server).update(habit)
    with pytest.raises(PluginError, match=r"read \d+ tokens of a prompt that has \d+.*Ollama"):
        answers(tiny_model, "none", server=server.url, server_api="completions")


@pytest.mark.parametrize("chat", ["word " * 300, conversation("Hi.", "word " * 150, "word " * 100, "word " * 50)])
def test_a_chat_that_the_server_cuts_fails_whatever_its_tokenizer(tiny_model, server, chat):
    client = client_of(tiny_model, "none", server=server.url)
    server.context = 290
    with pytest.raises(PluginError, match="cuts long requests"):
        client.chat(["Short.", chat], 4)
    server.context, server.seen = 400, []
    assert all(client.chat([chat], 4) + client.chat([chat], 4)) and len(server.seen) == 3


def test_the_model_that_answers_is_recorded_without_the_key_and_must_not_change(server, usual):
    server.name = f"fallback-{KEY}"
    (record,) = run(benchmark="lookup", server=server.url, server_model="theirs", **usual)
    assert "name the model fallback-[key], not the one asked for" in " ".join(flag.message for flag in record.flags)
    server.fault = lambda _: chat_completion("Ivo") | {"model": "third"}
    (record,) = run(benchmark="lookup", server=server.url, server_model="theirs", **usual)
    assert record.status == "failed" and "more than one model" in record.reason


@pytest.mark.parametrize(
    "refused",
    [set(), {"repetition_penalty", "repeat_penalty", "chat_template_kwargs"}, {"max_tokens", "temperature", "top_p"}],
    ids=["vllm", "strict", "reasoning"],
)
def test_a_models_own_penalties_are_turned_off_by_every_field_that_the_server_takes(server, usual, refused):
    server.refuses = lambda request: 400 if request.keys() & refused else None
    (record,) = run(benchmark="lookup", server=server.url, batch_size=1, **usual)
    wanted = {"repetition_penalty": 1, "repeat_penalty": 1, "frequency_penalty": 0, "temperature": 0, "top_p": 1}
    taken = {name: value for name, value in wanted.items() if name not in refused}
    assert len(server.seen) == 4 and all(request.items() >= taken.items() for request in server.seen)
    assert all(request.keys() & {"max_tokens", "max_completion_tokens"} for request in server.seen)
    assert record.value("lookup") == 1 and len(server.probes) <= (12 if refused else 1)
    assert any("refuses a temperature" in flag.message for flag in record.flags) == ("temperature" in refused)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (chat_completion("", reason="length", reasoning="Let me"), "on reasoning"),
        (chat_completion("", reason="content_filter"), "filtered"),
        (chat_completion(None, tool_calls=["mail"]), "not one completion"),
        (completion("Ivo"), "not one completion"),
        (404, "--server-api completions"),
        (400, "too long for its context"),
    ],
)
def test_a_chats_fault_is_no_answer_and_ends_the_batch(tiny_model, server, reply, message):
    server.fault = lambda _: reply
    with pytest.raises(PluginError, match=message):
        answers(tiny_model, "none", server=server.url, server_requests=1)
    assert len(server.seen) == 1


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that were to be waited, with no waiting. `pauses.then` runs in their place."""

    class Pauses(list):
        then = staticmethod(lambda: None)

    class Event(threading.Event):
        def wait(self, seconds):
            asked.append(seconds)
            asked.then()

    asked = Pauses()
    monkeypatch.setattr(connection, "threading", SimpleNamespace(Event=Event))
    return asked


def test_the_pauses_outlast_a_restart_and_follow_retry_after(tiny_model, pauses):
    with serving(tiny_model) as first:
        client = client_of(tiny_model, "none", server=first.url)
        first.fault, first.sends = lambda number: 503 if number == 1 else None, {"Retry-After": "7"}
        assert client.chat(["Ivo"], 4) and pauses == [7]
    pauses.clear()
    with ExitStack() as later:
        pauses.then = lambda: sum(pauses) > 45 and later.enter_context(serving(tiny_model, first.server_port))
        assert client.chat(["Ivo"], 4)[0].final["content"] == "Ivo"
    pauses.clear()
    with pytest.raises(PluginError, match="could not be reached in 3 tries"):  # it has never answered this client
        answers(tiny_model, "none", server=first.url)


def test_a_loopback_server_may_forward_and_the_user_is_told(server, usual, caplog):
    for name in ("gpt-oss:120b-cloud", "gemma4:cloud"):
        with pytest.raises(InputError, match=r"its cloud.*--allow-cleartext"):
            run(benchmark="lookup", server=server.url, server_model=name, **usual)
    assert not server.seen + server.probes
    run("drop", benchmark="lookup", server=server.url, server_model="cloudy:7b", **usual)
    assert caplog.text.count("sends the text on") == 1
