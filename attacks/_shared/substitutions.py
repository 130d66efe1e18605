"""An estimate of P(received word | word), for a text defense that states none."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice

import numpy as np
import torch

from osnip_bench import STOP_WORDS, AttackContext, Index, Message

from .traffic import word_tokens

WORD = re.compile(r"\w+")
NEIGHBOURS, TRIED_NEIGHBOURS = 127, 8
POOLS = NEIGHBOURS.bit_length()
BACKGROUND = 1e-4
"""The chance of any one word, where the defense sends a word that has nothing to do with the original."""
STRENGTHS = (0.03, 0.3, 2.0, 10.0, 50.0, 1e4)
MOST_REPEATS, TEXTS_AT_ONCE = 48, 128

Pair = tuple[str, str]


def word_pairs(message: Message) -> Iterator[Pair]:
    """(word, received word), for each word that came of one."""
    rewrite = message.rewrite
    assert rewrite is not None
    for word in WORD.finditer(rewrite.original):
        for received in WORD.findall(rewrite.text[slice(*rewrite.follow(*word.span()))]):
            yield word[0], received


def sent_pairs(context: AttackContext, words: Sequence[str], size: int) -> Iterator[Pair]:
    """The pairs from sending `words` in a random order, `size` of them in a text."""
    shuffled = [f" {words[place]}" for place in context.generator.permutation(len(words))]
    texts = ["".join(shuffled[start : start + size]) for start in range(0, len(words), size)]
    for batch in (texts[start : start + TEXTS_AT_ONCE] for start in range(0, len(texts), TEXTS_AT_ONCE)):
        for message in context.defend(batch, [context.new_key() for _ in batch]):
            yield from word_pairs(message)


def mixture(parts: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights w that maximise Σ log(known + parts · w), by EM, and that sum. `parts` is [pairs, components]."""
    weights = np.full(parts.shape[1], 1 / parts.shape[1])
    for _ in range(30):
        shares = 0.05 + (parts * weights / (known + parts @ weights)[:, None]).sum(0)
        weights = shares / shares.sum()
    return weights, float(np.log(known + parts @ weights).sum())


class Substitutions:
    """Counts of what each word became, smoothed towards a guess that needs no sample of that word.

    The guess mixes four accounts: the word stays; swaps go both ways; it becomes a neighbour in the table; it becomes
    any word. `fit` weighs them, for stop words and for others, and sets how many samples the guess is worth.
    """

    def __init__(self, context: AttackContext, frequency: Counter[str], words_in_a_text: int) -> None:
        self.context, self.words_in_a_text = context, words_in_a_text
        self.sent: Counter[str] = Counter()
        self.causes: dict[str, Counter[str]] = defaultdict(Counter)
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        rows = {word: token for token, word in word_tokens(context.tokenizer).items()}
        self.words, self.centre = list(rows), context.table.mean(0)
        self.frequent = [word for word, _ in frequency.most_common()]
        self.index = Index(context.table[list(rows.values())] - self.centre, "cosine") if rows else None
        self.neighbours: dict[str, list[str]] = {}

    def sample(self, arrived: Sequence[str], budget: int) -> None:
        """Send all known words once, then the words that arrived, then their suspected causes: `budget` at most."""
        self._find_neighbours(arrived)
        self._send(list(dict.fromkeys([*self.frequent, *self.words]))[: budget * 5 // 8])
        self._repeat(arrived, budget // 8)
        for share in (2, 1):
            suspects = dict.fromkeys(chain.from_iterable(map(self._suspects, arrived)))
            self._repeat(list(suspects), (budget - self.sent.total()) // share)

    def fit(self, pairs: Sequence[Pair]) -> None:
        """On pairs that are not among the samples."""
        self._find_neighbours(received for _, received in pairs)
        parts = np.array([self._parts([word], received)[0] for word, received in pairs]).reshape(-1, POOLS + 3)
        counts = np.array([self.causes[received][word] for word, received in pairs])
        sent = np.array([self.sent[word] for word, _ in pairs])
        stops = np.array([word.lower() in STOP_WORDS for word, _ in pairs], dtype=bool)
        fits = {
            strength: [
                mixture(
                    parts[group] * (strength / (sent[group, None] + strength)), counts[group] / (sent[group] + strength)
                )
                for group in (~stops, stops)
            ]
            for strength in STRENGTHS
        }
        self.strength = max(fits, key=lambda strength: sum(score for _, score in fits[strength]))
        self.weights = np.array([weights for weights, _ in fits[self.strength]])

    def likelihoods(self, received: str) -> dict[str, float]:
        """For the word itself, and for those that stand out from the background."""
        self._find_neighbours([received])
        causes = self.causes[received]
        words = list(dict.fromkeys([received, *causes, *self.outcomes[received], *self.neighbours[received]]))
        weights = self.weights[[int(word.lower() in STOP_WORDS) for word in words]]
        guess = (self._parts(words, received) * weights).sum(1)
        counts, sent = (np.array([table[word] for word in words]) for table in (causes, self.sent))
        chances = ((counts + self.strength * guess) / (sent + self.strength)).tolist()
        return {word: p for word, p in zip(words, chances, strict=True) if p > 2 * BACKGROUND or word == received}

    def _parts(self, words: Sequence[str], received: str) -> np.ndarray:
        """The chance [words, components] under each account. Neighbours are pooled by rank: 1, 2 to 3, 4 to 7, ..."""
        ranks = {word: rank for rank, word in enumerate(self.neighbours[received], 1)}
        parts = np.zeros((len(words), POOLS + 3))
        parts[:, -1] = BACKGROUND
        for row, word in zip(parts, words, strict=True):
            if word == received:
                row[-2] = 1
                continue
            row[-3] = self.outcomes[received][word] / max(1, self.sent[received])
            if word in ranks:
                pool = ranks[word].bit_length() - 1
                row[pool] = 0.5**pool
        return parts

    def _suspects(self, received: str) -> list[str]:
        recased = [word.capitalize() for word in self.causes[received.lower()]] if received.istitle() else []
        seen = [*self.causes[received], *self.outcomes[received], *recased]
        return [*seen, *self.neighbours[received][:TRIED_NEIGHBOURS]]

    def _find_neighbours(self, words: Iterable[str]) -> None:
        fresh = [word for word in dict.fromkeys(words) if word not in self.neighbours]
        self.neighbours |= {word: [] for word in fresh}
        if fresh and self.index:
            split = self.context.tokenizer.split_all([f" {word}" for word in fresh])
            vectors = torch.stack([self.context.table[tokens.ids or [0]].mean(0) for tokens in split]) - self.centre
            found = self.index.search(vectors, min(NEIGHBOURS + 1, len(self.words))).tolist()
            for word, rows in zip(fresh, found, strict=True):
                self.neighbours[word] = [self.words[row] for row in rows if self.words[row] != word][:NEIGHBOURS]

    def _repeat(self, words: Sequence[str], budget: int) -> None:
        self._send(list(islice(cycle(words), min(budget, MOST_REPEATS * len(words)))))

    def _send(self, words: Sequence[str]) -> None:
        self.sent.update(words)
        for word, received in sent_pairs(self.context, words, self.words_in_a_text):
            self.causes[received][word] += 1
            self.outcomes[word][received] += 1
