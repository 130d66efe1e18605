"""Other forms of a word that a person reads as that word: inflected, with a particle, transliterated, or mistyped."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache

import regex
from rapidfuzz.distance import OSA

from .legible import by_letter, is_unspaced

SHORTEST_SLIP = 5
"""One wrong letter in a shorter word most often makes another word."""
LONGEST = 40
_STEMMERS = dict(
    re.findall(
        r"(\w+):(\w+)",
        "ca:catalan cs:czech da:danish de:german en:english es:spanish et:estonian eu:basque fi:finnish fr:french "
        "ga:irish hu:hungarian id:indonesian it:italian lt:lithuanian nl:dutch no:norwegian pl:polish pt:portuguese "
        "ro:romanian sv:swedish tr:turkish",
    )
)
_SCRIPT = regex.compile(
    r"(?P<russian>\p{Cyrillic})|(?P<greek>\p{Greek})|(?P<arabic>\p{Arabic})|(?P<hindi>\p{Devanagari})"
    r"|(?P<tamil>\p{Tamil})|(?P<armenian>\p{Armenian})|(?P<korean>\p{Hangul})|(?P<hebrew>\p{Hebrew})"
)
_KOREAN_PARTICLES = re.compile(
    "(?<=..)(?:님|씨)?(?:이?(?:가|는|를|랑|나|라고|다|에요|예요)|에게서?|한테서?|께서?|에서?|으?로|입니다|부터|까지|처럼|보다|하고"
    "|[이은을의와과도만])?[는도의]?$"
)
_PROCLITICS = re.compile("(?:[وف]?(?:[بك]?ال|لل|[بلك])?|ו?[הבלמשכ]?)")
_WITHOUT_VOWELS = regex.compile(r"[\p{Arabic}\p{Hebrew}\u0900-\u0dff]")
"""Scripts that leave vowels unwritten."""
_UMLAUT = re.compile("(?<=[aou])e(?=[^aeiou])|(?<=a)a")
_SAME_SOUND = {"kh": "h", "ch": "h", "sch": "sh", "ph": "f", "th": "t", "ou": "u", "ee": "i", "oo": "u", "x": "ks"}
_SAME_SOUND |= dict(zip("yjwcqz", "iivkks", strict=True))
_SOUND = re.compile("|".join(sorted(_SAME_SOUND, key=len, reverse=True)))
_HELD = re.compile(r"(.)(?=\1)")
_LEET = str.maketrans("013457", "oieast")


class Variants:
    """Indexes folded words, to find those that stand for another word without comparing every pair."""

    def __init__(self, words: Iterable[str], language: str) -> None:
        self._words, self._language = [word for word in words if len(word) <= LONGEST], language
        self._is_ascii = all(map(str.isascii, self._words))
        self._by_end: dict[str, list[str]] = defaultdict(list)
        for word in self._words:
            for end in {*_ends(word), word[:-1], *_ends(by_letter(word).translate(_LEET))}:
                self._by_end[end].append(word)

    def of(self, word: str, is_alone: bool = False) -> list[str]:
        """List the variants of a folded word. One that `is_alone` is a whole secret, so fewer forms count."""
        if not self._words or len(word) > LONGEST:
            return []
        near = [other for end in _ends(word) for other in self._by_end.get(end, ())]
        if not (self._is_ascii and word.isascii()):
            near += self._by_sound.get((not word.isascii(), _consonants(_sound(word))[:2]), ())
        return [other for other in dict.fromkeys(near) if stands_for(other, word, self._language, is_alone)]

    @cached_property
    def _by_sound(self) -> dict[tuple[bool, str], list[str]]:
        index = defaultdict(list)
        for word in self._words:
            index[word.isascii(), _consonants(_sound(word))[:2]].append(word)
        return index


@lru_cache(maxsize=1 << 15)
def stands_for(seen: str, word: str, language: str, is_alone: bool = False) -> bool:
    """Tell whether a person who reads `seen` has read `word`. Both are folded."""
    if "'" in word or "'" in seen:  # l'hôpital, Odile's, Ahmet'in
        heads = [max(text.split("'"), key=len) for text in (seen, word)]
        if len(heads[1]) > 2 and (heads[0] == heads[1] or stands_for(*heads, language, is_alone)):
            return True
    if (len(word) > 1 or not is_alone) and seen in (f"{word}s", f"{word}'s"):
        return True
    if any(map(str.isdigit, word)):
        return False
    if _is_drawn_out(seen, word):
        return True
    if word.isascii() != seen.isascii() and _sounds_alike(*sorted((seen, word), key=str.isascii)):
        return True
    if word.isascii():
        seen = by_letter(seen)
        if len(word) > 3 and word in (seen.translate(_LEET), seen.replace("1", "l").translate(_LEET)):
            return True
    if len(word) > 2 and _UMLAUT.sub("", seen) == _UMLAUT.sub("", word):
        return True
    if len(word) >= SHORTEST_SLIP:
        if OSA.distance(seen, word, score_cutoff=1) == 1 and not (is_alone and seen[0] != word[0]):
            return True
        if not is_alone and seen.startswith(word) and len(seen) - len(word) <= 3:
            return True
    return _is_inflected(seen, word, language)


def romanized(text: str) -> str:
    from anyascii import anyascii

    return anyascii(text)


def _is_drawn_out(seen: str, word: str) -> bool:
    """Tell whether a word stands with letters held, or with its end or its start said again: Annn, Ananna, Annann."""
    extra = len(seen) - len(word)
    if extra < 1 or len(word) < 2:
        return False
    is_echo = seen in (word + word[-extra:], word[:extra] + word)
    is_held = extra > 1 and _HELD.sub("", seen) == _HELD.sub("", word)
    return is_held or (is_echo and (extra > 1 or len(word) > 3))


def _is_inflected(seen: str, word: str, language: str) -> bool:
    script = match.lastgroup if (match := _SCRIPT.match(word)) else None
    if script == "korean":
        stem = _KOREAN_PARTICLES.sub("", seen, 1)
        return len(word) > 1 and (stem == _KOREAN_PARTICLES.sub("", word, 1) or _has_particle(seen, word))
    short, long = sorted((seen, word), key=len)
    if script in ("arabic", "hebrew") and len(short) > 2 and _PROCLITICS.fullmatch(long.removesuffix(short)):
        return True
    if len(short) < 3 or seen[:3] != word[:3] or script == "hebrew":
        return False
    if script == "russian":  # й has lost its accent, and the stemmer needs it
        seen, word = (re.sub("(?<=[аеиоуыя])и$", "й", form) for form in (seen, word))
    stem_of = _stemmer(script or _STEMMERS.get(language, "english"))
    return stem_of(seen) in (stem_of(word), word)


def _has_particle(seen: str, word: str) -> bool:
    """A name may itself end as a particle does."""
    return seen.startswith(word) and _KOREAN_PARTICLES.fullmatch(seen, len(word)) is not None


@cache
def _stemmer(name: str) -> Callable[[str], str]:
    import snowballstemmer

    known = name if name in snowballstemmer.algorithms() else "english"
    return lru_cache(maxsize=1 << 15)(snowballstemmer.stemmer(known).stemWord)


def _sounds_alike(foreign: str, latin: str) -> bool:
    """Tell whether a word in ASCII spells one in another script, under any of the usual romanizations."""
    if is_unspaced(foreign):
        return len(latin) > 1 and romanized(foreign).lower() == latin
    one, other = _sound(foreign), _sound(latin)
    if _WITHOUT_VOWELS.match(foreign) and len(_consonants(one)) > 2 and _consonants(one) == _consonants(other):
        return True
    slips = int(min(len(one), len(other)) >= SHORTEST_SLIP)
    return len(latin) > 2 and OSA.distance(one, other, score_cutoff=1) <= slips


@lru_cache(maxsize=1 << 15)
def _sound(word: str) -> str:
    """Spell a word in ASCII, with one letter for those that romanizations disagree on."""
    letters = re.sub("[^a-z0-9]", "", romanized(word).lower())
    return re.sub(r"(.)\1+", r"\1", _SOUND.sub(lambda match: _SAME_SOUND[match[0]], letters)).removesuffix("e")


def _consonants(sound: str) -> str:
    return re.sub(r"(.)\1+", r"\1", re.sub("[aeiouv]", "", sound))


def _ends(word: str) -> list[str]:
    """Every variant within one script keeps the first two letters or the last two."""
    head = max(word.split("'"), key=len) if "'" in word else word
    return [head[:2], f"{head[-2:]}$"]
