"""The text that an attacker may learn from."""

import json
from collections.abc import Sequence
from pathlib import Path

from .._internal.errors import InputError, suggest
from .corpora import Corpora, text_hash
from .hub import is_hub_name
from .readers import read_prompts

NAMES = ("public", "alpaca")


def load_public_text(source: str | Path, data_dir: Path | None) -> list[str]:
    """Load the shipped `public` text, the attacker's part of `alpaca`, a file or `hf:NAME`, in order of hashes."""
    if source == "alpaca":
        texts = [passage.prompt for passage in Corpora(data_dir).alpaca("public")]
    elif source == "public":  # every run reads it, and its shape is known
        lines = Path(__file__).with_name("public.jsonl").read_bytes().splitlines()
        texts = [json.loads(line)["text"] for line in lines]
    else:
        path = Path(source).expanduser()
        if not is_hub_name(source) and not path.exists():
            raise InputError(
                f"--public-data {source} is neither a file nor a known text. {suggest(str(source), NAMES)}"
            )
        try:
            prompts = read_prompts(source if is_hub_name(source) else path, data_dir=data_dir, roles="user")
            texts = [prompt.text for prompt in prompts]
        except InputError as error:
            raise InputError(
                f"--public-data: {error} The flags for reading a file apply to --data alone, so this one must need "
                "none: UTF-8, with one sheet, and the texts in a column named text."
            ) from None
    return sorted(set(texts), key=lambda text: (text_hash(text), text))


def without(public: Sequence[str], evaluated: Sequence[str]) -> list[str]:
    """Return the public texts that are not evaluated. An attacker who had read those would look too strong."""
    hashes = set(map(text_hash, evaluated))
    if kept := [text for text in public if text_hash(text) not in hashes]:
        return kept
    raise InputError("Every text of --public-data is among the evaluated prompts. Give the attacker other text.")
