"""Read a user's prompts. A format is a function in `READERS` that turns the file into raw prompts."""

import gzip
import io
import logging
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..._internal.errors import InputError, suggest
from ..._internal.flag import Flag
from ..._internal.storage import refuse_lfs_pointer
from .. import limits
from ..hub import is_hub_name, split_named
from ..prompts import Prompt, is_unicode
from .by_field import values_of
from .chats import ROLES, Message, chat_in, chosen_roles, messages_of, quotes_chat, spells_chat
from .mark_fields import with_marks
from .objects import read_json, read_json_lines, read_objects, read_parquet, read_text
from .secrets import doubt_cut_words, holds, listed, marked_secrets, parts_of, shared_marks, without_absent
from .source import PromptFile, RawPrompt, at
from .tables import read_csv, read_excel, read_tsv
from .unread import doubt_messages, doubt_row

logger = logging.getLogger(__name__)

Reader = Callable[[PromptFile], Iterable[RawPrompt]]
READERS: dict[str, Reader] = {
    ".txt": read_text,
    ".text": read_text,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_csv,
    ".tsv": read_tsv,
    ".tab": read_tsv,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".xlsx": read_excel,
    ".xlsm": read_excel,
}
_LAYOUTS: dict[Reader, limits.Layout] = {
    read_text: "lines",
    read_json: "json",
    read_json_lines: "json lines",
    read_csv: "table",
    read_tsv: "table",
}
_QUOTING = (
    "the prompt looks like a conversation's JSON, and is read as one text, with all its syntax and roles. If it is a "
    'log, write every row as {"messages": [{"role", "content"}]} in a .jsonl file, or lead to them with --column.'
)
BUILTIN = Path(__file__).parent.with_name("builtin.jsonl")
_ABSENT_SHARE = 0.1
"""Real datasets list about 3% of their values in other words than the prompt's."""
_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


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
    """The prompts of a file or of `hf:NAME`, in order, with their marked secrets. The suffix gives the format.

    `column` names the column or field that holds the text. `encoding` applies to a file with no byte-order mark.
    `roles` names those whose messages count in a conversation, with commas between.
    What was not read is appended to `flags`. Without that list, it is logged.
    """
    read, content = (None, b"") if is_hub_name(path) else _load(Path(path).expanduser())
    if sheet is not None and read is not read_excel:
        raise InputError(f"{path} is no workbook, and has no sheets. Drop --sheet.")
    if delimiter is not None and read not in (read_csv, read_tsv):
        raise InputError(f"{path} is not CSV or TSV, and has no delimiter. Drop --delimiter.")
    if encoding is not None and read in (None, read_excel, read_parquet):
        raise InputError(f"{path} is no text file, and states its own encoding. Drop --encoding.")
    file = PromptFile(path, content, column, encoding, sheet, delimiter, "line" if read else "row", id_column)
    rows = read(file) if read else _read_hub(file, data_dir)
    raws = list(with_marks(path, rows, secrets_column, file.doubts))
    if by is not None:
        values = values_of(path, raws, by, secrets_column)
        raws = [replace(raw, by={by: value}) for raw, value in zip(raws, values, strict=True)]
    if prompts := _prompts(file, raws, roles):
        if flags is None:
            warn_of(path, file.doubts.flags())
        else:
            flags += file.doubts.flags()
        return prompts
    wanted = roles or "user or human. --roles names others"
    why = f"no message with text has the role {wanted}" if raws else "it needs at least one"
    raise InputError(f"{path} holds no prompts: {why}.")


def warn_of(path: object, flags: Iterable[Flag]) -> None:
    for flag in flags:
        logger.warning("%s [%s]: %s", path, flag.name, flag.message)


