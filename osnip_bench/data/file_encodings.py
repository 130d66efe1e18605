"""Tell a text file's encoding from its bytes, where they leave no real doubt."""

import codecs
import re

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# French, German, Spanish, Portuguese, Italian and Catalan, Nordic. Icelandic's letters are Turkish in cp1254.
_ALPHABETS = [
    set(letters) for letters in ("àâæçéèêëîïôœùûü", "äöüß", "áéíñóúüºª", "àáâãçéêíóôõúºª", "àçèéìíïòóùú", "åäæéöø", "µ")
]
_WORD = re.compile(r"[^\W\d_²³¹¼½¾]+")
_MISPLACED = re.compile(
    r"[^\W\d_][‚„†‡‰¡¢£¤¥¦§¨¬¯±¶¸¹¼½¾¿÷]"  # signs that follow no letter
    r"|[^\W\d_][”“»«°²³×•©®™][a-z]|³[a-z]"  # and signs that are never inside a word
    r"|[a-z][À-ÞŒ]|[à-ÿ]{4}|[À-Þ][à-ÿ]{3}"
)


def marked_encoding(content: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)


def unmarked_utf16(content: bytes) -> str | None:
    """Spaces, digits and Latin letters leave a NUL in every second byte. Damage leaves one, or a run of them."""
    even, odd = (content[start:65536:2].count(0) for start in (0, 1))
    if max(even, odd) < max(2, min(len(content), 65536) // 20, 4 * min(even, odd)):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def doubt_about_cp1252(content: bytes) -> str | None:
    """Why bytes that are not UTF-8 may not be Windows-1252 either. None if they read as Western European text."""
    if not content.decode("utf-8", errors="ignore").isascii():
        return "other bytes are, so it is damaged UTF-8, a mix of encodings, or an East Asian code page"
    text = content.decode("cp1252", errors="replace")
    words = {word for word in _WORD.findall(text) if not word.isascii()}
    accents = ({letter for letter in word.lower() if not letter.isascii()} for word in words)
    western = all(any(letters <= alphabet for alphabet in _ALPHABETS) for letters in accents)
    if not western or "\ufffd" in text or _MISPLACED.search(text):
        return "they do not read as Western European text in cp1252, so it is likely another code page"
    return None
