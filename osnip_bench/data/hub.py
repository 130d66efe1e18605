"""Hub datasets: their `hf:` names, reading them from the Hub or from a local mirror, and filling a mirror."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._internal.errors import InputError, first_line
from .._internal.storage import atomic_path, cache_folder, mark_used
from . import limits

Row = dict[str, Any]

# Datasets that the mirror keeps under the name of their first publisher.
_MIRROR_NAMES = {"baber/piqa": "ybisk/piqa"}
_PROBE_SECONDS = 10
_PARQUET_REVISION = "refs/convert/parquet"
"""Where the Hub keeps its own Parquet copy of a dataset, in folders named CONFIG/SPLIT."""
_SCRIPT_SIGNS = ("scripts are no longer supported", "contains custom code")  # since datasets 4, and before


@dataclass(frozen=True)
class Split:
    """Names one split of a Hub dataset. `dataset` may end in @REVISION. `size` is its official number of rows."""

    dataset: str
    config: str | None
    split: str
    size: int | None = None

    def __str__(self) -> str:
        return "/".join(part for part in (self.dataset, self.config, self.split) if part)

    def mirror_path(self, data_dir: Path) -> Path:
        """Return where the mirror `data_dir` keeps this split."""
        folder = _MIRROR_NAMES.get(self.dataset, self.dataset).replace("/", "__")
        return data_dir / folder / (self.config or "default") / f"{self.split}.jsonl.gz"

    def read(self, data_dir: Path | None, limited: bool = False) -> list[Row]:
        """Return every row, from the mirror `data_dir` or else the Hub. `limited` applies a prompt file's limits."""
        if data_dir is None:
            rows = self._from_hub(limited)
        else:
            rows = self._gather(self._from_mirror(data_dir, limited), limited)
        if not rows:
            raise InputError(f"The dataset {self} has no rows.")
        return rows

    def require(self, data_dir: Path | None) -> None:
        """Fail now if `read` would. It downloads what is not cached, and holds no mirror's rows in memory."""
        if data_dir is not None:
            self.count(data_dir)
        elif self.is_cached():
            mark_used(self.mirror_path(downloads()))
        else:
            self.read(None)

    def count(self, data_dir: Path) -> int:
        """Count the rows that the mirror has."""
        if rows := sum(1 for _ in self._from_mirror(data_dir)):
            return rows
        raise InputError(f"The dataset {self} has no rows.")

    def write(self, data_dir: Path, rows: Iterable[Row]) -> None:
        """Put the split into the mirror `data_dir`, whole or not at all."""
        with atomic_path(self.mirror_path(data_dir)) as draft, gzip.open(draft, "wt", 5, encoding="utf-8") as file:
            try:
                file.writelines(json.dumps(row) + "\n" for row in rows)
            except TypeError as error:
                raise InputError(f"A mirror cannot hold the dataset {self}: {error}.") from error

    def is_cached(self) -> bool:
        """Tell whether `read(None)` works with no network."""
        return self.mirror_path(downloads()).is_file() or bool(self._arrow_files())

    def shortfall(self, rows: int) -> dict[str, str]:
        """Return a note for a record, if `rows` is only part of the official split."""
        return {str(self): f"{rows:,} of {self.size:,} rows"} if self.size and rows < self.size else {}

    def _from_mirror(self, data_dir: Path, limited: bool = False) -> Iterator[Row]:
        path = self.mirror_path(data_dir)
        remedy = f"`osnip-bench data --write {data_dir} NAME`, with the name of what needs it"
        if not path.is_file():
            held = [
                f"hf:{self.dataset}:{other.parent.name}:{other.name.removesuffix('.jsonl.gz')}"
                for other in sorted(path.parent.parent.glob("*/*.jsonl.gz"))
            ]
            others = f"It has {', '.join(held[:8])}. " if held else ""
            raise InputError(
                f"The mirror has no {self}: {path} is missing. {others}Add the split with {remedy}, or leave out "
                "--data-dir and OSNIP_BENCH_DATA to use the Hub."
            )
        try:
            with gzip.open(path, "rb") as file:
                if limited:  # before any line is parsed, as one line can hold the whole file
                    for _ in limits.blocks_within(f"The dataset {self}", file, "json lines", path.stat().st_size):
                        pass
                    file.rewind()
                yield from (json.loads(line) for line in file if line.strip())
        except InputError:
            raise
        except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:  # whose words may quote bytes
            raise InputError(
                f"{path} is cut short or is not gzipped JSON Lines ({type(error).__name__}). Replace it with {remedy}."
            ) from error

    def _gather(self, rows: Iterable[Row], limited: bool) -> list[Row]:
        gathered, size = [], 0
        for row in rows:
            gathered.append(row)
            if limited:
                size += len(str(row))
                limits.require_within(f"The dataset {self}", size=size, rows=len(gathered))
        return gathered

    def _from_hub(self, limited: bool) -> list[Row]:
        mark_used(self.mirror_path(downloads()))
        with suppress(InputError):  # not downloaded yet, or damaged since
            if rows := self._gather(self._from_mirror(downloads()), limited):
                return rows
        try:
            rows = self._gather(self._download(), limited)
        except InputError:
            raise
        except Exception as error:  # its errors share no base class
            cause, remedy = first_line(error), self._remedy(error)
            raise InputError(f"Cannot get the dataset {self} from the Hub ({cause}). {remedy}") from error
        if rows:
            with suppress(InputError):  # the copy only saves time, so a read-only cache folder is no reason to stop
                self.write(downloads(), rows)
        return rows

    def _remedy(self, error: Exception) -> str:
        name, _, revision = self.dataset.partition("@")
        if any(sign in str(error) for sign in _SCRIPT_SIGNS):
            return (
                "It is a script, which osnip-bench does not run. If the Hub has a Parquet copy, name it as "
                f"hf:{name}@{_PARQUET_REVISION}:{self.config or 'CONFIG'}:{self.split}."
            )
        if revision and isinstance(error, FileNotFoundError):
            return "Check the revision, the configuration and the split against the dataset's files on the Hub."
        return (
            "Connect to the Hub, or give a mirror with --data-dir or OSNIP_BENCH_DATA. "
            "`osnip-bench data --write DIR` makes one on a connected machine."
        )

    def _download(self) -> Iterable[Row]:
        import datasets
        from huggingface_hub import get_session

        name, _, revision = self.dataset.partition("@")
        if Path(name).exists():
            raise InputError(f"The folder ./{name} would be read in place of the Hub's. Work from elsewhere.")
        if files := self._arrow_files():
            return (row for file in files for row in datasets.Dataset.from_file(file).to_list())
        # With no Hub, `datasets` would retry for a long time before it says so.
        get_session().head(f"{datasets.config.HF_ENDPOINT}/api/datasets/{name}", timeout=_PROBE_SECONDS)
        config, data_files = self.config, None
        if revision == _PARQUET_REVISION:  # it declares no configurations, so `datasets` would join them all
            config, data_files = None, {self.split: f"{self.config or 'default'}/{self.split}/*.parquet"}
        # Only as a stream does it leave the other splits alone, which can be many times larger.
        return datasets.load_dataset(
            name,
            config,
            data_files=data_files,
            split=self.split,
            revision=revision or None,
            streaming=True,
            trust_remote_code=False,
        )

    def _arrow_files(self) -> list[str]:
        """List the files of the copy that another program left in the cache of `datasets`, if any."""
        import datasets

        if "@" in self.dataset or Path(self.dataset).exists():  # offline, `datasets` takes any cached revision
            return []
        # `load_dataset` has no argument for "the cache alone". Online, it would download every split.
        offline, datasets.config.HF_HUB_OFFLINE = datasets.config.HF_HUB_OFFLINE, True
        try:
            # With no name, it would take whichever configuration is cached.
            cached = datasets.load_dataset(self.dataset, self.config or "default", split=self.split)
        except (OSError, ValueError):
            return []
        finally:
            datasets.config.HF_HUB_OFFLINE = offline
        return [file["filename"] for file in cached.cache_files]


