"""The commands in the README and the docs, run page by page on tiny models. Long suites and servers get --dry-run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import tiny_bert
import tiny_tasks
import toys
from click.testing import CliRunner

from osnip_bench import train
from osnip_bench._internal.settings import DEFAULT_MODEL
from osnip_bench.benchmarks import cnn_dailymail
from osnip_bench.cli import main
from osnip_bench.defenses import presidio
from osnip_bench.defenses.osnip import defense as osnip
from osnip_bench.defenses.stained_glass import defense as stained_glass
from osnip_bench.model.files import ModelFiles
from osnip_bench.registry.entry_points import installed
from osnip_bench.training import trainer

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *(each.SHIPPED / "README.md" for each in (osnip, stained_glass)),
]
LINKING = [*PAGES, *ROOT.glob("results/*.md"), *ROOT.glob("examples/*/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [line for line in lines if line.startswith(("osnip-bench ", "pip install -e ./"))]


def shortened(words):
    if words[0] == "train":
        budgets = {"--minutes": "0.001", "--steps": "2"}
        return [budgets.get(before, word) for before, word in zip(["", *words], words, strict=False)]
    if words[0] not in ("run", "audit"):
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
    folders["dslim/bert-base-NER"] = bert
    mirror = tiny_tasks.build(tiny.build_mirror(root / "mirror"))
    articles = [{"article": text, "highlights": text[:30]} for text in tiny.SENTENCES]
    tiny.write_split(mirror, cnn_dailymail.TEST, articles)
    real = ModelFiles.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ModelFiles, "__init__", lambda files, name: real(files, str(folders.get(name.split("@")[0], name)))
        )
        patch.setattr(presidio, "build_analyzer", lambda ner, real=presidio.build_analyzer: real("none"))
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


@pytest.fixture
def _project(tmp_path, monkeypatch):
    """A working folder with the files that the pages name."""
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(blocks(ROOT / "docs" / "plugins.md", "python")[0])
    Path("tilt.py").write_text(blocks(ROOT / "docs" / "training.md", "python")[0])
    Path("suite.yaml").write_text(blocks(ROOT / "docs" / "suites.md", "yaml")[0].replace("steps: 2000", "steps: 2"))
    Path("prompts.csv").write_text("\n".join(["prompt,body", *(f"{text},{text}" for text in toys.PROMPTS)]))
    Path("tickets.csv").write_text(blocks(ROOT / "docs" / "sanitizers.md", "csv")[0])
    Path("redact.py").write_text(blocks(ROOT / "docs" / "sanitizers.md", "python")[0])
    Path("site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield
    installed.cache_clear()
    sys.modules.pop("osnip_bench_mine", None)


@pytest.mark.usefixtures("_tiny_world", "_project")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_the_commands_work(page):
    for line in commands(page):
        program, *words = shlex.split(line, comments=True)
        if program == "pip":
            offline = "--quiet", "--no-index", "--no-build-isolation", "--target", "site"
            subprocess.run([sys.executable, "-m", "pip", "install", *offline, words[-1]], check=True)
            installed.cache_clear()
            continue
        result = CliRunner().invoke(main, shortened(words))
        assert result.exit_code == int("# exits 1" in line), f"{line}\n{result.output}"
        assert result.output.strip(), line


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
