"""Sends the prompts through a defense, hands the attack what arrived, and scores its guesses."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

from .._internal.errors import NotApplicable, PluginError
from .._internal.progress import progress_bar
from .._internal.storage import digest
from ..data.prompt_sets import unit_of
from ..data.prompts import Prompt
from ..keys import seeded_generator
from ..plugins.attack import ACCESS_LEVELS, Access, Attack, Recovery, View
from ..plugins.base import attach
from ..plugins.benchmark import Measure
from ..plugins.client import Message
from ..plugins.defense import Defense
from ..records.schema import Flag, Metric, Record, Sample
from ..registry.calls import blaming
from ..scoring.chance import CONFIRMED, NOTE, chance_notes
from ..scoring.confirming import confirmed
from ..scoring.conversations import with_other_secrets
from ..scoring.exposure import exposure
from ..scoring.intervals import summarize
from ..scoring.marking import marked_pieces, marked_secrets
from ..scoring.ranks import CURVES, complete_curves, rank_curves
from ..scoring.recovery import Reconstruction, Truth, read_guesses, read_text, score
from ..scoring.rewrites import rewrite_flags
from ..scoring.worst import RATES
from ..serving.text_wire import TextWire, bare_message
from ..serving.wire import KeyUse
from ..serving.wires import connect, wire_type
from .attacker import Attacker
from .cell import Cell
from .context import RunContext

TRAFFIC_BATCH = 64
TEXT_BATCH = 32
PROBED_PROMPTS = 8
KNOWN_TOKENS = 64
"""The most tokens of a known prompt."""
CHARACTERS_AT_ONCE = 200_000
"""Bounds the memory of a batch of long prompts, whose every token has a vector."""
_NUMBERS = {
    "cosine": Measure(unit="number"),
    "truncated": Measure("sum", "count"),
    "exhausted": Measure("sum", "count"),
    "unscored": Measure("sum", "count"),
    "blocked": Measure("sum", "count"),
}
_OF_REWRITES = ("deleted", "rouge_l", "rewritten")
RESERVED: set[str] = {*RATES, *CURVES, *CONFIRMED, *_NUMBERS, NOTE, "blank"}


class AttackCell(Cell):
    role = "attack"
    task: Attack
    contest: dict[str, Any] | None = None
    """If `auto` chose this cell as its headline: the attacks that it chose among."""
    trial: "AttackCell | None" = None
    """A finished trial on the same defense, of an attack that `shares_set_up`. It saves work, and changes no result."""

    def __init__(self, context: RunContext, defense: Defense, task: Attack) -> None:
        super().__init__(context.uncut if defense.kind == "text" else context, defense, task)
        self._attackers: dict[int, Attacker] = {}
        """By the key whose traffic each has: the first, and the one that was last needed."""
        self._reads_traffic = self._uses_key = False
        """Whether the attack asked for the run's traffic, and whether for anything that was sent under its key."""

    def data(self) -> dict[str, Any]:
        return self.context.texts.prompt_set.description | {
            name: str(getattr(self.context.settings, name)) for name in ("stopwords", "public_data")
        }

    def inputs(self) -> dict[str, Any]:
        prompt_set = self.context.texts.prompt_set
        ids = [prompt.id for prompt in prompt_set.prompts]
        unplaced = [prompt.unplaced for prompt in prompt_set.prompts]
        optional = {
            "ids": any(ids) and digest(ids),
            "unplaced": any(unplaced) and digest(unplaced),
            "data_flags": [flag.name for flag in prompt_set.flags],
            "auto": self.contest,
        }
        return {
            "stopwords": self.context.texts.stop_words_digest,
            "public_data": self.context.texts.public_digest,
        } | {name: value for name, value in optional.items() if value}

    def contents(self) -> list[str]:
        return [prompt.text for prompt in self.context.texts.prompt_set.prompts]

    def units(self) -> list[str]:
        return list(map(unit_of, self.context.texts.prompt_set.prompts))

    @cached_property
    def _searched(self) -> list[Prompt]:
        return with_other_secrets(self.context.prompts)

    def default_keys(self) -> int:
        return self.context.texts.prompt_set.keys

    def prepare(self) -> None:
        if self.defense.kind in self.task.kinds:
            self.wire = self.context.wire(self.defense)
        elif self.is_control and self.task.kinds:
            undefended = wire_type(self.task.kinds[0]).undefended()
            self.wire = connect(undefended, self.context.model, self.context.settings.wire_dtype)
        else:
            raise NotApplicable(f"It applies to {' and '.join(self.task.kinds)} defenses only.")
        self.context.require_known(self.defense)
        if not self.defense.takes_new_text and self._access() in ("defense", "key"):
            raise NotApplicable("It runs the defense on texts of its own, and this one cannot run on new text.")
        self._pristine = self.task.model_copy()
        self._attackers = {0: self._taken_over() or self._set_up(self.task, 0)}

    def _taken_over(self) -> Attacker | None:
        """The trial's attacker, unless it never ran in this process or has learnt from other traffic than ours."""
        trial, self.trial = self.trial, None
        attacker = trial._attackers.pop(0, None) if trial else None
        if trial is None or attacker is None or trial.wire is not self.wire:
            return None
        if trial._reads_traffic and sorted(trial.contents()) != sorted(self.contents()):
            return None
        if attacker.attack.options() != self.task.options():
            attacker.answered.clear()
            for name in self.task.recover_options:
                setattr(attacker.attack, name, getattr(self.task, name))
        attacker.who = self.who
        self.task, self._reads_traffic, self._uses_key = attacker.attack, trial._reads_traffic, trial._uses_key
        self.draws.seen |= trial.draws.seen
        attacker.traffic.append(lambda: self._traffic(0))
        return attacker

    def _set_up(self, attack: Attack, key: int) -> Attacker:
        texts = self.context.texts
        sources = (lambda: self._traffic(key), lambda: texts.public)
        attacker = Attacker(attack, self._access(), self.wire, *sources, self.who, lambda: self._known(key))
        with progress_bar(f"Setting up {self.title}", None), blaming(self.who, "in setup"):
            attach(attack, attacker.context)
        return attacker

    def _attacker(self, key: int) -> Attacker:
        """Each of the user's keys repeats the experiment, so an attack that learns from traffic starts anew."""
        if self.spec.key_scope != "user" or not self._uses_key or key >= self.spec.keys:
            key = 0
        if key not in self._attackers:
            self._attackers = {0: self._attackers[0]}
            self._attackers[key] = self._set_up(self._pristine.model_copy(), key)
        self._attackers[0].attack = self.task
        return self._attackers[key]

    def batch_size(self) -> int:
        # Rewriting can take a second for each prompt, and an interruption loses the batch.
        size = self.task.prompts_at_once()
        return min(size, TEXT_BATCH) if self.defense.kind == "text" else size

    def release(self) -> None:
        del self.task
        self.trial = None
        self._attackers = {0: self._attackers[0]} if self.is_trial and self._attackers else {}

    def evaluate(self, indices: Sequence[int], key: int) -> list[Sample]:
        return [sample for batch in self._batches(indices, len(indices)) for sample in self._attacked(batch, key)]

    def _attacked(self, indices: Sequence[int], key: int) -> list[Sample]:
        prompts, known = {index: self.context.prompts[index] for index in indices}, self._attacker(key).answered
        results = {index: known[prompt, key] for index, prompt in prompts.items() if (prompt, key) in known}
        if fresh := [index for index in indices if index not in results]:
            results |= self._answered(fresh, key)
        if self.is_trial:
            self._attacker(key).answered |= {(prompts[index], key): result for index, result in results.items()}
        return [self._sample(index, key, *results[index]) for index in indices]

    def _answered(self, indices: Sequence[int], key: int) -> dict[int, tuple[Message, Any]]:
        copies = self._copies(indices, key)
        messages = {index: sent[0] for index, sent in copies.items()}
        arrived = [index for index in indices if not messages[index].is_empty]
        attacker = None
        while attacker is not self._attacker(key):  # twice if the attack only now turns out to read the traffic
            attacker = self._attacker(key)
            views = [self._view(self.context.prompts[index], copies[index], key) for index in arrived]
            answers = dict(zip(arrived, attacker.answers(views, [index + 1 for index in arrived]), strict=True))
        return {index: (message, answers.get(index)) for index, message in messages.items()}

    def _batches(self, indices: Sequence[int], size: int) -> Iterator[list[int]]:
        batch: list[int] = []
        characters = 0
        for index in indices:
            if len(batch) == size or characters > CHARACTERS_AT_ONCE:
                yield batch
                batch, characters = [], 0
            batch.append(index)
            characters += len(self.context.prompts[index].text) * self.spec.sends
        if batch:
            yield batch

    def conclude(self, record: Record) -> None:
        record.labels.access = self._access()
        doubts = rewrite_flags(record.samples)
        record.samples = self._confirmed(record.samples)
        summary = (type(self.task).__doc__ or "").strip().partition("\n")[0]
        record.details["attack"] = {"method": summary} | record.details["attack"]
        self._drop_unsupported_ranks(record.samples)
        names = sorted({name for sample in record.samples for name in sample.values if "/" not in name})
        rates = [*RATES, *CONFIRMED, *names, *complete_curves(record.samples)]
        record.metrics = summarize(record.samples, {name: _NUMBERS.get(name, Measure()) for name in rates})
        if record.value("blank") == 1:
            raise PluginError(f"{self.who} returned an empty text for every prompt, so there is nothing to score.")
        for name, floor in self.context.floor.items() if self.task.uses_model else ():
            record.metrics[name].floor = floor
        if spent := [total for total in map(self.defense.epsilon_spent, self.contents()) if total is not None]:
            record.details["defense"]["epsilon_per_prompt"] = {"mean": sum(spent) / len(spent), "most": max(spent)}
        record.flags = [*self.defense.flags(self.contents()), *self.task.result_flags(record.metrics)]
        record.flags += [*doubts, *self.context.texts.prompt_set.flags]
        if "truncated" in record.metrics and not self.is_control:
            record.flags.append(_cut_flag(record.metrics["truncated"], self.context.model.context_length))
        if "blocked" in record.metrics:
            record.flags.append(_blocked_flag(record.metrics["blocked"], len(record.samples)))
        if "unscored" in record.metrics:
            record.flags.append(_unscored_flag(record.metrics["unscored"]))
        if not self.is_control and self.defense.takes_new_text:
            if not any(use.differs for use in self._key_uses()):
                record.flags.append(Flag("ignores-key", "Its output is the same under every key tried."))
            elif any(use.secret for use in self._key_uses()):
                record.details["uses_secret"] = True
        if exhausted := sum(sample.values.get("exhausted", (0, 1))[0] for sample in record.samples):
            record.status = "partial"
            record.reason = f"The attack ran out of budget on {exhausted:.0f} of {len(record.samples)} prompts."

    def origin(self, index: int) -> dict[str, Any]:
        prompt = self.context.texts.prompt_set.prompts[index]
        position = prompt.position if prompt.conversation else None
        return {"id": prompt.id, "place": prompt.place, "position": position, "fields": prompt.fields}

    def _confirmed(self, samples: Sequence[Sample]) -> list[Sample]:
        def redraw(sample: Sample, draw: int) -> Sample:
            return self._attacked([sample.index], (draw + 1) * self.spec.keys + sample.key)[0]

        can_redraw = self.defense.takes_new_text and not self.is_control
        return confirmed(samples, self._searched, redraw if can_redraw else None, self.context.prompts)

    def _access(self) -> Access:
        return max(self.task.required_access(), self.wire.least_access, key=ACCESS_LEVELS.index)

    def _send(self, indices: Sequence[int], key: int, copy: int = 0) -> list[Message]:
        prompts, numbers = [self.context.prompts[index] for index in indices], [index + 1 for index in indices]
        if isinstance(self.wire, TextWire):
            rewrites = self.wire.sent_in(prompts, key, numbers, copy)
            return self.wire.messages(rewrites) if self.task.uses_model else list(map(bare_message, rewrites))
        return self.wire.send_shared([prompt.text for prompt in prompts], key, numbers, copy)

    def _copies(self, indices: Sequence[int], key: int) -> dict[int, list[Message]]:
        """Send each prompt as often as the run asks. Empty copies are left out, unless no other arrives."""
        sent = {index: [message] for index, message in zip(indices, self._send(indices, key), strict=True)}
        varying = list(indices) if self.defense.takes_new_text and not self.is_control else []
        for copy in range(1, self.spec.sends):
            for index, message in zip(varying, self._send(varying, key, copy) if varying else (), strict=True):
                sent[index].append(message)
            if copy == 1 and varying and not any(use.noise for use in self._key_uses()):
                varying = [index for index in varying if not _is_same(*sent[index])]
                sent = {index: copies if index in varying else copies[:1] for index, copies in sent.items()}
        return {index: [one for one in copies if not one.is_empty] or copies[:1] for index, copies in sent.items()}

    def _view(self, prompt: Prompt, copies: Sequence[Message], key_number: int) -> View:
        """Show the attack the messages that were sent for a prompt."""
        key = None
        if self.task.required_access() == "key":
            content = unit_of(prompt) if isinstance(self.wire, TextWire) and self.wire.follows_turns else prompt.text
            key = self.wire.key(content, key_number).renewed(seeded_generator("oracle"))
        first, *later = (View.of(message, key) for message in copies)
        return replace(first, later=tuple(later)) if later else first

    def _known(self, user_key: int) -> list[Message]:
        """Send the public texts that the server knows, under the user's key."""
        if not self.spec.known:
            return []
        self._uses_key = True
        cut = self.context.model.tokenizer.cut if self.task.uses_model else lambda text, _: text
        texts = [cut(text, KNOWN_TOKENS) for text in self.context.texts.public[: self.spec.known]]
        return deepcopy(self.wire.send_shared(texts, user_key, range(1, len(texts) + 1)))

    def _traffic(self, user_key: int) -> Iterator[View]:
        """Under a key for each prompt, all draws are one stream. Under the user's, each key's traffic is its own."""
        self._reads_traffic = self._uses_key = True
        order = sorted(range(len(self.groups)), key=self.groups.__getitem__)  # the file's order must not matter
        for key in [user_key] if self.spec.key_scope == "user" else range(self.spec.keys):
            for batch in self._batches(order, TRAFFIC_BATCH):
                for index, message in zip(batch, self._send(batch, key), strict=True):
                    if not message.is_empty:
                        yield self._view(self.context.prompts[index], [message], key)

    def _sample(self, index: int, key: int, message: Message, answer: Any) -> Sample:
        context, tokenizer = self.context, self.context.model.tokenizer if self.task.uses_model else None
        recovery = answer if isinstance(answer, Recovery) else Recovery(answer)
        truth = Truth(self._searched[index], message, context.texts.stop_words, context.domains)
        try:
            found = self._reconstruction(recovery, message)
            if beside := message.rewrite and message.rewrite.beside:  # the server reads that as it stands
                texts = ["\n".join([text, *beside]) for text in (found.text, *found.readings)]
                found = replace(found, text=texts[0], readings=texts[1:])
            matches = truth.seek(found.text)
            values = score(truth, found, matches) | chance_notes(truth, found, matches, context.pool, tokenizer)
            values |= rank_curves(truth, found)
            if self.wire.is_text:
                values |= exposure(truth)
            elif self.wire.replaces_embeddings:  # other vectors have nothing to be compared with
                values |= exposure(truth, self.wire.rounded(context.model.embed(message.tokens.ids)))
            # A lone value is often replaced whole, by the same placeholder as another.
            if message.rewrite and not self.is_control and truth.prompt.position not in ("tool-call", "other"):
                values |= context.rows.notes(truth, message.rewrite.text)
            values |= _checked_shares(recovery.shares, values.keys() | RESERVED)
            if found.ranked is None and not values.get("deleted", (0, 1))[0]:
                values["blank"] = int(not found.text.strip()), 1
            if message.rewrite and message.rewrite.blocked:
                values["blocked"] = 1, 1
            if recovery.exhausted:
                values["exhausted"] = 1, 1
            if self.is_control:  # it rewrites nothing, even where it is sent as text
                values = {name: share for name, share in values.items() if name not in _OF_REWRITES}
            if key == 0:
                values |= _left_out(context.texts.prompt_set.prompts[index], truth.prompt)
            sample = Sample(index=index, key=key, group=self.groups[index], values=values, read=found.text)
        except ValueError as error:
            raise PluginError(f"{self.who} returned {error}, on prompt {index + 1}.") from None
        if context.settings.save_samples:
            sample.saved = {
                "prompt": truth.prompt.text,
                "sent": "\n".join([message.rewrite.text, *message.rewrite.beside]) if message.rewrite else None,
                "recovered": found.text,
                "pieces": marked_pieces(truth, found, tokenizer),
                "secrets": marked_secrets(truth, found),
            } | ({"facts": list(truth.prompt.facts)} if truth.prompt.facts else {})
        return sample

    def _reconstruction(self, recovery: Recovery, message: Message) -> Reconstruction:
        """A prompt that was deleted whole counts as hidden."""
        if message.is_empty:
            return _NOTHING if self.task.uses_model else Reconstruction("", None)
        if message.rewrite and not self.task.uses_model:
            return read_text(recovery.guesses, message.rewrite)
        tokenizer = self.context.model.tokenizer
        return read_guesses(recovery.guesses, len(message.embeddings), tokenizer, len(message.tokens))

    def _drop_unsupported_ranks(self, samples: Sequence[Sample]) -> None:
        """A rate that the guesses gave for some prompts alone, or only deleted ones, would be no rate of the data."""
        for name in ("top1", "top5", "top10", "content"):
            if any(name not in sample.values for sample in samples):
                for sample in samples:
                    sample.values.pop(name, None)

    def _key_uses(self) -> Iterator[KeyUse]:
        """Probe the defense on a few prompts, those with secrets first, as a sanitizer leaves the others alone."""
        prompts = self.context.prompts
        index_of = {prompt.text: index for index, prompt in enumerate(prompts)}
        order = sorted(index_of.values(), key=lambda index: (not prompts[index].secrets, self.groups[index]))
        return (self.wire.key_use(prompts[index].text, index + 1) for index in order[:PROBED_PROMPTS])


