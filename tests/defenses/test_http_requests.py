"""The requests of `http`, and the recipes in examples/, against mocks on loopback with those services' shapes."""

import base64
import json
import os
import re
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from round_trips import chat, round_trip

from osnip_bench import InputError, PluginError, run
from osnip_bench.defenses._shared.endpoint import proxy_for
from osnip_bench.defenses.http_service import Http
from osnip_bench.serving.text_wire import TextWire

EXAMPLES = Path(__file__).parents[2] / "examples"
KEY = "hunter2secret"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers, body))
        status, reply = 200, self.server.routes.get(self.path.partition("?")[0], lambda body: body)(body)
        if isinstance(reply, int):
            status, reply = reply, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers, None))
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    """A service that echoes, but on the paths in its `routes`. Nothing else can be reached."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo

    def only_loopback(host, *rest):
        assert host == "127.0.0.1"
        return resolve(host, *rest)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        server.seen, server.routes, server.url = [], {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def wire(**options):
    (defense := Http(retries=0, **options)).setup(None)
    return TextWire(defense, None)


def bodies(service):
    return [body for *_, body in service.seen]


def test_a_service_is_told_of_conversations_unless_it_has_a_body(service):
    round_trip(wire(url=service.url), "Plain")
    for options in ({}, {"body": "{}"}):
        round_trip(wire(url=service.url, **options), chat("Hi", roles=["system"]))
    plain, told, strict = bodies(service)
    assert (plain, strict) == ({"text": "Plain"}, {"text": "Hi"})
    assert told.pop("conversation") and told == {"text": "Hi", "position": "system"}


def test_a_strict_service_gets_the_remedy(service):
    service.routes["/"] = lambda body: body if body.keys() == {"text"} else 422
    with pytest.raises(PluginError, match=r"422.*add body=\{\}"):
        round_trip(wire(url=service.url), chat("Hi"))


def test_a_template_takes_the_text_as_it_is(service):
    template = [{"texts": ["$text"], "role": "$position", "session": "$conversation", "price": "$5 $text"}]
    sending = wire(url=service.url, body=json.dumps(template), output="0.texts.0")
    assert round_trip(sending, chat('"a"\\', "$position"))[0] == '"a"\\ | $position'
    round_trip(sending, "Plain")
    (first,), (second,), (plain,) = bodies(service)
    assert first == {"texts": ['"a"\\'], "role": "user", "session": second["session"], "price": "$5 $text"}
    assert (second["role"], plain["role"]) == ("assistant", "user") and plain["session"] != first["session"]


def recipe(name, service, monkeypatch):
    """Set a recipe's variables for the mock, and return the defense that it names."""
    file, variables = EXAMPLES / name, {"LANGUAGE_ENDPOINT": service.url, "LANGUAGE_KEY": KEY}
    listed = subprocess.check_output(["bash", "-c", '. "$0"; env -0', file], env=os.environ | variables, text=True)
    for variable, value in (item.split("=", 1) for item in listed.split("\0") if item.startswith("OSNIP_BENCH_HTTP")):
        monkeypatch.setenv(variable, re.sub(r"http://127.0.0.1:\d+", service.url, value))
    return re.search(r"osnip-bench audit (\S+)", file.read_text())[1]


