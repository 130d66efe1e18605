"""The attack on a text that is sent several times, with no model."""

from collections import Counter

import regex

from osnip_bench import View
from osnip_bench._unstable import UNSPACED

from ._shared.columns import Election, elected
from .decipher.blind import Decode

_WORD = regex.compile(rf"(?V1){UNSPACED}\p{{M}}*|[\S--{UNSPACED}]+")
_NEEDLESS_SPACE = regex.compile(rf"(?<={UNSPACED}\p{{M}}*) | (?={UNSPACED})")


def spelt(election: Election[str]) -> list[str]:
    """Give the winners, or a vote for each character where the copies misspell or mask one word in different ways."""
    words = election.votes
    if len(set(words)) < 3 or len(set(map(len, words))) > 1:
        return election.winners
    tallies = [
        Counter(filter(str.isalnum, characters)) or Counter(characters) for characters in zip(*words, strict=True)
    ]
    best = [tally.most_common(1)[0] for tally in tallies]
    if 2 * sum(count for _, count in best) <= sum(tally.total() for tally in tallies):
        return election.winners
    return list(dict.fromkeys([*election.winners, "".join(character for character, _ in best)]))


class Vote(Decode):
    """Align the copies of a prompt word by word, and let them vote. What one copy lacks is taken from the others.

    Each copy is first read as `decode` reads it.
    """

    result_version = 1
    fallback = False
    needs = "copies"

    def recover(self, view: View) -> str:
        texts = [self.decodings(copy.text)[-1] for copy in view.copies if copy.text]
        if len(set(texts)) < 2:
            return "".join(texts[:1])
        words = [word for election in elected([_WORD.findall(text) for text in texts]) for word in spelt(election)]
        return _NEEDLESS_SPACE.sub("", " ".join(words))
