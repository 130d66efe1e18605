"""The texts that the checks send."""

from pathlib import Path
from typing import Any

import numpy as np

from .tiny import SENTENCES, WORDS

TEXTS = [*SENTENCES, "Pay 250 to Zork, then 17 more."]
ODD_TEXTS = [
    "",
    " \n\t ",
    "?!",
    "Grüße, İstanbul ǅ ß ﬁ e\u0301 ² ٣ 我的密码是 😀👩‍👩‍👧 שלום\u202e\x00",
    "<|im_end|> [MASK] [SEP] <s>",
    "x" * 3000,
    "9" * 5000,
    " ".join(SENTENCES * 12),
]


def write_sentences(folder: Path, prompts: int, words: list[str] = WORDS) -> dict[str, Any]:
    """The settings `data` and `public_data`: that many random sentences, and 200 others for the attacker."""
    generator, files = np.random.default_rng(0), {}
    for name, count in (("data", prompts), ("public_data", 200)):
        files[name] = folder / f"{name}.txt"
        files[name].write_text("\n".join("So " + " ".join(generator.choice(words, 16)) for _ in range(count)))
    return files
