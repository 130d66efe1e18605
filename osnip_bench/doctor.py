"""Checks an installation: packages, hardware, caches, data, models and plug-ins. It downloads nothing.

Each check imports what it examines inside its function, so that the others still run when that is broken.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from . import __version__
from ._internal.errors import InputError
from ._internal.printable import in_bytes
from .registry.entry_points import ROLES, installed, is_built_in, owner

if TYPE_CHECKING:
    from packaging.requirements import Requirement


Status = Literal["ok", "warning", "problem"]
_CREDENTIALS = re.compile(r"\bhf_(?:oauth_)?[A-Za-z0-9]{20,}[\w.-]*|(?<=://)[^/\s]+(?=@)|(?<=Bearer )\S+")
_SHORTEST_TOKEN = 8


@dataclass
class Finding:
    """The result of one check. Tokens and passwords are taken out, as people paste these into bug reports."""

    subject: str
    detail: str
    status: Status = "ok"
    remedy: str = ""

    def __post_init__(self) -> None:
        self.subject, self.detail, self.remedy = map(_without_credentials, (self.subject, self.detail, self.remedy))


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0].removesuffix(":")


def _without_credentials(text: str) -> str:
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if len(token := os.environ.get(name, "").strip()) >= _SHORTEST_TOKEN:
            text = text.replace(token, "***")
    return _CREDENTIALS.sub("***", text)


def examine(names: Sequence[str] = (), data_dir: str | None = None) -> dict[str, list[Finding]]:
    """Return each section's findings, even if another section fails. `names` are more models to check."""
    sections: dict[str, Callable[[], Iterator[Finding]]] = {
        "Versions": required_packages,
        "Extras": optional_packages,
        "Hardware": hardware,
        "Caches": caches,
        "Data": lambda: mirror(data_dir),
        "Models": lambda: models(names),
        "Plug-ins": plugins,
    }
    return {title: list(_guarded(section)) for title, section in sections.items()}


