"""The commands in the README and the docs, run page by page on tiny models. Long suites and servers get --dry-run.

So are the commands and programs that each release's docs showed, which `released/*/docs` holds.
"""

import ast
import dataclasses
import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import tiny
import tiny_bert
import tiny_tasks
import toys
from click.testing import CliRunner

import osnip_bench
from osnip_bench import load_records, run, train
from osnip_bench._internal.settings import DEFAULT_MODEL
from osnip_bench.benchmarks import cnn_dailymail
from osnip_bench.cli import main
from osnip_bench.defenses import presidio
from osnip_bench.defenses.osnip import defense as osnip
from osnip_bench.defenses.stained_glass import defense as stained_glass
from osnip_bench.model.files import ModelFiles
from osnip_bench.registry.entry_points import installed
from osnip_bench.testing import check_benchmark, check_defense
from osnip_bench.training import trainer

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "results" / "measurements.md",
    *(defense.SHIPPED / "README.md" for defense in (osnip, stained_glass)),
]
LINKING = sorted({*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("results/*.md"), *ROOT.glob("examples/*/*.md")})
RELEASED = sorted(ROOT.glob("tests/released/*/docs"))
CORRECTED = {}
"""The exit code of each released command that ends otherwise today, as its old result was wrong."""
EXAMPLES = {
    "mine.py": ("python", "tutorial-defense.md", "plugins.md"),
    "judge.py": ("python", "plugins.md#scorers"),
    "tilt.py": ("python", "training.md"),
    "suite.yaml": ("yaml", "suites.md", "running.md"),
    "tickets.csv": ("csv", "tutorial-sanitizer.md", "sanitizers.md"),
    "redact.py": ("python", "tutorial-sanitizer.md", "sanitizers.md"),
    "marked.jsonl": ("jsonl", "tutorial-sanitizer.md"),
}
"""Each file that commands name: the first block in that language, in the first of those places that a manual has."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page, language="sh"):
    lines = [line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines()]
    return [line for line in lines if line.startswith(("osnip-bench ", "pip install -e ./"))]


def sections(page):
    """The text under each of a page's headings, by the heading's anchor."""
    _, *parts = re.split(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in parts[::2]]
    return dict(zip(anchors, parts[1::2], strict=True))


def shortened(words):
    if words[0] == "train":
        budgets = {"--minutes": "0.001", "--steps": "2"}
        return [budgets.get(before, word) for before, word in zip(["", *words], words, strict=False)]
    if words[0] not in ("run", "audit", "reproduce"):
        return words
    return [
        *words,
        "--limit=2",
        *["--dry-run"] * bool(re.search("--suite (paper|reference)|--server ", " ".join(words))),
    ]


@pytest.fixture(scope="module")
def _tiny_world(tmp_path_factory):
    """Tiny models under the Hub's names, tiny encryptors under the shipped names, and a tiny mirror."""
    root = tmp_path_factory.mktemp("world")
    bert, gpt2 = tiny_bert.build(root / "bert", layers=17), tiny.build(root / "gpt2", "gpt2")
    folders = {DEFAULT_MODEL: tiny.build(root / "default", max_position_embeddings=1024), "gpt2": gpt2}
    folders |= {"openai-community/gpt2": gpt2, "google-bert/bert-base-uncased": bert, "FacebookAI/roberta-large": bert}
    folders |= {"dslim/bert-base-NER": bert, "dslim/bert-base-NER-uncased": tiny_bert.build_tagger(root / "tagger")}
    mirror = tiny_tasks.build(tiny.build_mirror(root / "mirror"))
    articles = [{"article": text, "highlights": text[:30]} for text in tiny.SENTENCES]
    tiny.write_split(mirror, cnn_dailymail.TEST, articles)
    real = ModelFiles.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ModelFiles, "__init__", lambda files, name: real(files, str(folders.get(name.split("@")[0], name)))
        )
        patch.setattr(presidio, "Analyzer", lambda ner, language, real=presidio.Analyzer: real("none", language))
        patch.setattr(trainer, "VALIDATION_TOKENS", 128)
        patch.setenv("OSNIP_BENCH_DATA", str(mirror))
        train("osnip", root / "one.safetensors", steps=21, dtype="float32", progress=False)
        (root / "shipped").mkdir()
        for shipped in osnip.SHIPPED.glob("*.safetensors"):
            for suffix in ("safetensors", "log.jsonl"):
                shutil.copy(root / f"one.{suffix}", root / "shipped" / f"{shipped.stem}.{suffix}")
        patch.setattr(osnip, "SHIPPED", root / "shipped")
        train("stained-glass:hidden=16", root / "glass" / "default.safetensors", steps=2, progress=False)
        patch.setattr(stained_glass, "SHIPPED", root / "glass")
        yield