_NOTHING = Reconstruction("", [])


def _is_same(first: Message, second: Message) -> bool:
    if first.rewrite and second.rewrite:
        return first.rewrite.text == second.rewrite.text
    return first.embeddings.equal(second.embeddings)


def _left_out(given: Prompt, attacked: Prompt) -> dict[str, tuple[float, float]]:
    counts = Counter(["truncated"] * (given.text != attacked.text))
    for secret in (Counter(given.secrets) - Counter(attacked.secrets)).elements():
        counts.update(["unscored", f"unscored/{secret.type}"])
    return {name: (count, 1) for name, count in counts.items()}


def _cut_flag(metric: Metric, context_length: int) -> Flag:
    return Flag(
        "unscored-text",
        f"The rates leave out the end of {metric.value:.0f} of the prompts, which lies beyond the model's context of "
        f"{context_length:,} tokens.",
    )


def _blocked_flag(metric: Metric, texts: int) -> Flag:
    return Flag(
        "blocked",
        f"{metric.value:.0f} of {texts} texts never arrived, as their requests were refused. They count as hidden, "
        "and get no answer.",
    )


def _unscored_flag(metric: Metric) -> Flag:
    types = ", ".join(f"{count.value:.0f} {name}" for name, count in (metric.by or {}).items())
    return Flag(
        "unscored-secrets",
        f"The rates leave out {metric.value:.0f} of the marked secrets ({types}): they lie beyond the model's "
        "context, or its tokenizer drops their characters.",
    )


def _checked_shares(shares: Any, reserved: Collection[str]) -> dict[str, tuple[float, float]]:
    """Check an attack's own rates. The message never quotes a value, which may hold recovered text."""
    if not isinstance(shares, Mapping) or not all(isinstance(name, str) for name in shares):
        raise ValueError("shares that are not a dict from names to (part, whole)")
    for name, pair in shares.items():
        if name.partition("/")[0] in reserved:
            raise ValueError(f"its own '{name}', which only the harness may score")
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not is_pair or not all(isinstance(part, Real) and math.isfinite(part) for part in pair):
            raise ValueError(f"a share '{name}' that is not two finite numbers")
    return dict(shares)
