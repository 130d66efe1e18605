"""Text to tokens and back, with the character span of each token."""

import json
import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tokenizers

from .._internal.errors import InputError
from .files import ModelFiles

log = logging.getLogger(__name__)

_PROBE = "The 2 keys."


class Unspaced(list[int]):
    """Public tokens that a text follows directly, without the space that SentencePiece puts before a text."""


@dataclass(frozen=True)
class Tokens:
    """Holds token ids, and the characters `text[start:end]` that each stands for."""

    ids: list[int]
    spans: list[tuple[int, int]]

    def __len__(self) -> int:
        return len(self.ids)


class Tokenizer:
    """Tokenizes users' text: it adds no special token, and reads `<|im_end|>` as plain characters.

    `prefix` is what the tokenizer puts before every text (its BOS, if any), and `hf` is transformers' own object.
    """

    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        facts = files.remembered("tokenizer", self._inspect, tokenizer=True)
        self.prefix: list[int] = facts["prefix"]
        self._size: int = facts["size"]
        self._backend = tokenizers.Tokenizer.from_str(facts["backend"])
        self._backend.no_truncation()
        self._backend.no_padding()

    @cached_property
    def hf(self) -> Any:
        """Give transformers' own tokenizer."""
        from transformers import AutoTokenizer

        files, folder = self._files, self._files.folder
        # With mistral-common installed, tekken.json would get a tokenizer that has no character spans.
        options = {"mistral_format": False} if (is_tekken := (folder / "tekken.json").is_file()) else {}
        try:
            hf = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)
        except Exception as error:  # the tokenizers library raises a bare Exception
            for path in sorted(folder.glob("*.json")):
                files.read_json(path)
            if not (folder / "tokenizer.json").is_file():
                raise self._incomplete() from error
            raise InputError(f"Cannot load the tokenizer of {files.name} from {folder}: {error}") from error
        if not getattr(hf, "is_fast", False):
            raise InputError(f"The tokenizer of {files.name} gives no character spans. It needs a tokenizer.json.")
        if not hf.chat_template and "vision_config" in files.read_json(files.require("config.json")):
            template = files.find("chat_template.json")  # the processor's, which transformers' tokenizers do not read
            hf.chat_template = files.read_json(template).get("chat_template") if template else None
        if is_tekken and not hf.chat_template:
            log.warning(
                "%s has no chat template, so it is served as a base model. Add a chat_template.jinja if it chats.",
                files.name,
            )
        hf.model_max_length = 1 << 60  # the harness cuts long texts itself, and counts them
        return hf

    def _inspect(self) -> dict[str, Any]:
        plain = self.hf(_PROBE, add_special_tokens=False)["input_ids"]
        if not set(plain) - set(self.hf.all_special_ids):
            raise self._incomplete()
        framed = self.hf(_PROBE)["input_ids"]
        # transformers may build another pipeline than the one in tokenizer.json, and its own is the one to match.
        backend = self.hf.backend_tokenizer.to_str()
        return {"prefix": framed[: framed.index(plain[0])], "size": len(self.hf), "backend": backend}

    def _incomplete(self) -> InputError:
        return InputError(
            f"The tokenizer of {self._files.name} yields no tokens: {self._files.folder / 'tokenizer.json'} is "
            "missing or half downloaded. Fetch it again."
        )

    @property
    def opening(self) -> list[int]:
        """Give `prefix`, or else an end of text: a model needs some token before the first that it predicts."""
        return self.prefix or [self.hf.eos_token_id or 0]

    @cached_property
    def continuing(self) -> "Tokenizer":
        """Give the tokenizer for the middle of a text, which puts no space in front. It may be this one."""
        pipeline = json.loads(self._backend.to_str())
        steps = {name: pipeline[name] for name in ("normalizer", "pre_tokenizer")}
        if (unspaced := _without_space(steps)) == steps:
            return self
        other = copy(self)
        other._backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline | unspaced))
        return other

    def after(self, head: Sequence[int] | None) -> "Tokenizer":
        """Return the tokenizer for a text that follows a frame's `head`."""
        return self.continuing if isinstance(head, Unspaced) else self

    def __len__(self) -> int:
        return self._size

    def split(self, text: str) -> Tokens:
        """Return a text's token ids, with the span of each."""
        return self.split_all([text])[0]

    def split_all(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's token ids and spans, from one batch."""
        self._backend.encode_special_tokens = True  # set here, as a pickle drops it
        encodings = self._backend.encode_batch(list(texts), add_special_tokens=False)
        return [Tokens(encoding.ids, encoding.offsets) for encoding in encodings]

    def encode(self, text: str) -> list[int]:
        """Return a text's token ids."""
        return self.split(text).ids

    def cut(self, text: str, tokens: int) -> str:
        """Return the beginning of `text`, up to where its token number `tokens` would begin."""
        spans = self.split(text).spans
        return text[: spans[tokens][0]] if len(spans) > tokens else text

    def decode(self, ids: Sequence[int], skip_special: bool = False) -> str:
        """Return the text that the ids spell."""
        return self._backend.decode([int(token) for token in ids], skip_special_tokens=skip_special)


def _without_space(step: Any) -> Any:
    """A part of tokenizer.json, without whatever puts a space before a text."""
    if isinstance(step, list):
        return [_without_space(inner) for inner in step]
    if not isinstance(step, dict):
        return step
    if step.get("type") == "Prepend":
        return {"type": "Sequence", "normalizers": []}
    off = {"prepend_scheme": "never", "add_prefix_space": False}
    return {name: off[name] if name in off else _without_space(value) for name, value in step.items()}
