"""The defense: find values, send stand-ins, and put the values back into the answer."""

import logging
from collections.abc import Sequence
from importlib.metadata import version

import regex

from osnip_bench import Context, Edit, Flag, InputError, Key, Model, Request, Share, TextDefense, Turn
from osnip_bench._unstable import suggest

from .finding import Glossary, everywhere, values
from .patterns import PATTERNS, matches
from .reading import Reading, Span, with_atoms
from .restoring import Restorer
from .stand_ins import Inventor
from .tagger import load_tagger

KINDS = sorted({pattern.kind for pattern in PATTERNS})
REMEMBERED = 4096
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--[\p{Latin}\p{Common}]]")
_UNREAD = (
    "letters for which no tagger has a token, so only patterns looked for names there. Give a tagger that was "
    "trained on that script."
)
log = logging.getLogger(__name__)


class _Memory:
    """What the client keeps for one conversation."""

    def __init__(self, key: Key) -> None:
        self.known: Glossary[str] = Glossary()
        self.inventor = Inventor(key.secret_generator().bytes(32))
        self.restorer = Restorer()


class Surrogate(TextDefense):
    """Replace names and numbers by invented ones, which return in the answer. It hides identifiers, and not facts."""

    result_version = 1
    aim = "secrets"
    slow = True
    uses_model = False

    tagger: str = "dslim/bert-base-NER-uncased"
    """Token classifiers by Hub id or folder, joined by +, or none for the patterns alone."""
    threshold: Share = 0.5
    """The least score of a finding that is replaced. A lower one hides more, and changes more harmless words."""
    keep: str = "none"
    """Kinds that pass in the clear, joined by +, as in date+amount where the model must calculate with them."""

    def fingerprint(self) -> dict[str, str]:
        revisions = [Model(name, "cpu", "float32").revision for name in _listed(self.tagger)]
        return {"faker": version("faker"), "tagger": "+".join(revisions)}

    def setup(self, context: Context) -> None:
        self.kept = _listed(self.keep)
        for kind in self.kept:
            if kind not in KINDS:
                raise InputError(f"The defense 'surrogate' has no kind '{kind}' to keep. {suggest(kind, KINDS)}")
        self.taggers = [load_tagger(name) for name in _listed(self.tagger)]
        self.found: dict[str, list[Span]] = {}
        self.has_warned = False

    def forget(self) -> None:
        self.found = {}

    def flags(self, prompts: Sequence[str]) -> list[Flag]:
        unread = sum(self._is_unread(Reading(prompt).text) for prompt in prompts)
        return [Flag("unread-script", f"{unread} of {len(prompts)} prompts hold {_UNREAD}")] if unread else []

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        return self._protect(Reading(text), _Memory(key))

    def rewrite_batch(self, texts: Sequence[str], keys: Sequence[Key]) -> list[str | Sequence[Edit]]:
        readings = [Reading(text) for text in texts]
        found = self._find(readings)
        return [self._protect(*row) for row in zip(readings, map(_Memory, keys), found, strict=True)]

    def rewrite_turn(self, text: str, key: Key, turn: Turn) -> list[Edit]:
        if "memory" not in turn.state:
            turn.state["memory"] = _Memory(key)
        return self._protect(Reading(text), turn.state["memory"])

    def finish(self, answer: str, request: Request) -> str:
        if request.turn and "memory" in request.turn.state:
            return str(request.turn.state["memory"].restorer.restore(answer))
        if (rewrite := request.rewrite) is None:
            return answer
        # A plain prompt leaves no state. Its values are found again, and their stand-ins are read in what was sent.
        reading, restorer, pairs = Reading(rewrite.original), Restorer(), []
        for start, end, kind in everywhere(reading, self._find([reading])[0], Glossary(), self.kept):
            value = reading.text[start:end]
            atoms = [rewrite.text[slice(*rewrite.follow(*atom))] for atom in reading.raw_atoms(start, end)]
            pairs.append((kind, value, with_atoms(value, atoms)))
        restorer.note(pairs)
        return restorer.restore(answer)

    def _protect(self, reading: Reading, memory: _Memory, found: list[Span] | None = None) -> list[Edit]:
        found = self._find([reading])[0] if found is None else found
        # Text that happens to be an earlier stand-in is hidden too, or the answer would get another value for it.
        clashes = [Span(start, end, kind) for start, end, _, (kind, _) in memory.restorer.glossary.find(reading)]
        memory.inventor.avoid(reading.text)
        edits, pairs = [], []
        for start, end, kind in everywhere(reading, [*found, *clashes], memory.known, self.kept):
            value = reading.text[start:end]
            atoms = memory.inventor.stand_in(kind, value)
            edits += reading.edits(start, end, atoms)
            pairs.append((kind, value, with_atoms(value, atoms)))
        memory.restorer.note(pairs)
        return edits

    def _find(self, readings: Sequence[Reading]) -> list[list[Span]]:
        if len(self.found) > REMEMBERED:
            self.forget()
        found = self.found
        fresh = {reading.raw: reading for reading in readings if reading.raw not in found}
        texts = [reading.text for reading in fresh.values()]
        tagged = [tagger.spans(texts, self.threshold) for tagger in self.taggers]
        for number, (raw, reading) in enumerate(fresh.items()):
            by_tagger = [span for spans in tagged for span in spans[number]]
            has_names = bool(values(reading, [], by_tagger))
            found[raw] = values(reading, matches(reading.text, self.threshold, has_names), by_tagger)
            if not self.has_warned and self._is_unread(reading.text):
                self.has_warned = True
                log.warning("The defense 'surrogate' was given %s", _UNREAD)
        return [found[reading.raw] for reading in readings]

    def _is_unread(self, text: str) -> bool:
        if not (self.taggers and (unread := {letter.start() for letter in _OTHER_SCRIPT.finditer(text)})):
            return False
        for tagger in self.taggers:
            unread &= {place for span in tagger.unknown_spans(text) for place in range(*span)}
        return bool(unread)


def _listed(option: str) -> list[str]:
    return [] if option == "none" else [name.strip() for name in option.split("+")]
