"""Escapes, as logs, JSON, URLs, HTML and mail write them, and the characters that they stand for."""

import html
import re
import sys
from collections.abc import Iterator

_SLASH = r"\\{1,8}"  # each further level of quoting doubles it
_HEX = "[0-9A-Fa-f]"
_BYTE = rf"(?:%(?:25){{0,2}}|{_SLASH}x)"
_NEXT_BYTE = rf"(?:{_BYTE}[89ABab]{_HEX})"
_ESCAPE = re.compile(
    rf"(?P<utf8>{_BYTE}(?:[0-7]{_HEX}|[CDcd]{_HEX}{_NEXT_BYTE}|[Ee]{_HEX}{_NEXT_BYTE}{{2}}|[Ff][0-4]{_NEXT_BYTE}{{3}}))"
    rf"|(?P<utf16>{_SLASH}u[Dd][89ABab]{_HEX}{{2}}{_SLASH}u{_HEX}{{4}}|{_SLASH}u{_HEX}{{4}})"
    rf"|(?P<point>{_SLASH}(?:x{_HEX}{{2}}|U{_HEX}{{8}}|[ux]\{{{_HEX}{{1,6}}\}})|%u{_HEX}{{4}})"
    rf"|(?P<octal>{_SLASH}3[0-7]{{2}}(?:{_SLASH}2[0-7]{{2}}){{1,3}}|{_SLASH}[01][0-7]{{2}})"
    r"|(?P<mail>=[C-F][0-9A-F](?:=[89AB][0-9A-F]){1,3})"  # one byte, as in year=2019, is more likely no escape
    r"|(?P<entity>&(?:amp;){0,2}(?:#[0-9]{1,7}|#[Xx][0-9A-Fa-f]{1,6}|[A-Za-z][A-Za-z0-9]{1,15});)"
    rf"|{_SLASH}(?P<sign>[nrt/\"'@.+_-])"
)
_OPENING = re.compile(r"[\\%&=]")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def escapes(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start and the end of each escape, and its one character."""
    for match in _ESCAPE.finditer(text) if _OPENING.search(text) else ():
        if len(character := _character(match)) == 1:
            yield *match.span(), character


def unescaped(text: str) -> str:
    """Return the text with a character in the place of each escape."""
    return _ESCAPE.sub(lambda match: _character(match) or match[0], text)


def _character(match: re.Match[str]) -> str:
    """Decode one escape. Bytes that spell no character give nothing."""
    if match["utf8"]:
        return bytes.fromhex("".join(part[-2:] for part in re.findall(r"\w+", match[0]))).decode(errors="ignore")
    if match["utf16"]:
        return bytes.fromhex(re.sub(r"[\\u]", "", match[0])).decode("utf-16-be", errors="ignore")
    if match["point"]:
        point = int(re.sub(r"[\\%xuU{}]", "", match[0]), 16)
        return chr(point) if point <= sys.maxunicode and not 0xD800 <= point <= 0xDFFF else ""
    if match["octal"]:
        return bytes(int(part, 8) for part in re.findall(r"\d+", match[0])).decode(errors="ignore")
    if match["mail"]:
        return bytes.fromhex(match[0].replace("=", "")).decode(errors="ignore")
    if match["entity"]:
        return html.unescape(re.sub("&(?:amp;)+(?=.)", "&", match[0]))
    return _CONTROLS.get(match["sign"], match["sign"])
