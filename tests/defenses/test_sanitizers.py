"""`pairs`, `command` and `http`, against real files, processes and a service on loopback."""

import base64
import csv
import json
import shlex
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import tiny

from osnip_bench import (
    InputError,
    Interrupted,
    PluginError,
    audit,
    check,
    load_records,
    over_limits,
    run,
    update_baseline,
)
from osnip_bench.defenses import command
from osnip_bench.defenses._shared import endpoint
from osnip_bench.records.journal import Journal
from osnip_bench.registry import loading
from osnip_bench.testing import check_defense

TOKEN = "hunter2secret"
PROMPTS = [f"{text}, code {4711 + number}" for number, text in enumerate(list(dict.fromkeys(tiny.SENTENCES))[:4])]


def redacted(text):
    return "".join("#" if each.isdigit() else each for each in text)


@pytest.fixture
def settings(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    write_prompts(PROMPTS)
    return {"model": tiny_model, "data": "prompts.jsonl", "out": "out", "progress": False}


def write_prompts(texts):
    Path("prompts.jsonl").write_text("\n".join(json.dumps({"text": text, "secrets": [text[-4:]]}) for text in texts))


def own(records):
    return [record for record in records if not record.is_control]


def stored():
    return "".join(file.read_text() for file in Path().rglob("*.json"))


def write_pairs(rewrite, texts=PROMPTS, name="pairs.csv"):
    with Path(name).open("w", newline="") as file:
        if name.endswith(".jsonl"):
            file.writelines(json.dumps({"text": text, "output": rewrite(text)}) + "\n" for text in texts)
        else:
            rows = [("Original", "Sanitized"), *((text, rewrite(text)) for text in texts)]
            csv.writer(file, delimiter="\t" if name.endswith(".tsv") else ",").writerows(rows)
    return f"pairs:file={name}"


@pytest.mark.parametrize("name", ["pairs.csv", "pairs.tsv", "pairs.jsonl"])
def test_pairs_are_scored_and_attacks_that_run_the_defense_do_not_apply(settings, name):
    defense = write_pairs(lambda text: text if text == PROMPTS[0] else redacted(text), name=name)
    knn, decipher = own(run(defense, ["knn", "decipher"], **settings))
    assert knn.value("secret") == 0.25
    assert [flag.name for flag in knn.flags] == ["no-new-text"]
    assert decipher.status == "not_applicable"


@pytest.mark.parametrize("task", [{"attack": "knn"}, {"benchmark": "kept"}])
def test_missing_pairs_are_counted_before_any_number(settings, task):
    with pytest.raises(InputError, match="lacks 3 of the 4 prompts"):
        run(write_pairs(redacted, PROMPTS[:1]), **task, **settings)
    assert not stored()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("original,sanitized\na,\n", "line 2: the rewrite is empty"),
        ("original,sanitized\na,b\na,c\n", "line 3: an earlier line gives this prompt another"),
        ("original,sanitized\na,b,c\n", "line 2: 3 cell"),
        ("original,after\na,b\n", "no column 'sanitized'.*'original', 'after'"),
    ],
)
def test_a_bad_file_of_pairs_is_refused(settings, content, message):
    Path("pairs.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        run("pairs:file=pairs.csv", "knn", **settings)


def test_a_prompt_beyond_the_context_is_scored_whole(settings):
    write_prompts(texts := [" ".join(PROMPTS * 40)])
    (record,) = own(run(write_pairs(str, texts), "knn", **settings))
    (sample,) = record.samples
    found, words = sample.values["leaked"]
    assert (record.status, record.value("truncated")) == ("ok", None)
    assert found == words > 1000


def test_an_encoded_file_gets_no_pass_from_knn_and_fails_the_audit(settings):
    defense = write_pairs(lambda text: base64.b64encode(text.encode()).decode())
    assert over_limits(run(defense, "knn", **settings), {"secret": 0})
    result = audit(defense, **settings)
    assert not result.failed
    assert any("secret is 100" in fault for fault in over_limits(result.records, {"secret": 0}))
    assert [each.status for each in own(result.records) if "latency" in each.labels.task] == ["not_applicable"]


def test_records_are_reused_only_with_a_version(settings):
    defense = write_pairs(redacted)
    for suffix, reused in (("", False), (",version=1", True)):
        first, second = (own(run(defense + suffix, ["knn", "decode"], **settings)) for _ in range(2))
        assert (first[0].id == second[0].id) == reused
        assert first[0].contents["defense"] == first[1].contents["defense"]


def program(step="print(json.dumps({'text': clean}))", end=""):
    Path("program.py").write_text(
        "import json, os, re, sys, time\nprint(os.getpid(), file=open('started', 'a'), flush=True)\n"
        f"for line in sys.stdin:\n    clean = re.sub(r'\\d', '#', json.loads(line)['text'])\n    {step}\n{end}"
    )
    return f"command:run={shlex.quote(sys.executable)} -S program.py --key {TOKEN} 'a,,b: c'"


def started():
    return [int(line) for line in Path("started").read_text().split()]


def test_a_program_starts_once_and_ends_with_the_run(settings):
    defense = program("assert sys.argv[-1] == 'a,b: c'; print(json.dumps({'text': clean}))")
    Path("suite.yaml").write_text("runs:\n  - attacks: [knn]\n  - benchmarks: [kept]\n")
    knn, kept = own(run(defense, suite="suite.yaml", **settings))
    assert (knn.value("secret"), kept.status, knn.labels.defense) == (0, "ok", "command")
    (process,) = started()
    assert not psutil.pid_exists(process) and TOKEN not in stored()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("time.sleep(60)", "no line within 0.5 s"),
        ("sys.exit(sys.argv[2])", "exited with code 1"),
        ("break", "fewer lines"),
        ("print(2 * (json.dumps({'text': clean}) + '\\n'), end='')", "more lines"),
        ("print(clean)", "not JSON"),
        ("print(json.dumps({'text': ''}))", "empty text"),
        ("print(json.dumps({'text': None}))", "no text in the field 'text'"),
    ],
)
def test_a_program_at_fault_fails_the_cell(settings, capfd, caplog, step, message):
    timeout = ",timeout=0.5" * ("sleep" in step)
    (record,) = own(run(program(step) + timeout, "knn", **settings))
    assert record.status == "failed" and message in record.reason and not record.metrics
    assert not any(map(psutil.pid_exists, started()))
    assert TOKEN not in stored() + caplog.text + capfd.readouterr().err


