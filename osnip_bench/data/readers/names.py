"""Which names of columns and fields a message may show. What stands in a header's place may be a prompt."""

import re
from collections.abc import Sequence

_COMMON = """
    answer assistant at author body case category chat comment completion content context conversation created customer
    data date description email entity entities full id index input instruction key kind label lang language line mask
    message meta metadata model name no note number original output pii privacy prompt query question raw reply request
    response role row score secret sentence session source span status subject summary system tag target task text
    ticket time timestamp title topic turn type unit url user utterance uuid value
"""
_WORDS = frozenset(_COMMON.split())


def is_common_name(name: str) -> bool:
    """Whether `name` is made only of words that columns are often named by, and so gives nothing away."""
    words = re.split(r"[ _.-]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip()).casefold())
    return len(words) <= 4 and all(word in _WORDS or word.removesuffix("s") in _WORDS for word in words)


def is_field_name(name: str) -> bool:
    """Whether a JSON object's key is one that a program would choose."""
    return is_common_name(name) or not name.strip() or bool(re.fullmatch(r"[^\W\d][\w.:/-]{0,59}", name.strip()))


def header_listing(cells: Sequence[str]) -> str:
    """A sentence on the cells of what may be a table's header. It counts those that could be data."""
    shown = [repr(cell.strip()) for cell in cells if is_common_name(cell)]
    hidden = sum(bool(cell.strip()) for cell in cells) - len(shown)
    if not shown:
        return f"The line has {hidden} cell(s), which may be data: if they are, add a header above them."
    others = f", and {hidden} whose name may be data and is not shown" if hidden else ""
    return f"The columns are {', '.join(shown[:30])}{others}."
