"""The first step: from a file to its rows. A format is a function in `FORMATS`."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..._internal.errors import InputError
from ..._internal.storage import refuse_lfs_pointer
from .. import limits
from ..hub import is_hub_name, split_named
from .columns import listing
from .objects import read_json, read_json_lines, read_parquet, read_text
from .source import PromptFile, Row, at, readable
from .tables import read_delimited, read_excel

_Format = tuple[Callable[[PromptFile], Iterator[Row]], limits.Layout]
FORMATS: dict[tuple[str, ...], _Format] = {
    (".txt", ".text"): (read_text, "lines"),
    (".json",): (read_json, "json"),
    (".jsonl", ".ndjson"): (read_json_lines, "json lines"),
    (".csv",): (partial(read_delimited, delimiters=",;\t|"), "table"),
    (".tsv", ".tab"): (partial(read_delimited, delimiters="\t,;|"), "table"),
    (".parquet", ".pq"): (read_parquet, "binary"),
    (".xlsx", ".xlsm"): (read_excel, "binary"),
}
_DAMAGED: dict[object, str] = {
    read_parquet: "is damaged, cut short or not Parquet. Export it again",
    read_excel: "is damaged, has a password or is not an .xlsx workbook. Save it again as .xlsx or CSV",
}
_SUFFIXES = {suffix: reading for suffixes, reading in FORMATS.items() for suffix in suffixes}


def read_rows(
    path: Path | str,
    choose: Callable[[list[str]], Sequence[str]],
    *,
    header: Sequence[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    delimiter: str | None = None,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the place and the chosen fields of each row, from any file that `--data` reads, within the same limits.

    `choose` gets a row's names and returns those that it needs. An `InputError` from it gains the row's place, and the
    names that cannot be data. `header` has names by which a table's header is found below a title.
    """
    for row in rows_of(PromptFile(path, None, encoding, sheet, delimiter, header=tuple(header))):
        with at(row.place):
            if not isinstance(row.value, dict):
                raise InputError("the row has no named fields. Write a table with a header, or JSON objects.")
            try:
                names = choose(list(row.value))
            except InputError as error:
                raise InputError(f"{error} {listing(row.value)}") from None
            fields = {name: readable(row.value[name]) for name in names}
        yield row.place, fields


def rows_of(file: PromptFile) -> Iterator[Row]:
    """Yield the rows of a file or of `hf:NAME`."""
    read, layout = (_read_dataset, "binary") if is_hub_name(file.path) else _load(file)
    if file.sheet is not None and read is not read_excel:
        raise InputError(f"{file.path} is no workbook, and has no sheets. Drop --sheet.")
    if file.delimiter is not None and layout != "table":
        raise InputError(f"{file.path} is not CSV or TSV, and has no delimiter. Drop --delimiter.")
    if file.encoding is not None and layout == "binary":
        raise InputError(f"{file.path} is no text file, and states its own encoding. Drop --encoding.")
    try:
        yield from read(file)
    except Exception as error:  # the libraries' errors share no base class, and may quote a cell
        if isinstance(error, InputError) or read not in _DAMAGED:
            raise
        raise InputError(f"{file.path} {_DAMAGED[read]}.") from None


def _read_dataset(file: PromptFile) -> Iterator[Row]:
    file.unit = "row"
    return file.numbered(split_named(str(file.path)).read(file.data_dir, limited=True))


def _is_utf8(blocks: Iterable[bytes]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        return not any("\0" in decoder.decode(block) for block in blocks) and not decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False


def _lines(path: Path, is_packed: bool) -> Iterator[str]:
    with gzip.open(path, "rt", encoding="utf-8") if is_packed else path.open(encoding="utf-8") as lines:
        # Files joined by `cat` keep their byte-order marks.
        yield from (line.removeprefix("\ufeff").removesuffix("\n") for line in lines)


def _load(file: PromptFile) -> _Format:
    """Fill in the file's content or its lines, and return its format."""
    path = Path(file.path).expanduser()
    suffix = (path.with_suffix("") if path.suffix.lower() == ".gz" else path).suffix.lower()
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --data one of the prompt files in it.")
        with path.open("rb") as stream:
            if suffix not in _SUFFIXES:
                raise InputError(
                    f"{path}: unknown suffix '{suffix}'. Save it as .xlsx, .csv, .tsv, .jsonl, .json, .parquet or .txt."
                    " If it is one of these, rename it, with the format before .gz if it is packed."
                )
            read, layout = _SUFFIXES[suffix]
            may_stream = layout == "json lines" and file.encoding is None and path.is_file()
            limits.require_within(path, size=(size := path.stat().st_size), is_streamed=may_stream)
            # By the bytes, as a browser may unpack a download and keep its name.
            is_packed = stream.peek(2).startswith(b"\x1f\x8b")
            unpacked = gzip.GzipFile(fileobj=stream) if is_packed else stream
            if may_stream:
                refuse_lfs_pointer(path, unpacked.peek(1024))
                if _is_utf8(limits.blocks_within(path, unpacked, layout, size, is_streamed=True)):
                    file.lines = _lines(path, is_packed)
                    return read, layout
                unpacked.seek(0)
            content = io.BytesIO()
            content.writelines(limits.blocks_within(path, unpacked, layout, size or limits.BYTES))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path given to --data.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path given to --data.") from None
    file.content = content.getvalue()
    refuse_lfs_pointer(path, file.content)
    if file.content.startswith(b"PK\3\4") and read is not read_excel:
        raise InputError(f"{path} is a workbook or a zip archive, not {suffix}. Rename it to .xlsx, or unpack it.")
    return read, layout