@pytest.fixture
def measured(tmp_path, tiny_model):
    rows = [{"text": "My code is 47110", "secrets": ["47110"]}, {"text": "I am Ann", "secrets": ["Ann"]}]
    (data := tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return lambda defense: run(defense, "read", model=tiny_model, data=str(data), out=tmp_path / "out")[-1]


def stored(folder):
    return "".join(file.read_text() for file in folder.rglob("*.json"))


def analyze(body):
    if body.keys() != {"text", "language"}:
        return 400
    spans = [found.span() for found in re.finditer(r"\d+", body["text"])]
    return [{"start": start, "end": end, "score": 0.8, "entity_type": "ID"} for start, end in spans]


def anonymize(body):
    text = body["text"]
    for found in reversed(body["analyzer_results"]):
        text = f"{text[: found['start']]}<{found['entity_type']}>{text[found['end'] :]}"
    return {"text": text, "items": [{"operator": "replace", "text": "<ID>"} for _ in body["analyzer_results"]]}


def test_the_recipe_for_presidios_two_services(service, monkeypatch, measured):
    service.routes = {"/analyze": analyze, "/anonymize": anonymize}
    defense = recipe("presidio-services.sh", service, monkeypatch)
    record = measured(defense)
    assert (record.status, record.value("secret")) == ("ok", 0.5)
    service.routes["/analyze"] = lambda body: {"error": "No language provided"}
    assert "at first_url, answered with an error" in measured(defense).reason


def test_the_recipe_for_a_reply_that_is_nested_in_a_list(service, monkeypatch, measured, tmp_path):
    def redact(body):
        (document,) = body["analysisInput"]["documents"]
        assert body["kind"] == "PiiEntityRecognition" and document.keys() == {"id", "language", "text"}
        result = {"id": document["id"], "redactedText": re.sub(r"\d", "*", document["text"]), "warnings": []}
        return {"kind": "PiiEntityRecognitionResults", "results": {"documents": [result], "errors": []}}

    service.routes["/language/:analyze-text"] = redact
    defense = recipe("azure-language.sh", service, monkeypatch)
    record = measured(defense)
    assert (record.status, record.value("secret")) == ("ok", 0.5)
    assert service.seen[0][1]["Ocp-Apim-Subscription-Key"] == KEY and KEY not in stored(tmp_path)
    service.routes["/language/:analyze-text"] = lambda body: {"results": {"documents": [], "errors": [{"id": "1"}]}}
    assert "in the field 'errors'" in measured(defense).reason


def test_headers_are_sent_and_reach_no_record_or_log(service, monkeypatch, measured, tmp_path, caplog, capfd):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("OSNIP_BENCH_HTTP_HEADERS", json.dumps({"X-Key": KEY, "accept": "*/*", "authorization": "old"}))
    assert measured(f"http:url={service.url},token=new").status == "ok"
    headers = service.seen[0][1]
    assert [headers.get_all(name) for name in ("X-Key", "Accept", "Authorization")] == [[KEY], ["*/*"], ["Bearer new"]]
    service.routes["/"] = lambda body: 401
    assert measured(f"http:url={service.url}").status == "failed"
    assert KEY not in stored(tmp_path) + caplog.text + "".join(capfd.readouterr())


def test_a_service_restores_by_the_state_in_its_reply(service):
    service.routes = {
        "/": lambda body: {"text": body["text"].replace("Ann", "<N>"), "restore": {"ticket": 7}},
        "/back": lambda body: {"text": body["text"].replace("<N>", "Ann")},
    }
    assert round_trip(wire(url=service.url), "I am Ann") == ("I am <N>", "I am <N>")
    restoring = wire(url=service.url, restore_url=f"{service.url}/back")
    assert round_trip(restoring, "I am Ann") == ("I am <N>", "I am Ann")
    assert bodies(service)[-1] == {"text": "I am <N>", "restore": {"ticket": 7}}
    assert round_trip(restoring, chat("I am Ann", "Hi"))[1] == "I am Ann | Hi"
    assert bodies(service)[-1]["conversation"] == bodies(service)[-2]["conversation"]
    service.routes["/back"] = lambda body: 404
    with pytest.raises(PluginError, match="at restore_url, answered with the status 404"):
        round_trip(restoring, "I am Ann")


def test_a_service_restores_by_a_template_of_its_own(service):
    service.routes = {
        "/": lambda body: {"text": "<N>", "vaults": [{"id": body["text"]}]},
        "/back": lambda body: {"out": {"plain": body["answer"].replace("<N>", body["vault"])}},
    }
    options = {"url": service.url, "restore_url": f"{service.url}/back", "restore_output": "out.plain"}
    restoring = wire(restore_body='{"answer": "$text", "vault": "$reply.vaults.0.id"}', **options)
    assert round_trip(restoring, "Ann", "Hi <N>")[1] == "Hi Ann"
    with pytest.raises(PluginError, match=r"nothing for '\$reply.vault' in restore_body="):
        round_trip(wire(restore_body='{"answer": "$text", "vault": "$reply.vault"}', **options), "Ann")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": KEY}, "'headers' is no JSON object"),
        ({"headers": json.dumps({"X-Key": f"{KEY}\r\nHost: b"})}, "lines of ASCII"),
        ({"headers": json.dumps({"X-Key": KEY}), "restore_url": "http://service.invalid"}, "unencrypted"),
        ({"restore_url": KEY}, "'restore_url' is no http"),
        ({"restore_body": "{}"}, "needs 'restore_url'"),
        ({"first_url": "http://127.0.0.1"}, "need each other"),
        ({"body": '{"found": "$reply"}'}, "need each other"),
        ({"first_url": "http://127.0.0.1", "first_body": '{"a": "$reply.b"}'}, "no reply comes before"),
        ({"body": f'["{KEY}"]'}, "'body' is no JSON object"),
    ],
)
def test_bad_options_are_refused_unquoted(options, message):
    with pytest.raises(InputError, match=message) as caught:
        Http(url="http://127.0.0.1", **options)
    assert KEY not in str(caught.value)


def test_every_address_needs_consent_and_tells_versions_apart():
    usual = {"url": "http://127.0.0.1", "version": "1"}
    others = [{"restore_url": "https://a.invalid"}, {"first_url": "https://a.invalid", "body": '{"a": "$reply"}'}]
    assert [Http(**usual, **options).sends_elsewhere() for options in ({}, *others)] == [False, True, True]
    assert len({Http(**usual, **options).outside_state() for options in ({}, *others)}) == 3


def test_a_request_for_another_machine_goes_to_the_environments_proxy(service, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, service.url.replace("//", f"//me:{KEY}@"))
    assert round_trip(wire(url="http://service.invalid:81/a?b"), "Hi")[0] == "Hi"
    with pytest.raises(PluginError, match="through the environment's proxy") as caught:
        round_trip(wire(url="https://service.invalid/a", token="token"), "Hi")
    (path, headers, _), (tunnel, connecting, _) = service.seen
    assert (path, headers["Host"], tunnel) == (
        "http://service.invalid:81/a?b",
        "service.invalid:81",
        "service.invalid:443",
    )
    login = f"Basic {base64.b64encode(f'me:{KEY}'.encode()).decode()}"
    assert headers["Proxy-Authorization"] == connecting["Proxy-Authorization"] == login
    assert "Authorization" not in connecting and KEY not in str(caught.value)


def test_loopback_and_no_proxy_take_no_proxy(service, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.invalid")
    hosts = ("127.0.0.1:5000", "localhost", "me:pw@a.inside.invalid:81", "outside.invalid")
    assert [bool(proxy_for(f"http://{host}/")) for host in hosts] == [False, False, False, True]
    monkeypatch.setenv("HTTP_PROXY", f"socks5://{KEY}@127.0.0.1")
    with pytest.raises(InputError, match="HTTP_PROXY is no http") as caught:
        proxy_for("http://outside.invalid")
    assert KEY not in str(caught.value)
