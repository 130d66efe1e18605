"""The swap test: put decoys in a secret's place, and see whether an attack can tell from what is sent which it was."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from .._internal.errors import NotApplicable, PluginError
from .._internal.storage import digest
from ..data.prompts import Prompt
from ..keys import seeded_generator
from ..plugins.attack import Attack, View
from ..plugins.benchmark import Measure
from ..plugins.defense import Defense
from ..plugins.identifying import IdentifyingAttack
from ..records.schema import Flag, Record, Sample
from ..registry.calls import blaming, call_batch
from ..scoring.intervals import summarize
from ..scoring.singling_out import Tally, required_odds
from ..serving.text_wire import TextWire
from .attack_cell import AttackCell
from .context import RunContext
from .lineups import CANDIDATES, Lineup, Lineups

FIRST_DRAWS, LATER_DRAWS = 2, 4
"""The draws of one round. Each round shows the candidates in a new order."""
CHARACTERS = 2000
"""Lineups are sent together, as a program waits after each call, up to this length of their prompts."""
TOLD_APART = 0.25
"""With a smaller share of the decoys picked for their own messages, the attack tells only kinds of value apart."""
_KEYED = Flag(
    "keyed",
    "The swap test did not run: keyed=true declares a key or table that the server lacks. The result assumes that "
    "this is so, and that the secrets cannot be worked out without it.",
)


def attack_cell(context: RunContext, defense: Defense, attack: Attack) -> AttackCell:
    """Return the cell for an attack of either kind."""
    return (IdentifyingCell if isinstance(attack, IdentifyingAttack) else AttackCell)(context, defense, attack)


class _Shown(NamedTuple):
    """One message that the attack is to name the sender of. Candidates are numbered as in `Lineup.values`."""

    lineup: Lineup
    draw: int
    sender: int
    order: list[int]
    candidates: tuple[str, ...]


class IdentifyingCell(AttackCell):
    """The cell of an attack that picks secrets out of candidates. No other attack is handed any."""

    task: IdentifyingAttack

    def inputs(self) -> dict[str, Any]:
        return super().inputs() | {"candidates": CANDIDATES}

    def prepare(self) -> None:
        self._lineups = Lineups(self.context.prompts, self.context.settings.seed)
        if not self._lineups.values:
            raise NotApplicable("It needs marked secrets, and this data has none. Mark some in a field `secrets`.")
        super().prepare()
        with blaming(self.who, "in sample_size"):
            size = self.task.sample_size()
        if size is not None and not (isinstance(size, Integral) and int(size) > 0):
            raise PluginError(f"{self.who} gave a sample size that is neither None nor a whole number above 0.")
        self._lacks_key = bool(getattr(self.defense, "keyed", False)) and self._access() in ("defense", "key")
        self._secrets = {} if self._lacks_key else self._lineups.sample(None if size is None else int(size))
        self._required = required_odds(sum(map(len, self._secrets.values())) * self.spec.keys)
        self._repeats = type(self.task).identify_batch is not IdentifyingAttack.identify_batch

    def batch_size(self) -> int:
        """Take many prompts at once, as few of them hold a sampled secret."""
        return max(super().batch_size(), len(self.groups) // 4)

    def evaluate(self, indices: Sequence[int], key: int) -> list[Sample]:
        outcomes: dict[int, list[tuple[Lineup, Tally | None]]] = defaultdict(list)
        for lineups in self._together(indices):
            self._screen(lineups, key)
            tallies = self._try([lineup for lineup in lineups if lineup.is_full()], key)
            for lineup in lineups:
                outcomes[lineup.index].append((lineup, tallies.get(lineup)))
        return [self._outcome(index, key, outcomes[index]) for index in indices]

    def conclude(self, record: Record) -> None:
        record.labels.access = self._access()
        rates = ["identified", "exposed"] if self._repeats else ["identified"]
        record.metrics = summarize(record.samples, dict.fromkeys(rates, Measure()))
        record.metrics.pop("untested", None)
        overall = record.metrics["identified"]
        for metric in (overall, *(overall.by or {}).values()):
            metric.floor = 1 / CANDIDATES
        tried, untested = (_by_type(record.samples, name) for name in ("identified", "untested"))
        if self._repeats:
            record.details["swap"] = {"tried": tried, "untested": untested, "keyed": self._lacks_key}
        record.flags = list(self.defense.flags(self.contents()))
        if self._lacks_key:
            record.flags.append(_KEYED)
        if untested:
            record.flags.append(_few_decoys(untested, sum(tried.values())))

    def _together(self, indices: Sequence[int]) -> Iterator[list[Lineup]]:
        batch: list[Lineup] = []
        for lineup in (self._lineups.of(index, secret) for index in indices for secret in self._secrets.get(index, [])):
            length = sum(len(other.prompt.text) for other in [*batch, lineup])
            if batch and (not self.wire.is_text or length > CHARACTERS):
                yield batch
                batch = []
            batch.append(lineup)
        if batch:
            yield batch

    def _screen(self, lineups: Sequence[Lineup], key: int) -> None:
        """Offer each lineup decoys until it is full, or there are no more."""
        offers = {lineup: self._lineups.offers(lineup, self.wire.is_text, self.defense.slow) for lineup in lineups}
        while batches := [(lineup, next(offers[lineup], None)) for lineup in offers if not lineup.is_full()]:
            offers = {lineup: offers[lineup] for lineup, values in batches if values is not None}
            jobs = [(lineup, value) for lineup, values in batches for value in values or []]
            if not jobs:
                continue
            texts = [lineup.text(value) for lineup, value in jobs]
            sent: Sequence[str | int]
            if isinstance(self.wire, TextWire):  # under one key, so that only the value makes a lineup's texts differ
                keys = [self.wire.key(digest("screen", *lineup.identity), key) for lineup, _ in jobs]
                numbers = [lineup.index + 1 for lineup, _ in jobs]
                sent = [rewrite.text for rewrite in self.wire.rewrite(texts, keys, numbers)]
            else:
                sent = list(map(len, self.context.model.tokenizer.split_all(texts)))
            for (lineup, value), result in zip(jobs, sent, strict=True):
                lineup.sent[value] = result

    def _try(self, lineups: Sequence[Lineup], key: int) -> dict[Lineup, Tally]:
        """Draw until each secret is settled. Those that the draws could not test are left out."""
        tallies = {lineup: Tally(self._required) for lineup in lineups}
        varied: set[Lineup] = set()
        while pending := [
            lineup for lineup, tally in tallies.items() if not tally.draws or (self._repeats and tally.is_open)
        ]:
            shown = [row for lineup in pending for row in self._round(lineup, tallies[lineup].draws, key)]
            views = self._views(shown, key)
            draws: dict[tuple[Lineup, int], dict[int, int]] = defaultdict(dict)
            for row, view, pick in zip(shown, views, self._picks(shown, views), strict=True):
                draws[row.lineup, row.draw][row.sender] = row.order[pick]
                if self.wire.is_text and row.sender == 0 and view.text != row.lineup.sent[row.lineup.value]:
                    varied.add(row.lineup)
            for (lineup, _), picks in draws.items():
                tallies[lineup].add([picks[sender] for sender in sorted(picks)])
        return {
            lineup: tally
            for lineup, tally in tallies.items()
            if not self._repeats or _is_conclusive(lineup, tally, lineup in varied)
        }

    def _round(self, lineup: Lineup, done: int, key: int) -> Iterator[_Shown]:
        generator, values = seeded_generator("lineup", *lineup.identity, key, done), lineup.values()
        order = generator.permutation(CANDIDATES).tolist()
        candidates = tuple(lineup.text(values[number]) for number in order)
        if not self._repeats:
            yield _Shown(lineup, 0, 0, order, candidates)
            return
        count = FIRST_DRAWS if not done or len(lineup.prompt.text) > CHARACTERS else LATER_DRAWS
        for draw in range(done, done + count):
            # In a new order each time, or a sanitizer that numbers its requests would seem to name their senders.
            for sender in generator.permutation(CANDIDATES).tolist():
                yield _Shown(lineup, draw, sender, order, candidates)

    def _views(self, shown: Sequence[_Shown], key: int) -> list[View]:
        """Send each candidate as the user would, under a draw of its own."""
        contents = [digest(*row.lineup.identity, row.draw, row.sender) for row in shown]
        messages = self.wire.apply(
            [row.candidates[row.order.index(row.sender)] for row in shown],
            [self.wire.key(content, key) for content in contents],
            [row.lineup.index + 1 for row in shown],
        )
        return [
            self._view(Prompt(content), [message], key) for content, message in zip(contents, messages, strict=True)
        ]

    def _picks(self, shown: Sequence[_Shown], views: Sequence[View]) -> list[int]:
        numbers = [row.lineup.index + 1 for row in shown]
        picks = call_batch(self.who, numbers, self.task.identify_batch, views, [row.candidates for row in shown])
        for number, pick in zip(numbers, picks, strict=True):
            if isinstance(pick, bool) or not isinstance(pick, Integral) or not 0 <= int(pick) < CANDIDATES:
                raise PluginError(f"{self.who} returned no index from 0 to {CANDIDATES - 1}, on prompt {number}.")
        return list(map(int, picks))

    def _outcome(self, index: int, key: int, outcomes: Sequence[tuple[Lineup, Tally | None]]) -> Sample:
        # By value, so that a secret of two types counts once among all secrets.
        by_name: dict[str, dict[str, bool]] = {}
        for lineup, tally in outcomes:
            hits = {"identified": tally.is_identified} if tally else {"untested": True}
            if tally and self._repeats:
                hits["exposed"] = tally.is_exposed
            for rate, is_hit in hits.items():
                for name in (rate, f"{rate}/{lineup.secret.type}"):
                    by_value = by_name.setdefault(name, {})
                    by_value[lineup.value] = is_hit or by_value.get(lineup.value, False)
        values: dict[str, tuple[float, float]] = {
            name: (sum(by_value.values()), len(by_value)) for name, by_value in by_name.items()
        }
        sample = Sample(index=index, key=key, group=self.groups[index], values=values)
        if self.context.settings.save_samples:
            tried = [(lineup.secret, tally.is_identified) for lineup, tally in outcomes if tally]
            sample.saved = {"identified": [[secret.start, secret.end, secret.type, is_hit] for secret, is_hit in tried]}
        return sample


def _is_conclusive(lineup: Lineup, tally: Tally, is_random: bool) -> bool:
    """Whether the draws say anything about the secret's value.

    Random stand-ins hide their labels from the screening: a secret that is picked while its decoys are not told apart
    was only taken for another kind of value. A deny list's own entries can show a cipher, but are no sample of values.
    """
    if not tally.is_exposed:
        return not lineup.borrows
    return not is_random or lineup.is_let_through() or tally.decoys_found >= TOLD_APART * tally.draws


def _by_type(samples: Sequence[Sample], name: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for sample in samples:
        for entry, (_, whole) in sample.values.items():
            if sample.key == 0 and entry.startswith(f"{name}/"):
                counts[entry.partition("/")[2]] += round(whole)
    return dict(sorted(counts.items()))


def _few_decoys(untested: dict[str, int], tried: int) -> Flag:
    count, types = sum(untested.values()), ", ".join(f"{count} {kind}" for kind, count in untested.items())
    return Flag(
        "few-decoys",
        f"The swap test could not try {count} of {count + tried} sampled secrets ({types}): they have too few "
        "look-alikes that are as long and that the defense treats alike. For those, the result rests on reading.",
    )
