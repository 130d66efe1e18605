"""How much a source of prompts may hold. The limits stop a mistake, or a file that unpacks without end."""

from .._internal.errors import InputError

BYTES = 500_000_000
ROWS = 5_000_000
CELLS = 50_000_000
ID_CHARACTERS = 200
PROMPT_CHARACTERS = 1_000_000
NESTING = 100


def require_within(source: object, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    """`size` is in bytes, once unpacked."""
    for count, limit, unit in ((size, BYTES, "bytes, unpacked"), (rows, ROWS, "rows"), (cells, CELLS, "cells")):
        if count > limit:
            raise InputError(f"{source} is over the limit of {limit:,} {unit}. Put a sample of it in a smaller file.")
