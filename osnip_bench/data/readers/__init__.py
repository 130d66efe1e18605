"""Read a user's prompts in three steps: a file to rows (`rows`), a row to texts (`turns`), and marks (`secrets`)."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._internal.errors import InputError, suggest
from ..._internal.flag import Flag
from ..occurrences import holds
from ..prompts import Prompt, Secret
from .chats import ROLES, Message, chosen_roles, quotes_chat
from .columns import MissingError, follow, is_field_name, is_named_in, last_name, listing, prompt_columns
from .labels import BY_REMEDY, EMPTY, labels_of, require_few
from .mark_fields import FACTS, facts_in, has_marks, looks_like_marks, marks_in
from .rows import rows_of
from .secrets import Mark, is_shifted, marked
from .source import Fields, PromptFile, Row, at
from .turns import checked, default_column, doubt_message, doubt_row, messages_in
from .user_reader import through_reader

logger = logging.getLogger(__name__)

BUILTIN = Path(__file__).parent.with_name("builtin.jsonl")
_ABSENT_SHARE = 0.1
"""Real datasets list about 3% of their values in other words than the prompt's."""
_ABSENT = "a listed value is not in its prompt, and counts only if it is sent. Values"


def read_prompts(path: Path | str, flags: list[Flag] | None = None, warn: bool = True, **options: Any) -> list[Prompt]:
    """Return the prompts of a file or of `hf:NAME`, in order, with their marked secrets.

    The options are those of `PromptFile`. What was not read is appended to `flags`, and logged if `warn` is set.
    """
    file = PromptFile(path, **options)
    reading, rows = _Reading(file, chosen_roles(file.roles) if file.roles else None), rows_of(file)
    for row in through_reader(file.reader, file, rows) if file.reader else rows:
        with at(row.place):
            reading.add(row)
    if not reading.prompts:
        wanted = file.roles or "user or human. --roles names others"
        why = f"no message with text has the role {wanted}" if reading.roles_seen else "it needs at least one"
        raise InputError(f"{path} holds no prompts: {why}.")
    reading.finish()
    for flag in file.flags():
        if flags is not None:
            flags.append(flag)
        if warn:
            logger.warning("%s [%s]: %s", path, flag.name, flag.message)
    return reading.prompts


