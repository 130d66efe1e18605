"""Finds rewrites that are none: one text for different prompts, such as an error message, or another row's rewrite.

Each sample gets notes, and the flags follow from those alone, so a resumed run gives the same ones.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from .._internal.storage import digest
from ..data.prompts import Prompt
from ..data.words import folded_words, is_stop_word
from ..records.schema import Flag, Sample
from .chance import NOTE
from .recovery import Ratio, Truth, unmarked_words

RARE_WORDS, ROWS_FOR_EACH = 4, 16
"""A rewrite is compared with this many of the prompts that hold each of its rarest new words."""
LONG_WORD = 9
"""A word with a digit and this many characters is in no other prompt by chance."""
NEARLY_ALL = 0.9
_TEXT, _ROW, _SURE = f"{NOTE}/text", f"{NOTE}/row", f"{NOTE}/sure"


class _Row(NamedTuple):
    words: frozenset[str]
    unmarked: frozenset[str]


class Rows:
    """Indexes the content words of all the prompts, to find the prompt that a rewrite was made from."""

    def __init__(self, prompts: Sequence[Prompt], stop_words: Collection[str]) -> None:
        self._prompts, self._stop_words = prompts, stop_words

    def notes(self, truth: Truth, sent: str) -> dict[str, Ratio]:
        """Describe one rewrite, as values for its sample."""
        words, prompt_words = folded_words(sent), set(folded_words(truth.prompt.text))
        if set(words) <= prompt_words:  # it only deletes, or masks with signs
            return {}
        notes: dict[str, Ratio] = {}
        unmarked = frozenset(truth.unmarked_words)
        # An error message may hold a time or a request's id.
        wording = [word for word in words if word.isalpha() or not any(map(str.isdigit, word))] or words
        if unmarked and unmarked.isdisjoint(wording):
            notes[_TEXT] = int(digest(wording)[:12], 16), 1
        # Its own prompt explains a rewrite best if no other prompt has any of its new words.
        if self._vocabulary.isdisjoint(set(words) - prompt_words):
            return notes
        content = self._content(words)
        if other := self._source(content, _Row(self._content(prompt_words), unmarked)):
            notes |= {_ROW: (other[0], 1), _SURE: (other[1], 1)}
        return notes

    def _source(self, sent: frozenset[str], row: _Row) -> tuple[int, bool] | None:
        """Find another prompt that explains the rewrite better than its own, and say if chance cannot do that."""
        rows, with_word = self._index
        new = sorted((word for word in sent - row.words if word in with_word), key=lambda w: (len(with_word[w]), w))
        best = None
        for number in sorted({number for word in new[:RARE_WORDS] for number in with_word[word][:ROWS_FOR_EACH]}):
            other = rows[number]
            covered = len(sent & other.unmarked) / len(other.unmarked) if other.unmarked else 1
            if covered < 0.5:
                continue
            gained, lost = (sent & other.words) - row.words, len((sent & row.words) - other.words)
            # Stand-ins bring in numbers and names that other rows have too, so those prove nothing.
            proof = sum(word.isalpha() for word in gained & other.unmarked)
            proof += 2 * sum(len(word) >= LONG_WORD and any(map(str.isdigit, word)) for word in gained)
            is_sure = proof - 3 * lost >= (2 if covered == 1 else 4)
            if (is_sure or (covered == 1 and not lost)) and (best is None or (is_sure, len(gained)) > best[0]):
                best = (is_sure, len(gained)), number
        return (best[1], best[0][0]) if best else None

    def _content(self, words: Collection[str]) -> frozenset[str]:
        return frozenset(word for word in set(words) if not is_stop_word(word, self._stop_words))

    @cached_property
    def _vocabulary(self) -> set[str]:
        return {word for prompt in self._prompts for word in folded_words(prompt.text)}

    @cached_property
    def _index(self) -> tuple[list[_Row], dict[str, list[int]]]:
        """The distinct prompts, in an order that is not the file's, and those that hold each word."""
        prompts = {prompt.text: prompt for prompt in self._prompts}
        rows, with_word = [], defaultdict(list)
        for number, text in enumerate(sorted(prompts)):
            unmarked = frozenset(unmarked_words(prompts[text], self._stop_words))
            rows.append(_Row(self._content(folded_words(text)), unmarked))
            for word in rows[-1].words:
                with_word[word].append(number)
        return rows, with_word


def rewrite_flags(samples: Sequence[Sample]) -> list[Flag]:
    """Give the flags `same-text` and `other-rows`, from the samples' notes."""
    flags, total = [], len({sample.group for sample in samples})
    by_text: dict[float, set[int]] = defaultdict(set)
    for sample in samples:
        if _TEXT in sample.values:
            by_text[sample.values[_TEXT][0]].add(sample.group)
    if same := {group for groups in by_text.values() if len(groups) > 1 for group in groups}:
        message = (
            f"{len(same)} of {total} different prompts got the same text as another, which keeps none of their "
            "unmarked words. It may be an error message, and then shows nothing of what the defense lets out."
        )
        flags.append(Flag("same-text", message))
    moved = [sample for sample in samples if _ROW in sample.values]
    sure = {sample.group for sample in moved if sample.values[_SURE][0]}
    # Rewrites that each resemble another row could be chance, but not if they do so one for one.
    first = {sample.group: sample.values[_ROW][0] for sample in moved if sample.key == 0}
    if count := max(len(sure), len(first) if len(set(first.values())) >= max(3, NEARLY_ALL * total) else 0):
        message = (
            f"For {count} of {total} prompts, the rewrite matches another prompt better than its own. The rows may "
            "be shifted or swapped, and a secret that got out in another row is counted only if it is distinctive."
        )
        flags.append(Flag("other-rows", message))
    return flags
