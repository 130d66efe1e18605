"""Finds what is wrong with an installation, and says how to mend it. It downloads nothing.

Each check imports what it examines inside its function, so that the others still run when that is broken.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ._internal.errors import InputError
from ._internal.printable import in_bytes
from .registry.entry_points import ROLES, installed, is_built_in, owner

LITTLE_SPACE = 2e9
TIMEOUT_SECONDS = 5
_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BUILT_IN_MODELS = {
    "google-bert/bert-base-uncased": "cape",
    "FacebookAI/roberta-base": "dp-mlm",
    "google/flan-t5-base": "dp-prompt",
    "dslim/bert-base-NER-uncased": "surrogate",
    "openai-community/gpt2": "the lexicon of word-level defenses",
    "FacebookAI/roberta-large": "cnn_dailymail",
    _ENCODER: "audit, for fact, inferred and agree",
}
"""The models that built-in plug-ins load. Other runs do without them, so lacking one is a warning."""
_MODULES = {
    "beautifulsoup4": "bs4",
    "pillow": "PIL",
    "python-stdnum": "stdnum",
    "pyyaml": "yaml",
    "text2num": "text_to_num",
}
_CREDENTIALS = re.compile(r"\bhf_(?:oauth_)?[A-Za-z0-9]{20,}[\w.-]*|(?<=://)[^/\s]+(?=@)|(?<=Bearer )\S+")
_SHORTEST_TOKEN = 8


@dataclass
class Finding:
    """A fault and its remedy. Tokens and passwords are taken out, as people paste these into bug reports."""

    subject: str
    detail: str
    remedy: str
    status: Literal["warning", "problem"] = "problem"

    def __post_init__(self) -> None:
        self.subject, self.detail, self.remedy = map(_without_credentials, (self.subject, self.detail, self.remedy))


def examine(names: Sequence[str] = (), data_dir: str | None = None) -> dict[str, list[Finding]]:
    """Return each section's findings, even if another section fails. `names` are more models to check."""
    sections = {
        "Versions": packages(),
        "Hardware": hardware(),
        "Caches": caches(),
        "Data": mirror(data_dir),
        "Models": models(names),
        "Plug-ins": plugins(),
    }
    return {title: list(_guarded(section)) for title, section in sections.items()}


def packages() -> Iterator[Finding]:
    """Check the installed packages against the ranges in osnip-bench's own metadata."""
    from packaging.requirements import Requirement

    if _version("faiss-cpu") and _version("faiss-gpu"):
        remedy = "Run `pip uninstall faiss-cpu faiss-gpu`, then install one."
        yield Finding("faiss", "faiss-cpu and faiss-gpu overwrite each other's files", remedy, "warning")
    for requirement in map(Requirement, metadata.requires("osnip-bench") or []):
        name, supported, version = requirement.name, requirement.specifier, _version(requirement.name)
        is_required = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if not is_required and not (version and name in ("faiss-cpu", "faiss-gpu", "ray")):
            continue
        if version is None or not supported.contains(version, prereleases=True):
            detail = f"{version} is outside the supported {supported}" if version else "not installed"
            yield Finding(name, detail, f'Run `pip install "{name}{supported}"`.')
        # No extra is imported: on some systems, loading FAISS beside torch aborts the process.
        elif is_required and (fault := _import_fault(_MODULES.get(name.lower(), name.lower().replace("-", "_")))):
            remedy = f'Run `pip check`, then `pip install --force-reinstall --no-deps "{name}=={version}"`.'
            yield Finding(name, f"{version} fails to import ({fault})", remedy)


def hardware() -> Iterator[Finding]:
    """Check that torch can use the GPU, if there is one, and that an installed FAISS loads."""
    import torch

    from ._internal.hardware import native_bfloat16, pick_device
    from .search.engine import pick_engine

    try:
        device = pick_device()
    except InputError as error:
        yield Finding("device", str(error), "Match torch's build to the driver, or give --device cpu.")
        return
    if device.type == "cpu" and shutil.which("nvidia-smi"):
        remedy = "To use the GPU, install a CUDA build of torch that fits the driver, and check CUDA_VISIBLE_DEVICES."
        yield Finding("device", f"torch {torch.__version__} sees no GPU, despite a driver", remedy, "warning")
    wants_faiss = device.type == "cpu" and sys.platform == "linux" and not native_bfloat16(device)
    if wants_faiss and find_spec("faiss") and pick_engine("auto", device, width=1).name == "torch":
        remedy = "Run `pip install --force-reinstall --no-deps faiss-cpu`. The answers are the same without it."
        yield Finding("search engine", "torch, as FAISS is installed but fails to load", remedy, "warning")


def caches() -> Iterator[Finding]:
    """Check that each cache can be written, and has room."""
    from huggingface_hub.constants import HF_HUB_CACHE

    from ._internal.storage import cache_folder

    for subject, folder, variable in (
        ("tables and datasets", cache_folder(), "OSNIP_BENCH_CACHE"),
        ("models", Path(HF_HUB_CACHE), "HF_HUB_CACHE"),
    ):
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            detail, remedy = f"{folder} is not writable ({error.strerror})", f"Set {variable} to a folder of your own."
            # A shared cache of models is often read-only, and serves well once it is filled.
            yield Finding(subject, detail, remedy, "warning" if subject == "models" else "problem")
            continue
        if (free := shutil.disk_usage(nearest).free) < LITTLE_SPACE:
            remedy = f"Free some space, or set {variable} to a folder on a larger disk."
            yield Finding(subject, f"{folder} has only {in_bytes(free)} free", remedy, "warning")


