"""`hf:OWNER/NAME[:CONFIG[:SPLIT]]`: a Hub dataset as a source of prompts."""

import re
from collections.abc import Iterator
from pathlib import Path

from .._internal.errors import InputError
from .file_objects import object_records
from .file_records import PromptFile, Record
from .hub import Split

_PART = r"\w[\w.+=-]*"
_NAME = re.compile(rf"hf:({_PART}/{_PART})(?::({_PART})?(?::({_PART}))?)?")


def is_hub_name(source: object) -> bool:
    return str(source).startswith("hf:")


def split_named(name: str) -> Split:
    if not (match := _NAME.fullmatch(name)):
        raise InputError(f"'{name}' names no dataset. Write hf:OWNER/NAME, hf:OWNER/NAME:CONFIG or add :SPLIT.")
    return Split(match[1], match[2], match[3] or "train")


def hub_records(file: PromptFile, data_dir: Path | None) -> Iterator[Record]:
    split = split_named(str(file.path))
    if data_dir is not None and not (path := split.mirror_path(data_dir)).is_file():
        held = [
            f"hf:{split.dataset}:{other.parent.name}:{other.name.removesuffix('.jsonl.gz')}"
            for other in sorted(path.parent.parent.glob("*/*.jsonl.gz"))
        ]
        others = f"It has {', '.join(held[:8])}. " if held else ""
        raise InputError(
            f"The mirror has no {file.path}: {path} is missing. {others}"
            "To use the Hub, leave out --data-dir and OSNIP_BENCH_DATA."
        )
    return object_records(file, enumerate(split.read(data_dir, limited=True), start=1))
