"""A model's files, in a folder or on the Hub. Each is fetched when it is first needed, and only then."""

import json
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .._internal.errors import InputError
from .._internal.storage import digest, file_digest, remembered

_TOKENIZER_FILES = ("special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
_VOCABULARY_FILES = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model")
_WEIGHT_SUFFIXES = (".safetensors", ".bin")
DECISIVE_SUFFIXES = {".json", ".txt", ".model", ".jinja", *_WEIGHT_SUFFIXES}


class _Unreachable(InputError):
    """The Hub gave no answer."""


class ModelFiles:
    """The files of the model `name`. A Hub model stays at the revision that is in the Hub's cache."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_local = Path(name).expanduser().is_dir()
        self._unreachable = False

    @cached_property
    def folder(self) -> Path:
        if self.is_local:
            folder = Path(self.name).expanduser()
            if not (folder / "config.json").is_file():
                raise InputError(f"The model folder {self.name} has no config.json.")
            return folder
        if self.name.startswith((".", "/", "~")) or self.name.count("/") > 1:
            raise InputError(f"There is no model folder {self.name}.")
        config = self._download("config.json", None)
        if config is None:
            raise InputError(f"'{self.name}' is not a folder, and the Hub has no config.json for it. Check the name.")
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
        """The path of a file that the model may lack. With no network, what is not in the cache counts as lacking."""
        path = self.folder / filename
        try:
            return None if self._unreachable and not path.is_file() else self._get(filename)
        except _Unreachable:
            self._unreachable = True  # each further try could wait for a timeout
            return None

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
        """The folder, with the tokenizer's files in it."""
        for filename in _TOKENIZER_FILES + (() if self.find("tokenizer.json") else _VOCABULARY_FILES):
            self.find(filename)
        # Without this file a tokenizer loads, but with other special tokens. Only the Hub can say that there is none.
        self._get("tokenizer_config.json")
        return self.folder

    def remembered(self, name: str, build: Callable[[], Any], tokenizer: bool = False) -> Any:
        """A JSON value that follows from the configuration, and with `tokenizer` from the tokenizer's files too.

        Importing transformers takes seconds. With what it found noted, a run on the table alone does without it.
        """
        names = ["config.json"]
        if tokenizer:
            self.fetch_tokenizer()
            names += ["tokenizer.json", "tokenizer_config.json", *_TOKENIZER_FILES, *_VOCABULARY_FILES]
        contents = {name: file_digest(self.folder / name) for name in names if (self.folder / name).is_file()}
        return remembered(name, [contents, version("transformers"), version("tokenizers")], build)

    def shards(self) -> dict[str, str] | None:
        """The file of each weight, if the weights are split over several safetensors files."""
        index = None if (self.folder / "model.safetensors").is_file() else self.find("model.safetensors.index.json")
        return self.read_json(index)["weight_map"] if index else None

    def fetch_weights(self) -> list[Path]:
        """The files of all weights, beside the configuration in `folder`."""
        self.find("generation_config.json")
        if shards := self.shards():
            return [self.require(filename) for filename in sorted(set(shards.values()))]
        return [self.find("model.safetensors") or self.find("pytorch_model.bin") or self.require("model.safetensors")]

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
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise (_Unreachable if no_answer else InputError)(
                f"Cannot get {filename} of the model '{self.name}': it is not a folder, is not in the Hub's cache, "
                f"and did not download ({cause}). Check the name and the network, run `hf auth login` for a "
                "private model, or give a folder."
            ) from error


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
