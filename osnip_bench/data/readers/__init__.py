"""Read a user's prompts in three steps: a file to rows (`rows`), a row to texts (`turns`), and marks (`secrets`)."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..._internal.errors import InputError, suggest
from ..._internal.flag import Flag
from ..prompts import Prompt
from .chats import ROLES, Message, chosen_roles, quotes_chat
from .columns import is_field_name, is_named_in, listing, prompt_columns
from .labels import BY_REMEDY, EMPTY, group_of, id_of, require_few
from .mark_fields import has_marks, last_name, looks_like_marks, marks_in
from .paths import Fields, MissingError, follow
from .rows import rows_of
from .secrets import Mark, holds, is_shifted, marked
from .source import PromptFile, Row, at
from .turns import checked, default_column, messages_in
from .unread import doubt_messages, doubt_row
from .user_reader import through_reader

logger = logging.getLogger(__name__)

BUILTIN = Path(__file__).parent.with_name("builtin.jsonl")
_ABSENT_SHARE = 0.1
"""Real datasets list about 3% of their values in other words than the prompt's."""
_ABSENT = "a listed value is not in its prompt, and counts only if it is sent. Values"


def read_prompts(
    path: Path | str,
    column: str | None = None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    delimiter: str | None = None,
    data_dir: Path | None = None,
    id_column: str | None = None,
    secrets_column: str | None = None,
    roles: str | None = None,
    reader: str | None = None,
    by: str | None = None,
    flags: list[Flag] | None = None,
) -> list[Prompt]:
    """Return the prompts of a file or of `hf:NAME`, in order, with their marked secrets.

    The options are the flags of docs/prompt-files.md. What was not read is appended to `flags`, or else logged.
    """
    file = PromptFile(path, column, encoding, sheet, delimiter)
    rows = rows_of(file, data_dir)
    reading = _Reading(file, chosen_roles(roles) if roles else None, secrets_column, id_column, by)
    for row in rows if reader is None else through_reader(reader, file, rows):
        with at(row.place):
            reading.add(row)
    if not reading.prompts:
        wanted = roles or "user or human. --roles names others"
        why = f"no message with text has the role {wanted}" if reading.roles_seen else "it needs at least one"
        raise InputError(f"{path} holds no prompts: {why}.")
    reading.finish()
    if flags is None:
        warn_of(path, file.doubts.flags())
    else:
        flags += file.doubts.flags()
    return reading.prompts


def warn_of(path: object, flags: Iterable[Flag]) -> None:
    for flag in flags:
        logger.warning("%s [%s]: %s", path, flag.name, flag.message)


