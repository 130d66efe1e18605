"""The attacks on text, for a text that is sent as vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from osnip_bench import Attack, AttackContext, Index, Message, View
from osnip_bench._unstable import attach

from .context import ContextAttack
from .decipher import Decipher

OWN_TEXTS, FROM_EACH_TEXT = 8, 16
CLEAR, FAINT = 0.7, 0.05
"""Shares of legible tokens. Above the first the vectors are a text, and below the second they hold none."""
FOREIGN = 0.3
"""In between, they are the prompt under noise unless this share of the legible tokens are not the prompt's."""
LEAD = 1.1
"""A later reader must find this many times as many legible tokens as an earlier one."""


class Legibility(NamedTuple):
    """Counts of distinct tokens: all that a reader found, the legible ones, and those of them that no prompt held."""

    found: int
    legible: int
    foreign: int

    @property
    def share(self) -> float:
        return self.legible / max(1, self.found)

    @property
    def shows_another_text(self) -> bool:
        return self.share >= FAINT and self.foreign >= FOREIGN * self.legible


@dataclass(frozen=True)
class Reader:
    """A way to find the token that each of a prompt's vectors is nearest to."""

    words: str
    metric: Literal["l2", "cosine"]
    centred: bool = False

    def queries(self, vectors: Tensor) -> Tensor:
        return vectors - vectors.mean(0) if self.centred and len(vectors) > 1 else vectors

    def tried(self, table: Tensor, messages: Sequence[Message]) -> Legibility:
        """Read each half of the coordinates alone. The halves of a token's embedding agree, and others seldom do."""
        prompts = [self.queries(message.embeddings)[:FROM_EACH_TEXT] for message in messages]
        queries, origin, half = torch.cat(prompts), table.mean(0) * self.centred, table.shape[1] // 2
        found = []
        for part in (slice(half), slice(half, None)):
            scores = [self._scores(queries[:, part], rows[:, part] - origin[part]) for rows in table.split(4096)]
            found.append(torch.cat(scores, dim=1).argmax(1))
        first, second = (ids.split(list(map(len, prompts))) for ids in found)
        agreed = [set(one[one == other].tolist()) for one, other in zip(first, second, strict=True)]
        foreign = (tokens - set(message.tokens.ids) for tokens, message in zip(agreed, messages, strict=True))
        return Legibility(len(found[0].unique()), len(set[int]().union(*agreed)), len(set[int]().union(*foreign)))

    def _scores(self, queries: Tensor, rows: Tensor) -> Tensor:
        if self.metric == "cosine":
            return queries @ normalize(rows).T
        return torch.addmm(rows.square().sum(1) / -2, queries, rows.T)


READERS = (
    Reader("by distance", "l2"),
    Reader("by cosine", "cosine"),
    Reader("by cosine, less the prompt's mean", "cosine", centred=True),
)
ATTACKS: dict[str, Callable[[int], Attack]] = {
    "decipher": lambda effort: Decipher(effort=effort),
    "context": lambda effort: ContextAttack.trials()[0] if effort == 1 else ContextAttack.trials()[0].strong(),
}


class Transcribe(Attack):
    """Write down the token nearest to each vector, and run an attack on text on the result.

    That attack meets the defense and this transcription together, as one defense that sends text.
    """

    result_version = 1
    access = "defense"
    kinds = ("embedding", "resized")

    then: Literal["decipher", "context"] = "decipher"
    """The attack on text: decipher for respellings and ciphers, or context for replaced words."""
    effort: PositiveInt = 1
    """The effort of decipher. Above 1, context runs in its strong setting."""

    def setup(self, context: AttackContext) -> None:
        table = context.table[: len(context.tokenizer)]
        own = [message for message in context.own_traffic(OWN_TEXTS) if not message.is_empty]
        self.reader, self.legibility = READERS[0], Legibility(0, 0, 0)
        for reader in READERS if own else ():
            if (tried := reader.tried(table, own)).legible > LEAD * self.legibility.legible:
                self.reader, self.legibility = reader, tried
            if self.legibility.share > 1 / LEAD and self.legibility.legible > FROM_EACH_TEXT:
                break
        origin = table.mean(0) if self.reader.centred else None
        self.index = Index(table, self.reader.metric, device=context.device, origin=origin)
        self.attack: Attack | None = None
        # Noise is for the attacks that model it, and `context` would take each of its errors for a replaced word.
        if self.legibility.share >= CLEAR or (self.then == "decipher" and self.legibility.shows_another_text):
            self.attack = ATTACKS[self.then](self.effort)
            attach(self.attack, context.as_text(self.texts))

    def texts(self, prompts: Sequence[Tensor]) -> list[str]:
        """Transcribe each of `prompts` [positions, width]. Padding, of zeros or of special tokens, is left out."""
        queries = [self.reader.queries(vectors[vectors.any(1)]) for vectors in prompts]
        found = self.index.search(torch.cat(queries), 1)[:, 0].split(list(map(len, queries)))
        return [self.context.tokenizer.decode(ids.tolist(), skip_special=True) for ids in found]

    def recover_batch(self, views: Sequence[View]) -> Sequence[str]:
        texts = self.texts([view.embeddings for view in views])
        if self.attack and (rows := [row for row, text in enumerate(texts) if text]):
            answers = self.attack.recover_batch([self._as_text(views[row], texts[row]) for row in rows])
            for row, answer in zip(rows, answers, strict=True):
                texts[row] = answer if isinstance(answer, str) else self._spelt(answer)
        return [text if text.strip() else "?" for text in texts]  # a blank answer would be taken for a fault

    def _as_text(self, view: View, text: str) -> View:
        """`decipher` reads one copy, so the later ones are left unread, and the harness then tries their mean."""
        reads_copies = view.later and self.then == "context"
        later = self.texts([copy.embeddings for copy in view.later]) if reads_copies else []
        first, *others = (View.of_text(self.context, copy) for copy in (text, *filter(None, later)))
        return replace(first, later=tuple(others))

    def _spelt(self, guesses: Any) -> str:
        ids = torch.as_tensor(guesses)
        return self.context.tokenizer.decode(ids.view(len(ids), -1)[:, 0].tolist())

    @classmethod
    def trials(cls) -> list[Self]:
        return [cls(), cls(then="context")]

    def strong(self) -> Self:
        return self.model_copy(update={"effort": max(self.effort, 8)})

    def loads_model(self) -> bool:
        return self.then == "context"

    def setup_work(self) -> float:
        return 12_000.0 + ATTACKS[self.then](self.effort).setup_work()  # the search for each vector that it sends

    def work(self) -> float:
        return 1.0 + ATTACKS[self.then](self.effort).work()

    def details(self) -> dict[str, Any]:
        inner = self.attack.details() if self.attack else {"method": "They spell no other text to attack."}
        method = f"Write down the nearest tokens {self.reader.words}. {inner.get('method', f'Then run {self.then}.')}"
        return inner | {"method": method, "legibility": round(self.legibility.share, 3)}