def _load(path: Path) -> tuple[Reader, bytes]:
    suffix = (path.with_suffix("") if path.suffix.lower() == ".gz" else path).suffix.lower()
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --data one of the prompt files in it.")
        with path.open("rb") as stream:
            if suffix in _WORKBOOKS:
                raise InputError(f"{path}: a {suffix} workbook cannot be read. Save it as .xlsx or as CSV.")
            if suffix not in READERS:
                hint = "Put the format before .gz, as in .csv.gz. " * (path.suffix.lower() == ".gz")
                raise InputError(f"{path}: unknown suffix '{suffix}'. {hint}{suggest(suffix, READERS)}")
            limits.require_within(path, size=path.stat().st_size)
            content = _read(path, stream, _LAYOUTS.get(READERS[suffix], "binary"))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path given to --data.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path given to --data.") from None
    refuse_lfs_pointer(path, content)
    if content.startswith(b"PK\3\4") and READERS[suffix] is not read_excel:
        raise InputError(f"{path} is a workbook or a zip archive, not {suffix}. Rename it to .xlsx, or unpack it.")
    return READERS[suffix], content


def _read(path: Path, stream: io.BufferedReader, layout: limits.Layout) -> bytes:
    # By the bytes, as a browser may unpack a download and keep its name.
    unpacked = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
    content = io.BytesIO()
    content.writelines(limits.blocks_within(path, unpacked, layout, path.stat().st_size or limits.BYTES))
    return content.getvalue()


def _prompts(file: PromptFile, raws: list[RawPrompt], roles: str | None) -> list[Prompt]:
    # One user may well paste a conversation into a prompt. Only where most texts are such is the column a log.
    spelled = 2 * sum(spells_chat(raw.text) and not raw.literal for raw in raws) > len(raws)
    chosen, seen = chosen_roles(roles), set[str]()
    prompts: list[Prompt] = []
    silent, strange, quoting, absent = [], [], [], []
    values = 0
    for raw in raws:
        with at(raw.place):
            value, place, messages = raw.text, raw.place.rpartition(", ")[2], []
            if chat_in(value) or value == [] or (spelled and isinstance(value, str) and value.strip()):
                messages = messages_of(value, raw.system)
                turns = _turns([message for message in messages if message.role in chosen], raw)
                doubt_messages(file.doubts, raw.place, messages, chosen, is_default=roles is None)
                if not turns:
                    silent.append(raw.place)
                if any(message.role not in ROLES and message.role not in chosen for message in messages):
                    strange.append(raw.place)
                seen.update(message.role for message in messages)
            else:
                text = _checked(value)
                marks, unplaced = without_absent([text], raw.secrets) if raw.lenient else (raw.secrets, ())
                turns = [Prompt(text, marked_secrets(text, marks, written=raw.written), unplaced=unplaced)]
                doubt_row(file, raw)
            for number, turn in enumerate(turns, start=1):
                turn_place = f"{place}, turn {number}" if len(turns) > 1 else place
                own_id = None if file.id_column is None else _id(raw)
                prompts.append(replace(turn, id=own_id, place=turn_place, fields=raw.by))
            quoting += [raw.place for turn in turns if quotes_chat(turn.text)]
            sources = [raw.secrets, *(message.secrets for message in messages if message.role in chosen)]
            given = [mark for source in sources for mark in listed(source)]
            values += sum("start" not in parts_of(mark) for mark in given)
            left_out = str([message.content for message in messages if message.role not in chosen])
            absent += [raw.place for turn in turns[:1] for text, _ in turn.unplaced if not holds(left_out, text)]
            if file.path != BUILTIN:  # whose marks are checked, and one of which rightly begins inside a word
                doubt_cut_words(file.doubts, raw.place, turns, given)
    if roles is not None and raws:
        _require_roles(raws[0].place.rpartition(", ")[0], chosen, seen)
    problems = [(quoting, f"{_QUOTING} Prompts")]
    if roles is not None:  # without it, these are among the doubts
        problems.append((silent, "no chosen message with text. Conversations"))
        problems.append((strange, "a message of unknown role, left out unless --roles names it. Conversations"))
    if len(absent) > _ABSENT_SHARE * values:
        cause = f"Of {values:,} listed values, those that are not in their prompts"
        remedy = "Copy each as its prompt spells it, or pick another field with --secrets-column."
        file.doubts.add("absent-marks", absent[0], cause, remedy, len(absent))
    else:
        problems.append((absent, "a listed value is not in its prompt, and counts only if it is sent. Values"))
    for places, problem in problems:
        if places and prompts:
            logger.warning("%s: %s with that: %d.", places[0], problem, len(places))
    return prompts


