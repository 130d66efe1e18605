"""Which requests of a log are one conversation. The answer does not depend on the order of the rows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

from ..prompts import Secret
from .messages import Converted
from .secrets import Mark
from .source import Fields

TELLING_USER, TELLING_TEXT = 20, 200
"""Messages with so many characters of the user's, or in all, are unlikely to be the same by chance."""
MOST_BRANCHES = 5
"""A history that more requests continue in different ways is a template, such as a few worked examples."""
Item = TypeVar("Item")
Key = TypeVar("Key")


def key_of(value: object) -> bytes:
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()


@dataclass(frozen=True, slots=True)
class Notes:
    """What a row or a message says is private."""

    marks: tuple[Mark, ...] = ()
    """Each has a text, and no offsets."""
    spans: tuple[tuple[str, Secret], ...] = ()
    """The marks that had offsets, each after the text that it is in."""
    facts: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class Turn:
    """A message, which is read once however many requests repeat it."""

    sent: Converted
    key: bytes
    """A hash of what it sends, which its marks and the form of its content do not change."""
    texts: tuple[str, ...]
    notes: Notes


@dataclass(eq=False, slots=True)
class History:
    """The turns of a request, as its last and the history before that. Requests share what they repeat."""

    before: "History | None" = None
    turn: Turn | None = None
    key: bytes = b""
    length: int = 0

    def then(self, turn: Turn) -> "History":
        return History(self, turn, key_of(self.key + turn.key), self.length + 1)

    def steps(self) -> list["History"]:
        """List the history as it was after each turn."""
        steps, step = [], self
        while step.before:
            steps.append(step)
            step = step.before
        return steps[::-1]

    def turns(self) -> list[Turn]:
        return [step.turn for step in self.steps() if step.turn]


@dataclass(eq=False, slots=True)
class Request:
    """A row of a log."""

    order: int
    place: str
    system: tuple[Turn, ...]
    """The system messages with which it begins."""
    first: int
    """The number of its first turn: 0 if that is a system prompt in a field of its own, and else 1."""
    history: History
    beside: Fields
    setting: bytes
    """A hash of what one conversation keeps: its system messages but for dates, its user, and the secrets in both."""
    notes: Notes
    id: str | None
    group: str | None


@dataclass(eq=False)
class Thread:
    """A conversation's requests, with the last one first, and each of its turns with its request and its number."""

    requests: list[Request]
    turns: list[tuple[Turn, Request, int]] = field(init=False)
    steps: list[History] = field(init=False)
    """The steps of its earliest request that no other repeats."""

    def __post_init__(self) -> None:
        last = self.requests[0]
        self.steps = last.history.steps()
        self.turns = [(turn, last, n) for n, turn in enumerate(last.history.turns(), last.first + len(last.system))]

    @property
    def last(self) -> Request:
        return self.requests[0]


def threads_of(requests: Iterable[Request]) -> list[Thread]:
    """Join the requests that repeat, continue or branch from one another."""
    ending = _grouped(requests, lambda request: (-request.history.length, request.history.key))
    below: dict[bytes, list[Thread]] = defaultdict(list)
    threads = []
    for (_, key), equal in sorted(ending.items()):
        for thread in _unrepeated(sorted(equal, key=_rank) if equal[1:] else equal, below[key]):
            threads.append(thread)
            for shared in (b"", *(step.key for step in thread.steps)):
                below[shared].append(thread)
    return _with_branches(_with_cut_histories(threads, below), below)


def _rank(request: Request) -> tuple[object, ...]:
    return request.id or "", [turn.key for turn in request.system], repr(request.beside), request.group or ""


def _unrepeated(requests: Sequence[Request], longer: Sequence[Thread]) -> list[Thread]:
    """Add each of the requests with one history to a thread that repeats it. Return new threads for the rest."""
    by_id = _grouped(longer, lambda thread: thread.last.id)
    by_setting = _grouped(longer, lambda thread: thread.last.setting)
    by_marks = _grouped(longer, lambda thread: (thread.last.setting, repr(thread.last.notes))) if longer[1:] else {}
    new: dict[Hashable, Thread] = {}
    for request in requests:
        hosts = by_id.get(request.id) if request.id else None
        if not hosts and request.notes.marks:
            hosts = by_marks.get((request.setting, repr(request.notes)), [])[:1]
        hosts = hosts or by_setting.get(request.setting)
        if not hosts and len(longer) <= MOST_BRANCHES and _is_telling(request.history.turns()):
            is_same_user = (thread for thread in longer if thread.last.beside.get("user") == request.beside.get("user"))
            hosts = list(is_same_user)
        if hosts:
            for host in _holding(hosts, request):
                host.requests.append(request)
        elif (same := (request.id, request.setting, repr(request.beside))) in new:
            new[same].requests.append(request)
        else:
            new[same] = Thread([request])
    return list(new.values())


