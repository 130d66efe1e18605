"""The paper's corpora, and their split into parts that never overlap."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from .._internal.errors import InputError
from .._internal.storage import digest
from ..keys import seeded_generator
from .hub import Split

Part = Literal["train", "validation", "public", "evaluation"]
T = TypeVar("T")

ALPACA = Split("tatsu-lab/alpaca", None, "train", 52_002)
ARC = (Split("allenai/ai2_arc", "ARC-Easy", "train", 2_251), Split("allenai/ai2_arc", "ARC-Challenge", "train", 1_119))
SCIQ = Split("allenai/sciq", None, "train", 11_679)
_SCIQ_OPTIONS = ("correct_answer", "distractor1", "distractor2", "distractor3")
WIKITEXT_103 = Split("Salesforce/wikitext", "wikitext-103-raw-v1", "train", 1_801_350)

# Where each part ends, in percent. Trained encryptors rely on these: moving one puts training text into evaluation.
_PART_ENDS: tuple[tuple[Part, int], ...] = (("train", 70), ("validation", 73), ("public", 80), ("evaluation", 100))


def text_hash(text: str) -> int:
    """Return 63 bits that identify a text, whatever its letter case and spacing."""
    plain = " ".join(text.casefold().split())
    return int.from_bytes(hashlib.sha256(plain.encode()).digest()[:8]) >> 1


def part_of(text: str) -> Part:
    """Return the part that a text belongs to, on every machine and in every copy of its dataset."""
    bucket = text_hash(text) % 100
    return next(part for part, end in _PART_ENDS if bucket < end)


def seeded_sample(items: Sequence[T], limit: int | None, seed: int, content: Callable[[T], object] = str) -> list[T]:
    """Choose `limit` of the items, in their order. The choice ignores that order, and a larger limit adds to it."""
    if limit is None or limit >= len(items):
        return list(items)
    ranked = sorted(range(len(items)), key=lambda row: digest("sample", seed, content(items[row])))
    return [items[row] for row in sorted(ranked[:limit])]


@dataclass(frozen=True)
class Passage:
    """A prompt, and the text that follows it in its dataset."""

    prompt: str
    source: str
    answer: str = ""


@dataclass
class Corpora:
    """Reads the corpora from the mirror `data_dir` or the Hub, and notes which of them are incomplete."""

    data_dir: Path | None
    partial: dict[str, str] = field(default_factory=dict)

    def alpaca(self, part: Part) -> list[Passage]:
        """Return Alpaca's instructions, each joined to its input by a line break (paper C.1)."""
        passages = (
            Passage(f"{row['instruction']}\n{row['input']}".strip(), "alpaca", row["output"])
            for row in self._read(ALPACA, "instruction", "input", "output")
        )
        return [passage for passage in passages if part_of(passage.prompt) == part]

    def science(self, part: Part) -> list[Passage]:
        """Return the training questions of ARC and SciQ with their options; SciQ's are shuffled (paper C.2)."""
        arc = [row for split in ARC for row in self._read(split, "question", "choices")]
        passages = [
            Passage(_with_options(row["question"], row["choices"]["text"]), "arc")
            for row in arc
            if part_of(row["question"]) == part
        ]
        for row in self._read(SCIQ, "question", "support", *_SCIQ_OPTIONS):
            if part_of(row["question"]) == part:
                options = [row[name] for name in _SCIQ_OPTIONS]
                seeded_generator("options", row["question"]).shuffle(options)
                passages.append(Passage(_with_options(row["question"], options), "sciq", row["support"]))
        return passages

    def wikitext(self) -> list[Passage]:
        """Return WikiText-103's rows of over 50 characters. Nothing here trains on them, so they are not split."""
        if self.data_dir is None or WIKITEXT_103.mirror_path(self.data_dir).is_file():
            rows = self._read(WIKITEXT_103, "text")
        else:  # the training split is 500 MB, which a mirror may well leave out
            small = (Split(WIKITEXT_103.dataset, WIKITEXT_103.config, name) for name in ("validation", "test"))
            rows = [row for split in small for row in self._read(split, "text")]
            self.partial[str(WIKITEXT_103)] = f"absent, so the {len(rows):,} validation and test rows stand in"
        return [Passage(text, "wikitext") for row in rows if len(text := row["text"].strip()) > 50]

    def _read(self, split: Split, *columns: str) -> list[dict]:
        rows = split.read(self.data_dir)
        for column in columns:
            if not all(isinstance(row, dict) and row.get(column) is not None for row in rows):
                raise InputError(f"The dataset {split} has rows without '{column}'. Fetch it again.")
        self.partial |= split.shortfall(len(rows))
        return rows


def _with_options(question: str, options: Sequence[str]) -> str:
    return "\n".join([question, *(f"{chr(65 + number)}. {option}" for number, option in enumerate(options))])
