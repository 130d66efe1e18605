"""A model's files, in a folder or on the Hub. Each is fetched when it is first needed, and only then.

`snapshot_download` is not used: with no answer from the Hub and no cached list of files, it returns a partial folder
as if it were whole, and a tokenizer that lacks a file gives wrong numbers.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, first_line
from .._internal.settings import is_folder_name, split_revision
from .._internal.storage import digest, file_digest, remembered

_TOKENIZER_FILES = ("special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
_VOCABULARY_FILES = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model", "tekken.json")
_ADAPTER = "adapter_config.json"
_WEIGHT_SUFFIXES = (".safetensors", ".bin")
DECISIVE_SUFFIXES = {".json", ".txt", ".model", ".jinja", *_WEIGHT_SUFFIXES}


class _Unreachable(InputError):
    """The Hub gave no answer."""


class ModelFiles:
    """The files of the model `name`. Without `@REVISION`, a Hub model stays at the revision in the Hub's cache."""

    def __init__(self, name: str) -> None:
        self.name, self._pin = split_revision(name)
        self.is_local = Path(self.name).expanduser().is_dir()
        self._unreachable = False

    @cached_property
    def folder(self) -> Path:
        if self.is_local:
            folder = Path(self.name).expanduser()
            if (folder / _ADAPTER).is_file():
                raise _adapter(self.name)
            if not (folder / "config.json").is_file():
                raise InputError(f"The model folder {self.name} has no config.json.")
            return folder
        if is_folder_name(self.name):
            raise InputError(f"There is no model folder {self.name}.")
        config = self._download("config.json", self._pin)
        if config is None and self._download(_ADAPTER, self._pin):
            raise _adapter(self.name)
        if config is None and self._pin:
            raise InputError(f"The Hub has no config.json for {self.name}@{self._pin}. Check the name and revision.")
        if config is None:
            raise InputError(f"'{self.name}' is not a folder, and the Hub has no config.json for it. Check the name.")
        if re.fullmatch("[0-9a-f]{40}", self._pin or "") and config.parent.name != self._pin:  # as a mirror may
            raise InputError(f"The Hub gave revision {config.parent.name} of {self.name}, and not {self._pin}.")
        return config.parent

    @cached_property
    def revision(self) -> str:
        """The Hub's commit, or a hash of the contents of the folder.

        Sharded weights count by size and time of last change instead, so that a run on the table opens no other shard.
        """
        if not self.is_local:
            return self.folder.name
        files = sorted(file for file in self.folder.iterdir() if file.suffix in DECISIVE_SUFFIXES and file.is_file())
        stamped = _WEIGHT_SUFFIXES if self.shards() else ()
        marks = {file.name: _stamp(file) if file.suffix in stamped else _remembered_digest(file) for file in files}
        return digest(marks)[:40]

    def find(self, filename: str) -> Path | None:
        """Return the path of a file that the model may lack. Only an answer of the Hub, now or earlier, shows that."""
        if (self.folder / filename).is_file():
            return self.folder / filename
        if self._unreachable and self._is_known_absent(filename):  # each further try could wait for a timeout
            return None
        try:
            path = self._get(filename)
        except _Unreachable as error:
            self._unreachable = True
            if self._is_known_absent(filename):
                return None
            raise InputError(
                f"The Hub gave no answer on {filename} of the model {self.name}, and the cache does not show whether "
                "it has one. Without that file the numbers could be wrong. Run this once while the Hub answers, or "
                "give a folder with all of the model's files."
            ) from error
        if path is None and not self.is_local:
            with suppress(OSError):  # the Hub's cache may be read-only
                self._absence(filename).parent.mkdir(parents=True, exist_ok=True)
                self._absence(filename).touch()
        return path

    def _absence(self, filename: str) -> Path:
        """Marks a file that the Hub said is absent, as its library does not for a mirror. It moves with the model."""
        return self.folder.parents[1] / ".osnip-bench-absent" / self.revision / filename

    def _is_known_absent(self, filename: str) -> bool:
        import huggingface_hub

        if self._absence(filename).is_file():
            return True
        try:  # `hf download` leaves the list of all files
            listed = huggingface_hub.get_cached_repo_tree(self.name, revision=self.revision)
        except Exception:  # there is no list, or this release of the library keeps none
            return False
        return all(file.path != filename for file in listed)

    def require(self, filename: str) -> Path:
        if (path := self._get(filename)) is None:
            raise InputError(f"The model {self.name} lacks its file {filename}.")
        return path

    def read_json(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is cut short or is not JSON ({error}). Delete it and fetch it again.") from error

    def fetch_tokenizer(self) -> Path:
        """Return the folder, with the tokenizer's files in it."""
        for filename in _TOKENIZER_FILES + (() if self.find("tokenizer.json") else _VOCABULARY_FILES):
            self.find(filename)
        self.find("tokenizer_config.json")
        if not self._unreachable:
            with suppress(InputError):  # fetched early, so that a run on the table leaves enough for one offline
                self.find("generation_config.json")
        return self.folder

    def remembered(self, name: str, build: Callable[[], Any], tokenizer: bool = False) -> Any:
        """Keep a JSON value that follows from the configuration, and with `tokenizer` from the tokenizer's files too.

        Importing transformers takes seconds. With what it found noted, a run on the table alone does without it.
        """
        names = ["config.json"]
        if tokenizer:
            self.fetch_tokenizer()
            names += ["tokenizer.json", "tokenizer_config.json", *_TOKENIZER_FILES, *_VOCABULARY_FILES]
        contents = {name: file_digest(self.folder / name) for name in names if (self.folder / name).is_file()}
        return remembered(name, [contents, version("transformers"), version("tokenizers")], build)

    def shards(self) -> dict[str, str] | None:
        """Return the file of each weight, if the weights are split over several safetensors files."""
        index = None if (self.folder / "model.safetensors").is_file() else self.find("model.safetensors.index.json")
        return self.read_json(index)["weight_map"] if index else None

    def fetch_weights(self) -> list[Path]:
        """Return the files of all weights, beside the configuration in `folder`."""
        self.find("generation_config.json")
        if shards := self.shards():
            return [self.require(filename) for filename in sorted(set(shards.values()))]
        if whole := self.find("model.safetensors") or self.find("pytorch_model.bin"):
            return [whole]
        if index := self.find("pytorch_model.bin.index.json"):
            return [self.require(filename) for filename in sorted(set(self.read_json(index)["weight_map"].values()))]
        return [self.require("model.safetensors")]

    def _get(self, filename: str) -> Path | None:
        path = self.folder / filename
        if path.is_file():
            return path
        return None if self.is_local else self._download(filename, self.revision)

    def _download(self, filename: str, revision: str | None) -> Path | None:
        """None only if the Hub has said that there is no such file."""
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            if (cached := try_to_load_from_cache(self.name, filename, revision=revision)) is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hf_hub_download(self.name, filename, revision=revision))
        except errors.RevisionNotFoundError as error:
            raise InputError(f"The model {self.name} has no revision '{revision}' on the Hub.") from error
        except errors.GatedRepoError as error:
            raise InputError(
                f"The model {self.name} is gated. Ask for access at https://huggingface.co/{self.name}, "
                "then run `hf auth login` or set HF_TOKEN."
            ) from error
        except Exception as error:  # those of the network share no base class
            no_answer = isinstance(error, errors.LocalEntryNotFoundError)
            # A mirror of the Hub may answer with a bare 404, which the library reports as no answer.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if isinstance(error, errors.RemoteEntryNotFoundError) or (no_answer and status == 404):
                return None
            cause, pin = first_line(error), f"@{self._pin}" if self._pin else ""
            raise (_Unreachable if no_answer else InputError)(
                f"Cannot get {filename} of the model '{self.name}{pin}': it is not a folder, is not in the Hub's "
                f"cache, and did not download ({cause}). Check the name and the network, run `hf auth login` for "
                "a private model, or give a folder."
            ) from error


def _adapter(name: str) -> InputError:
    return InputError(
        f"{name} is refused: it is a PEFT adapter. Merge it into its base model with peft's `merge_and_unload()`, "
        "save that and the tokenizer in a new folder, and give the folder."
    )


def _stamp(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _remembered_digest(file: Path) -> str:
    """A file's hash. That of a large one is kept until the file changes, as weights take minutes to read."""
    stat = file.stat()
    if stat.st_size < 1 << 26:
        return file_digest(file)
    stamp = [str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return remembered("digest", stamp, lambda: file_digest(file))
