"""The log-likelihood of each choice of a question whose context is protected, tokenized as lm-eval does it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from .._internal.errors import InputError, NotApplicable
from ..keys import Key, seeded_generator
from ..model.served import Model
from ..model.tokenizer import Tokens
from ..plugins.client import Question, Scores
from .packing import Path, score_paths
from .server import Server
from .text_wire import TextWire
from .vector_wires import EmbeddingWire
from .wire import Wire

UNSETTLED = 2
"""How the last tokens of a public text split depends on what follows, so they are not stored with the others."""


@dataclass
class _Layout:
    """A question's tokens. Those of `context` and `inputs` become rows of what was sent, once they are protected."""

    public: list[int]
    settled: int
    """How many of `public` do not depend on the context."""
    context: list[int]
    targets: list[list[int]]
    inputs: list[list[int]]
    """For each choice, all of its tokens but the last."""
    private: list[int]
    """For each choice, how many of its first inputs are to be protected."""
    cut: bool


def score_choices(wire: Wire, server: Server, key_number: int, questions: Sequence[Question]) -> list[Scores]:
    """Each context is protected once, under the key of its text, and all its choices follow that draw."""
    model = server.model
    if isinstance(wire, TextWire):
        layouts = [_lay_out(model, question) for question in _rewrite(wire, key_number, questions)]
        sent = model.embed([])
    else:
        assert isinstance(wire, EmbeddingWire)
        if wire.layer is not None:  # a choice's states have attended to the clean context
            questions = [replace(question, protect_choices=True) for question in questions]
        layouts = [_lay_out(model, question) for question in questions]
        sent = torch.cat([model.embed([]), *_perturb(wire, key_number, questions, layouts)])
    paths = [_paths(layout, model.context_length) for layout in layouts]
    found = score_paths(model, sent, [[path for path in family if path] for family in paths])
    scores = []
    for layout, family in zip(layouts, paths, strict=True):
        results = [found[path] if path else (-math.inf, False) for path in family]
        longest = len(layout.public) + len(layout.context) + max(map(len, layout.inputs), default=0)
        truncated = layout.cut or longest > model.context_length
        scores.append(Scores([value for value, _ in results], [greedy for _, greedy in results], truncated))
    return scores


def _lay_out(model: Model, question: Question) -> _Layout:
    tokenizer, text = model.tokenizer, question.public + question.context
    stem = text.rstrip()  # white space at the end belongs to the choice's first token
    alone, head, *wholes = tokenizer.split_all([question.public, stem, *(text + choice for choice in question.choices)])
    opening = tokenizer.prefix
    if not opening and not head.ids:  # not `tokenizer.opening`: lm-eval prefers the BOS
        bos, eos = tokenizer.hf.bos_token_id, tokenizer.hf.eos_token_id
        opening = [bos if bos is not None else eos or 0]
    public = sum(1 for _ in takewhile(lambda span: span[1] <= len(question.public), head.spans))
    targets, private = [], []
    for choice, whole in zip(question.choices, wholes, strict=True):
        # Where the context's last token swallows the whole choice, the choice is tokenized by itself.
        ids = (whole.ids[len(head) :] or tokenizer.encode(text[len(stem) :] + choice)) if choice else []
        if len(ids) > model.context_length:
            raise InputError(
                f"A choice has {len(ids)} tokens, and {model.name} takes only {model.context_length}. "
                "Use a model with a longer context."
            )
        # The split may also leave the context's last characters in a token of the choice, which is then private.
        reaching = sum(start < len(stem) for start, _ in whole.spans[len(head) :])
        targets.append(ids)
        private.append(min(len(ids[:-1]), len(ids) if question.protect_choices else reaching))
    context = head.ids[public:]
    return _Layout(
        public=opening + head.ids[:public],
        settled=len(opening) + max(0, min(public, len(alone) - UNSETTLED)),
        context=context[-model.context_length :],
        targets=targets,
        inputs=[ids[:-1] for ids in targets],
        private=private,
        cut=len(context) > model.context_length,
    )