def test_a_bad_exit_after_the_last_answer_fails_the_programs_records_alone(settings):
    defense = program(end="sys.exit(4)") + ",version=1"
    records = run([defense, "drop"], "knn", "kept:tokens=2", **settings)
    for record in (*records, *load_records("out")):
        assert (record.status == "failed") == (record.labels.defense.startswith("command"))
        assert record.status == "ok" or ("exited with code 4" in record.reason and not record.metrics)
    program()
    again = run([defense, "drop"], "knn", "kept:tokens=2", **settings)
    assert {record.status for record in again} == {"ok"} and len(again.reused) == len(again) - 2


SHIFTING = """held = [*globals().get('held', ['{"text": "stray"}']), line.strip()]; print(held.pop(0))"""
"""Lets every prompt through, a line late, as if it had answered the first one twice and was slow."""


def test_shifted_answers_leave_no_record_or_batch_to_resume_from(settings):
    defense = program(SHIFTING, "print(held.pop())") + ",version=1"
    records = own(run(defense, ["knn", "decode"], batch_size=1, **settings))
    assert [record.status for record in records] == ["failed"] * 2 and "more lines" in records[0].reason
    program("print(line, end='')")
    assert [record.value("secret") for record in own(run(defense, ["knn", "decode"], **settings))] == [1, 1]


def test_a_surplus_line_within_a_cell_discards_its_batches_and_the_programs_earlier_cells(settings):
    counting = "count = globals().get('count', 0) + 1; answer = json.dumps({'text': clean}) + chr(10)"
    defense = program(counting + "; print(answer * (1 + (count == 7)), end='')") + ",version=1"
    Path("suite.yaml").write_text("runs:\n- attacks: knn\n- attacks: knn\n  seed: 1\n")
    records = run(defense, suite="suite.yaml", batch_size=1, **settings)
    assert [record.status for record in own(records) + own(load_records("out"))] == ["failed"] * 4
    assert not list(Path("out/.partial").rglob("*.json"))


