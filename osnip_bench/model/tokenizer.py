"""Text to tokens and back, with the character span of each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .files import ModelFiles

_PROBE = "The 2 keys."


@dataclass(frozen=True)
class Tokens:
    """Token ids, and the characters `text[start:end]` that each stands for."""

    ids: list[int]
    spans: list[tuple[int, int]]

    def __len__(self) -> int:
        return len(self.ids)


class Tokenizer:
    """A model's tokenizer, for users' text: it adds no special token, and reads `<|im_end|>` as plain characters.

    `prefix` is what the tokenizer puts before every text (its BOS, if any), and `hf` is transformers' own object.
    """

    def __init__(self, files: ModelFiles) -> None:
        from transformers import AutoTokenizer

        folder = files.fetch_tokenizer()
        try:
            self.hf: Any = AutoTokenizer.from_pretrained(folder, local_files_only=True)
        except Exception as error:  # the tokenizers library raises a bare Exception
            for path in sorted(folder.glob("*.json")):
                files.read_json(path)
            raise InputError(f"Cannot load the tokenizer of {files.name} from {folder}: {error}") from error
        if not self.hf.is_fast:
            raise InputError(f"The tokenizer of {files.name} gives no character spans. It needs a tokenizer.json.")
        self.hf.model_max_length = 1 << 60  # the harness cuts long texts itself, and counts them
        self._size = len(self.hf)
        plain = self.encode(_PROBE)
        if not set(plain) - set(self.hf.all_special_ids):
            raise InputError(
                f"The tokenizer of {files.name} yields no tokens: {folder / 'tokenizer.json'} is missing or "
                "half downloaded. Fetch it again."
            )
        framed = self.hf(_PROBE)["input_ids"]
        self.prefix: list[int] = framed[: framed.index(plain[0])]

    def __len__(self) -> int:
        return self._size

    def split(self, text: str) -> Tokens:
        return self.split_all([text])[0]

    def split_all(self, texts: Sequence[str]) -> list[Tokens]:
        if not texts:
            return []
        batch = self.hf(list(texts), add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
        return [Tokens(ids, spans) for ids, spans in zip(batch["input_ids"], batch["offset_mapping"], strict=True)]

    def encode(self, text: str) -> list[int]:
        return self.split(text).ids

    def decode(self, ids: Sequence[int], skip_special: bool = False) -> str:
        return self.hf.backend_tokenizer.decode([int(token) for token in ids], skip_special_tokens=skip_special)
