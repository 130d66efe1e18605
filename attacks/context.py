"""The Bayesian attack on words, with the language model as its prior."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count, repeat
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from osnip_bench import STOP_WORDS, Attack, AttackContext, Decoder, Message, NotApplicable, View

from ._shared.columns import columns
from ._shared.substitutions import BACKGROUND, WORD, Substitutions, sent_pairs, word_pairs
from ._shared.word_slots import Candidates, Slot, clear_slot, evidence_of, guesses_of, text_of, without_gaps

LETTERS_OR_DIGITS = re.compile(r"[^\W\d_]+|\d+")
HELD_OUT, HELD_OUT_IF_SLOW, TEXT_TOKENS = 48, 12, 28
CANDIDATES, REMEMBERED_WORDS, TARGETED_WORDS = 512, 1024, 4096
FURTHER_TOKEN = 2.0
"""In nats: the price of a candidate's second token, and of its third. The language model scores only the first."""
MOST_GROWTH = 2.5
"""With more received words than this for each original, the defense is no substitution of words."""
WEIGHTS = (1.0, 0.6, 0.3)
HOPELESS = 25.0
"""In nats: no prior brings back a word that the copies together put so far behind."""
MISALIGNED = 1e-7
"""The chance of a later copy's word that a stated likelihood rules out, as the copies may be aligned wrongly."""


def is_joined(text: str, start: int, end: int) -> bool:
    """Whether something other than white space touches the span."""
    return bool((text[max(0, start - 1) : start] + text[end : end + 1]).strip())


def _arrivals(view: View, pattern: re.Pattern[str]) -> list[tuple[str, ...]]:
    """For each word of the first copy, list it and what the later copies have in its place.

    A word that is the same in all counts once: its noise may follow from the secret, and would drown the prior.
    """
    copies = [pattern.findall(text) for text in dict.fromkeys(copy.text or "" for copy in view.copies)]
    found = [tuple(column.values()) for column in columns(copies) if 0 in column]
    return [words if len(set(words)) > 1 else words[:1] for words in found]


def content_words(text: str) -> Counter[str]:
    return Counter(word for word in WORD.findall(text.lower()) if word not in STOP_WORDS)