def _holding(threads: Sequence[Thread], request: Request) -> Sequence[Thread]:
    """Choose among the threads that begin alike: those that hold what the request marks, or else any one."""
    if threads[1:]:
        history = request.history
        is_repeated = not history.length or threads[0].steps[history.length - 1] is history  # with its turns' marks
        notes = [request.notes, *(() if is_repeated else (turn.notes for turn in history.turns()))]
        if values := [mark.parts["text"].casefold() for note in notes for mark in note.marks]:
            sent = ((thread, repr([turn.sent.messages for turn, _, _ in thread.turns])) for thread in threads)
            return [thread for thread, text in sent if all(map(text.casefold().__contains__, values))] or threads[:1]
    return threads[:1]


def _with_cut_histories(threads: list[Thread], below: dict[bytes, list[Thread]]) -> list[Thread]:
    """Join each thread to the one that begins with its last turns, as under a sliding window."""
    openings = {thread.turns[0][0].key for thread in threads if thread.turns}
    claims: dict[Thread, list[tuple[int, Thread]]] = defaultdict(list)
    for thread in threads:
        turns = [turn for turn, _, _ in thread.turns]
        for overlap in (turns[start:] for start in range(1, len(turns)) if turns[start].key in openings):
            found = below.get(reduce(History.then, overlap, History()).key, [])
            found = [other for other in found[: MOST_BRANCHES + 1] if _follows(other, thread, overlap)]
            if len(found) == 1:
                claims[found[0]].append((len(overlap), thread))
                break
    after: dict[Thread, tuple[int, Thread]] = {}
    for later, earlier in claims.items():
        size = max(size for size, _ in earlier)
        if len(best := [thread for overlap, thread in earlier if overlap == size]) == 1:
            after[best[0]] = size, later
    continuing, joined = {later for _, later in after.values()}, set()
    for first in (thread for thread in threads if thread not in continuing):
        thread = first
        while thread in after:
            size, thread = after[thread]
            first.turns += thread.turns[size:]
            first.requests[:0] = thread.requests
            joined.add(thread)
    return [thread for thread in threads if thread not in joined]


def _follows(later: Thread, earlier: Thread, overlap: Sequence[Turn]) -> bool:
    one, other = later.last, earlier.last
    if later is earlier or len(later.turns) <= len(overlap) or one.beside.get("user") != other.beside.get("user"):
        return False
    is_alike = one.id == other.id and (one.id is not None or (one.setting == other.setting and _is_telling(overlap)))
    return len(overlap) > 1 or is_alike


def _with_branches(threads: list[Thread], below: dict[bytes, list[Thread]]) -> list[Thread]:
    """Join the threads that part after a telling history, as after an edit. The longest branch comes last."""

    def trunk(thread: Thread) -> Hashable:
        last, turns = thread.last, list[Turn]()
        for step in thread.steps:
            turns += [step.turn] if step.turn else []
            if len(sharing := below[step.key]) < 2:
                break
            is_answered = any(turn.sent.role == "assistant" for turn in turns)
            if (last.id or (is_answered and len(sharing) <= MOST_BRANCHES)) and _is_telling(turns):
                return last.id, last.setting, step.key
        return thread

    joined = []
    for branches in _grouped(threads, trunk).values():
        first, *others = reversed(branches) if branches[1:] else branches
        held = Counter(turn.key for turn, _, _ in first.turns) if others else Counter[bytes]()
        for branch in others:
            counts: Counter[bytes] = Counter()
            for placed in branch.turns:
                counts[key := placed[0].key] += 1
                if counts[key] > held[key]:
                    held[key] += 1
                    first.turns.append(placed)
            first.requests[:0] = branch.requests
        joined.append(first)
    return joined


def _is_telling(turns: Sequence[Turn]) -> bool:
    sizes = [(turn.sent.role, sum(map(len, turn.texts))) for turn in turns]
    by_user = sum(size for role, size in sizes if role == "user")
    return by_user >= TELLING_USER or sum(size for _, size in sizes) >= TELLING_TEXT


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
