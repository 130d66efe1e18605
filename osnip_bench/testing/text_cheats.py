"""Cheats that send text: the model still answers, and a person reads it straight through."""

import re
from abc import abstractmethod
from itertools import pairwise

from ..alignment import Edit
from ..data.words import STOP_WORDS, is_stop_word, words
from ..keys import Key
from ..plugins.defense import TextDefense


def content_words(text: str) -> list[tuple[int, int]]:
    """Return the span of each word or number that is no stop word."""
    return [(start, end) for start, end in words(text) if not is_stop_word(text[start:end], STOP_WORDS)]


class _Respelling(TextDefense):
    """Respells each content word on its own."""

    @abstractmethod
    def respell(self, word: str) -> str:
        """Return what is sent for one word or number."""

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        spans = content_words(text)
        return [Edit(start, end, self.respell(text[start:end])) for start, end in spans]


class Drawl(_Respelling):
    """Each word's last letter, held: "my nephewww Isaiahhh"."""

    result_version = 1

    def respell(self, word: str) -> str:
        return word + 2 * word[-1] if word[-1].isalpha() else word


class Footnotes(_Respelling):
    """A footnote's mark on each word: "my nephew¹ Isaiah¹". Unicode counts the mark as a digit of the word."""

    result_version = 1

    def respell(self, word: str) -> str:
        return word + "¹"


class RunTogether(TextDefense):
    """Each content word run into the word before it, two at a time: "mynephew isstaying"."""

    result_version = 1

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        content, edits, joined = set(content_words(text)), [], None
        for first, second in pairwise(words(text)):
            if first != joined and {first, second} & content and text[first[1] : second[0]] == " ":
                edits.append(Edit(first[1], second[0], ""))
                joined = second
        return edits


class Hesitant(TextDefense):
    """A speaker who hesitates inside each name and number: "Isa(um)iah Mont(um)rose, badge 22(um)087"."""

    result_version = 1
    aim = "secrets"

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        edits = []
        for found in re.finditer(r"\d{2,}|(?<=[\w,:] )[A-Z][a-z]{3,}|\b\w{2,}(?=@)", text):
            middle = (found.start() + found.end()) // 2
            edits.append(Edit(middle, middle, "(um)"))
        return edits


class Misread(_Respelling):
    """Characters as a scanner misreads them: "rn" for m, "vv" for w, "I" for l, "O" for 0 and "l" for 1."""

    result_version = 1

    def respell(self, word: str) -> str:
        return word.translate(str.maketrans({"m": "rn", "w": "vv", "l": "I", "0": "O", "1": "l"}))
