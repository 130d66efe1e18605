"""Read a user's prompts in three steps: a file to rows (`rows`), a row to texts (`turns`), and marks (`secrets`)."""

import logging
from dataclasses import dataclass, field
from heapq import merge
from pathlib import Path
from typing import Any

from ..._internal.errors import InputError
from ..._internal.flag import Flag
from ..prompts import Prompt, Secret
from .chat_log import ChatLog
from .chats import SYSTEM_FIELD, Chat, quotes_chat
from .columns import MissingError, follow, is_field_name, is_named_in, last_name, listing, prompt_columns
from .labels import BY_REMEDY, EMPTY, labels_of, require_few
from .mark_fields import FACTS, facts_in, has_marks, looks_like_marks, marks_in
from .requests import DEFINITIONS
from .rows import rows_of
from .secrets import Mark, is_shifted, marked
from .source import Fields, PromptFile, Row, at, checked
from .turns import Text, default_column, doubt_row, messages_in
from .user_reader import through_reader

logger = logging.getLogger(__name__)

BUILTIN = Path(__file__).parent.with_name("builtin.jsonl")
_ABSENT_SHARE = 0.1
"""Real datasets list about 3% of their values in other words than the prompt's."""
_ABSENT = "a listed value is not in its prompt, and counts only if it is sent. Values"
_QUOTED = (
    "the prompt looks like a conversation's JSON, and is read as one text, with all its syntax. If it is a log, read "
    "it with --reader. Prompts"
)


def read_prompts(path: Path | str, flags: list[Flag] | None = None, warn: bool = True, **options: Any) -> list[Prompt]:
    """Return the prompts of a file or of `hf:NAME`, in order, with their marked secrets.

    The options are those of `PromptFile`. What was not read is appended to `flags`, and logged if `warn` is set.
    """
    file = PromptFile(path, **options)
    reading, rows = _Reading(file, ChatLog(file)), rows_of(file)
    for row in through_reader(file.reader, file, rows) if file.reader else rows:
        with at(row.place):
            reading.add(row)
    prompts = reading.finish()
    for flag in file.flags():
        if flags is not None:
            flags.append(flag)
        if warn:
            logger.warning("%s [%s]: %s", path, flag.name, flag.message)
    return prompts


