"""How much a source of prompts may hold. The limits stop a mistake, or a file that unpacks without end."""

import io
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from .._internal.errors import InputError

BYTES = 500_000_000
STREAMED_BYTES = 20_000_000_000
"""For JSON Lines that are read one by one. Of a log, only what is not repeated stays in memory."""
ROWS = 5_000_000
CELLS = 50_000_000
ID_CHARACTERS = 200
PROMPT_CHARACTERS = 1_000_000
LINE_BYTES = 64_000_000
NESTING = 100
COLUMNS = 100_000
TINY_VALUES = 10_000_000
PACKING = 300
PACKED_FREELY = 100_000_000
"""Past this many bytes, a file may unpack to `PACKING` times its size. One long system prompt reaches 200."""

Layout = Literal["lines", "json", "json lines", "table", "binary"]


def require_within(source: object, *, size: int = 0, rows: int = 0, cells: int = 0, is_streamed: bool = False) -> None:
    """Refuse a source that is over a limit. `size` is in bytes, once unpacked."""
    most = STREAMED_BYTES if is_streamed else BYTES
    for count, limit, unit in ((size, most, "bytes, unpacked"), (rows, ROWS, "rows"), (cells, CELLS, "cells")):
        if count > limit:
            raise InputError(f"{source} is over the limit of {limit:,} {unit}. Put a sample of it in a smaller file.")


def json_weight(source: str) -> int:
    """Estimate how many values parsing would make. An object or a list counts as four, for its memory."""
    return 4 * (source.count("{") + source.count("[")) + source.count(",")


def require_parsable(source: object, weight: int, size: int) -> None:
    """Refuse JSON that would take many times its `size` in memory. Text, with fewer commas and brackets, passes."""
    if weight > TINY_VALUES and 5 * weight > size:
        raise InputError(
            f"{source} has millions of tiny JSON values in one piece, which would fill the memory. "
            "Write one prompt on each line of a .jsonl file, or put a sample in a smaller file."
        )


def blocks_within(
    source: object, stream: io.BufferedIOBase, layout: Layout, stored: int, is_streamed: bool = False
) -> Iterator[bytes]:
    """Yield the blocks of a file that takes `stored` bytes on disk, and stop at a limit before any parsing."""
    size = weight = piece = line = 0
    seen: Counter[str] = Counter()
    counted = {"binary": "", "json": "", "table": "\n\r,;\t|"}.get(layout, "\n\r")
    while block := stream.read(1 << 20):
        size, text = size + len(block), block.decode("latin-1")
        seen.update({mark: text.count(mark) for mark in counted if mark in text})
        rows, cells = (max(seen[mark] for mark in marks) for marks in ("\n\r", ",;\t|"))
        require_within(source, size=size, rows=rows, cells=cells, is_streamed=is_streamed)
        if layout == "json lines" and ("\n" in text or "\r" in text):
            weight = piece = 0
        elif layout in ("json", "json lines"):
            weight, piece = weight + json_weight(text), piece + len(text)
            require_parsable(source, weight, piece)
        if size > max(PACKED_FREELY, PACKING * stored):
            raise InputError(
                f"{source} unpacks to over {PACKING} times its size, so it repeats itself more than prompts do. "
                "If it is the right file, unpack it first."
            )
        line = 0 if "\n" in text or "\r" in text else line + len(block)
        if line > LINE_BYTES and layout not in ("json", "binary"):
            raise InputError(f"{source} has a line over the limit of {LINE_BYTES:,} bytes. Shorten it, or remove it.")
        yield block