@pytest.mark.parametrize("is_shifted", [False, True])
def test_an_interrupt_keeps_a_programs_batches_unless_they_were_shifted(settings, monkeypatch, is_shifted):
    defense = program(SHIFTING, "print(held.pop())") if is_shifted else program()
    rewrite = command.Command.rewrite

    def interrupted(self, text, key):
        if text == PROMPTS[2]:
            raise KeyboardInterrupt
        return rewrite(self, text, key)

    monkeypatch.setattr(command.Command, "rewrite", interrupted)
    with pytest.raises(Interrupted):
        run(defense + ",version=1", "knn", batch_size=1, **settings)
    kept = sum(len(Journal(folder).samples) for folder in Path("out/.partial").glob("*/"))
    assert kept == (0 if is_shifted else 2)


@pytest.mark.parametrize(
    "fields",
    [
        *({name: False} for name in ("ok", "success", "isSuccess", "status")),
        *({"status": value} for value in ("error", "DEGRADED", 503, {"code": 500})),
        *({"ok": 0}, {"success": "false"}, {"timed_out": True}, {"error": "busy"}, {"errorCode": 7}, {"code": 429}),
        *({"meta": {"ok": False}}, {"state": "FAILED"}, {"finish_reason": "length"}),
    ],
)
def test_a_reply_that_reports_a_failure_is_no_rewrite(fields):
    for output, reply in (("text", {"text": "timeout"} | fields), ("all.0.text", {"all": [{"text": "x"} | fields]})):
        with pytest.raises(PluginError, match=f"in the field '{next(iter(fields))}'"):
            command.Command(run="unused", output=output).rewrite_in(reply, "It")


def test_a_reply_that_reports_success_is_a_rewrite():
    good = {"ok": True, "status": "OK", "statusCode": 200, "error": None, "errors": [], "state": "TX", "code": 0}
    assert command.Command(run="unused").rewrite_in({"text": "a"} | good, "It") == "a"
    assert command.Command(run="unused", output="result").rewrite_in({"result": "error"}, "It") == "error"
    assert (
        command.Command(run="unused", success="Masked|clean").rewrite_in({"text": "a", "status": "MASKED"}, "") == "a"
    )


def test_one_version_of_two_programs_is_not_one_record(settings):
    first, second = (own(run(f"{program()} {word},version=1", "knn", **settings))[0] for word in "ab")
    assert first.id != second.id


def test_check_gates_a_program_from_the_environment(settings, monkeypatch, tiny_folder):
    monkeypatch.setenv("OSNIP_BENCH_COMMAND_RUN_MINE", program().removeprefix("command:run="))
    update_baseline("baseline.json", "command:name=mine", "knn", model=tiny_folder, data="prompts.jsonl")
    assert check("baseline.json") and TOKEN not in stored()
    program("print(line, end='')")
    assert not check("baseline.json")


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == "hang":
            return time.sleep(0.4)
        if isinstance(status, tuple):  # the bytes of a faulty reply, and those that follow without end
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 " + status[0])
                while status[1]:
                    self.wfile.write(status[1])
                    time.sleep(0.02)
            return None
        text = redacted(body.get("text") or body["in"]["text"])
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps({"text": text, "all": [text], "echo": self.path} | self.server.fields).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(endpoint, "BACKOFF", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.seen, server.statuses, server.fields = [], [], {}
        server.defense = f"http:url=http://127.0.0.1:{server.server_port}/a,,b?key={TOKEN}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_service_gets_the_named_fields_and_is_retried(settings, service, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_HTTP_TOKEN", TOKEN)
    service.statuses = [429, 503, 500]
    (record,) = own(run(service.defense + ',input=in.text,output=all.0,body={"a": 1,, "b": 2}', "knn", **settings))
    assert (record.status, record.value("secret")) == ("ok", 0)
    assert (
        service.seen[:4] == [(f"/a,b?key={TOKEN}", f"Bearer {TOKEN}", {"a": 1, "b": 2, "in": {"text": PROMPTS[0]}})] * 4
    )
    assert TOKEN not in stored()


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (429, "429, on try 2 of 2"),
        (502, "502, on try 2 of 2"),
        ("hang", "within 0.2 s"),
        (401, "401"),
        (307, "redirect"),
    ],
)
def test_a_service_at_fault_fails_the_cell(settings, service, caplog, status, message):
    service.statuses = [status] * 100
    timeout = ",timeout=0.2" * (status == "hang")
    (record,) = own(run(f"{service.defense},retries=1{timeout}", "knn", **settings))
    assert record.status == "failed" and message in record.reason and not record.metrics
    assert [path for path, *_ in service.seen] == [f"/a,b?key={TOKEN}"] * 2
    assert TOKEN not in stored() + caplog.text


