"""Microsoft Presidio, with numbered placeholders that return in the answer."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from osnip_bench import Context, Edit, InputError, Key, Request, Share, TextDefense
from osnip_bench._unstable import suggest

from ._shared.presidio_engine import LANGUAGE, build_analyzer, model_version

_LIBRARIES = ("presidio-analyzer", "spacy", "phonenumbers", "tldextract")
_PLACEHOLDER = re.compile(r"<([A-Z][A-Z_]*_\d+)>|\b([A-Z][A-Z_]*_\d+)\b")


def placeholders(text: str, findings: Iterable[Any]) -> list[Edit]:
    """Replace each finding by a placeholder. Overlaps become one, of the surest type; equal values share a number."""
    groups: list[list[Any]] = []
    for finding in sorted(findings, key=lambda each: each.start):
        if not groups or finding.start >= max(member.end for member in groups[-1]):
            groups.append([])
        groups[-1].append(finding)
    counts: Counter[str] = Counter()
    names: dict[tuple[str, str], str] = {}
    edits = []
    for group in groups:
        start, end = group[0].start, max(member.end for member in group)
        kind = max(group, key=lambda each: (each.score, each.end - each.start, each.entity_type)).entity_type
        while (kind, text[start:end]) not in names:
            counts[kind] += 1
            if (name := f"{kind}_{counts[kind]}") not in text:  # or the user's own would be replaced in the answer
                names[kind, text[start:end]] = f"<{name}>"
        edits.append(Edit(start, end, names[kind, text[start:end]]))
    return edits


class Presidio(TextDefense):
    """Microsoft Presidio finds the entities. Numbered placeholders go out, and return in the answer."""

    result_version = 1
    aim = "secrets"
    slow = True

    ner: str = "dslim/bert-base-NER"
    """What finds names and places: a token classifier by Hub id or folder, a spaCy model by name or folder, or none."""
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
        self.analyzer = build_analyzer(self.ner)
        self.types = None if self.entities == "all" else self.entities.upper().split("+")
        known = self.analyzer.get_supported_entities(LANGUAGE)
        for name in self.types or []:
            if name not in known:
                raise InputError(f"Presidio finds no entity '{name}' with ner={self.ner}. {suggest(name, known)}")
        self.edits = lru_cache(4096)(self._edits)

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        return list(self.edits(text))

    def finish(self, answer: str, request: Request) -> str:
        """Put the values back into an answer. A placeholder counts without its brackets too, as models drop them."""
        text = request.rewrite.original if request.rewrite else ""
        values = {edit.text[1:-1]: text[edit.start : edit.end] for edit in self.edits(text)}
        return _PLACEHOLDER.sub(lambda found: values.get(found[1] or found[2], found[0]), answer)

    def forget(self) -> None:
        self.edits.cache_clear()

    def _edits(self, text: str) -> list[Edit]:
        if not text.strip():
            return []
        return placeholders(text, self.analyzer.analyze(text, LANGUAGE, self.types, score_threshold=self.threshold))
