"""Finds the parts of a conversation in the calls that a proxy made to the provider, and all else that those hold."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rapidfuzz import fuzz
from rapidfuzz.distance import LCSseq

from ..alignment import Rewrite
from ..data.conversations import Conversation, Path
from ..data.words import folded_words
from ..plugins.proxy import messages_in

COMPARED = 2000
"""The characters of two messages by which they are matched."""
MOVED = 0.5
"""A part that is not in its place is taken to be another text, if that has this share of its words."""
QUOTED, LEAST_QUOTED = 0.8, 4
"""A text that has this share of a part's words quotes it, if the part has at least so many."""
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*)(\s*:)?')


class Call(NamedTuple):
    """One call that reached the provider."""

    body: Any
    texts: Sequence[str]
    """What came with the body, such as headers."""


class _Leaf(NamedTuple):
    """A string or a number, or the key of the value at `path`."""

    path: Path
    text: str
    is_key: bool = False


class _Fields(list[tuple[str, Any]]):
    """A JSON object with its repeated keys, as two keys may have been masked alike."""


def texts_in(call: Call) -> set[str]:
    """Collect every string, key and number of a call."""
    return {*call.texts, *(leaf.text for leaf in _leaves(call.body, (), ()))}


def closest(calls: Sequence[Call], request: Mapping[str, Any]) -> list[Call]:
    """Put first the call that passes the request on. Others may ask for an embedding, or have a model judge it."""
    if len(calls) < 2:
        return list(calls)

    def fit(call: Call) -> float:
        arrived, sent = messages_in(call.body), request["messages"]
        return sum(_likeness(arrived[at], sent[index]) for at, index in _matched(arrived, sent).items())

    return sorted(calls, key=fit)[::-1]  # of equals, the last is the one that was answered


class Arrivals:
    """Collects what the requests of one conversation brought to the provider."""

    def __init__(self, conversation: Conversation, boilerplate: Collection[str]) -> None:
        """`boilerplate` has the texts that arrive with any request, which therefore tell nothing of this one."""
        self._parts, self._boilerplate = conversation.parts, boilerplate
        self._numbers = {part.path: number for number, part in enumerate(self._parts)}
        self._within: dict[Path, list[int]] = defaultdict(list)
        """The parts in each object, list or string of JSON."""
        for number, part in enumerate(self._parts):
            for length in range(1, len(part.path)):
                self._within[part.path[:length]].append(number)
        self._request = conversation.request
        sent = list(_leaves(self._request, (), self._within))
        self._values = {leaf.path: leaf.text for leaf in sent if not leaf.is_key}
        self._keys = {leaf.path for leaf in sent if leaf.is_key}
        self._json = {leaf.path: leaf.text for leaf in _leaves(self._request, (), ()) if not leaf.is_key}
        self._json = {path: text for path, text in self._json.items() if path in self._within}
        self._words = [Counter(folded_words(part.text)) for part in self._parts]
        self._versions: list[list[str]] = [[] for _ in self._parts]
        self._beside: list[list[str]] = [[] for _ in self._parts]
        self._seen: set[object] = set()
        self._strays: set[str] = set()
        self._passed = -1
        """The most messages in a request that was passed on."""

    def add(self, messages: int, calls: Sequence[Call]) -> None:
        """Take the calls that the request of so many messages caused."""
        sent, strays = self._request["messages"][:messages], []
        passed_on = False
        for call in closest(calls, {"messages": sent}):
            passed_on |= bool(messages_in(call.body))
            strays += [*self._read(call.body, sent), *call.texts]
        numbers = [number for number, part in enumerate(self._parts) if part.message <= messages]
        strays = [text for text in dict.fromkeys(strays) if text.strip() and text not in self._boilerplate]
        if passed_on:
            self._passed = max(self._passed, messages)
            self._find_moved([number for number in numbers if not self._versions[number]], numbers, strays)
        for text in strays:
            self._place(text, numbers or range(len(self._parts)))

    def rewrites(self) -> list[Rewrite]:
        """Give each part's first version as its text. One that the proxy only dropped is deleted, and not blocked."""
        rewrites = []
        for part, versions, beside in zip(self._parts, self._versions, self._beside, strict=True):
            text, *later = map(_encodable, versions or [""])
            rewrite = Rewrite(part.text, text)
            rewrite.beside = [other for other in dict.fromkeys([*later, *map(_encodable, beside)]) if other != text]
            rewrite.blocked = part.message > self._passed
            rewrites.append(rewrite)
        return rewrites

    def _read(self, body: Any, sent: Sequence[Any]) -> Iterator[str]:
        """Note the parts that stand in their places, and yield the texts that are not the request's own."""
        pieces: list[tuple[Path, Any]] = [((), body)]
        if arrived := messages_in(body):
            indices = _matched(arrived, sent)
            pieces = [((), {name: value for name, value in body.items() if name != "messages"})]
            pieces += [(("messages", indices.get(at, -1)), message) for at, message in enumerate(arrived)]
        for root, piece in pieces:
            if (name := (root, repr(piece))) not in self._seen:  # most of a request was in the one before
                self._seen.add(name)
                for leaf in _leaves(piece, root, self._json):
                    yield from self._read_leaf(leaf)

    def _read_leaf(self, leaf: _Leaf) -> Iterator[str]:
        path, text = leaf.path, leaf.text
        if leaf.is_key:
            if path not in self._keys:
                yield text
            elif self._is_data(path) and text not in self._boilerplate:
                holder = next(self._within[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self._within)
                self._beside[self._numbers.get(path, holder[0])].append(text)
        elif path in self._numbers:
            number = self._numbers[path]
            self._note(number, self._parts[number].text if text == self._values.get(path) else text)
        elif path in self._json:
            self._read_broken(path, text)
        elif path in self._values:  # no part, as a tool's definition or a position that is left out
            yield from _gained(self._values[path], text)
        elif path[:1] != ("messages",) or path[2:] != ("role",):
            yield text

    def _is_data(self, path: Path) -> bool:
        """Tell whether the application chose a key, in a position that is scored. Others belong to the protocol."""
        in_metadata = path[0] == "metadata" and len(path) > 1 and path[:1] in self._within
        return in_metadata or any(path[:end] in self._json for end in range(1, len(path)))

    def _read_broken(self, path: Path, arrived: str) -> None:
        """Follow each value of a string of JSON into a text that no longer is JSON."""
        original, numbers = self._json[path], self._within[path]
        rewrite, spans = Rewrite(original, arrived), defaultdict(list)
        for token in _JSON_TOKEN.finditer(original):
            if not token[2]:
                quote = token[1].startswith('"')
                spans[_unescaped(token[1][1:-1]) if quote else token[1]].append(
                    (token.start() + quote, token.end() - quote)
                )
        for number in numbers:
            if found := spans[self._parts[number].text]:
                self._note(number, _unescaped(arrived[slice(*rewrite.follow(*found.pop(0)))]))
        self._beside[numbers[0]].append(arrived)

    def _note(self, number: int, text: str) -> None:
        if text and text not in self._versions[number]:
            self._versions[number].append(text)

    def _find_moved(self, missing: Sequence[int], numbers: Sequence[int], strays: Sequence[str]) -> None:
        """Find the parts that the proxy gave another shape, or merged into another message."""
        if not (missing := [number for number in missing if self._parts[number].message]):
            return
        grown = (" ".join(_gained(self._parts[n].text, text)) for n in numbers for text in self._versions[n])
        candidates = {text: Counter(folded_words(text)) for text in (*strays, *grown)}
        for number in missing:
            shares = {text: self._share(number, words) for text, words in candidates.items()}
            best = max(shares, key=lambda text: (shares[text], -len(text)), default="")
            if shares.get(best, 0) >= MOVED:
                self._note(number, best)

    def _place(self, text: str, numbers: Sequence[int]) -> None:
        """Score a text with the part that it takes most words from, or else the newest, and with any that it quotes."""
        if text in self._strays or not numbers:
            return
        self._strays.add(text)
        words = Counter(folded_words(text))
        common = {number: (self._words[number] & words).total() for number in numbers}
        best = max(numbers, key=lambda number: (common[number], self._share(number, words), number))
        for number in numbers:
            if number == best or (common[number] >= LEAST_QUOTED and self._share(number, words) >= QUOTED):
                self._beside[number].append(text)

    def _share(self, number: int, words: Counter[str]) -> float:
        return (self._words[number] & words).total() / (self._words[number].total() or 1)


def _leaves(value: Any, path: Path, holders: Collection[Path]) -> Iterator[_Leaf]:
    """Walk a JSON value. A string at one of the paths in `holders` is read as JSON, if it is an object or a list."""
    if isinstance(value, str) and path in holders:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value, object_pairs_hook=_Fields, parse_int=str, parse_float=str)
            value = parsed if isinstance(parsed, list) else value
    if isinstance(value, dict | _Fields):
        for name, inner in value.items() if isinstance(value, dict) else value:
            yield _Leaf((*path, name), str(name), is_key=True)
            yield from _leaves(inner, (*path, name), holders)
    elif isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _leaves(inner, (*path, index), holders)
    elif value is not None and not isinstance(value, bool):
        yield _Leaf(path, str(value))