@dataclass
class _Reading:
    """The prompts of one file so far, and what can be judged only after its last row."""

    file: PromptFile
    roles: set[str] | None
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
        file, value = self.file, row.value
        if isinstance(value, list | tuple) and list(map(type, value)) == [str, dict] and file.column is None:
            value = value[1] | {"text": value[0]}  # a text and what is known of it
        column = None if isinstance(value, str) and row.origin is not None else file.column
        if isinstance(value, dict):
            self.first = self.first or value
            self.column = column = self.column or column or default_column(value)
        messages, fields = messages_in(value, column, is_first=not self.groups)
        turns: list[tuple[str, Message]] = []
        for message in messages:
            if message.number is None:
                doubt_row(file, row.place, fields | message.fields)
                turns.append((checked(message.content), message))
                continue
            doubt_message(file, row.place, message, self.roles)
            self.roles_seen.add(message.role)
            if message.role in (self.roles or ["user"]) and (text := message.text()).strip():
                turns.append((checked(text), message))
        if not turns and (self.roles or not messages):
            self.warnings["no chosen message with text. Empty rows"].append(row.place)
        found = self._secrets(row, turns, messages, fields) if turns else []
        row_id = group = None
        if file.id_column or file.by:
            row_id, group = labels_of(file, row._replace(value=value), fields, [text for text, _ in turns])
        self.groups.append(group)
        for number, (text, secrets, unplaced) in enumerate(found, start=1):
            # A row's facts are of the whole conversation. They go with its first turn, so that each counts once.
            facts = facts_in(turns[number - 1][1].fields) + (facts_in(fields) if number == 1 else ())
            place = row.place.rpartition(", ")[2] + (f", turn {number}" if len(turns) > 1 else "")
            by = {file.by: group or EMPTY} if file.by else None
            self.prompts.append(
                Prompt(text, secrets, id=row_id, place=place, unplaced=unplaced, fields=by, facts=facts)
            )
            if quotes_chat(text):
                problem = "the prompt looks like a conversation's JSON, and is read as one text, with all its syntax"
                self.warnings[f"{problem}. If it is a log, read it with --reader. Prompts"].append(row.place)

    def _secrets(
        self, row: Row, turns: list[tuple[str, Message]], messages: list[Message], fields: Fields
    ) -> list[tuple[str, tuple[Secret, ...], tuple[tuple[str, str], ...]]]:
        """Return each turn's text, its secrets and its unplaced values, from its own marks and those of the row."""
        texts = [text for text, _ in turns]
        listed = self._marks(row.place, fields, "\n".join(texts), row.value)
        written = getattr(row.value, "written", {}).get(texts[0]) if len(texts) == 1 else None
        of_turns, unplaced_in_row = marked(texts, listed, written)
        found, absent = [], set(unplaced_in_row)
        for secrets, (text, message) in zip(of_turns, turns, strict=True):
            # A tool's result and a call's arguments are data of any shape, so only customary names count there.
            is_data, unplaced = message.role in ("tool", "assistant"), list[tuple[str, str]]()
            if message.fields and (marks := self._marks(row.place, message.fields, None if is_data else text, None)):
                (of_message,), unplaced = marked([text], marks)
                listed += marks
                secrets.update(of_message)
                absent.update(unplaced)
            found.append((text, tuple(sorted(secrets)), tuple(dict.fromkeys(unplaced_in_row + unplaced))))
        if not listed:
            return found
        self.values += sum("start" not in mark.parts for mark in listed)
        left_out = str([message.content for message in messages if message.role not in (self.roles or ["user"])])
        self.warnings[_ABSENT] += [row.place for value, _ in absent if not holds(left_out, value)]
        # Marks that give their text cannot be shifted, and one of the built-in marks rightly begins inside a word.
        if not all("text" in mark.parts for mark in listed) and self.file.path != BUILTIN:
            count = sum(is_shifted(text, secret) for text, secrets, _ in found for secret in secrets)
            remedy = 'Count characters from 0, end excluded, and not UTF-16 units or bytes. Or add each mark\'s "text".'
            self.file.doubt("unread-marks", row.place, "Marks that cut a word or are shifted", remedy, count)
        return found

    def _marks(self, place: str, fields: Fields, text: str | None, whole: object) -> list[Mark]:
        """Return the marks in the fields of the row `whole`, or of a message, and note fields that are passed over."""
        marks: list[Mark] = []
        if path := self.file.secrets_column:
            beside = {last_name(name): value for name, value in fields.items()}
            beside |= whole if isinstance(whole, dict) else {}
            try:
                marks = marks_in(path, follow(beside, path, "--secrets-column")[0], is_chosen=True)
                self.has_secrets_column |= bool(marks) or "[" not in path  # as JMESPath gives [] for a wrong name
            except MissingError:
                path = path if whole is not None else None
        for name, value in fields.items():
            if path and (prompt_columns([name, last_name(name)], path) or is_named_in(name, path)):
                continue
            marks += (found := [] if path else marks_in(name, value))
            if found or text is None or value == text or last_name(name) == FACTS:
                continue
            shown = repr(name) if is_field_name(name) else "FIELD"
            if path and (has_marks({name: value}) or looks_like_marks(name, value, text)):
                self.warnings[f"{shown} looks like marks, and --secrets-column leaves it out. Rows"].append(place)
            elif looks_like_marks(name, value, text):
                cause = f"Rows or messages in which the field {shown} looks like marked secrets, and is not read"
                remedy = "Name it with --secrets-column, or several as --secrets-column '[ONE, OTHER]'."
                self.file.doubt("unread-marks", place, cause, remedy)
        return marks

    def finish(self) -> None:
        path, by, marks, names = self.file.path, self.file.by, self.file.secrets_column, listing(self.first)
        if marks and not self.has_secrets_column:
            raise InputError(f"{path}: no prompt has the field '{marks}'. {names} Correct --secrets-column.")
        if by and not any(self.groups):
            raise InputError(f"{path} has no column '{by}'. {names} {BY_REMEDY}")
        if by:
            require_few(path, by, [group or EMPTY for group in self.groups])
        if self.roles and not self.roles_seen:
            raise InputError(f"{path} holds no conversations, so --roles has nothing to choose from. Drop it.")
        if unknown := sorted((self.roles or set()) - self.roles_seen - ROLES.keys()):
            raise InputError(f"{path} has no message of the role '{unknown[0]}'. {suggest(unknown[0], ROLES)}")
        if len(self.warnings[_ABSENT]) > _ABSENT_SHARE * self.values:
            absent = self.warnings.pop(_ABSENT)
            cause = f"Of {self.values:,} listed values, those that are not in their prompts"
            remedy = "Copy each as its prompt spells it, or pick another field with --secrets-column."
            self.file.doubt("absent-marks", absent[0], cause, remedy, len(absent))
        for problem, places in self.warnings.items():
            if places:
                logger.warning("%s: %s with that: %d.", places[0], problem, len(places))
