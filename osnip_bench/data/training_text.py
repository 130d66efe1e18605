"""The text that `train` learns from and selects by."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._internal.errors import InputError
from .._internal.storage import digest
from .corpora import Corpora, Part, Passage, seeded_sample, text_hash
from .hub import is_hub_name
from .readers import read_prompts

PAPER_MIX = "paper"


@dataclass(frozen=True)
class TrainingText:
    train: list[str]
    validation: list[str]
    prompt_hashes: list[int]
    """`text_hash` of every prompt in either list, by which a defense can tell that it is evaluated on them."""
    description: dict[str, Any]


def load_training_text(data: str | Path, data_dir: Path | None, **reading: Any) -> TrainingText:
    """The paper's mix from the training and validation parts of its corpora, or a file with a tenth held out."""
    if data == PAPER_MIX:
        corpora = Corpora(data_dir)
        train, validation = _paper_mix(corpora, "train"), _paper_mix(corpora, "validation")
        description: dict[str, Any] = {"name": "80% Alpaca, 20% ARC and SciQ", "partial": corpora.partial}
    else:
        prompts = read_prompts(data, data_dir=data_dir, roles=reading.pop("roles", None) or "user", **reading)
        texts = {text_hash(prompt.text): prompt.text for prompt in prompts}
        if len(texts) < 10:
            raise InputError(
                f"{data} has {len(texts)} distinct texts. Training needs 10 at least, and wants thousands."
            )
        passages = [Passage(texts[number], "file") for number in sorted(texts)]
        validation, train = passages[: len(passages) // 10], passages[len(passages) // 10 :]
        description = {"name": str(data) if is_hub_name(data) else Path(data).name}
    train_texts, validation_texts = ([f"{p.prompt}\n{p.answer}".strip() for p in part] for part in (train, validation))
    description |= {
        "train_texts": len(train),
        "validation_texts": len(validation),
        "content": digest(train_texts, validation_texts),
    }
    return TrainingText(train_texts, validation_texts, [text_hash(p.prompt) for p in train + validation], description)


def _paper_mix(corpora: Corpora, part: Part) -> list[Passage]:
    alpaca = corpora.alpaca(part)
    return alpaca + seeded_sample(corpora.science(part), len(alpaca) // 4, 0, lambda passage: passage.prompt)