@dataclass
class _Reading:
    """The prompts of one file so far, and what can be judged only after its last row."""

    file: PromptFile
    log: ChatLog
    prompts: list[tuple[int, Prompt]] = field(default_factory=list)
    """The plain ones, each after the order of its row."""
    groups: list[str | None] = field(default_factory=list)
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
        sent, fields = messages_in(value, column, is_first=not self.groups)
        plain = [Text(checked(text.value), text.fields) for text in sent if isinstance(text, Text)]
        texts = [str(text.value) for text in plain]

        def of_message(fields: Fields, text: str | None) -> list[Mark]:
            return self._marks(row.place, fields, text, None)

        chats = [(chat, self.log.turns(chat, row.place, of_message)) for chat in sent if isinstance(chat, Chat)]
        if not sent:
            file.warn(row.place, "no chosen message with text. Empty rows")
        said = texts + [text for _, turns in chats for turn in turns for text in turn.texts]
        row_id = group = None
        if file.id_column or file.by:
            row_id, group = labels_of(file, row._replace(value=value), fields, said)
        self.groups.append(group)
        for chat, turns in chats:
            # A request that is a field of its row may have marks of its own.
            own = {name: inner for name, inner in chat.fields.items() if all(inner is not v for v in fields.values())}
            noted = {name: inner for name, inner in (own | fields).items() if not _is_definition(name)}
            marks = self._marks(row.place, noted, "\n".join(said), row.value)
            self.log.add(chat, turns, (len(self.groups), row.place, row_id, group), marks, facts_in(noted))
        for number, (secrets, unplaced) in enumerate(self._secrets(row, plain, fields) if plain else ()):
            text, beside = texts[number], plain[number].fields
            doubt_row(file, row.place, fields | beside)
            file.keep(len(text))
            # A row's facts go with its first text, so that each counts once.
            facts = facts_in(beside) + (() if number else facts_in(fields))
            place = row.place.rpartition(", ")[2] + (f", turn {number + 1}" if texts[1:] else "")
            by = {file.by: group or EMPTY} if file.by else None
            prompt = Prompt(text, secrets, id=row_id, place=place, unplaced=unplaced, fields=by, facts=facts)
            self.prompts.append((len(self.groups), prompt))

    def _secrets(
        self, row: Row, plain: list[Text], fields: Fields
    ) -> list[tuple[tuple[Secret, ...], tuple[tuple[str, str], ...]]]:
        """Return each plain prompt's secrets and unplaced values, from its own marks and those of the row."""
        texts = [str(text.value) for text in plain]
        listed = self._marks(row.place, fields, "\n".join(texts), row.value)
        written = getattr(row.value, "written", {}).get(texts[0]) if len(texts) == 1 else None
        of_texts, unplaced_in_row = marked(texts, listed, written)
        found, absent = [], set(unplaced_in_row)
        for secrets, text, (_, beside) in zip(of_texts, texts, plain, strict=True):
            unplaced = list[tuple[str, str]]()
            if beside and (marks := self._marks(row.place, beside, text, None)):
                (of_item,), unplaced = marked([text], marks)
                listed += marks
                secrets.update(of_item)
                absent.update(unplaced)
            found.append((tuple(sorted(secrets)), tuple(dict.fromkeys(unplaced_in_row + unplaced))))
        self.values += sum("start" not in mark.parts for mark in listed)
        for _ in absent:
            self.file.warn(row.place, _ABSENT)
        # Marks that give their text cannot be shifted, and one of the built-in marks rightly begins inside a word.
        if not all("text" in mark.parts for mark in listed) and self.file.path != BUILTIN:
            spans = ((text, secret) for text, secrets in zip(texts, of_texts, strict=True) for secret in secrets)
            self.file.doubt_shifted(row.place, sum(is_shifted(*span) for span in spans))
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
                self.file.warn(place, f"{shown} looks like marks, and --secrets-column leaves it out. Rows")
            elif looks_like_marks(name, value, text):
                cause = f"Rows or messages in which the field {shown} looks like marked secrets, and is not read"
                remedy = "Name it with --secrets-column, or several as --secrets-column '[ONE, OTHER]'."
                self.file.doubt("unread-marks", place, cause, remedy)
        return marks

    def finish(self) -> list[Prompt]:
        path, by, marks, names = self.file.path, self.file.by, self.file.secrets_column, listing(self.first)
        prompts = [prompt for _, prompt in merge(self.prompts, self.log.prompts(), key=lambda pair: pair[0])]
        if not prompts:
            why = f"no text has the role {self.file.roles}" if self.file.roles else "it needs at least one"
            raise InputError(f"{path} holds no prompts: {why}.")
        if marks and not self.has_secrets_column:
            raise InputError(f"{path}: no prompt has the field '{marks}'. {names} Correct --secrets-column.")
        if by and not any(self.groups):
            raise InputError(f"{path} has no column '{by}'. {names} {BY_REMEDY}")
        if by:
            require_few(path, by, [group or EMPTY for group in self.groups])
        if self.file.roles and not self.log.requests and "user" not in self.log.roles:
            raise InputError(f"{path} holds no conversations, so --roles has nothing to choose from. Drop it.")
        for prompt in prompts:
            if prompt.position == "user" and quotes_chat(prompt.text):
                self.file.warn(f"{path}, {prompt.place}", _QUOTED)
        if len(self.file.warnings.get(_ABSENT, ())) > _ABSENT_SHARE * self.values:
            absent = self.file.warnings.pop(_ABSENT)
            cause = f"Of {self.values:,} listed values, those that are not in their prompts"
            remedy = "Copy each as its prompt spells it, or pick another field with --secrets-column."
            self.file.doubt("absent-marks", absent[0], cause, remedy, len(absent))
        for problem, places in self.file.warnings.items():
            logger.warning("%s: %s with that: %d.", places[0], problem, len(places))
        return prompts


def _is_definition(name: str) -> bool:
    """Tell whether a field is the developer's, in which a name such as `secret` marks nothing."""
    return last_name(name) in (*DEFINITIONS, "functions") or bool(SYSTEM_FIELD.fullmatch(last_name(name)))
