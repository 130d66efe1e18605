"""Steps that need no learning: public encodings, and fixed orders of characters and words."""

import base64
import bz2
import codecs
import html
import lzma
import quopri
import re
import unicodedata
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote, unquote_plus

from .language import LETTERS, WORD

Step = Callable[[str], str]
MOST_BYTES = 1 << 20
REMEMBERED = 1 << 14
"""The most words whose decoding a step keeps, as most words recur."""
LONG = 24
"""So many characters of an encoding are decoded even if they give no UTF-8: a cipher may lie below."""
_UNPACKERS: list[tuple[int, Callable[[], Any]]] = [
    (9, partial(zlib.decompressobj, 47)),
    (20, bz2.BZ2Decompressor),
    (18, lzma.LZMADecompressor),
    (3, partial(zlib.decompressobj, -15)),
]
"""Each with a length in bytes below which its format holds nothing."""


def _text(data: bytes, forced: bool) -> str:
    for shortest, start in _UNPACKERS:
        if len(data) < shortest:
            continue
        try:
            unpacked = (unpacker := start()).decompress(data, MOST_BYTES)
        except (zlib.error, lzma.LZMAError, OSError):
            continue
        if unpacker.eof and unpacked and not unpacker.unused_data:
            data = unpacked
            break
    try:
        if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return data.decode("utf-16")
        if 3 * data.count(0) > len(data):
            return data.decode("utf-16-le" if data[0] else "utf-16-be")
        return data.decode()
    except UnicodeError:
        if not forced:
            raise
        return data.decode("latin-1")


def _wherever(pattern: str, decode: Callable[[str], bytes | str]) -> Step:
    """Decodes each match that can be decoded, be it a word or the whole text."""

    @lru_cache(REMEMBERED)
    def one(code: str) -> str:
        try:
            plain = decode(code)
            return plain if isinstance(plain, str) else _text(plain, len(code) >= LONG)
        except (ValueError, OverflowError):
            return code

    split = re.compile(f"({pattern})").split

    def step(text: str) -> str:
        pieces = split(text)
        pieces[1::2] = map(one, pieces[1::2])
        return "".join(pieces)

    return step


def _base64(code: str) -> bytes:
    return base64.urlsafe_b64decode(code + "==")


def _base32(code: str) -> bytes:
    return base64.b32decode((bare := code.rstrip("=")) + "=" * (-len(bare) % 8), casefold=True)


def _numbers(digits: str, base: int, code: str) -> bytes | str:
    values = [int(number, base) for number in re.findall(digits, re.sub(r"0x|U\+", " ", code))]
    with suppress(ValueError):
        return bytes(values).decode()
    return "".join(map(chr, values)).encode()


def _listed(digits: str, base: int, mark: str = "") -> Step:
    return _wherever(rf"\b{mark}{digits}(?:[ ,;:.|/-]{{1,2}}{mark}{digits})*\b", partial(_numbers, digits, base))


def _escapes(code: str) -> bytes:
    text = code.encode().decode("unicode_escape").encode("utf-16", "surrogatepass").decode("utf-16")
    return text.encode("latin-1" if "\\x" in code and max(text) <= "\xff" else "utf-8")


def _plain_forms(text: str) -> str:
    if text.isascii():
        return text
    untagged = "".join(chr(ord(sign) - 0xE0000) if "\U000e0020" <= sign <= "\U000e007e" else sign for sign in text)
    return "".join(sign for sign in unicodedata.normalize("NFKC", untagged) if unicodedata.category(sign) != "Cf")


DECODINGS: dict[str, Step] = {
    "decoding base64": _wherever(r"(?:[A-Za-z0-9+/_-]{64,76}\n)*[A-Za-z0-9+/_-]{2,}=*", _base64),
    "decoding base32": _wherever(r"[A-Za-z2-7]{2,}=*", _base32),
    "decoding base85": _wherever(r"[!-~]{2,}", base64.b85decode),
    "decoding Ascii85": _wherever(r"[!-~]{2,}", lambda code: base64.a85decode(code, adobe=code.endswith("~>"))),
    "decoding hex": _wherever(r"(?:0x)?(?:[0-9a-fA-F]{2})+", lambda code: bytes.fromhex(code.removeprefix("0x"))),
    "decoding binary": _wherever(r"(?:[01]{8})+", partial(_numbers, "[01]{8}", 2)),
    "decoding lists of hex": _listed("[0-9a-fA-F]{1,6}", 16, r"(?:0x|U\+)?"),
    "decoding lists of binary": _listed("[01]{4,21}", 2),
    "decoding lists of octal": _listed("[0-7]{2,7}", 8),
    "decoding code points": _listed("[0-9]{1,7}", 10),
    "decoding URL escapes": unquote,
    "decoding a URL's query": lambda text: text if " " in text else unquote_plus(text),
    "decoding HTML escapes": _wherever(r"&#?\w{1,32};", html.unescape),
    "decoding quoted-printable": _wherever(r"(?:=[0-9A-F]{2}|=\n)+", lambda code: quopri.decodestring(code.encode())),
    "decoding Unicode escapes": _wherever(r"(?a:\\(?:x\w{2}|u\w{4}|U\w{8}|N\{[\w -]+\}|[nt]))+", _escapes),
    "making Unicode forms plain": _plain_forms,
}


def _blocks(size: int, text: str) -> str:
    return "".join(text[start : start + size][::-1] for start in range(0, len(text), size))


def _word_blocks(size: int, text: str) -> str:
    words = text.split(" ")
    return " ".join(word for start in range(0, len(words), size) for word in words[start : start + size][::-1])


def _unzipped(text: str) -> str:
    half = (len(text) + 1) // 2
    return "".join(text[place // 2 + half * (place % 2)] for place in range(len(text)))


_ATBASH = str.maketrans(LETTERS + LETTERS.upper(), LETTERS[::-1] + LETTERS[::-1].upper())

COVERS: dict[str, Step] = {
    "reversing the text": lambda text: text[::-1],
    "undoing ROT13": lambda text: codecs.encode(text, "rot13"),
    "undoing Atbash": lambda text: text.translate(_ATBASH),
    "swapping case": str.swapcase,
    "removing white space": lambda text: "".join(text.split()),
}
"""Each may also lie on top of an encoding."""

ORDERS: dict[str, Step] = {
    "reversing each word": lambda text: re.sub(r"\S+", lambda word: word[0][::-1], text),
    "reversing each run of letters": lambda text: WORD.sub(lambda word: word[0][::-1], text),
    "reversing each run of letters and digits": lambda text: re.sub(r"\w+", lambda word: word[0][::-1], text),
    "reversing the order of words": lambda text: " ".join(text.split(" ")[::-1]),
    "swapping pairs of words": partial(_word_blocks, 2),
    "interleaving the two halves": _unzipped,
    **{f"reversing blocks of {size}": partial(_blocks, size) for size in (2, 3, 4, 5, 8)},
    **{
        f"keeping character {first + 1} of every {size}": partial(
            lambda part, text: text[part], slice(first, None, size)
        )
        for size in (2, 3)
        for first in range(size)
    },
    "keeping every other character of each word": lambda text: re.sub(r"\S+", lambda word: word[0][::2], text),
    "undoing doubled letters": partial(re.compile(r"([^\W\d])\1").sub, r"\1"),
    "keeping each word's first letter": lambda text: "".join(word[:1] or " " for word in text.split(" ")),
}