def downloads() -> Path:
    """Return the folder that holds what came from the Hub, laid out as a mirror."""
    return cache_folder() / "datasets"


_PART = r"\w[\w.+=-]*"
_NAME = re.compile(rf"hf:({_PART}/{_PART}(?:@{_PART}(?:/{_PART})*)?)(?::({_PART})?(?::({_PART}))?)?")


def is_hub_name(source: object) -> bool:
    return str(source).startswith("hf:")


def split_named(name: str) -> Split:
    if not (match := _NAME.fullmatch(name)):
        raise InputError(
            f"'{name}' names no dataset. Write hf:OWNER/NAME, hf:OWNER/NAME:CONFIG or add :SPLIT. "
            "@REVISION may follow NAME."
        )
    return Split(match[1], match[2], match[3] or "train")


def state_in(split: Split, data_dir: Path) -> str:
    """Say in words how much of a split a mirror has."""
    try:
        return _described(split, split.count(data_dir))
    except InputError:
        return "damaged" if split.mirror_path(data_dir).is_file() else "missing"


def add(split: Split, target: Path, source: Path | None) -> str:
    """Copy a split from the mirror `source` or the Hub, if that adds rows, and say what was done."""
    held = 0
    with suppress(InputError):
        held = split.count(target)
    if (held and not split.shortfall(held)) or len(rows := split.read(source)) <= held:
        return f"Kept {split}: {_described(split, held)}"
    split.write(target, rows)
    return f"Wrote {split}: {_described(split, len(rows))}"


def _described(split: Split, rows: int) -> str:
    if split.shortfall(rows):
        return f"partial ({rows:,} of {split.size:,} rows)"
    return f"{'complete' if split.size else 'present'} ({rows:,} rows)"