def named_files(docs):
    """The files that the pages in the folder `docs` show, and that their commands name."""
    files = {}
    for name, (language, *pages) in EXAMPLES.items():
        for page, _, anchor in (page.partition("#") for page in pages):
            if (docs / page).exists() and name not in files and (not anchor or anchor in sections(docs / page)):
                section = sections(docs / page).get(anchor, "")
                block = next(block for block in blocks(docs / page, language) if not anchor or block in section)
                files[name] = block.replace("steps: 2000", "steps: 2")
    return files


@pytest.fixture
def project(_tiny_world, tmp_path, monkeypatch):
    """A function that fills the working folder with the files that a folder of pages names."""

    def fill(docs):
        for name, content in named_files(docs).items():
            Path(name).write_text(content)

    monkeypatch.chdir(tmp_path)
    Path("prompts.csv").write_text("\n".join(["prompt,body", *(f"{text},{text}" for text in toys.PROMPTS)]))
    Path("site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield fill
    installed.cache_clear()
    sys.modules.pop("osnip_bench_mine", None)


def execute(line, exit_code=None):
    program, *words = shlex.split(line, comments=True)
    if program == "pip":
        offline = "--quiet", "--no-index", "--no-build-isolation", "--target", "site"
        subprocess.run([sys.executable, "-m", "pip", "install", *offline, words[-1]], check=True)
        installed.cache_clear()
        return
    result = CliRunner().invoke(main, shortened(words))
    assert result.exit_code == (int("# exits 1" in line) if exit_code is None else exit_code), (
        f"{line}\n{result.output}"
    )
    assert result.output.strip(), line


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_the_commands_work(project, page):
    project(ROOT / "docs")
    for line in commands(page):
        execute(line)


def test_the_worked_example_of_surrogate_hides_and_restores(project, capsys):
    names = program(ROOT / "docs" / "defenses.md")
    assert not any(value in names["sent"] + names["result"] for value in ("Ann", "4539"))
    assert "I am Ann Lee, and my card 4539 1488 0343 6467" in capsys.readouterr().out


def no_longer_shown(page):
    """A released page's commands that today's docs do not run, each after those that write what it may read."""
    old, new = named_files(page.parent), named_files(ROOT / "docs")
    rewritten = [name for name in old if old[name] != new[name]]

    def meaning(line):
        return tuple(shlex.split(line, comments=True)), "# exits 1" in line

    shown = {meaning(line) for current in PAGES for line in commands(current)}
    chosen, needed = [], ()
    for line in reversed(commands(page)):
        if meaning(line) not in shown or any(name in line for name in rewritten) or any(map(line.count, needed)):
            chosen.append(line)
            needed += (" new ", "pip ", " train ", " --update ")
            if re.match("osnip-bench (report|compare|analyze) ", line):
                needed += (" run ",)
    return chosen[::-1]


@pytest.mark.parametrize(
    "page",
    [page for docs in RELEASED for page in sorted(docs.iterdir()) if no_longer_shown(page)],
    ids=lambda page: f"{page.parts[-3]}-{page.stem}",
)
def test_released_commands_work(project, page):
    project(page.parent)
    for line in no_longer_shown(page):
        execute(line, CORRECTED.get(line))


def test_a_released_command_is_run_once_todays_docs_drop_it(tmp_path):
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    assert no_longer_shown(docs / "reports.md") == []
    first = next(line for line in commands(docs / "reports.md") if line.startswith("osnip-bench run "))
    dropped = "osnip-bench report --out elsewhere.html"
    (docs / "old.md").write_text("\n".join(["```sh", first, "osnip-bench list", dropped, first, "```"]))
    assert no_longer_shown(docs / "old.md") == [first, dropped]


@pytest.fixture(params=RELEASED, ids=lambda docs: docs.parent.name)
def released(request, project):
    project(request.param)
    return request.param


def program(page, place=0):
    """The names that one of a page's Python examples leaves."""
    names = {}
    exec(blocks(page, "python")[place], names)
    return names


def test_the_released_program_that_runs_and_protects_works(released, capsys):
    names = program(released / "running.md")
    assert "gaussian:scale=4" in capsys.readouterr().out
    assert len(names["frame"]) == len(names["results"]) == 3
    assert names["vectors"].shape[1:] == (tiny.WIDTH,)


def test_the_released_program_that_compares_works(released):
    execute(commands(released / "compare.md")[0])
    found = program(released / "compare.md")["found"]
    difference = found["leaked"].difference
    assert difference.low <= difference.value <= difference.high
    assert found["fidelity/agreement"].clear in (True, False, None)


@pytest.mark.parametrize(
    ("checker", "page", "name"), [(check_defense, "plugins.md", "Mine"), (check_benchmark, "benchmarks.md", "Capitals")]
)
def test_released_plugins_keep_the_contract(released, checker, page, name):
    Path("example.py").write_text(blocks(released / page, "python")[0])
    checker(f"example.py:{name}")  # raises an AssertionError that names the broken promise


def test_the_released_identifying_attack_works(released):
    """It reads lengths alone, which tell no decoy from the secret, so it runs but is no sound attack."""
    attack = program(released / "plugins.md", 2)["SameLength"]
    tickets = {"data": released.with_name("tickets.csv"), "column": "prompt", "secrets": "auto"}
    records = run("gaussian", attack(), progress=False, **tickets)
    assert [(record.status, record.value("identified") is None) for record in records] == [("ok", False)] * 2


def test_the_released_baseline_of_a_command_works(released, monkeypatch):
    monkeypatch.setenv("OSNIP_BENCH_COMMAND_RUN", "python3 redact.py")
    update, check = (line for line in commands(released / "sanitizers.md", "bash") if " check " in line)
    execute(update)
    execute(check)


def test_the_released_command_for_a_service_works(released):
    class Redactor(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            clean = re.sub(r"\S+@\S+|\d", "#", request["document"]["text"])
            self.send_response(200 if request["language"] == "en" else 400)
            self.end_headers()
            self.wfile.write(json.dumps({"results": [{"clean": clean}]}).encode())

    (line,) = (line for line in commands(released / "sanitizers.md", "bash") if "http:url=" in line)
    with HTTPServer(("127.0.0.1", 0), Redactor) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert ":5000/" in line
            execute(line.replace(":5000/", f":{server.server_port}/"))
        finally:
            server.shutdown()
    secrets = {record.spec.defense.name: record.value("secret") for record in load_records("results/runs")}
    assert secrets == {"none": 1, "http": 0}


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in sections(target), anchor


def test_the_manual_is_short_and_the_readme_lists_it():
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert len(pages) <= 14
    assert set(re.findall(r"\((docs/[^)]*)\)", sections(ROOT / "README.md")["manual"])) == pages


def public_names():
    stub = ast.parse((ROOT / "osnip_bench" / "__init__.pyi").read_text(encoding="utf-8"))
    return [alias.asname for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names]


def field_names(public):
    if isinstance(public, type) and dataclasses.is_dataclass(public):
        return [field.name for field in dataclasses.fields(public) if not field.name.startswith("_")]
    return list(getattr(public, "model_fields", ()))


def test_the_reference_has_every_public_name_with_its_fields():
    """A name has a row of its own. Its fields are in that row, or in a section of the page that the row links to."""
    page = ROOT / "docs" / "reference.md"
    api = page.read_text(encoding="utf-8").partition("\n## Python API\n")[2].partition("\n## ")[0]
    rows = {
        name: row
        for row in api.splitlines()
        if row.startswith("| `")
        for name in re.findall(r"`(\w+)[`(]", row.split("|")[1])
    }
    assert sorted(rows) == sorted(public_names())
    missing = []
    for name, row in rows.items():
        entry = row + "".join(sections(page)[anchor] for anchor in re.findall(r"\]\(#([^)]*)\)", row))
        missing += [f"{name}.{field}" for field in field_names(getattr(osnip_bench, name)) if f"`{field}`" not in entry]
    assert missing == []