def rewritten(service, options):
    (defense,) = loading.create("defense", service.defense + options)
    defense.setup(None)
    return defense.rewrite("code 12", None)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((b'200 OK\r\nContent-Length: 99\r\n\r\n{"text": "a"}', b""), "broke off its answer"),
        ((b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{", b""), "broke off its answer"),
        ((b'200 OK\r\n\r\n{"text": "a', b""), "JSON that breaks off"),
        ((b"200 OK\r\nSlow: ", b"a"), "no answer within 1 s"),
        ((b'200 OK\r\n\r\n{"text": "a"}', b" "), "no answer within 1 s"),
        ((b"503 Busy\r\nRetry-After: soon\r\nno header\r\n\r\n", b""), "status 503"),
    ],
)
def test_a_reply_that_breaks_off_or_drips_is_tried_again_and_named(service, caplog, reply, message):
    caplog.set_level("DEBUG")
    service.statuses = [reply, reply]
    with pytest.raises(PluginError, match=message):
        rewritten(service, ",retries=0,timeout=1")
    assert rewritten(service, ",retries=1,timeout=1") == "code ##"
    assert len(service.seen) == 3 and TOKEN not in caplog.text


@pytest.mark.parametrize("wait", [b"9999", b"Fri, 01 Jan 2100 00:00:00 GMT"])
def test_retry_after_is_followed_up_to_a_limit(service, monkeypatch, wait):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    service.statuses = [(b"429 Busy\r\nRetry-After: " + wait + b"\r\n\r\n", b"")]
    assert (rewritten(service, ""), pauses) == ("code ##", [30])


def test_an_answer_without_end_is_refused(service, monkeypatch, tmp_path):
    for module in (endpoint, command):
        monkeypatch.setattr(module, "MOST_BYTES", 1 << 20)
    service.statuses = [(b"200 OK\r\n\r\n", b" " * 2**20)]
    with pytest.raises(PluginError, match="over 1 MB"):
        rewritten(service, "")
    words = [sys.executable, "-S", "-c", "input()\nwhile True: print('a' * 9999, end='')"]
    with pytest.raises(PluginError, match="over 1 MB"), command.Program(words, False) as endless:
        endless.ask({}, 60)


@pytest.mark.parametrize(
    ("defense", "message"),
    [
        ("http", "OSNIP_BENCH_HTTP_URL"),
        (f"http:url={TOKEN}", "no http://"),
        (f"http:url=http://127.0.0.1:{TOKEN}", "no http://"),
        (f"http:url=http://127.0.0.1,body={TOKEN}", "no JSON object"),
        (f"command:run=program a,b --key {TOKEN} --mode=1", "comma within a value twice"),
    ],
)
def test_bad_options_are_refused_unquoted(defense, message):
    with pytest.raises(InputError, match=message) as caught:
        loading.create("defense", defense)
    assert TOKEN not in str(caught.value)


def test_a_service_that_reports_a_failure_with_the_status_200_fails_the_cell(settings, service):
    service.fields = {"text": "timeout", "ok": False}
    (record,) = own(run(service.defense, "knn", **settings))
    assert record.status == "failed" and "'ok'" in record.reason and not record.metrics


def test_they_keep_the_contract(settings, service, tiny_model):
    for defense in (program(), service.defense):
        check_defense(defense, tiny_model, uses_key=False)
