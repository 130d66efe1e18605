"""Microsoft Presidio, with numbered placeholders that return in the answer."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated

from pydantic import Field

from osnip_bench import Context, Edit, InputError, Key, Request, Share, TextDefense, Turn
from osnip_bench._unstable import suggest

from ._shared.presidio_engine import Analyzer, Finding, model_version
from ._shared.whole_words import compiled, whole

_LIBRARIES = ("presidio-analyzer", "spacy", "phonenumbers", "tldextract")
_NAME = r"(?P<name>[A-Za-z][A-Za-z_]*+(?<=_)[0-9]+)"
_PLACEHOLDER = compiled(f"<{_NAME}>|{whole(f'(?<![A-Za-z_]){_NAME}')}")
"""Models change a placeholder's case and drop its brackets, so it counts in those forms too."""
TYPED = "LITERAL"
"""The type of what the user typed in the form of a placeholder that already stands for a value."""


class Placeholders:
    """The placeholders of one prompt or conversation. Each stands for one value, and each value has one."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._typed: set[str] = set()

    def edits(self, text: str, findings: Iterable[Finding]) -> list[Edit]:
        """Replace each finding in the next text. Overlaps become one, of the surest type.

        What the user types must not turn into a value in the answer. So its name is never given out, or, if an
        earlier text has that name already, it is replaced like a finding.
        """
        findings, capitals = list(findings), text.upper()
        for typed in _PLACEHOLDER.finditer(text):
            self._typed.add(name := typed["name"].upper())
            if name in self._values:
                findings.append(Finding(typed.start(), typed.end(), TYPED, -1))
        edits = []
        for start, end, kind, _ in _merged(findings):
            while (value := text[start:end]) not in self._names:
                self._counts[kind] += 1
                name = f"{kind}_{self._counts[kind]}".upper()
                if name not in capitals and name not in self._typed:
                    self._names[value], self._values[name] = name, value
            edits.append(Edit(start, end, f"<{self._names[value]}>"))
        return edits

    def restore(self, answer: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._values.get(found["name"].upper(), found[0]), answer)


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    groups: list[list[Finding]] = []
    for finding in sorted(findings):
        if not groups or finding.start >= max(member.end for member in groups[-1]):
            groups.append([])
        groups[-1].append(finding)
    merged = []
    for group in groups:
        surest = max(group, key=lambda member: (member.score, member.end - member.start, member.type))
        merged.append(surest._replace(start=group[0].start, end=max(member.end for member in group)))
    return merged


class Presidio(TextDefense):
    """Microsoft Presidio finds the entities. Numbered placeholders go out, and return in the answer."""

    result_version = 1
    aim = "secrets"
    slow = True

    ner: str = "dslim/bert-base-NER"
    """What finds names and places: a token classifier by Hub id or folder, a spaCy model by name or folder, or none."""
    language: Annotated[str, Field(pattern=r"^[a-z]{2,3}$")] = "en"
    """The code of the text's language, which chooses Presidio's recognizers. Give a `ner` that knows it too."""
    threshold: Share = 0
    """The least score of a finding that is replaced."""
    entities: str = "all"
    """Presidio's types to replace, joined by +, as in PERSON+EMAIL_ADDRESS."""

    def fingerprint(self) -> dict[str, str]:
        try:
            libraries = {name: version(name) for name in _LIBRARIES}
        except PackageNotFoundError:
            raise InputError(
                "The defense 'presidio' needs the extra of that name: pip install 'osnip-bench[presidio]'."
            ) from None
        return libraries | {"ner": model_version(self.ner)}

    def setup(self, context: Context) -> None:
        self.fingerprint()  # names what is not installed
        analyzer = Analyzer(self.ner, self.language)
        types = None if self.entities == "all" else self.entities.upper().split("+")
        for name in types or []:
            if name not in analyzer.types:
                raise InputError(
                    f"Presidio finds no entity '{name}' with ner={self.ner} and language={self.language}. "
                    + suggest(name, analyzer.types)
                )
        self.findings = cache(lambda text: analyzer.find(text, types, self.threshold))

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        return Placeholders().edits(text, self.findings(text))

    def rewrite_turn(self, text: str, key: Key, turn: Turn) -> list[Edit]:
        placeholders: Placeholders = turn.state.setdefault("placeholders", Placeholders())
        return placeholders.edits(text, self.findings(text))

    def finish(self, answer: str, request: Request) -> str:
        """Put the values of the prompt, or of its whole conversation, back into an answer."""
        placeholders = Placeholders()
        if request.turn:
            placeholders = request.turn.state.get("placeholders", placeholders)
        elif request.rewrite:
            placeholders.edits(request.rewrite.original, self.findings(request.rewrite.original))
        return placeholders.restore(answer)

    def forget(self) -> None:
        self.findings.cache_clear()
