"""The line that a defense must beat."""

from typing import Annotated

import regex
from pydantic import Field

from osnip_bench import Edit, Key, TextDefense

_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]\s*|[^\s\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+\s*")


class Drop(TextDefense):
    """A control that deletes words at random. It leaks about as much as it keeps."""

    result_version = 1
    reads = "causal"

    share: Annotated[float, Field(ge=0, le=1)] = 0.3
    """Each word's chance to be deleted, with its punctuation."""

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        generator = key.generator()
        return [Edit(word.start(), word.end(), "") for word in _WORD.finditer(text) if generator.random() < self.share]
