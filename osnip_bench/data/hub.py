"""Rows of a Hub dataset, from the Hub or from a local mirror, and never from one in place of the other."""

import gzip
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError

# Datasets that the mirror keeps under the name of their first publisher.
_MIRROR_NAMES = {"baber/piqa": "ybisk/piqa"}


@dataclass(frozen=True)
class Split:
    """One split of a Hub dataset. `size` is the official number of rows, where it is known."""

    dataset: str
    config: str | None
    split: str
    size: int | None = None

    def __str__(self) -> str:
        return "/".join(part for part in (self.dataset, self.config, self.split) if part)

    def mirror_path(self, data_dir: Path) -> Path:
        folder = _MIRROR_NAMES.get(self.dataset, self.dataset).replace("/", "__")
        return data_dir / folder / (self.config or "default") / f"{self.split}.jsonl.gz"

    def read(self, data_dir: Path | None) -> list[dict[str, Any]]:
        """Every row, from the mirror `data_dir`, or from the Hub if that is None."""
        rows = self._from_hub() if data_dir is None else self._from_mirror(data_dir)
        if not rows:
            raise InputError(f"The dataset {self} has no rows.")
        return rows

    def shortfall(self, rows: int) -> dict[str, str]:
        """For a record: a note if `rows` is only part of the official split."""
        return {str(self): f"{rows:,} of {self.size:,} rows"} if self.size and rows < self.size else {}

    def _from_mirror(self, data_dir: Path) -> list[dict[str, Any]]:
        path = self.mirror_path(data_dir)
        if not path.is_file():
            raise InputError(
                f"The mirror has no {self}: {path} is missing. Add it, or leave out --data-dir and "
                "OSNIP_BENCH_DATA to use the Hub."
            )
        try:
            with gzip.open(path, "rb") as file:
                return [json.loads(line) for line in file if line.strip()]
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"{path} is cut short or is not gzipped JSON Lines ({error}).") from error

    def _from_hub(self) -> list[dict[str, Any]]:
        import datasets

        try:
            return datasets.load_dataset(self.dataset, self.config, split=self.split).to_list()
        except Exception as error:  # its errors share no base class
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(
                f"Cannot get the dataset {self} from the Hub ({cause}). Connect to the Hub, or give a mirror "
                "with --data-dir or OSNIP_BENCH_DATA."
            ) from error