def _require_roles(source: str, chosen: set[str], seen: set[str]) -> None:
    if not seen:
        raise InputError(f"{source} holds no conversations, so --roles has nothing to choose from. Drop it.")
    if unknown := sorted(chosen - seen - ROLES.keys()):
        raise InputError(f"{source} has no message of the role '{unknown[0]}' in --roles. {suggest(unknown[0], ROLES)}")


def _turns(messages: list[Message], raw: RawPrompt) -> list[Prompt]:
    turns = [(_checked(text), message.secrets) for message in messages if (text := message.text()).strip()]
    texts = [text for text, _ in turns]
    marks, unplaced = without_absent(texts, raw.secrets) if raw.lenient else (raw.secrets, ())
    return [
        Prompt(text, marked_secrets(text, own, shared), unplaced=unplaced)
        for (text, own), shared in zip(turns, shared_marks(texts, marks), strict=True)
    ]


def _id(raw: RawPrompt) -> str:
    value = raw.id
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float):  # as pandas writes a column of whole numbers that has a gap
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    if value is None or not (text := str(value).strip()):
        raise InputError("the id is empty. Fill it in, or pick another field with --id-column.")
    if isinstance(value, bool | list | dict) or not is_unicode(text):
        raise InputError("the id is neither a number nor valid text. Pick another field with --id-column.")
    if raw.id == raw.text:
        raise InputError("the id is the prompt itself, which the records would then hold. Pick another --id-column.")
    if len(text) > limits.ID_CHARACTERS:
        raise InputError(f"the id has {len(text):,} characters, over the limit of {limits.ID_CHARACTERS}. Shorten it.")
    return text


def _checked(text: object) -> str:
    if isinstance(text, bytes):  # as older programs write Parquet's strings
        try:
            text = text.decode()
        except UnicodeDecodeError:
            raise InputError("the prompt is bytes that are not UTF-8. Pick another field with --column.") from None
    if text is None or (isinstance(text, str) and not text.strip()):
        raise InputError("the prompt is empty or missing. Fill it in, or remove the row.")
    if not isinstance(text, str):
        raise InputError(
            f"the prompt is of type {type(text).__name__}, not text. Quote it, or pick another field with --column "
            "(OUTER.INNER for a nested one)."
        )
    if len(text) > limits.PROMPT_CHARACTERS:
        raise InputError(
            f"the prompt has {len(text):,} characters, over the limit of {limits.PROMPT_CHARACTERS:,}. "
            "Shorten it, or remove the row."
        )
    if not is_unicode(text):
        raise InputError("the prompt holds a lone surrogate (\\ud800 to \\udfff), often half of an emoji. Remove it.")
    return text


def _read_hub(file: PromptFile, data_dir: Path | None) -> Iterator[RawPrompt]:
    split = split_named(str(file.path))
    if data_dir is not None and not (path := split.mirror_path(data_dir)).is_file():
        held = [
            f"hf:{split.dataset}:{other.parent.name}:{other.name.removesuffix('.jsonl.gz')}"
            for other in sorted(path.parent.parent.glob("*/*.jsonl.gz"))
        ]
        others = f"It has {', '.join(held[:8])}. " if held else ""
        raise InputError(
            f"The mirror has no {file.path}: {path} is missing. {others}"
            "To use the Hub, leave out --data-dir and OSNIP_BENCH_DATA."
        )
    return read_objects(file, enumerate(split.read(data_dir, limited=True), start=1))
