"""A file's requests are noted as they are read, and each conversation becomes prompts at the end."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, TypeVar

from ..._internal.errors import InputError, suggest
from ..conversations import POSITIONS, Conversation, Part
from ..prompts import Prompt, Secret
from .chats import ROLE_NAMES, ROLES, Chat, chosen_roles, fields_of, position_of
from .conversation_marks import Finder, found_by_pattern
from .histories import History, Notes, Request, Thread, Turn, key_of, threads_of
from .labels import EMPTY
from .mark_fields import facts_in
from .messages import converted, texts_in
from .requests import DEFINITIONS, SENT_FIELDS, beside_messages, leaves, paired, parts_of
from .secrets import Mark, is_shifted, marked, types_of
from .source import Fields, PromptFile

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"\b(?:\d{{4}}[-/]\d\d[-/]\d\d(?:T|\b)|\d\d?[./]\d\d?[./]\d{{4}}|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
    rf"|\d\d? {_MONTH}(?: \d{{4}})?|{_MONTH} \d\d?(?:, \d{{4}})?\b)|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
)
_NOTHING = Notes()
Value = TypeVar("Value")
Origin = tuple[Turn, Request, int]
MarksIn = Callable[[Fields, str | None], list[Mark]]
"""Reads the marks in a row's or a message's fields. With its text, it also notes fields that are passed over."""


class ChatLog:
    """Holds each distinct message of a file once."""

    def __init__(self, file: PromptFile) -> None:
        self.file, self.roles = file, chosen_roles(file.roles)
        self.requests: list[Request] = []
        self._start = History()
        self._turns: dict[bytes, Turn] = {}
        self._histories: dict[tuple[History, Turn], History] = {}
        self._shared: dict[bytes, Any] = {}
        self._besides: dict[object, Fields] = {}
        self._places: Counter[str] = Counter()
        self._by_pattern = lru_cache(4096)(found_by_pattern if file.patterns else lambda text: ())
        self._dateless = lru_cache(4096)(lambda text: _DATE.sub("", text))
        self._definitions = lru_cache(64)(self._defining)

    def turns(self, chat: Chat, place: str, marks_in: MarksIn) -> list[Turn]:
        """Read the messages that no earlier row had, and return all."""
        turns = []
        for number, message in enumerate(chat.messages, start=chat.first):
            if (turn := self._turns.get(key := key_of(message))) is None:
                turn = self._turns[key] = self._turn(message, number, place, marks_in)
            turns.append(turn)
        return turns

    def _turn(self, message: Any, number: int, place: str, marks_in: MarksIn) -> Turn:
        try:
            sent = converted(message)
        except InputError as error:
            raise InputError(f"message {number} {error}".replace(" the prompt ", " ")) from None
        content = [own | {"content": texts_in(own)} for own in sent.messages]
        texts = tuple(text for own in content for text in own["content"])
        turn, fields = Turn(sent, key_of((sent.role, content)), texts, _NOTHING), fields_of(message)
        self.file.keep(len(repr(content)))
        roles = {sent.role, *(own["role"] for own in sent.messages)} if sent.has_media else set()
        if self.roles & {*roles, *map(position_of, roles)}:
            cause = "Messages with a part that is not text, such as an image or a file, which is not scored"
            remedy = "Write it as a text part, or pass --accept unread-text if it holds nothing private."
            self.file.doubt("unread-text", place, cause, remedy)
        if len(fields) > 2 or not isinstance(fields.get("content"), str):
            # A tool's result and a call's arguments are data of any shape, so only customary names count there.
            is_data = any(own["role"] in ("tool", "assistant") for own in sent.messages)
            marks = marks_in(fields, None if is_data else "\n".join(turn.texts))
            turn.notes = self._notes(place, marks, [turn], facts_in(fields))
        return turn

    def add(
        self,
        chat: Chat,
        turns: list[Turn],
        row: tuple[int, str, str | None, str | None],
        marks: list[Mark],
        facts: tuple[str, ...],
    ) -> None:
        """Note a request. `row` is its order, its place, its id and its group."""
        order, place, row_id, group = row
        system = tuple(takewhile(lambda turn: turn.sent.role == "system", turns))
        history = self._start
        for turn in turns[len(system) :]:
            if (step := (history, turn)) not in self._histories:
                self._histories[step] = history.then(turn)
            history = self._histories[step]
        beside = self._fields(place, chat.fields, SENT_FIELDS[0]) | self._fields(place, chat.fields, SENT_FIELDS[1])
        beside = self._besides.setdefault(tuple((name, id(value)) for name, value in beside.items()), beside)
        texts = [text for turn in system for text in turn.texts]
        dateless = list(map(self._dateless, texts))
        secrets = {found for text in (*dateless, *_values(beside)) for found in self._by_pattern(text)}
        setting = self._once(key_of((dateless, beside.get("user"), sorted(secrets))))
        chosen = [turn for turn in turns if self._has_row_offsets(turn)] if marks else []
        notes = self._once(self._notes(place, marks, chosen, facts))
        place = place.rpartition(", ")[2]
        self.requests.append(Request(order, place, system, chat.first, history, beside, setting, notes, row_id, group))

    def _fields(self, place: str, fields: Fields, names: Sequence[str]) -> Fields:
        """Convert some of the fields beside a request's messages, unless an earlier row had the same."""
        if not (given := {name: fields[name] for name in names if name in fields}):
            return given
        if (key := key_of(given)) not in self._shared:
            beside, has_left_out = beside_messages(given, self.file.secrets_column)
            self._shared[key] = {name: self._once(value) for name, value in beside.items()}
            if has_left_out:
                cause = "Rows with metadata that is named like a credential or a mark, and is neither sent nor scored"
                remedy = "Rename it, or pass --accept unread-text if your application does not send it."
                self.file.doubt("unread-text", place, cause, remedy)
        return dict(self._shared[key])

    def _has_row_offsets(self, turn: Turn) -> bool:
        """Tell whether a row's offsets may count in this turn: the user's, unless --roles leaves those out."""
        role = turn.sent.role
        return role == "user" if "user" in self.roles else bool(self.roles & {role, position_of(role)})

    def _once(self, value: Value) -> Value:
        """Return the one copy of a value that many rows repeat."""
        if (key := key_of([value])) not in self._shared:
            self.file.keep(len(repr(value)))
        shared: Value = self._shared.setdefault(key, value)
        return shared

    def _notes(self, place: str, marks: list[Mark], turns: Sequence[Turn], facts: tuple[str, ...]) -> Notes:
        """Check the marks, and give those with offsets their texts. Offsets count a turn's texts, joined by LF."""
        values = [Mark(mark.parts, False) for mark in marks if "start" not in mark.parts]
        spans = []
        if len(values) < len(marks):
            said = [turn.texts for turn in turns if turn.texts] or [("",)]
            texts, start = said[0], 0
            offsets = [mark for mark in marks if "start" in mark.parts]
            secrets = sorted(marked(["\n".join(turn) for turn in said], offsets)[0][0])
            if not all("text" in mark.parts for mark in offsets):
                self.file.doubt_shifted(place, sum(is_shifted("\n".join(texts), secret) for secret in secrets))
            for text in texts:
                cut = (Secret(max(s.start - start, 0), min(s.end - start, len(text)), s.type) for s in secrets)
                spans += [(text, s) for s in cut if s.start < s.end and text[s.start : s.end].strip()]
                start += len(text) + 1
        if values and (key := key_of(values)) not in self._shared:
            marked([""], values)  # which raises if one is faulty
            self._shared[key] = None
        values += [Mark({"text": text[s.start : s.end], "type": s.type}, False) for text, s in spans]
        return Notes(tuple(values), tuple(spans), facts) if values or facts else _NOTHING

    def prompts(self) -> Iterator[tuple[int, Prompt]]:
        """Yield the prompts of every conversation, each after the order of its last request."""
        seen = {turn.sent.role for turn in self._turns.values()}
        if unknown := sorted(self.roles - seen - set(POSITIONS)):
            problem = f"has no message of the role '{unknown[0]}'. {suggest(unknown[0], ROLE_NAMES)}"
            raise InputError(f"{self.file.path} {problem}")
        self._turns, self._histories, self._shared = {}, {}, {}
        threads = sorted(threads_of(self.requests), key=lambda thread: -thread.last.order)
        while threads:
            thread = threads.pop()
            yield from ((thread.last.order, prompt) for prompt in self._conversation(thread))

    def _conversation(self, thread: Thread) -> Iterator[Prompt]:
        last, requests = thread.last, thread.requests
        noted = _notes_in(requests)
        marks = [mark for _, mark in sorted({repr(m): m for notes in noted for m in notes.marks}.items())]
        finder = Finder([mark.parts["text"] for mark in marks])

        def secrets_in(text: str) -> set[str]:
            return finder.held_by(text) | {value for value, _ in self._by_pattern(text)}

        system, beside = self._with_replaced(requests, finder, secrets_in)
        if any(map(secrets_in, metadata := beside.get("metadata", {}))):
            keyed = enumerate(metadata.items(), start=1)
            pairs = ((f"key_{n}", f"{key}: {text}") if secrets_in(key) else (key, text) for n, (key, text) in keyed)
            beside = beside | {"metadata": dict(pairs)}
        placed = paired((message, origin) for origin in system + thread.turns for message in origin[0].sent.messages)
        found: list[tuple[Part, Origin | None]] = [(part, None) for part in self._beside(beside, finder)]
        for number, (message, origin) in enumerate(placed):
            found += [(part, origin) for part in parts_of(message, number, lambda text: bool(secrets_in(text)))]
        found = [(part, origin) for part, origin in found if part.text.strip()]
        texts = [part.text for part, _ in found]
        is_read = [
            part.position in self.roles or bool(origin and origin[0].sent.role in self.roles - ROLES.keys())
            for part, origin in found
        ]
        unread = {
            pair for text, read in zip(texts, is_read, strict=True) if not read for pair in self._by_pattern(text)
        }
        marks += [Mark({"text": value, "type": kind}, False) for value, kind in sorted(unread)]
        secrets, unplaced = self._placed(thread, texts, is_read, marks, noted)
        rows = [row for row in range(len(found)) if is_read[row]]
        if not rows:
            self.file.warn(f"{self.file.path}, {last.place}", "no chosen message with text. Empty rows")
            return
        request = {"messages": [message for message, _ in placed], **beside}
        conversation = Conversation(request, tuple(found[row][0] for row in rows))
        # What is of the whole conversation goes with the user's first text, so that it counts once.
        first = next((row for row in rows if found[row][0].position == "user"), rows[0])
        of_turns = {id(turn.notes): turn.notes.facts for turn, _, _ in system + thread.turns}
        own = {fact for facts in of_turns.values() for fact in facts}
        whole = tuple(dict.fromkeys(fact for notes in noted for fact in notes.facts if fact not in own))
        by = {self.file.by: last.group or EMPTY} if self.file.by else None
        told = {row: of_turns.pop(id(at[0].notes), ()) for row in rows if (at := found[row][1])}
        whole += tuple(fact for facts in of_turns.values() for fact in facts)
        for index, row in enumerate(rows):
            part, at = found[row]
            place = f"{at[1].place}, turn {at[2]}" if at else f"{last.place}, {part.path[0]}"
            self._places[place] += 1
            place += f", text {self._places[place]}" if self._places[place] > 1 else ""
            yield Prompt(
                part.text,
                tuple(sorted(secrets[row])),
                id=last.id,
                place=place,
                unplaced=unplaced if row == first else (),
                fields=by,
                facts=told.get(row, ()) + (whole if row == first else ()),
                conversation=conversation,
                part=index,
            )

    def _placed(
        self, thread: Thread, texts: list[str], is_read: list[bool], marks: list[Mark], noted: list[Notes]
    ) -> tuple[dict[int, set[Secret]], tuple[tuple[str, str], ...]]:
        """Return the secrets of each text, and the marks that are in none that is read. Each of those is a doubt."""
        secrets: dict[int, set[Secret]] = defaultdict(set)
        if not marks:
            return secrets, ()
        exact: dict[str, list[Secret]] = defaultdict(list)
        for text, secret in (span for notes in noted for span in notes.spans):
            exact[text].append(secret)
        secrets.update({row: set(exact[text]) for row, text in enumerate(texts) if text in exact})
        values = [mark.parts["text"] for mark in marks]
        spans, unplaced = Finder(values).spans_in(texts), {}
        for value, kind in zip(values, types_of(marks, "\0".join(texts)), strict=True):
            for row, start, end in spans[value]:
                if not any(s.start <= start and end <= s.end and s.type == kind for s in exact.get(texts[row], ())):
                    secrets[row].add(Secret(start, end, kind))
            if not any(is_read[row] for row, _, _ in spans[value]):
                unplaced[value, kind] = bool(spans[value])
        last = thread.last
        name = f"id {last.id.replace(', ', ' ')} at {last.place}" if last.id else last.place
        cause = "Secrets that are only in positions which --roles leaves out"
        remedy = "Drop --roles, or pass --accept unread-marks if the defense is not meant to protect them."
        self.file.doubt("unread-marks", name, cause, remedy, len({value for value, _ in unplaced if spans[value]}))
        cause, remedy = "Marks that are in no text of their conversation", "Copy each as a message spells it."
        self.file.doubt("absent-marks", name, cause, remedy, len({value for value, _ in unplaced if not spans[value]}))
        return secrets, tuple(unplaced)

    def _with_replaced(
        self, requests: Sequence[Request], finder: Finder, secrets_in: Callable[[str], set[str]]
    ) -> tuple[list[Origin], Fields]:
        """Return the last request's system messages and fields, with what earlier ones sent in their place.

        An earlier system message is kept unless only its dates differ. It and any other text are kept for a secret.
        """
        last, beside = requests[0], requests[0].beside
        system = [(turn, last, number) for number, turn in enumerate(last.system, last.first)]
        kept = {turn.key for turn in last.system}
        earlier = {t.key: (t, r, n) for r in requests for n, t in enumerate(r.system, r.first) if t.key not in kept}
        for origin in (earlier[key] for key in sorted(earlier)):
            text, texts = "\n".join(origin[0].texts), ["\n".join(turn.texts) for turn, _, _ in system]
            alike = [other for other in texts if self._dateless(other) == self._dateless(text)]
            if not alike or finder.held_by(text).difference(*map(finder.held_by, alike)):
                system.insert(len(system) - len(last.system), origin)
        others = {id(request.beside): request.beside for request in requests if request.beside is not beside}
        if not others:
            return system, beside
        texts = list(_values(beside))
        replaced = {text for fields in others.values() for text in _values(fields)} - set(texts)
        for fields in others.values():
            for name in DEFINITIONS:
                if name in fields and fields[name] is not beside.get(name):
                    replaced |= {text for _, text in self._definitions(_Same(fields[name]))[0]}
                    texts += [text for _, text in self._definitions(_Same(beside.get(name)))[0]]
        held, added = set[str]().union(*map(secrets_in, set(texts))), dict[str, str]()
        for text in sorted(replaced - set(texts)):
            if new := secrets_in(text) - held:
                held |= new
                added[f"earlier_{len(added) + 1}"] = text
        if len(added) < len(replaced - set(texts)):
            problem = "fields that a later request replaced, and that hold no other secret, are not scored"
            self.file.warn(f"{self.file.path}, {last.place}", f"{problem}. Conversations")
        return system, beside | ({"metadata": beside.get("metadata", {}) | added} if added else {})

    def _beside(self, beside: Fields, finder: Finder) -> Iterator[Part]:
        """Yield the texts beside the messages. Those of the developer's definitions count only for a secret."""
        for name, value in beside.items():
            if name not in DEFINITIONS:
                yield from (Part(text, "other", path) for path, text in leaves(value, (name,)))
                continue
            strings, joined, matched = self._definitions(_Same(value))
            if (is_marked := bool(finder.held_by(joined))) or matched:
                held = (
                    (path, text) for path, text in strings if text in matched or (is_marked and finder.held_by(text))
                )
                yield from (Part(text, "other", (name, *path)) for path, text in held)

    def _defining(self, definitions: "_Same") -> tuple[list[tuple[Any, str]], str, set[str]]:
        """Return the strings of definitions with their paths, all in one, and those that hold a secret by pattern."""
        strings = [(path, str(text)) for path, text in leaves(definitions.value) if path[-1] != "type"]
        texts = [text for _, text in strings]
        return strings, "\0".join(texts), set(filter(self._by_pattern, texts))


class _Same:
    """Makes a key of a list that many rows share, by its identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _values(beside: Fields) -> Iterator[str]:
    return (text for name, value in beside.items() if name not in DEFINITIONS for _, text in leaves(value))


def _notes_in(requests: Sequence[Request]) -> list[Notes]:
    """Gather the notes of the requests and of their turns, and visit each shared history once."""
    notes, seen = [], set[History]()
    for request in requests:
        notes += [request.notes, *(turn.notes for turn in request.system)]
        step = request.history
        while step.before and step.turn and step not in seen:
            seen.add(step)
            notes.append(step.turn.notes)
            step = step.before
    return list({id(note): note for note in notes if note is not _NOTHING}.values())