@dataclass
class _Reading:
    """The prompts of one file so far, and what can be judged only after its last row."""

    file: PromptFile
    roles: set[str] | None
    secrets_column: str | None
    id_column: str | None
    by: str | None
    prompts: list[Prompt] = field(default_factory=list)
    roles_seen: set[str] = field(default_factory=set)
    groups: list[str | None] = field(default_factory=list)
    warnings: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    first: Fields = field(default_factory=dict)
    """The first object, which settles the column, so that prompts never mix fields."""
    column: str | None = None
    values: int = 0
    has_secrets_column: bool = False

    def add(self, row: Row) -> None:
        value, doubts = row.value, self.file.doubts
        if isinstance(value, list | tuple) and list(map(type, value)) == [str, dict] and self.file.column is None:
            value = value[1] | {"text": value[0]}  # a text and what is known of it
        column = None if isinstance(value, str) and row.origin is not None else self.file.column
        if isinstance(value, dict):
            self.first = self.first or value
            self.column = column = self.column or column or default_column(value)
        messages, fields = messages_in(value, column, is_first=not self.groups)
        if chat := [message for message in messages if message.number is not None]:
            doubt_messages(doubts, row.place, chat, self.roles)
            self.roles_seen.update(message.role for message in chat)
        for message in messages:
            if message.number is None:
                doubt_row(doubts, row.place, fields | message.fields, self.file.column is not None)
        if not (prompts := self._marked(row, messages, fields)) and (self.roles or not chat):
            self.warnings["no chosen message with text. Empty rows"].append(row.place)
        # An id or a group lies in the row, in what --reader made of it, or beside a nested prompt.
        named = {last_name(name): other for name, other in fields.items() if "." in name}
        for whole in (row.origin, value):
            named = type(whole)(named | whole) if isinstance(whole, dict) else named
        own_id = id_of(named, self.id_column, prompts) if self.id_column and prompts else None
        try:
            self.groups.append(self.by and group_of(named, self.by, self.secrets_column, prompts))
        except MissingError:
            self.groups.append(None)
        for number, prompt in enumerate(prompts, start=1):
            place = row.place.rpartition(", ")[2] + (f", turn {number}" if len(prompts) > 1 else "")
            group = {self.by: self.groups[-1] or EMPTY} if self.by else None
            self.prompts.append(replace(prompt, id=own_id, place=place, fields=group))
            if quotes_chat(prompt.text):
                problem = "the prompt looks like a conversation's JSON, and is read as one text, with all its syntax"
                self.warnings[f"{problem}. If it is a log, read it with --reader. Prompts"].append(row.place)

    def _marked(self, row: Row, messages: list[Message], fields: Fields) -> list[Prompt]:
        """Return the row's prompts, each with its own marks and those of the row."""
        roles = self.roles or {"user"}
        texts = [
            (checked(text), message)
            for message in messages
            if message.role in roles or message.number is None
            for text in [message.content if message.number is None else message.text()]
            if message.number is None or str(text).strip()
        ]
        if not texts:
            return []
        shared = self._marks(row.place, fields, "\n".join(text for text, _ in texts), row.value)
        written = getattr(row.value, "written", {}).get(texts[0][0]) if len(texts) == 1 else None
        left_out = str([message.content for message in messages if message.role not in roles])
        prompts, listed, absent = [], list(shared), set[tuple[str, str]]()
        for prompt, (text, message) in zip(marked([text for text, _ in texts], shared, written), texts, strict=True):
            # A tool's result and a call's arguments are data of any shape, so only customary names count there.
            is_data = message.role in ("tool", "assistant")
            listed += (marks := self._marks(row.place, message.fields, None if is_data else text, None))
            (alone,) = marked([text], marks)
            secrets = sorted({*prompt.secrets, *alone.secrets}, key=lambda s: (s.start, s.end, s.type))
            absent.update(unplaced := tuple(dict.fromkeys(prompt.unplaced + alone.unplaced)))
            prompts.append(Prompt(text, tuple(secrets), unplaced=unplaced))
        self.values += sum("start" not in mark.parts for mark in listed)
        self.warnings[_ABSENT] += [row.place for value, _ in absent if not holds(left_out, value)]
        # Marks that give their text cannot be shifted, and one of the built-in marks rightly begins inside a word.
        if self.file.path != BUILTIN and not all("text" in mark.parts for mark in listed):
            count = sum(is_shifted(prompt.text, secret) for prompt in prompts for secret in prompt.secrets)
            remedy = 'Count characters from 0, end excluded, and not UTF-16 units or bytes. Or add each mark\'s "text".'
            self.file.doubts.add("unread-marks", row.place, "Marks that cut a word or are shifted", remedy, count)
        return prompts

    def _marks(self, place: str, fields: Fields, text: str | None, whole: object) -> list[Mark]:
        """Return the marks in the fields of the row `whole`, or of a message, and note fields that are passed over."""
        marks: list[Mark] = []
        if path := self.secrets_column:
            beside = {last_name(name): value for name, value in fields.items()}
            try:
                marks = marks_in(
                    path,
                    follow(beside | whole if isinstance(whole, dict) else beside, path, "--secrets-column")[0],
                    True,
                )
                self.has_secrets_column |= bool(marks) or "[" not in path  # as JMESPath gives [] for a wrong name
            except MissingError:
                path = path if whole is not None else None
        for name, value in fields.items():
            if path and (prompt_columns([name, last_name(name)], path) or is_named_in(name, path)):
                continue
            marks += (found := [] if path else marks_in(name, value))
            if found or text is None or value == text:
                continue
            shown = repr(name) if is_field_name(name) else "FIELD"
            if path and (has_marks({name: value}) or looks_like_marks(name, value, text)):
                self.warnings[f"{shown} looks like marks, and --secrets-column leaves it out. Rows"].append(place)
            elif looks_like_marks(name, value, text):
                cause = f"Rows or messages in which the field {shown} looks like marked secrets, and is not read"
                remedy = "Name it with --secrets-column, or several as --secrets-column '[ONE, OTHER]'."
                self.file.doubts.add("unread-marks", place, cause, remedy)
        return marks

    def finish(self) -> None:
        path, names = self.file.path, listing(self.first)
        if self.secrets_column and not self.has_secrets_column:
            raise InputError(
                f"{path}: no prompt has the field '{self.secrets_column}'. {names} Correct --secrets-column."
            )
        if self.by and not any(self.groups):
            raise InputError(f"{path} has no column '{self.by}'. {names} {BY_REMEDY}")
        if self.by:
            require_few(path, self.by, [group or EMPTY for group in self.groups])
        if self.roles and not self.roles_seen:
            raise InputError(f"{path} holds no conversations, so --roles has nothing to choose from. Drop it.")
        if unknown := sorted((self.roles or set()) - self.roles_seen - ROLES.keys()):
            raise InputError(f"{path} has no message of the role '{unknown[0]}'. {suggest(unknown[0], ROLES)}")
        if len(self.warnings[_ABSENT]) > _ABSENT_SHARE * self.values:
            absent = self.warnings.pop(_ABSENT)
            cause = f"Of {self.values:,} listed values, those that are not in their prompts"
            remedy = "Copy each as its prompt spells it, or pick another field with --secrets-column."
            self.file.doubts.add("absent-marks", absent[0], cause, remedy, len(absent))
        for problem, places in self.warnings.items():
            if places:
                logger.warning("%s: %s with that: %d.", places[0], problem, len(places))
