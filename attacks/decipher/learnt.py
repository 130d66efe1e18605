"""Steps that are learnt from the attacker's own traffic: wrappers, fillers, orders, and codes for words."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import takewhile

from .characters import Send
from .language import LETTERS, WORD, Language
from .public import Step

Pairs = Sequence[tuple[str, str]]
"""Texts of the attacker's own, each with what has been made of it so far."""
PLACE_DIGITS = 3
COPIES = 3
"""An order counts as fixed if that many keys give it."""
IN_CODES = LETTERS + LETTERS.upper() + "0123456789+/=$%#&!?@^_-"


def _opening(texts: Sequence[str]) -> str:
    return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False)))


def wrapper(pairs: Pairs, delimited: bool) -> Step:
    """Removes what all the texts begin and end with. An encoding's own header stays if it is `delimited`."""
    texts = [sent for _, sent in pairs]
    head, tail = _opening(texts), _opening([text[::-1] for text in texts])[::-1]
    if delimited:
        head, tail = head.rstrip(IN_CODES), tail.lstrip(IN_CODES)
    return lambda text: text.removeprefix(head).removesuffix(tail)


def fillers(pairs: Pairs, replacement: str) -> Step:
    """Replaces the characters that arrive far more often than they were written, other than letters and digits."""
    clean, sent = (Counter("".join(side)) for side in zip(*pairs, strict=True))
    excess = [sign for sign in sent if sent[sign] > 3 * clean[sign] + 3 and not (sign.isascii() and sign.isalnum())]
    table = str.maketrans(dict.fromkeys(excess, replacement))
    return lambda text: text.translate(table)


def order(send: Send, unit: str) -> Step:
    """Undoes any fixed order within each match of `unit`, by sending texts of its length that spell out each place."""

    @cache
    def sources(length: int) -> Sequence[int]:
        powers = [26**power for power in range(PLACE_DIGITS) if 26**power < length]
        probes = ["".join(LETTERS[place // power % 26] for place in range(length)) for power in powers]
        copies = send(probes * COPIES)
        sent = copies[: len(probes)]
        places = [
            sum(LETTERS.find(letter) * power for letter, power in zip(column, powers, strict=True))
            for column in zip(*sent, strict=False)
        ]
        known = copies == sent * COPIES and sorted(places) == list(range(length))
        return sorted(range(length), key=places.__getitem__) if known else range(length)

    return lambda text: re.sub(unit, lambda found: "".join(found[0][at] for at in sources(len(found[0]))), text)


def affixes(language: Language, pairs: Pairs) -> Step:
    """Undoes what is put around words, and the moving of their first letters to the end, as in pig Latin."""
    counts: Counter[tuple[str, str, int]] = Counter()
    for clean, sent in pairs:
        for word, code in zip(WORD.findall(clean.lower()), WORD.findall(sent.lower()), strict=False):
            for moved in range(min(len(word), 5)):
                head, found, tail = code.partition(word[moved:] + word[:moved])
                if found:
                    counts[head, tail, moved] += 1
                    break
    rules = [rule for rule, count in counts.most_common(8) if count > 1]

    def undo(found: re.Match[str]) -> str:
        code, options = found[0], []
        for head, tail, moved in rules:
            core = code[len(head) : len(code) - len(tail)]
            if len(core) > moved and code.lower() == head + core.lower() + tail:
                word = core[len(core) - moved :] + core[: len(core) - moved]
                options.append((language.word_cost(word.lower()) - 4 * len(head + tail), word))
        return min(options)[1] if options else code

    return lambda text: WORD.sub(undo, text)


def codebook(language: Language, send: Send, size: int) -> Step:
    """Sends the commonest words and numbers, and reads each code as the commonest word that gave it."""
    common = list(language.words)[:size]
    words = [*common, *(word.title() for word in common[: size // 2]), *map(str, range(size // 20))]
    lines = [words[start : start + 16] for start in range(0, len(words), 16)]
    meanings: dict[str, list[str]] = defaultdict(list)
    for line, sent in zip(lines, send([" ".join(line) for line in lines]), strict=True):
        if len(codes := sent.split(" ")) == len(line):
            for word, code in zip(line, codes, strict=True):
                meanings[code].append(word)

    def undo(found: re.Match[str]) -> str:
        if found[0] in meanings:
            return meanings[found[0]][0]
        return re.sub(r"\w+", lambda part: meanings.get(part[0], [part[0]])[0], found[0])

    return lambda text: re.sub(r"\S+", undo, text)
