"""Undoes what software does to a text on its way: escapes, colour codes, mojibake, word pieces, hex and base64."""

import base64
import re
from contextlib import suppress
from functools import lru_cache

import regex

from ..data.escapes import unescaped
from .legible import visible

_SUSPECT = re.compile(r"[\\%&=#]|@@")
_COLOUR = re.compile(
    r"(?:\x1b\[|\x9b|\\{1,8}e\[|\^\[\[|␛\[)[0-9;:?]{0,32}[A-Za-z]|\[[0-9]{1,3}(?:;[0-9]{1,3}){0,8}m(?!\])"
)
_JOINT = re.compile(r" ?##(?=\w)|@@ |=\r?\n")
_WORD_START = re.compile("[▁ĠĊ]|</w>")
_MOJIBAKE = re.compile("[Â-ô√][^\x00-\x7f]|Ã |[РС][^\x00-\x7fА-я]")
_BASE64 = re.compile(r"(?<![\w+/-])(?:[A-Za-z0-9+/]{60,76}\r?\n)*[A-Za-z0-9+/_-]{6,}={0,2}")
_HEX = re.compile(r"\b(?:0x)?((?:[0-9A-Fa-f]{2}){4,})\b")
_MIXED = re.compile("[A-Z=](?:(?<=[a-z0-9].)|[A-Z][a-z0-9]|=)")
# Only beside what may be a word, or a random key would fall into single letters and digits.
_SEAM = r"(?<={a})(?={A}{a})|(?<={a}{{2}})(?={A}{{2}})|(?<={A})(?={A}{a}{{2}})|(?<={L}{{3}})(?=\d)|(?<=\d)(?={L}{{3}})"
_ASCII_SEAM = re.compile(_SEAM.format(a="[a-z]", A="[A-Z]", L="[A-Za-z]"))
_ANY_SEAM = regex.compile(_SEAM.format(a=r"\p{Ll}", A=r"\p{Lu}", L=r"\p{L}"))
# A raised or lowered mark, or a few letters that are set off within a word or number: Ann¹, Ju(um)ne, 48-er-21.
_PADDING = re.compile(
    r"[²³¹ªº⁰-ₜʰ-ʸᴬ-ᵪ①-⒛](?<=\S.)"
    r"|[(\[{<](?<=\w.)[^\W\d_]{1,6}[)\]}>](?=\w)"
    r"|([-_*~/|])(?<=\w.)[a-z]{1,3}\1(?=\w)"
)
_MAY_HAVE_SEAM = re.compile(r"[A-Z](?:(?<=[a-z].)|[A-Z][a-z])|[0-9](?:(?<=[A-Za-z].)|[A-Za-z])")


@lru_cache(maxsize=16)
def versions(text: str) -> tuple[str, ...]:
    """Give the `visible` text as it stands, then `undone`, then with its identifiers split, and then without padding.

    What looks like an escape may be none, so scoring reads every version that differs.
    """
    plain = undone(text)
    seams = _ASCII_SEAM if plain.isascii() else _ANY_SEAM
    split = seams.sub(" ", plain) if not plain.isascii() or _MAY_HAVE_SEAM.search(plain) else plain
    unpadded = [undone(bare)] if (bare := _PADDING.sub("", text)) != text else []
    return tuple(dict.fromkeys([visible(text), plain, split, *unpadded]))


def undone(text: str) -> str:
    """Return the `visible` text that was there before software wrapped it."""
    text = _HEX.sub(lambda match: _printable(bytes.fromhex(match[1])) or match[0], text)
    if _MIXED.search(text):
        text = _BASE64.sub(_from_base64, text)
    if _SUSPECT.search(text):
        text = _JOINT.sub("", unescaped(text))
    text = _WORD_START.sub(" ", _COLOUR.sub("", text) if "[" in text or "\x9b" in text else text)
    if not text.isascii() and _MOJIBAKE.search(text):
        text = _repaired(text)
    return visible(text)


def _repaired(text: str) -> str:
    """Repair mojibake. ftfy is wary of a word that is garbled alone, so each is also decoded if it can be."""
    from ftfy import fix_encoding

    return " ".join(_decoded(word) if _MOJIBAKE.search(word) else word for word in fix_encoding(text).split(" "))


def _decoded(word: str) -> str:
    for encoding in ("latin-1", "sloppy-windows-1252", "sloppy-windows-1251", "mac-roman"):  # ftfy adds the sloppy ones
        with suppress(UnicodeError):
            return word.encode(encoding).decode()
    return word


def _from_base64(match: re.Match[str]) -> str:
    """Decode a run that gives printable text. Ordinary words hardly ever do."""
    code = "".join(match[0].split()).rstrip("=")
    if not _MIXED.search(match[0]) or (len(code) < 8 and not match[0].endswith("=")):
        return match[0]
    try:
        return _printable(base64.urlsafe_b64decode(code + "==")) or match[0]
    except ValueError:
        return match[0]


def _printable(data: bytes) -> str:
    """Give the text that the bytes spell, or nothing if they spell none."""
    text = data.decode(errors="replace")
    return text if "\ufffd" not in text and "".join(text.split()).isprintable() else ""
