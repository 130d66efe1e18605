"""Files on their way to a worker, which shares no file system with the driver."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..data.hub import Split, downloads
from .._internal.errors import InputError
from ..model.files import DECISIVE_SUFFIXES, ModelFiles
from .._internal.storage import ABANDONED_AFTER_SECONDS, cache_folder, digest, file_digest

CHUNK = 32 << 20


@dataclass(frozen=True)
class Parcel:
    """A folder, named by its contents. A worker keeps it in its cache, so it travels once."""

    name: str
    files: Mapping[str, str]
    """From a path inside the folder to the driver's file."""
    model_at: str | None = None
    """Where the driver has this model. A worker that has the same one there needs no copy."""

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> "Parcel":
        name = digest({inside: file_digest(path) for inside, path in files.items()})[:32]
        return cls(name, {inside: str(path) for inside, path in files.items()})

    @classmethod
    def of_model(cls, folder: Path) -> "Parcel":
        """Only the files that its revision covers: the folder may hold others that are none of a worker's business."""
        files = {
            path.name: str(path) for path in folder.iterdir() if path.suffix in DECISIVE_SUFFIXES and path.is_file()
        }
        return cls(ModelFiles(str(folder)).revision, files, str(folder.resolve()))

    @classmethod
    def of_splits(cls, splits: Sequence[Split], data_dir: Path | None) -> "Parcel":
        """A mirror, so that a worker reads the driver's rows and needs no Hub."""
        return cls.of({split.mirror_path(Path()).as_posix(): _stored(split, data_dir) for split in splits})

    def chunks(self) -> Iterator[tuple[str, bytes]]:
        for inside, source in self.files.items():
            with Path(source).open("rb") as file:
                yield inside, file.read(CHUNK)
                while chunk := file.read(CHUNK):
                    yield inside, chunk


def _stored(split: Split, data_dir: Path | None) -> Path:
    path = split.mirror_path(data_dir or downloads())
    if not path.is_file():
        split.read(data_dir)  # leaves a copy of what it downloads, or says what the mirror lacks
    return path


def visible_files(folder: Path) -> dict[str, Path]:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    hidden = (".", "__pycache__")
    return {name.as_posix(): path for name, path in files.items() if not any(p.startswith(hidden) for p in name.parts)}


class Depot:
    """A worker's side. A parcel gets its name only once it is whole."""

    def __init__(self) -> None:
        self.root = cache_folder().resolve() / "received"
        self.draft = self.root / f".{secrets.token_hex(8)}.tmp"
        for old in self.root.glob(".*.tmp"):  # what a killed worker left
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(old)

    def find(self, parcel: Parcel) -> Path | None:
        if (self.root / parcel.name).is_dir():
            return self.root / parcel.name
        if parcel.model_at and Path(parcel.model_at).is_dir():
            with suppress(InputError):
                if ModelFiles(parcel.model_at).revision == parcel.name:
                    return Path(parcel.model_at)
        return None

    def folder(self, parcel: Parcel) -> Path:
        if (found := self.find(parcel)) is None:
            raise InputError(f"A worker lost its files in {self.root}. The same command sends them again.")
        return found

    def append(self, inside: str, chunk: bytes) -> None:
        try:
            (self.draft / inside).parent.mkdir(parents=True, exist_ok=True)
            with (self.draft / inside).open("ab") as file:
                file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            shutil.rmtree(self.draft, ignore_errors=True)
            raise InputError(f"A worker cannot write to {self.root}: {error.strerror}.") from None

    def seal(self, name: str) -> None:
        self.draft.mkdir(parents=True, exist_ok=True)
        try:
            self.draft.rename(self.root / name)
        except OSError as error:
            shutil.rmtree(self.draft, ignore_errors=True)
            if not (self.root / name).is_dir():  # or else another worker of this machine was quicker
                raise InputError(f"A worker cannot write to {self.root}: {error.strerror}.") from None