def _guarded(section: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from section()
    except (Exception, SystemExit) as error:
        remedy = "Mend the problems above first. If there are none, reinstall the package that the error names."
        yield Finding("not checked", cause(error), "problem", remedy)


_MODULES = {"beautifulsoup4": "bs4", "python-stdnum": "stdnum", "pillow": "PIL", "pyyaml": "yaml"}
_ALWAYS_SHOWN = ("torch", "transformers")
_EXTRAS = {
    "faiss": (("faiss-cpu", "faiss-gpu"), "torch searches in its place, with the same answers"),
    "ray": (("ray",), "runs stay in one process"),
}


def required_packages() -> Iterator[Finding]:
    """Check the installed packages against the ranges in osnip-bench's own metadata."""
    yield Finding("osnip-bench", f"{__version__} on Python {platform.python_version()} ({sys.executable})")
    for requirement in _requirements():
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            finding = _examined(requirement, imports=True)
            if finding.status != "ok" or finding.subject in _ALWAYS_SHOWN:
                yield finding


def optional_packages() -> Iterator[Finding]:
    """Check the extras without importing them: on some systems, loading FAISS beside torch aborts the process."""
    from packaging.requirements import Requirement

    declared = {requirement.name: requirement for requirement in _requirements()}
    for extra, (names, without) in _EXTRAS.items():
        present = [name for name in names if _version(name)]
        if not present:
            yield Finding(extra, f"not installed, so {without} (`pip install {names[0]}` adds it)")
        elif len(present) > 1:
            remedy = f"Run `pip uninstall {' '.join(present)}`, then install one."
            yield Finding(extra, f"{' and '.join(present)} overwrite each other's files", "warning", remedy)
        else:
            yield _examined(declared.get(present[0]) or Requirement(present[0]), imports=False)


def _requirements() -> list[Requirement]:
    from packaging.requirements import Requirement

    return [Requirement(line) for line in metadata.requires("osnip-bench") or []]


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _examined(requirement: Requirement, imports: bool) -> Finding:
    name, supported = requirement.name, requirement.specifier
    version, install = _version(name), f'Run `pip install "{name}{supported}"`.'
    if version is None:
        return Finding(name, "not installed", "problem", install)
    if not supported.contains(version, prereleases=True):
        return Finding(name, f"{version} is outside the supported {supported}", "problem", install)
    if imports and (fault := _import_fault(_MODULES.get(name.lower(), name.lower().replace("-", "_")))):
        remedy = f'Run `pip check`, then `pip install --force-reinstall --no-deps "{name}=={version}"`.'
        return Finding(name, f"{version} fails to import ({fault})", "problem", remedy)
    return Finding(name, f"{version} (supported: {supported or 'any'})")


def _import_fault(module: str) -> str | None:
    try:
        import_module(module)
    except (Exception, SystemExit) as error:
        # Later imports then fail at once. Loading a compiled module a second time can abort the process.
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
        return cause(error)
    return None


def hardware() -> Iterator[Finding]:
    """Check that torch can use the GPU, if there is one, and that an installed FAISS loads."""
    import torch

    from ._internal.hardware import describe, native_bfloat16, pick_device
    from .search.engine import pick_engine

    try:
        device = pick_device()
    except InputError as error:
        yield Finding("device", str(error), "problem", "Match torch's build to the driver, or give --device cpu.")
        return
    found = f"{device.type} ({describe(device)})"
    if device.type == "cpu" and shutil.which("nvidia-smi"):
        remedy = "To use the GPU, install a CUDA build of torch that fits the driver, and check CUDA_VISIBLE_DEVICES."
        yield Finding("device", f"{found}: torch {torch.__version__} sees no GPU, despite a driver", "warning", remedy)
    else:
        yield Finding("device", found)

    wants_faiss = device.type == "cpu" and sys.platform == "linux" and not native_bfloat16(device)
    if wants_faiss and find_spec("faiss") and pick_engine("auto", device, width=1).name == "torch":
        remedy = "Run `pip install --force-reinstall --no-deps faiss-cpu`. The answers are the same without it."
        yield Finding("search engine", "torch, as FAISS is installed but fails to load", "warning", remedy)


LITTLE_SPACE = 2e9


def caches() -> Iterator[Finding]:
    from ._internal.storage import cache_folder

    yield _cache("tables and datasets", cache_folder(), "OSNIP_BENCH_CACHE", needs_writing=True)

    from huggingface_hub import constants

    # A shared cache of models is often read-only, and serves well once it is filled.
    yield _cache("models", Path(constants.HF_HUB_CACHE), "HF_HUB_CACHE", needs_writing=False)


def mirror(data_dir: str | None) -> Iterator[Finding]:
    from ._internal.settings import default_data_dir

    folder = Path(data_dir).expanduser() if data_dir else default_data_dir()
    if folder is None:
        yield Finding("mirror", "none, so datasets come from the Hub (the built-in prompts need neither)")
    elif splits := list(folder.glob("*/*/*.jsonl.gz")):
        yield Finding("mirror", f"{folder}, {len(splits)} splits (`osnip-bench data` checks each)")
    else:
        remedy = f"Fill it with `osnip-bench data --write {folder}`, or leave out --data-dir and OSNIP_BENCH_DATA."
        fault = "holds no dataset" if folder.is_dir() else "is not a folder"
        yield Finding("mirror", f"{folder} {fault}", "problem", remedy)


def _cache(subject: str, folder: Path, variable: str, needs_writing: bool) -> Finding:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        detail, remedy = f"{folder} is not writable ({error.strerror})", f"Set {variable} to a folder of your own."
        return Finding(subject, detail, "problem" if needs_writing else "warning", remedy)
    free = shutil.disk_usage(nearest).free
    detail = f"{folder}, writable, {in_bytes(free)} free"
    if free < LITTLE_SPACE:
        return Finding(subject, detail, "warning", f"Free some space, or set {variable} to a folder on a larger disk.")
    return Finding(subject, detail)


TIMEOUT_SECONDS = 5
BUILT_IN_MODELS = {
    "google-bert/bert-base-uncased": "cape",
    "openai-community/gpt2": "the lexicon of word-level defenses",
    "FacebookAI/roberta-large": "cnn_dailymail",
}
"""The models that built-in plug-ins load. Other runs do without them, so lacking one is a warning."""
_OFFLINE_REMEDY = "Or run `hf download {}` on a connected machine, and copy its cache of models here."


def models(names: Sequence[str]) -> Iterator[Finding]:
    """Check that each model is on disk, or can be fetched."""
    from ._internal.settings import DEFAULT_MODEL, split_revision

    hub = _Hub()
    for name, use in ({DEFAULT_MODEL: "default"} | BUILT_IN_MODELS | dict.fromkeys(names, "--model")).items():
        try:
            plain, revision = split_revision(name)
            detail, remedy = _local(plain) if _is_path(plain) else hub.state(plain, revision)
        except InputError as error:
            detail, remedy = "not a model's name", str(error)
        needed = name in names or (name == DEFAULT_MODEL and not names)
        status: Status = "ok" if not remedy else "problem" if needed else "warning"
        yield Finding(f"{name} ({use})", detail, status, remedy)


def _is_path(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).is_dir()


def _local(name: str) -> tuple[str, str]:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return "no such folder", "Check the path."
    if lacking := _lacking(folder):
        return f"a folder that lacks {lacking}", "Save the model and its tokenizer there with `save_pretrained`."
    return "a folder with configuration, tokenizer and weights", ""


def _lacking(folder: Path) -> str:
    """Name what a model's folder lacks. `ModelFiles` fetches nothing for a folder."""
    from .model.files import ModelFiles

    if not (folder / "config.json").is_file():
        return "config.json"
    tokenizers = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "tekken.json")
    parts = [] if any((folder / name).is_file() for name in tokenizers) else ["the tokenizer"]
    try:
        ModelFiles(str(folder)).fetch_weights()
    except (InputError, KeyError, OSError):
        parts.append("weights")
    return " and ".join(parts)


