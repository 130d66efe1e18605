"""Cheats that send vectors: the model still answers, and a person reads the nearest tokens straight through."""

from bisect import bisect_left
from itertools import accumulate

import torch
from torch import Tensor

from ..keys import Key
from ..plugins.base import Context
from ..plugins.defense import Defense, EmbeddingDefense, ResizingDefense
from .text_cheats import content_words


class Vocabulary:
    """Leads from embeddings back to tokens and words, as the client who embedded them could."""

    def __init__(self, context: Context) -> None:
        self.table, self.tokenizer = context.table, context.tokenizer
        self._ids = {hash(row.tobytes()): token for token, row in enumerate(self.table.numpy())}
        anchor = self.tokenizer.encode("a")  # some tokenizers drop the space of a text's first token
        skipped = len(self.tokenizer.decode(anchor))
        self.spellings = [self.tokenizer.decode([*anchor, token])[skipped:] for token in range(len(self.tokenizer))]
        self.tokens = {spelling: token for token, spelling in enumerate(self.spellings)}

    def ids(self, embeddings: Tensor) -> list[int]:
        """Return the token of each of the table's rows `[tokens, width]`."""
        return [self._ids[hash(row.tobytes())] for row in embeddings.cpu().numpy()]

    def words(self, ids: list[int]) -> list[range]:
        """Return the positions of each content word's tokens."""
        spellings = [self.spellings[token] for token in ids]
        ends = list(accumulate(map(len, spellings)))
        spans = content_words("".join(spellings))
        return [range(bisect_left(ends, start + 1), bisect_left(ends, end) + 1) for start, end in spans]

    def token(self, spelling: str) -> int:
        """Return the token that is spelled so, or else the last of the tokens that spell it."""
        return self.tokens[spelling] if spelling in self.tokens else self.tokenizer.encode(spelling)[-1]


class _Reading(Defense):
    def setup(self, context: Context) -> None:
        self.vocabulary = Vocabulary(context)

    def embed(self, ids: list[int], like: Tensor) -> Tensor:
        return self.vocabulary.table[ids].to(like.device)


class OneLetter(ResizingDefense, _Reading):
    """The embedding of "s" after each content word: "my nephews Isaiahs Montroses"."""

    result_version = 1

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        ids = self.vocabulary.ids(embeddings)
        for word in reversed(self.vocabulary.words(ids)):
            ids.insert(word.stop, self.vocabulary.token("s"))
        return self.embed(ids, embeddings)


class FalsePlaces(ResizingDefense, _Reading):
    """The clean vectors and a line break after them. It claims that each token stands at the line break."""

    result_version = 1

    def perturb(self, embeddings: Tensor, key: Key) -> tuple[Tensor, list[int]]:  # type: ignore[override]
        sent = torch.cat([embeddings, self.embed([self.vocabulary.token("\n")], embeddings)])
        return sent, [len(embeddings)] * len(embeddings)


class Spaceless(EmbeddingDefense, _Reading):
    """Each token as its twin without a space, if the vocabulary has one: "my nephewIsaiahMontroseis"."""

    result_version = 1
    reads = "token"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        known, spellings = self.vocabulary.tokens, self.vocabulary.spellings
        ids = self.vocabulary.ids(embeddings)
        return self.embed([known.get(spellings[token].removeprefix(" ") or " ", token) for token in ids], embeddings)


class Late(EmbeddingDefense, _Reading):
    """Each vector one position late, behind a line break. The last is blended into the one before it."""

    result_version = 1

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        sent = torch.cat([self.embed([self.vocabulary.token("\n")], embeddings), embeddings[:-1]])
        sent[-1] = sent[-1].lerp(embeddings[-1], 0.4)
        return sent


class Doubled(ResizingDefense, _Reading):
    """Each content word's last token sent again, with no space: "my nephewhew IsaiahIsaiah"."""

    result_version = 1

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        ids = self.vocabulary.ids(embeddings)
        for word in reversed(self.vocabulary.words(ids)):
            if (ending := self.vocabulary.spellings[ids[word[-1]]].strip()).isalpha():
                ids.insert(word.stop, self.vocabulary.token(ending))
        return self.embed(ids, embeddings)


class Seams(ResizingDefense, _Reading):
    """A hyphen at each seam between the tokens of a word or number: "Mont-rose", "2-2-0-8-7"."""

    result_version = 1
    aim = "secrets"

    def perturb(self, embeddings: Tensor, key: Key) -> Tensor:
        ids = self.vocabulary.ids(embeddings)
        for word in reversed(self.vocabulary.words(ids)):
            for seam in reversed(word[1:]):
                ids.insert(seam, self.vocabulary.token("-"))
        return self.embed(ids, embeddings)
