"""Plants a canary in the prompts, runs every command, and seeks it and its plain hashes in all that they leave."""

import base64
import gzip
import hashlib
import json
import logging
import os
import re
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import click
import pytest
import toys
from click.testing import CliRunner

from osnip_bench._internal.storage import digest
from osnip_bench.cli import main
from osnip_bench.cli.compare import FORMATS
from osnip_bench.cli.output import SUFFIXES
from osnip_bench.data.corpora import text_hash
from osnip_bench.runner import auto

SECRET = "Quixlorvan7391"
WHOLE = "PIN Zyfrembok5820"
"""A whole short prompt."""
MARKED = f"Please write a short letter to {SECRET} about the river bank"
CANARIES = (SECRET, WHOLE, WHOLE.split()[1], MARKED)

PLUGINS = """
import threading
import warnings
from pathlib import Path

from osnip_bench import Attack, Benchmark, InputError, NotApplicable, PluginError, TextDefense

KINDS = {"plain": KeyError, "input": InputError, "na": NotApplicable, "plugin": PluginError, "exit": SystemExit}

def fail(text):
    raise ValueError(text)

class Quoting(TextDefense):
    how: str = "plain"

    def rewrite(self, text, key):
        if "Zyf" in text and Path("broken").exists():
            if self.how == "noisy":
                warnings.warn(text)
                thread = threading.Thread(target=fail, args=[text])
                thread.start()
                thread.join()
                return text
            if self.how == "memory":
                raise RuntimeError(f"out of memory on {text}")
            raise KINDS[self.how](text)
        return text

    def fit(self, job):
        raise KINDS[self.how](" ".join([*job.text.train, *job.text.validation]))

class Stopping(TextDefense):
    def rewrite(self, text, key):
        self.__dict__["seen"] = self.__dict__.get("seen", 0) + 1
        if self.seen == 4:
            raise KeyboardInterrupt(text)
        return text

class Reading(Attack):
    def recover(self, view):
        int(view.text)

class Loading(Benchmark):
    def samples(self):
        raise ValueError(Path("prompts.jsonl").read_text())

    def evaluate(self, client, batch):
        return []
"""


def traces(text):
    """The text and its plain hashes: as hex, decimal and raw bytes, whole and cut to 8, 6 or 4 bytes."""
    found = {text.encode(), text.lower().encode(), text.encode("utf-16-le"), base64.b64encode(text.encode())[:-4]}
    hashes = [hashlib.new(name, text.encode()).digest() for name in ("md5", "sha1", "sha256")]
    hashes += [zlib.crc32(text.encode()).to_bytes(4), bytes.fromhex(digest(text)), text_hash(text).to_bytes(8)]
    for whole in hashes:
        for size in {len(whole), 8, 6, 4}:
            for part in (whole[:size], whole[-size:]):
                numbers = {
                    int.from_bytes(part, order, signed=signed) for order in ("big", "little") for signed in (0, 1)
                }
                found |= {part.hex().encode(), part.hex().upper().encode()}
                # Shorter forms would occur by chance among the digits of a record, or the weights of a checkpoint.
                found |= {str(abs(number)).encode() for number in numbers if len(str(abs(number))) >= 9}
                found |= {part, part[::-1]} if len(part) > 4 or len(whole) == 4 else set()
    return found


TRACES = {trace for canary in CANARIES for trace in traces(canary)}


def holds_trace(content):
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    content += b"".join(map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content)))
    content += re.sub(rb"<[^<>]*>", b"", content) if content.startswith(b"<!DOCTYPE") else b""
    return any(trace in content for trace in TRACES)


def leaves(command, words=()):
    """The words that name each command, such as `analyze layers`."""
    if not isinstance(command, click.Group):
        return {" ".join(words)}
    context = click.Context(command)
    names = command.list_commands(context)
    return {leaf for name in names for leaf in leaves(command.get_command(context, name), (*words, name))}


