"""A model's files, in a folder or on the Hub. Each is fetched when it is first needed, and only then."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..storage import cache_folder, digest, file_digest, write_text

_TOKENIZER_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
_VOCABULARY_FILES = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model")
_DECISIVE_SUFFIXES = {".json", ".safetensors", ".bin", ".txt", ".model", ".jinja"}


class ModelFiles:
    """The files of the model `name`. A Hub model stays at the revision that is in the Hub's cache."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_local = Path(name).expanduser().is_dir()

    @cached_property
    def folder(self) -> Path:
        if self.is_local:
            folder = Path(self.name).expanduser()
            if not (folder / "config.json").is_file():
                raise InputError(f"The model folder {self.name} has no config.json.")
            return folder
        if self.name.startswith((".", "/", "~")) or self.name.count("/") > 1:
            raise InputError(f"There is no model folder {self.name}.")
        config = self._download("config.json", None, required=True)
        assert config is not None
        return config.parent

    @cached_property
    def revision(self) -> str:
        """The Hub's commit, or a hash of the contents of the folder."""
        if not self.is_local:
            return self.folder.name
        files = sorted(file for file in self.folder.iterdir() if file.suffix in _DECISIVE_SUFFIXES and file.is_file())
        return digest({file.name: _remembered_digest(file) for file in files})[:40]

    def find(self, filename: str) -> Path | None:
        """The path of a file that the model may lack."""
        path = self.folder / filename
        if path.is_file():
            return path
        return None if self.is_local else self._download(filename, self.revision, required=False)

    def require(self, filename: str) -> Path:
        path = self.folder / filename
        if not path.is_file() and (self.is_local or not self._download(filename, self.revision, required=True)):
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
        return self.folder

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

    def _download(self, filename: str, revision: str | None, required: bool) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, filename, revision=revision)
            if isinstance(cached, str):
                return Path(cached)
            if cached is not None and not required:  # the cache knows that there is no such file
                return None
            return Path(hf_hub_download(self.name, filename, revision=revision))
        except errors.GatedRepoError as error:
            raise InputError(
                f"The model {self.name} is gated. Ask for access at https://huggingface.co/{self.name}, "
                "then run `hf auth login` or set HF_TOKEN."
            ) from error
        except (errors.EntryNotFoundError, OSError, ValueError) as error:
            if not required:
                return None
            cause = str(error).strip().splitlines()[0]
            raise InputError(
                f"Cannot get {filename} of the model '{self.name}': it is not a folder, is not in the Hub's cache, "
                f"and did not download ({cause}). Check the name and the network, run `hf auth login` for a "
                "private model, or give a folder."
            ) from error


def _remembered_digest(file: Path) -> str:
    """A file's hash. That of a large one is kept until the file changes, as weights take minutes to read."""
    stat = file.stat()
    if stat.st_size < 1 << 26:
        return file_digest(file)
    stamp = digest(str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    note = cache_folder() / "digests" / stamp
    if not note.exists():
        write_text(note, file_digest(file))
    return note.read_text()
