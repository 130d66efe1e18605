"""`--server`, against a real `transformers serve` and a stand-in for vLLM. Both are on loopback."""

import base64
import io
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny
import torch
from click.testing import CliRunner

from osnip_bench import Benchmark, InputError, PluginError, audit, check, run, update_baseline
from osnip_bench._internal.settings import Settings
from osnip_bench.cli import main
from osnip_bench.document import render
from osnip_bench.runner.plan import Plan
from osnip_bench.serving import remote

KEY = "sk-never-shown"
ELSEWHERE = "https://server.invalid/v1"


class StandIn(BaseHTTPRequestHandler):
    """vLLM's rules for `prompt_embeds`. `server.fault` may give a status, or a reply, for the request of a number."""

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.seen.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            server.headers = str(self.headers)
            number, server.running = len(server.seen), server.running + 1
            server.most = max(server.most, server.running)
        reply = server.fault(number) or self.complete(body)
        status = reply if isinstance(reply, int) else 200
        content = json.dumps(reply if status == 200 else {"error": {"message": str(server.seen[-1])}}).encode()
        with server.lock:
            server.running -= 1
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Retry-After-Ms": "1", "Location": "/moved", "Echo": KEY}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def complete(self, body):
        if "prompt_embeds" not in body:
            return completion(body["prompt"])
        vectors = torch.load(io.BytesIO(base64.b64decode(body["prompt_embeds"], validate=True)), weights_only=True)
        is_valid = vectors.ndim == 2 and vectors.is_floating_point() and vectors.shape[1] == tiny.WIDTH
        is_clone = vectors.untyped_storage().nbytes() == vectors.nbytes
        if not (is_valid and is_clone) or body.get("prompt") or body.keys() & {"echo", "prompt_logprobs"}:
            return 400
        with self.server.lock:
            (ids,) = self.server.model.generate([vectors], body["max_tokens"])
        return completion(self.server.model.tokenizer.decode(ids, skip_special=True), len(vectors))

    def log_message(self, *_):
        pass


def completion(text, tokens=1, reason="stop"):
    return {"choices": [{"text": text, "finish_reason": reason}], "usage": {"prompt_tokens": tokens}}


@pytest.fixture
def server(tiny_model, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_SERVER_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as own:
        own.model, own.lock, own.seen, own.running, own.most = tiny_model, threading.Lock(), [], 0, 0
        own.fault, own.url = lambda number: None, f"http://127.0.0.1:{own.server_port}/v1"
        threading.Thread(target=own.serve_forever, args=[0.01]).start()
        yield own
        own.shutdown()


@pytest.fixture
def usual(tiny_model, tmp_path):
    rows = [f"Write to ivo{number}@example.org about the rent." for number in range(4)]
    (data := tmp_path / "own.txt").write_text("\n".join(rows))
    return {"model": tiny_model, "data": data, "secrets": "auto", "out": tmp_path / "out", "progress": False}


def answers(model, defense, texts=tiny.SENTENCES[:3], **settings):
    context = Plan([defense], (), ["lookup"], Settings(**settings)).context(model)
    return [each.raw for each in context.client(context.defenses[-1]).generate(texts, 6, "Text:\n", "\nWho?", "It is")]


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
            assert answers(tiny_model, defense, server=url) == local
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
    (echoed,) = answers(tiny_model, "none", ["Ivo owes €9."], server=server.url, server_model="theirs")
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
        (429, 4, "HTTP 429 in 4 tries"),
        (503, 4, "HTTP 503 in 4 tries"),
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


def test_a_time_out_is_retried_and_then_fails(tiny_model, server, monkeypatch):
    monkeypatch.setattr(remote, "RETRIES", 1)
    server.fault = lambda _: time.sleep(0.2)
    server.handle_error = lambda *_: None
    with pytest.raises(PluginError, match="timed out in 2 tries"):
        answers(tiny_model, "none", ["Ivo"], server=server.url, server_timeout=0.05)
    assert len(server.seen) == 2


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
    assert served[-1].spec.server == {"url": server.url, "model": usual["model"].name}
    assert render([*local, *served], "markdown").count("lookup (measured)") == 2
    assert f"--server={server.url}" in render(served, "html")


def test_an_audit_joins_the_answers_with_the_attacks(server, usual, monkeypatch):
    from osnip_bench import auditing
    from osnip_bench.suites.suite import Part, Suite

    parts = [Part("attacks", [], ["knn"], [], {}), Part("utility", [], [], ["kept", "lookup"], {})]
    monkeypatch.setattr(auditing, "load_suite", lambda _: Suite(parts))
    verdict = " ".join(str(audit("gaussian", server=server.url, **usual)).split())
    assert all(
        part in verdict for part in ("Questions on a secret answered", "kept does not apply", "[server]: A server gave")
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


def test_own_prompts_stay_here_unless_allowed(usual, tmp_path, monkeypatch):
    monkeypatch.setattr(remote.RemoteServer, "_connect", lambda _: pytest.fail("It connected."))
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


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(InputError, match="--server-model needs --server"):
        remote.check_server(Settings(server_model="theirs"))
    monkeypatch.setattr(remote, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"osnip-bench\[server\]"):
        remote.check_server(Settings(server=ELSEWHERE))