def mirror(data_dir: str | None) -> Iterator[Finding]:
    """Check that the mirror of datasets, if one is given, holds any."""
    from ._internal.settings import default_data_dir

    folder = Path(data_dir).expanduser() if data_dir else default_data_dir()
    if folder and not any(folder.glob("*/*/*.jsonl.gz")):
        remedy = f"Fill it with `osnip-bench data --write {folder}`, or leave out --data-dir and OSNIP_BENCH_DATA."
        yield Finding("mirror", f"{folder} {'holds no dataset' if folder.is_dir() else 'is not a folder'}", remedy)


def models(names: Sequence[str]) -> Iterator[Finding]:
    """Check that each model is on disk, or can be fetched."""
    from ._internal.settings import DEFAULT_MODEL

    hub = _Hub()
    for name, use in ({DEFAULT_MODEL: "default"} | BUILT_IN_MODELS | dict.fromkeys(names, "--model")).items():
        try:
            fault = hub.fault(name)
        except InputError as error:
            fault = str(error), "Give a Hub id such as owner/model, or a folder that `save_pretrained` wrote."
        if fault:
            is_needed = name in (names or [DEFAULT_MODEL])
            yield Finding(f"{name} ({use})", *fault, "problem" if is_needed else "warning")


def plugins() -> Iterator[Finding]:
    """Import every plug-in, which no other command does."""
    from .registry import loading

    for role in ROLES:
        if not installed(role):
            yield Finding(f"{role}s", "none is registered", "Install osnip-bench with pip.")
        for name, points in installed(role).items():
            try:
                loading.find(role, name)
            except InputError as error:
                remedy = "Mend the problems above first. If there are none, reinstall osnip-bench."
                if culprits := [f"`pip uninstall {owner(point)}`" for point in points if not is_built_in(point)]:
                    remedy = f"Mend it, or run {' or '.join(culprits)}. Other plug-ins work meanwhile."
                yield Finding(name, str(error), remedy)


class _Hub:
    def __init__(self) -> None:
        self.silence: str | None = None
        """Why the Hub gave no answer. It is not asked again, as each try could wait for the timeout."""

    def fault(self, model: str) -> tuple[str, str] | None:
        """Say why a model cannot be had, and the remedy. A bad name or folder raises InputError, as in a run."""
        from huggingface_hub import errors, try_to_load_from_cache, utils

        from ._internal.settings import split_revision

        name, revision = split_revision(model)
        if Path(name).expanduser().is_dir():
            _open(name)
            return None
        try:
            utils.validate_repo_id(name)
            if isinstance(config := try_to_load_from_cache(name, "config.json", revision=revision), str):
                _open(str(Path(config).parent), has_own_tokenizer=name == _ENCODER)
                return None
            state = "not cached"
        except errors.HFValidationError:
            raise InputError("neither a folder nor a Hub id") from None
        except InputError as error:
            state = f"cached in part ({error})"
        answer = self._ask(name, revision)
        return answer and (f"{state}, {answer[0]}", answer[1])

    def _ask(self, name: str, revision: str | None) -> tuple[str, str] | None:
        from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

        pinned = f"{name} --revision {revision}" if revision else name
        by_hand = f"Or run `hf download {pinned}` on a connected machine, and copy its cache of models here."
        if constants.HF_HUB_OFFLINE:
            return "offline (HF_HUB_OFFLINE is set)", f"Unset HF_HUB_OFFLINE. {by_hand}"
        if self.silence is None:
            try:
                get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=TIMEOUT_SECONDS)
                return None
            except errors.GatedRepoError:
                return "gated", "Ask for access on the model's page, then run `hf auth login` or set HF_TOKEN."
            except Exception as error:  # those of the network share no base class
                status = getattr(getattr(error, "response", None), "status_code", None)
                if status in (401, 403, 404):
                    return f"not found (HTTP {status})", "Check the name. For a private model, run `hf auth login`."
                self.silence = f"HTTP {status}" if status else _cause(error)
        remedy = f"Check the network, the proxy and HF_ENDPOINT. {by_hand}"
        return f"offline ({constants.ENDPOINT}: {self.silence})", remedy


def _open(folder: str, has_own_tokenizer: bool = False) -> None:
    """Find a folder's weights and load its tokenizer, as a run does. Nothing is fetched for a folder."""
    from .model.files import ModelFiles
    from .model.tokenizer import Tokenizer

    files = ModelFiles(folder)
    files.fetch_weights()
    if has_own_tokenizer:  # the encoder reads this file by itself, and fetches none that transformers would need
        files.require("tokenizer.json")
    else:
        Tokenizer(files)


def _guarded(section: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from section
    except (Exception, SystemExit) as error:
        remedy = "Mend the problems above first. If there are none, reinstall the package that the error names."
        yield Finding("not checked", _cause(error), remedy)


def _version(name: str) -> str | None:
    return next((distribution.version for distribution in metadata.distributions(name=name)), None)


def _import_fault(module: str) -> str | None:
    try:
        import_module(module)
    except (Exception, SystemExit) as error:
        # Later imports then fail at once. Loading a compiled module a second time can abort the process.
        sys.modules.setdefault(module, None)  # type: ignore[arg-type]
        return _cause(error)
    return None


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0].removesuffix(":")


def _without_credentials(text: str) -> str:
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if len(token := os.environ.get(name, "").strip()) >= _SHORTEST_TOKEN:
            text = text.replace(token, "***")
    return _CREDENTIALS.sub("***", text)
