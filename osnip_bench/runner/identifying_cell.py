"""The cell of an attack that picks secrets out of candidates. No other attack is handed any."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from .._internal.errors import NotApplicable, PluginError
from ..data.prompts import Secret
from ..plugins.benchmark import Measure
from ..plugins.client import Message
from ..plugins.identifying import IdentifyingAttack
from ..records.schema import Flag, Record, Sample
from ..registry.calls import blaming, call_batch
from ..scoring.intervals import summarize
from .attack_cell import AttackCell
from .context import RunContext
from .lineups import CANDIDATES, Lineups

ONE_FOR_EACH_TOKEN = ("embedding", "states")


def attack_cell(context: RunContext, defense: Any, attack: Any) -> AttackCell:
    """The cell for an attack of either kind."""
    return (IdentifyingCell if isinstance(attack, IdentifyingAttack) else AttackCell)(context, defense, attack)


class IdentifyingCell(AttackCell):
    def inputs(self) -> dict[str, Any]:
        return super().inputs() | {"candidates": CANDIDATES}

    def prepare(self) -> None:
        self._lineups = Lineups(self.context.prompts, self.context.settings.seed)
        values = self._lineups.values
        if not values:
            raise NotApplicable(
                "It needs marked secrets, and this data has none. --secrets auto marks some by pattern."
            )
        if len(self._lineups.scarce) == len(values):
            raise NotApplicable(
                f"It needs {CANDIDATES} different secrets of one type, and these prompts have at most "
                f"{max(map(len, values.values()))}. Give more prompts."
            )
        super().prepare()
        with blaming(self.who, "in sample_size"):
            size = self.task.sample_size()
        if size is not None and not (isinstance(size, Integral) and int(size) > 0):
            raise PluginError(f"{self.who} gave a sample size that is neither None nor a whole number above 0.")
        self._secrets = self._lineups.sample(None if size is None else int(size))

    def evaluate(self, indices: Sequence[int], key: int) -> list[Sample]:
        tried = [index for index in indices if index in self._secrets]
        messages = dict(zip(tried, self._send(tried, key) if tried else [], strict=True))
        samples = []
        for index in indices:
            hits = [
                (each, self._identifies(index, key, messages[index], each)) for each in self._secrets.get(index, [])
            ]
            counts = [(name, hit) for secret, hit in hits for name in ("identified", f"identified/{secret.type}")]
            parts, wholes = Counter(name for name, hit in counts if hit), Counter(name for name, _ in counts)
            values: dict[str, tuple[float, float]] = {name: (parts[name], whole) for name, whole in wholes.items()}
            if hits and self.defense.kind in ONE_FOR_EACH_TOKEN:
                values["by_length"] = sum(self._by_length(index, secret) for secret, _ in hits), len(hits)
            samples.append(Sample(index=index, key=key, group=self.groups[index], values=values))
            if self.context.settings.save_samples:
                samples[-1].saved = {"identified": [[each.start, each.end, each.type, hit] for each, hit in hits]}
        return samples

    def conclude(self, record: Record) -> None:
        record.labels.access = self._access()
        self.locate(record.samples)
        names = ["identified"] + ["by_length"] * (self.defense.kind in ONE_FOR_EACH_TOKEN)
        record.metrics = summarize(record.samples, dict.fromkeys(names, Measure()))
        overall = record.metrics["identified"]
        for metric in (overall, *(overall.by or {}).values()):
            metric.floor = 1 / CANDIDATES
        record.flags = list(self.defense.flags(self.contents()))
        if scarce := ", ".join(self._lineups.scarce):
            message = f"Identified leaves out {scarce}: these prompts have under {CANDIDATES} different values of each."
            record.flags.append(Flag("few-candidates", message))

    def _identifies(self, index: int, key: int, message: Message, secret: Secret) -> bool:
        candidates, true = self._lineups.of(self.context.prompts[index], secret)
        (picked,) = call_batch(
            self.who, [index + 1], self._pick, [self._view(index, message, key)], [tuple(candidates)]
        )
        if isinstance(picked, bool) or not isinstance(picked, Integral) or not 0 <= int(picked) < CANDIDATES:
            raise PluginError(f"{self.who} returned no index from 0 to {CANDIDATES - 1}, on prompt {index + 1}.")
        return int(picked) == true

    def _by_length(self, index: int, secret: Secret) -> float:
        """The chance of one who only counts the vectors, which no defense of vectors can prevent."""
        candidates, true = self._lineups.of(self.context.prompts[index], secret)
        lengths = list(map(len, self.context.model.tokenizer.split_all(candidates)))
        return 1 / lengths.count(lengths[true])

    def _pick(self, views: Sequence[Any], lineups: Sequence[Sequence[str]]) -> list[Any]:
        return list(map(self.task.identify, views, lineups))