class Workplace:
    """Runs commands in a folder that is also their home, cache and temporary folder, and searches it after each."""

    def __init__(self, folder, capfd):
        self.folder, self.capfd = folder, capfd
        self.used, self.leaks, self.searched = set(), [], set()

    def allow(self):
        """The files that are there now are the user's own, or hold text on request."""
        self.searched |= set(self.files())

    def files(self):
        return [(path, path.stat().st_mtime_ns) for path in self.folder.rglob("*") if path.is_file()]

    def __call__(self, line, *more, code=0, prints_text=False):
        words = [*line.split(), *more]
        result = CliRunner().invoke(main, words)
        assert result.exit_code == code, (line, result.output, result.exception)
        self.used |= {words[0], " ".join(words[:2])}
        printed = result.stderr + ("" if prints_text else result.stdout) + "".join(self.capfd.readouterr())
        if holds_trace(printed.encode()) or holds_trace("".join(printed.split()).encode()):
            self.leaks.append(f"the output of {line}")
        for path, _ in set(self.files()) - self.searched:
            if holds_trace(path.read_bytes()) or holds_trace(os.fsencode(path)):
                self.leaks.append(path.relative_to(self.folder).as_posix())
        self.allow()
        return result


@pytest.fixture
def cli(tmp_path, tiny_folder, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "TMPDIR", "OSNIP_BENCH_CACHE"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "TMPDIR"))
    monkeypatch.setattr("osnip_bench.records.journal.SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(auto, "installed", lambda role: ["knn", "dictionary"])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    # Under pytest, a warning and a thread's error would go to its own lists, and not to stderr.
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_, **__: print(message, file=sys.stderr))
    monkeypatch.setattr("threading.excepthook", lambda event: print(event.exc_value, file=sys.stderr))
    warnings.simplefilter("always", UserWarning)
    start = MARKED.index(SECRET)
    rows = [{"text": MARKED, "secrets": [{"start": start, "end": start + len(SECRET), "type": "name"}]}]
    rows += [{"text": text} for text in (WHOLE, *toys.PROMPTS[:2], *toys.PROMPTS[3:])]
    Path("prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("train.txt").write_text("\n".join([WHOLE, MARKED, *(f"{toys.PROMPTS[0]} {n}" for n in range(80))]))
    Path("mine.py").write_text(PLUGINS)
    Path("model").symlink_to(tiny_folder)
    workplace = Workplace(tmp_path, capfd)
    workplace.allow()
    earlier = os.umask(0o022)
    yield workplace
    os.umask(earlier)


OWN = "--model model --data prompts.jsonl"
REPORTS = "--junit ci/junit.xml --summary ci/summary.md"


def test_no_command_leaves_a_trace_of_a_prompt(cli):
    both = "--defense gaussian --defense drop"
    cli(f"run {OWN} {both} --attack knn --benchmark kept {REPORTS} --assessment assessment.json")
    cli(f"run {OWN} {both} --attack knn --json")
    cli(f"run {OWN} {both} --attack knn --dry-run")
    cli(f"audit gaussian {OWN} --out audit --limit 6")
    for suffix in FORMATS:
        cli(f"compare gaussian drop --out shared/comparison{suffix}")
    cli("compare gaussian drop")
    call = {"id": "c", "type": "function", "function": {"name": "send", "arguments": json.dumps({"body": MARKED})}}
    messages = [{"role": "user", "content": WHOLE}, {"role": "assistant", "content": None, "tool_calls": [call]}]
    Path("chats.jsonl").write_text(json.dumps({"messages": messages, "secrets": [SECRET]}))
    cli.allow()
    cli(f"run --data chats.jsonl --defense drop --attack read --benchmark breaks --out chats {REPORTS}")
    cli("report chats --leaks --out shared/chats.html")

    cli(f"check baseline.json --update {OWN} --defense mine.py:Quoting --attack knn")
    cli(f"check baseline.json {REPORTS}")
    Path("broken").touch()
    assert "KeyError at" in cli(f"check baseline.json {REPORTS}", code=1).stderr

    failing = "--defense mine.py:Quoting:how="
    defenses = " ".join(failing + how for how in ("plain", "na", "plugin", "exit", "memory", "noisy"))
    cli(f"run {OWN} {defenses} --attack knn --out failed {REPORTS}", code=3)
    cli(f"run {OWN} {failing}input --attack knn --out failed {REPORTS}", code=2)
    cli(f"run {OWN} --defense drop --attack mine.py:Reading --benchmark mine.py:Loading --out failed", code=3)
    cli("run --model model --benchmark mine.py:Loading --out failed", code=3)
    cli(f"run {OWN} --defense mine.py:Stopping --attack knn --batch-size 1 --out stopped {REPORTS}", code=130)
    assert list(Path("stopped/.partial").glob("*/*.json"))
    cli("report failed --out shared/failed.html")

    cli("show --model model --defense drop --new-tokens 2", WHOLE, prints_text=True)
    cli(f"show --model model {failing}plain --new-tokens 0", WHOLE, prints_text=True, code=3)
    cli(f"show --model model {failing}input --new-tokens 0", WHOLE, code=2)

    training = "train --model model --data train.txt --steps 1"
    cli(f"{training} --defense osnip --out trained/osnip.safetensors")
    # The check for overlap keeps the hashes that it needs in one file, which neither git nor another account sees.
    hashes_file = Path("trained/.private/osnip.safetensors.hashes")
    cli.leaks.remove(hashes_file.as_posix())
    assert hashes_file.stat().st_mode & 0o777 == 0o600 and hashes_file.with_name(".gitignore").exists()
    for how, code in (("plain", 3), ("input", 2), ("plugin", 3)):
        cli(f"{training} {failing}{how} --out trained/{how}.safetensors", code=code)

    trained = "--defense osnip:checkpoint=trained/osnip.safetensors"
    cli(f"analyze training {trained}")
    cli("analyze frontier results/runs")
    cli(f"analyze cosine {OWN} {trained} --attack knn --cosines 0.5")
    cli(f"analyze nullspace {OWN} {trained} --directions 4")
    cli(f"analyze keys --model model {trained} --keys 4")
    cli(f"analyze layers --model model {trained} --keys 1 --new-tokens 1")
    paper = f"reproduce {OWN} --encryptor trained/osnip.safetensors --table 7 --limit 3"
    cli(f"{paper} --out shared/paper.html")

    for line in ("cache", "list", "data", "new defense fresh"):
        cli(line)
    cli("doctor --model model")
    assert not cli.leaks

    # Saved samples are a request for text in the records, and for none in a report.
    cli(f"run {OWN} {both} --attack knn --save-samples")
    assert cli.leaks and all(re.fullmatch(r"results/runs/[^/]+\.json", leak) for leak in cli.leaks)
    cli.leaks.clear()
    cli("report --leaks --assessment assessment.json")
    for suffix in SUFFIXES.keys() - {".htm"}:
        cli(f"report --leaks --out shared/report{suffix}")
    assert not cli.leaks
    assert leaves(main) <= cli.used, "Run each new command here, on the canary."

    # The hash of all the prompts, and the ids that follow from it, would confirm a guess at the file.
    records = [json.loads(path.read_text()) for path in Path("results/runs").glob("*.json")]
    hashes = {value[:8] for record in records for value in (record["id"], record["spec"]["data"]["content"])}
    shared = [*Path("shared").glob("*.*"), *Path("ci").iterdir(), Path("audit/audit.html")]
    shared.remove(Path("shared/comparison.json"))  # it names its records, and is private as they are
    assert not [path for path in shared for value in hashes if value in path.read_text()]

    private = [path for folder in ("audit", "failed", "stopped", "shared") for path in Path(folder).rglob("*.*")]
    private += [*Path("results/runs").glob("*.json"), Path("assessment.json")]
    private = [path for path in private if path.is_file() and path.stat().st_size and path.name != ".gitignore"]
    assert [path for path in private if path.stat().st_mode & 0o077 and path.suffix != ".run"] == []


def test_the_search_finds_a_leak_that_was_planted(cli, monkeypatch):
    import torch

    from osnip_bench._internal.tensor_files import save_tensors

    def leak():
        logging.getLogger("osnip_bench").warning("%s", SECRET)
        save_tensors(Path("OSNIP_BENCH_CACHE/hashes"), {"hashes": torch.tensor([7, text_hash(WHOLE)])})
        Path(tempfile.gettempdir(), "cut").write_text(f"id={hashlib.md5(SECRET.encode()).hexdigest()[:8]}.")
        Path("HOME/decimal").write_text(f"[{zlib.crc32(WHOLE.encode())}]")
        Path("zipped").write_bytes(gzip.compress(MARKED.encode()))
        Path(digest(WHOLE)[:20]).touch()
        Path("clean").write_text(toys.PROMPTS[0])
        return []

    monkeypatch.setattr("osnip_bench.cli.cache.entries", leak)
    cli("cache")
    places = {"the output of cache", "OSNIP_BENCH_CACHE/hashes", "TMPDIR/cut", "HOME/decimal", "zipped"}
    assert set(cli.leaks) == places | {digest(WHOLE)[:20]}


def test_the_search_finds_the_text_that_debug_prints(cli):
    Path("broken").touch()
    line = f"run {OWN} --defense mine.py:Quoting --attack knn --debug"
    cli(line, code=3)
    assert cli.leaks == [f"the output of {line}"]