def _choice_key(wire: Wire, key_number: int, context: str, choice: str) -> Key:
    """The context's secret with fresh noise, so a choice that many questions share is drawn anew for each."""
    return wire.key(context, key_number).renewed(seeded_generator("choice", context, choice))


def _rewrite(wire: TextWire, key_number: int, questions: Sequence[Question]) -> list[Question]:
    """The questions as the server gets them from a text defense."""
    messages = wire.send([question.context for question in questions], key_number)
    numbers = {
        (question.context, choice): number
        for number, question in enumerate(questions, 1)
        for choice in question.choices
        if question.protect_choices and choice.strip()
    }
    keys = [_choice_key(wire, key_number, *pair) for pair in numbers]
    rewrites = wire.rewrite([choice for _, choice in numbers], keys, list(numbers.values()))
    # The space that a deleted choice leaves is a likely token, and would win.
    changed = {pair: new.text if new.text.strip() else "" for pair, new in zip(numbers, rewrites, strict=True)}
    received = []
    for question, message in zip(questions, messages, strict=True):
        choices = question.choices
        if question.protect_choices:
            choices = tuple(changed.get((question.context, choice), choice) for choice in choices)
        received.append(replace(question, context=wire.payload(message), choices=choices))
    return received


def _perturb(
    wire: EmbeddingWire, key_number: int, questions: Sequence[Question], layouts: Sequence[_Layout]
) -> list[Tensor]:
    """Return the server's inputs for what was sent, and replace the layouts' private tokens by their row numbers."""
    jobs: dict[_Job, int] = {}
    for number, (question, layout) in enumerate(zip(questions, layouts, strict=True), 1):
        for job in _jobs(question, layout).values():
            jobs.setdefault(job, number)
    if wire.resizes and any(job.choice is not None for job in jobs):
        raise NotApplicable("It scores protected choices token by token, and the defense changes their number.")
    keys = [
        wire.key(job.context, key_number)
        if job.choice is None
        else _choice_key(wire, key_number, job.context, job.choice)
        for job in jobs
    ]
    texts, heads = [Tokens(list(job.ids), []) for job in jobs], [job.head for job in jobs]
    inputs = list(map(wire.receive, wire.carry(texts, keys, list(jobs.values()), heads)))
    starts = accumulate(map(len, inputs), initial=len(wire.model.table))
    rows = {job: range(*span) for job, span in zip(jobs, pairwise(starts), strict=True)}
    for question, layout in zip(questions, layouts, strict=True):
        for place, job in _jobs(question, layout).items():
            if place is None:
                layout.context = list(rows[job])
            else:
                layout.inputs[place][: layout.private[place]] = rows[job][: layout.private[place]]
    return inputs


class _Job(NamedTuple):
    """Tokens to protect: a context's, or those of one of its choices. `head` comes before them."""

    context: str
    choice: str | None
    ids: tuple[int, ...]
    head: tuple[int, ...]


def _jobs(question: Question, layout: _Layout) -> dict[int | None, _Job]:
    """By the choice's place, and None for the context."""
    jobs: dict[int | None, _Job] = {None: _Job(question.context, None, tuple(layout.context), tuple(layout.public))}
    for place, (choice, private) in enumerate(zip(question.choices, layout.private, strict=True)):
        if private:
            jobs[place] = _Job(
                question.context, choice, tuple(layout.targets[place]), (*layout.public, *layout.context)
            )
    return jobs


def _paths(layout: _Layout, context_length: int) -> list[Path | None]:
    """One for each choice that has tokens. One that is too long is cut from the left, BOS and all."""
    paths: list[Path | None] = []
    for inputs, targets in zip(layout.inputs, layout.targets, strict=True):
        rows = (*layout.public, *layout.context, *inputs)
        public = layout.settled if len(rows) <= context_length else 0
        paths.append(Path(rows[-context_length:], tuple(targets), public) if targets else None)
    return paths
