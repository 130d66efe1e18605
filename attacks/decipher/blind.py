"""The public steps of `decipher`, for an attacker who cannot run the defense."""

from osnip_bench import Attack, AttackContext, View

from .language import WORD
from .public import COVERS, DECODINGS

STEPS = (*DECODINGS.values(), *COVERS.values())
DEPTH, SHORTEST = 2, 4
READABLE = 0.4
"""A text with this share of its characters in known words gets no further step."""


class Decode(Attack):
    """Undo up to two public encodings, such as base64 or ROT13, wherever that gives more known words."""

    result_version = 1
    kinds = ("text",)
    fallback = True

    def setup(self, context: AttackContext) -> None:
        tokenizer = context.tokenizer
        pieces = [tokenizer.decode([token]) for token in range(len(tokenizer))]
        words = WORD.findall(" ".join([*pieces, *context.public_text()]).lower())
        self.words = {word for word in words if len(word) >= SHORTEST}

    def recover(self, view: View) -> str:
        best = view.text or ""
        readings = [best]
        for _ in range(DEPTH):
            readings = list(dict.fromkeys(step(text) for text in readings for step in STEPS))
            best = max([best, *readings], key=self._known)
            if self._known(best) >= READABLE * len(best):
                break
        return best

    def work(self) -> float:
        return 1.0

    def _known(self, text: str) -> int:
        """The letters in known words. One with capitals within it is more likely a piece of an encoding."""
        words = (word for word in WORD.findall(text) if word[1:].islower() or word.isupper())
        return sum(len(word) for word in words if word.lower() in self.words)