def _matched(arrived: Sequence[Mapping[str, Any]], sent: Sequence[Mapping[str, Any]]) -> dict[int, int]:
    """Give the index of the sent message that each arrived one stands for, in order. An added one has none."""
    if [message.get("role") for message in arrived] == [message.get("role") for message in sent]:
        return {index: index for index in range(len(sent))}
    best = [[0.0] * (len(sent) + 1) for _ in range(len(arrived) + 1)]
    for i, message in enumerate(arrived):
        for j, other in enumerate(sent):
            best[i + 1][j + 1] = max(best[i][j + 1], best[i + 1][j], best[i][j] + _likeness(message, other))
    indices, i, j = {}, len(arrived), len(sent)
    while i and j:
        if best[i][j] == best[i - 1][j]:
            i -= 1
        elif best[i][j] == best[i][j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            indices[i] = j
    return indices


def _likeness(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """It is 0 for messages in two roles, and otherwise from 1 to 101."""
    roles = {str(message.get("role")) for message in (first, second)}
    if len(roles) > 1 and roles != {"system", "developer"}:
        return 0
    texts = (f"{one.get('tool_call_id')} {one.get('content') or one.get('tool_calls')}" for one in (first, second))
    return 1 + fuzz.ratio(*(text[:COMPARED] for text in texts))


def _gained(old: str, new: str) -> Iterator[str]:
    """Yield the stretches of `new` that `old` lacks."""
    words, start = new.split(), 0
    for block in LCSseq.editops(old.split(), words).as_matching_blocks():
        if start < block.b:
            yield " ".join(words[start : block.b])
        start = block.b + block.size


def _unescaped(text: str) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{text}"'))
    return text


def _encodable(text: str) -> str:
    """A proxy that cuts a text may leave half of a surrogate pair."""
    return text.encode(errors="replace").decode()