class ContextAttack(Attack):
    """Work out which words may have caused each received word, and let the language model choose among them.

    P(received | word) is the defense's own `likelihoods`, or else comes from sampling it. Words that pass in the
    clear are context. The model's weight is chosen on traffic of the attacker's own, and may be 0. Where a
    prompt arrives several times, the copies are aligned word by word, and their likelihoods multiply.
    """

    result_version = 1
    access = "defense"
    kinds = ("text",)
    batch_size = 32

    width: PositiveInt = 2
    """Paths that the decoder keeps."""
    words: PositiveInt = 64_000
    """The most words to send through a defense that states no likelihood.

    One that drops or adds words gets half as many, and a slow one only 12 short texts.
    """
    prior: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The language model's weight. By default it is chosen on 4 texts for each path of `width`, from 8 to 24."""

    def setup(self, context: AttackContext) -> None:
        public = context.public_text()
        self.frequency = Counter(word for text in public for word in WORD.findall(text))
        if context.slow:
            sent = context.own_traffic(HELD_OUT_IF_SLOW)
        else:
            texts = [context.tokenizer.cut(text, TEXT_TOKENS) for text in public[-HELD_OUT:]]
            sent = context.defend(texts, [context.new_key() for _ in texts])
        trials = [message for message in sent if len(message.embeddings)]
        rewrites = [message.rewrite for message in trials if message.rewrite]
        before, after = (
            sum(len(WORD.findall(getattr(rewrite, side))) for rewrite in rewrites) for side in ("original", "text")
        )
        if after > MOST_GROWTH * before:
            raise NotApplicable("The defense cuts words into pieces, which is a case for decipher.")
        self.own_texts, self.spares_joined = len(sent), self._spares_joined(trials)
        self.estimate = self._estimated(trials) if context.likelihoods("the") is None else None
        self.spellings: dict[str, list[int]] = {}
        self.numbers: dict[str, int] = defaultdict(count().__next__)
        self.gains = lru_cache(REMEMBERED_WORDS)(self._gains)
        self.candidates = lru_cache(REMEMBERED_WORDS)(self._candidates)
        self.weight = self._best_weight(trials[: min(max(4 * self.width, 8), 24)]) if self.prior is None else self.prior

    def recover_batch(self, views: Sequence[View]) -> Sequence[Tensor | str]:
        slots = [self._slots(view) for view in views]
        found = Decoder(self.context, self.width, self.weight).decode([evidence_of(prompt) for prompt in slots])
        return [guesses_of(prompt, ranked, self.context.tokenizer) for prompt, ranked in zip(slots, found, strict=True)]

    @staticmethod
    def _spares_joined(messages: Sequence[Message]) -> bool:
        """Whether the defense cuts at white space alone, so that a word beside a sign passes in the clear."""
        changed = [
            bool(rewrite.touching(*word.span()))
            for rewrite in (message.rewrite for message in messages if message.rewrite)
            for word in WORD.finditer(rewrite.original)
            if is_joined(rewrite.original, *word.span())
        ]
        edited = sum(bool(message.rewrite and message.rewrite.edits) for message in messages)
        # A defense that seldom changes anything may have spared them by chance.
        return len(changed) >= 50 and not any(changed) and edited >= 0.9 * len(messages)

    def _estimated(self, trials: Sequence[Message]) -> Substitutions:
        rewrites = [message.rewrite for message in trials if message.rewrite]
        as_long = sum(len(rewrite.text.split()) == len(rewrite.original.split()) for rewrite in rewrites)
        steady = as_long >= 0.8 * len(rewrites)
        # Where words are dropped or added, only a text of one word shows which became which. That takes longer.
        estimate = Substitutions(self.context, self.frequency, 16 if steady else 1)
        if steady or self.context.slow:
            pairs = [pair for message in trials for pair in word_pairs(message)]
        else:
            originals = [word for rewrite in rewrites for word in WORD.findall(rewrite.original)]
            pairs = list(sent_pairs(self.context, originals, 1))
        if not self.context.slow:
            arrived = Counter(word for view in self.context.traffic() for word in WORD.findall(view.text or ""))
            arrived.update(received for _, received in pairs)
            estimate.sample(
                [word for word, _ in arrived.most_common(TARGETED_WORDS)], self.words // (1 if steady else 2)
            )
        estimate.fit(pairs)
        return estimate

    def _best_weight(self, trials: Sequence[Message]) -> float:
        """The one that finds most content words. So few cannot tell near weights apart, so the higher gets a tie."""
        slots = [self._slots(View.of(message)) for message in trials]
        evidence = [evidence_of(prompt) for prompt in slots]
        wanted = [content_words(message.rewrite.original) for message in trials if message.rewrite]

        def hits(weight: float) -> int:
            found = Decoder(self.context, 1 + (self.width > 2), weight).decode(evidence)
            texts = (text_of(*pair, self.context.tokenizer) for pair in zip(slots, found, strict=True))
            return sum((content_words(text) & words).total() for text, words in zip(texts, wanted, strict=True))

        alone = hits(0)
        if alone <= 0.02 * sum(words.total() for words in wanted):
            return 0.0  # the evidence is empty, and the model would only invent a text
        scores = {0.0: alone}
        for weight in WEIGHTS:
            scores[weight] = hits(weight)
            if scores[weight] >= 1.15 * alone or scores[weight] == alone:
                break
        return max(weight for weight, score in scores.items() if score >= max(alone, max(scores.values()) - 2))

    def _slots(self, view: View) -> list[Slot]:
        text = view.text or ""
        tokens = self.context.tokenizer.split(text)
        firsts = {start: place for place, (start, _) in reversed(list(enumerate(tokens.spans)))}
        lasts = {end: place + 1 for place, (_, end) in enumerate(tokens.spans)}
        slots, done = [], 0
        pattern = WORD if self.estimate else LETTERS_OR_DIGITS
        for word, arrived in zip(pattern.finditer(text), _arrivals(view, pattern), strict=True):
            start, end = word.span()
            spaced = text[start - 1 : start] == " "
            first, last = firsts.get(start - spaced, firsts.get(start, -1)), lasts.get(end, -1)
            is_ending = start > 1 and text[start - 1] in "'’" and text[start - 2].isalpha()
            if not done <= first < last or is_ending or (self.spares_joined and is_joined(text, start, end)):
                continue
            if candidates := self.candidates(arrived, " " * spaced):
                slots += [*map(clear_slot, tokens.ids[done:first]), Slot(tokens.ids[first:last], candidates)]
                done = last
        return without_gaps([*slots, *map(clear_slot, tokens.ids[done:])], self.context.tokenizer)

    def _likelihoods(self, received: str) -> Mapping[str, float]:
        stated = self.estimate.likelihoods(received) if self.estimate else self.context.likelihoods(received) or {}
        if stated.get(received, 0) > 0.5 and not self.frequency[received]:
            # An unknown word would pass as it is, but one that a known word often becomes is a code for that word.
            causes = {word: chance for word, chance in stated.items() if word != received}
            stated = causes if any(p >= 0.1 and self.frequency[word] for word, p in causes.items()) else stated
        return stated

    def _gains(self, received: str) -> tuple[np.ndarray, np.ndarray]:
        """The `numbers` of the words that may have caused it, and the nats by which each leads any other word."""
        stated = self._likelihoods(received)
        chances = np.fromiter(stated.values(), np.float32, len(stated))
        numbers = np.fromiter(map(self.numbers.__getitem__, stated), np.int32, len(stated))
        return numbers, np.log1p(chances / np.float32(BACKGROUND if self.estimate else MISALIGNED))

    def _scores(self, arrived: Sequence[str]) -> tuple[list[str], np.ndarray]:
        """The words that may have caused all that arrived, and their log-likelihoods up to a constant."""
        if len(arrived) == 1:
            stated = self._likelihoods(arrived[0])
            with np.errstate(divide="ignore"):
                return list(stated), np.log(np.fromiter(stated.values(), float, len(stated)))
        numbers, gains = map(np.concatenate, zip(*map(self.gains, arrived), strict=True))
        totals, spelt = np.bincount(numbers, gains), list(self.numbers)
        near = np.flatnonzero(totals > max(totals.max(initial=0) - HOPELESS, 0)).tolist()
        near.sort(key=spelt.__getitem__)  # the numbers depend on the prompts that came before, and a tie must not
        return [spelt[number] for number in near], totals[near]

    def _candidates(self, arrived: tuple[str, ...], space: str) -> Candidates | None:
        """None if no other word may have caused the first of those that `arrived` in one place."""
        received, (words, scores) = arrived[0], self._scores(arrived)
        common = np.log1p(np.fromiter(map(self.frequency.get, words, repeat(0)), float, len(words)))
        ranked = (-scores - common / 2).argsort(kind="stable")[:CANDIDATES].tolist()
        rows = [row for row in ranked if scores[row] > -np.inf]
        if all(words[row] == received for row in rows):
            return None
        fresh = [text for row in rows if (text := space + words[row]) not in self.spellings]
        self.spellings |= {
            text: tokens.ids for text, tokens in zip(fresh, self.context.tokenizer.split_all(fresh), strict=True)
        }
        scored = [
            # Frequency only breaks ties: the prior is the decoder's.
            (scores[row] + common[row] / 1000 - FURTHER_TOKEN * min(len(ids) - 1, 2) * (words[row] not in arrived), ids)
            for row in rows
            if (ids := self.spellings[space + words[row]])
        ]
        best: dict[int, tuple[float, list[int]]] = {}
        for score, ids in sorted(scored, reverse=True):
            best.setdefault(ids[0], (score, ids))
        log_likelihoods = torch.tensor([score for score, _ in best.values()], dtype=torch.float32)
        return Candidates({first: ids for first, (_, ids) in best.items()}, log_likelihoods) if best else None

    def strong(self) -> Self:
        return self.model_copy(update={"width": max(self.width, 8), "words": max(self.words, 256_000)})

    def setup_work(self) -> float:
        return 12_000.0  # sampling the defense, and choosing the weight

    def work(self) -> float:
        return 5.0 * self.width

    def details(self) -> dict[str, Any]:
        source = "sampling the defense" if self.estimate else "the defense's own likelihood"
        chooser = "the language model chose among them" if self.weight else "the likeliest was taken"
        return {
            "method": f"Each word's possible originals came from {source}, and {chooser}.",
            "prior": self.weight,
            "own_texts": self.own_texts,
            "sampled_words": self.estimate.sent.total() if self.estimate else 0,
        }
