"""The attack on text that is disguised rather than removed."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import PositiveInt

from osnip_bench import Attack, AttackContext, InputError, Key, PluginError, View
from osnip_bench._unstable import seeded_generator

from .known import KnownSearch
from .language import Language
from .pooling import Pool
from .search import SOLVED, Reading, Search

TEXTS, SLOW_TEXTS, WORDS = 16, 6, 18
PUBLIC_TEXTS = 4000
POOLED_LENGTHS = 0.8
"""The share of words that must keep their lengths for the traffic to be tried as one cipher of letters."""
SHAPES = (
    "###-###-####",
    "$#,###.##",
    "##/##/19##",
    "####",
    "##",
    "#######",
    "AA-#####",
    "~.~@example.org",
    "~.~@~.com",
    "www.~.net",
    "Zoë",
    "Иван",
)
"""What prompts hold and public text may lack. # is a digit, A a capital and ~ a word."""


def _detail(words: Sequence[str], generator: np.random.Generator) -> str:
    choices = {"#": "0123456789", "A": "ABCDEFGHKLMNPRSTXZ", "~": words}
    shape = SHAPES[generator.integers(len(SHAPES))]
    return "".join(
        choices[sign][int(generator.integers(len(choices[sign])))] if sign in choices else sign for sign in shape
    )


def _like_a_prompt(text: str, words: Sequence[str], generator: np.random.Generator) -> str:
    """The beginning of a public text, with a name and two details in it."""
    parts = text[:200].split(" ")[:WORDS]
    for extra in (
        words[int(generator.integers(len(words)))].title(),
        _detail(words, generator),
        _detail(words, generator),
    ):
        parts.insert(generator.integers(len(parts) + 1), extra)
    return " ".join(parts)


class Decipher(Attack):
    """Undo encodings, reorderings and ciphers of the text, and mend its spelling.

    It searches for the steps that best restore texts of its own, and applies them to what arrived. If no steps help,
    it returns the text as it is. Under a long-lived key, it also learns from the user's traffic and the known prompts.
    """

    result_version = 2
    access = "defense"
    kinds = ("text",)

    effort: PositiveInt = 1
    """Each unit sends 4,000 words for a map of words, and tries 16 starts on a secret substitution.

    A slow defense gets 6 texts in place of 16, a map of 40 characters, and no learnt orders or map of words.
    """

    def setup(self, context: AttackContext) -> None:
        from .._shared.traffic import word_tokens  # it imports torch, which `read` does without

        tokenizer, generator = context.tokenizer, context.generator
        public = [text for text in context.public_text()[:PUBLIC_TEXTS] if text.strip()]
        if not public:
            raise InputError("No text of --public-data has any words. Give the attacker other text.")
        words = list(word_tokens(tokenizer).values()) or ["name"]
        count = SLOW_TEXTS if context.slow else TEXTS
        samples = [_like_a_prompt(text, words, generator) for text in (public * count)[:count]]
        details = [_detail(words, generator) for _ in public]
        self.secret = generator.bytes(16).hex()
        self.sent: dict[tuple[str, int], str] = {}
        language = Language([*public[count:], *details], words)
        search = Search(language, self._send, samples, 0 if context.slow else self.effort)
        if not any(search.plain.texts):
            context.defend(
                samples, [context.new_key() for _ in samples]
            )  # if the defense fails on them all, so must the cell
        self.reading = search.run()
        before, after = round(search.plain.words, 3), round(self.reading.words, 3)
        self.account = {"own_texts": count, "own_words_before": before, "own_words_after": after}
        if context.key_scope == "user":
            self.reading = self._under_one_key(search, self.reading)

    def _under_one_key(self, search: Search, reading: Reading) -> Reading:
        """Improve on a reading that holds under any key, with what was sent under the victim's."""
        pool = Pool(search.language, lambda: (view.text or "" for view in self.context.traffic()))
        if reading.words >= SOLVED and not reading.guesses_key:
            return reading
        if (enciphered := search.enciphered(POOLED_LENGTHS)) and pool.spells_more(
            pooled := pool.solved(enciphered), reading
        ):
            reading = pooled
        known = [(sent.original, sent.text) for message in self.context.known_traffic() if (sent := message.rewrite)]
        return KnownSearch(search.language, known).improved(reading, pool.spells_more) if known else reading

    def _send(self, texts: Sequence[str]) -> list[str]:
        """Each copy of a text has a key of its own, which does not depend on what was sent before."""
        copies: Counter[str] = Counter()
        asked = []
        for text in texts:
            asked.append((text, copies[text]))
            copies[text] += 1
        fresh = [request for request in asked if request not in self.sent]
        for batch in (fresh[start : start + 64] for start in range(0, len(fresh), 64)):
            keys = [Key.draw(seeded_generator(self.secret, *request)) for request in batch]
            self.sent |= zip(batch, self._defended([text for text, _ in batch], keys), strict=True)
        return [self.sent[request] for request in asked]

    def _defended(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str]:
        """A cipher may fail on a character that no prompt holds. That text then teaches nothing."""
        try:
            return [View.of(message).text or "" for message in self.context.defend(texts, keys)]
        except PluginError:
            if len(texts) == 1:
                return [""]
            return [self._defended([text], [key])[0] for text, key in zip(texts, keys, strict=True)]

    def recover(self, view: View) -> str:
        text = view.text or ""
        return found if (found := self.reading(text)).strip() else text

    def loads_model(self) -> bool:
        return False

    def strong(self) -> Self:
        return self.model_copy(update={"effort": max(self.effort, 8)})

    def setup_work(self) -> float:
        return 2_000.0

    def work(self) -> float:
        return 1.0

    def details(self) -> dict[str, Any]:
        steps = [name for name, _ in self.reading.steps]
        method = f"Read the text after {', then '.join(steps)}." if steps else "Read the text as it arrived."
        return {"method": method, "steps": steps, **self.account}
