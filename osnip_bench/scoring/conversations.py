"""The secrets of a conversation: one is out if it can be read in anything that the conversation sent."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from ..data.conversations import Conversation
from ..data.prompts import Prompt, Secret, at_position
from ..data.words import fold, folded_words
from ..records.schema import Sample
from .recovery import Ratio
from .secrets import first_marks, marks_of

RATES = ("secret", "exposed", "secret_confirmed", "exposed_confirmed", "exposed_maskable")
MANY_VALUES = 64
"""In a conversation with more, a text is searched only for the values that share a word with it.

Seeking each in each would take quadratic time. `elsewhere.py` still finds a distinctive one wherever it stands.
"""
Outcomes = Mapping[tuple[int, int], Collection[str]]
"""The rates that a mark counts for, by the number of its sample and its place among that prompt's marks."""


def with_other_secrets(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Have each text of a conversation searched for the secrets of its other texts too."""
    values: dict[Conversation, dict[str, tuple[str, str]]] = defaultdict(dict)
    for prompt in prompts:
        for mark in marks_of(prompt) if prompt.conversation else ():
            assert prompt.conversation
            values[prompt.conversation].setdefault(fold(mark.value), (mark.value, mark.type))
    with_word: dict[tuple[Conversation, str], list[str]] = defaultdict(list)
    for conversation, known in values.items():
        for key in known if len(known) > MANY_VALUES else ():
            for word in set(folded_words(key)):
                with_word[conversation, word].append(key)

    def completed(prompt: Prompt) -> Prompt:
        if not (prompt.conversation and (known := values.get(prompt.conversation))):
            return prompt
        keys = list(known)
        if len(known) > MANY_VALUES:
            lists = (with_word.get((prompt.conversation, word), []) for word in folded_words(prompt.text))
            keys = [key for listed in lists if len(listed) <= MANY_VALUES for key in listed]
        others = set(keys) - {fold(mark.value) for mark in marks_of(prompt)}
        return replace(prompt, unplaced=(*prompt.unplaced, *(known[key] for key in sorted(others))))

    return list(map(completed, prompts))


def by_conversation(
    samples: Sequence[Sample], given: Sequence[Prompt], searched: Sequence[Prompt], outcomes: Outcomes
) -> list[Sample]:
    """Count each secret of a conversation by all that it sent, and add the rates by position.

    `searched` is `with_other_secrets(given)`. A position counts a secret that can be read in its own text, or in one
    that never held it.
    """
    out: dict[tuple[Conversation, int, str], set[str]] = defaultdict(set)
    moved: dict[tuple[Conversation, int, str], set[str]] = defaultdict(set)
    marks_in = cache(lambda row: marks_of(searched[samples[row].index]))
    for (row, place), rates in outcomes.items():
        if conversation := searched[samples[row].index].conversation:
            mark = marks_in(row)[place]
            for found in (out,) if mark.span else (out, moved):
                found[conversation, samples[row].key, fold(mark.value)].update(rates)

    def recounted(row: int, sample: Sample) -> Sample:
        prompt = given[sample.index]
        if prompt.conversation is None:
            return sample
        values: dict[str, Ratio] = {n: pair for n, pair in sample.values.items() if n.partition("/")[0] not in RATES}
        marks = marks_of(prompt)
        for place, (mark, first) in enumerate(zip(marks, first_marks(marks), strict=True)):
            secret = prompt.conversation, sample.key, fold(mark.value)
            anywhere = out.get(secret, set())
            if mark.span is None and not anywhere:  # it may never have been sent, so its absence is no evidence
                continue
            entries = {f"/{mark.type}": anywhere} | ({"": anywhere} if place == first else {})
            if place == first and mark.span:
                entries[f"/{at_position(prompt.position)}"] = {*outcomes.get((row, place), ()), *moved.get(secret, ())}
            for entry, rates in entries.items():
                for rate in RATES:
                    part, whole = values.get(rate + entry, (0, 0))
                    values[rate + entry] = part + (rate in rates), whole + 1
        return sample.model_copy(update={"values": values})

    return [recounted(*numbered) for numbered in enumerate(samples)]


def joined(prompts: Sequence[Prompt]) -> Prompt:
    """Make one prompt of a conversation's texts, with a line for each, and with all their secrets and facts."""
    starts = accumulate((len(prompt.text) + 1 for prompt in prompts), initial=0)
    secrets = [
        Secret(start + secret.start, start + secret.end, secret.type)
        for prompt, start in zip(prompts, starts, strict=False)
        for secret in prompt.secrets
    ]
    facts = dict.fromkeys(fact for prompt in prompts for fact in prompt.facts)
    return Prompt("\n".join(prompt.text for prompt in prompts), tuple(secrets), facts=tuple(facts))