class _Hub:
    def __init__(self) -> None:
        self.silence: str | None = None
        """Why the Hub gave no answer. It is not asked again, as each try could wait for the timeout."""

    def state(self, name: str, revision: str | None) -> tuple[str, str]:
        """Return what was found, and the remedy if the model cannot be had."""
        from huggingface_hub import errors, try_to_load_from_cache, utils

        try:
            utils.validate_repo_id(name)
        except errors.HFValidationError:
            return "neither a folder nor a Hub id", "Give a folder, or an id such as owner/model."
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        lacking = _lacking(Path(config).parent) if isinstance(config, str) else None
        if lacking == "":
            return "cached", ""
        detail, remedy = self._ask(name, revision)
        return f"{f'cached without {lacking}' if lacking else 'not cached'}, {detail}", remedy

    def _ask(self, name: str, revision: str | None) -> tuple[str, str]:
        from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

        by_hand = _OFFLINE_REMEDY.format(f"{name} --revision {revision}" if revision else name)
        if constants.HF_HUB_OFFLINE:
            return "offline (HF_HUB_OFFLINE is set)", f"Unset HF_HUB_OFFLINE. {by_hand}"
        if self.silence is None:
            try:
                get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=TIMEOUT_SECONDS)
                return "reachable", ""
            except errors.GatedRepoError:
                return "gated", "Ask for access on the model's page, then run `hf auth login` or set HF_TOKEN."
            except Exception as error:  # those of the network share no base class
                status = getattr(getattr(error, "response", None), "status_code", None)
                if status in (401, 403, 404):
                    return f"not found (HTTP {status})", "Check the name. For a private model, run `hf auth login`."
                self.silence = f"HTTP {status}" if status else cause(error)
        remedy = f"Check the network, the proxy and HF_ENDPOINT. {by_hand}"
        return f"offline ({constants.ENDPOINT}: {self.silence})", remedy


def plugins() -> Iterator[Finding]:
    """Import every plug-in, which no other command does."""
    from .registry import loading

    for role in ROLES:
        built_in, outside, faults = 0, [], []
        for name, points in installed(role).items():
            try:
                loading.find(role, name)
            except InputError as error:
                culprits = [f"`pip uninstall {owner(point)}`" for point in points if not is_built_in(point)]
                remedy = f"Mend it, or run {' or '.join(culprits)}. Other plug-ins work meanwhile."
                if not culprits:
                    remedy = "Mend the problems above first. If there are none, reinstall osnip-bench."
                faults.append(Finding(name, str(error), "problem", remedy))
            else:
                if is_built_in(points[0]):
                    built_in += 1
                else:
                    outside.append(f"{name} (from {owner(points[0])})")
        if installed(role):
            yield Finding(f"{role}s that load", ", ".join([f"{built_in} built in", *outside]))
        else:
            yield Finding(f"{role}s", "none is registered", "problem", "Install osnip-bench with pip.")
        yield from faults
