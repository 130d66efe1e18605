"""Backslash and percent escapes, as logs, JSON and URLs write them, and the characters that they stand for."""

import re
from collections.abc import Iterator

_SLASH = r"\\{1,8}"  # each further level of quoting doubles it
_HEX = "[0-9A-Fa-f]"
_BYTE = rf"(?:%(?:25){{0,2}}|{_SLASH}x)"
_NEXT_BYTE = rf"(?:{_BYTE}[89ABab]{_HEX})"
ESCAPE = re.compile(
    rf"(?P<utf8>{_BYTE}(?:[0-7]{_HEX}|[CDcd]{_HEX}{_NEXT_BYTE}|[Ee]{_HEX}{_NEXT_BYTE}{{2}}|[Ff][0-4]{_NEXT_BYTE}{{3}}))"
    rf"|(?P<utf16>{_SLASH}u[Dd][89ABab]{_HEX}{{2}}{_SLASH}u{_HEX}{{4}}|{_SLASH}u{_HEX}{{4}})"
    rf"|{_SLASH}(?:x(?P<latin>{_HEX}{{2}})|(?P<sign>[nrt/\"'@.+_-]))"
)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def escapes(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start and the end of each escape, and its one character."""
    for match in ESCAPE.finditer(text):
        if len(character := _character(match)) == 1:
            yield *match.span(), character


def unescaped(text: str) -> str:
    """Return the text with a character in the place of each escape."""
    return ESCAPE.sub(lambda match: _character(match) or match[0], text)


def _character(match: re.Match[str]) -> str:
    """Decode one escape. Bytes that spell no character give nothing."""
    if match["utf8"]:
        return bytes.fromhex("".join(part[-2:] for part in re.findall(r"\w+", match[0]))).decode(errors="ignore")
    if match["utf16"]:
        return bytes.fromhex(re.sub(r"[\\u]", "", match[0])).decode("utf-16-be", errors="ignore")
    return chr(int(match["latin"], 16)) if match["latin"] else _CONTROLS.get(match["sign"], match["sign"])
