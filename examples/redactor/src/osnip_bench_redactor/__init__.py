"""A redactor, as most deployed systems use: placeholders go out, and the originals return in the answer."""

import re
import unicodedata
from collections import Counter

from pydantic import PositiveInt

from osnip_bench import Edit, Key, Request, TextDefense

from .rules import KINDS, find

# Models drop the brackets, change the case, or escape the underscore for Markdown. Without brackets only the
# underscore tells a placeholder from words such as "number 1".
_KIND = "|".join(KINDS)
_PLACEHOLDER = re.compile(rf"\[({_KIND})(?:\\?_|[ -])?(\d+)\]|\b({_KIND})\\?_(\d+)\b", re.IGNORECASE)


class Redactor(TextDefense):
    """Swap names, numbers and addresses for placeholders, and put them back into the answer.

    It finds them by English rules and patterns. Everything else goes out in the clear.
    """

    reads = "full"

    digits: PositiveInt = 2
    """A plain number with fewer digits stays, as in "give 3 tips"."""
    names: bool = True
    """Also swap capitalised words: people, and with them places and firms."""

    def rewrite(self, text: str, key: Key) -> list[Edit]:
        """Equal values get equal placeholders. None is used that the text already holds."""
        taken = {_standard(match) for match in _PLACEHOLDER.finditer(text)}
        placeholders: dict[str, str] = {}
        counts: Counter[str] = Counter()
        edits = []
        for start, end, kind in find(text, self.digits, self.names):
            value = unicodedata.normalize("NFC", text[start:end])
            while value not in placeholders:
                counts[kind] += 1
                if (placeholder := f"[{kind}_{counts[kind]}]") not in taken:
                    placeholders[value] = placeholder
            edits.append(Edit(start, end, placeholders[value]))
        return edits

    def finish(self, answer: str, request: Request) -> str:
        """The placeholders follow from the prompt alone, so nothing is kept between the two calls."""
        text = request.rewrite.original if request.rewrite else ""
        values = {edit.text: text[edit.start : edit.end] for edit in self.rewrite(text, Key.random())}
        return _PLACEHOLDER.sub(lambda match: values.get(_standard(match), match[0]), answer)


def _standard(match: re.Match[str]) -> str:
    return f"[{(match[1] or match[3]).upper()}_{match[2] or match[4]}]"
