"""Parquet files."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from osnip_bench.data import file_limits
from osnip_bench.data.file_objects import object_records
from osnip_bench.data.file_records import PromptFile, Record
from osnip_bench._internal.errors import InputError


def parquet_records(file: PromptFile) -> Iterator[Record]:
    import pyarrow

    try:
        yield from object_records(replace(file, unit="row"), _rows(file))
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):  # their messages may quote a value
        raise InputError(f"{file.path} is damaged, cut short or not Parquet. Export it again.") from None


def _rows(file: PromptFile) -> Iterator[tuple[int, object]]:
    import pyarrow
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(pyarrow.BufferReader(file.content))
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    file_limits.require_within(
        file.path,
        size=sum(chunk.total_uncompressed_size for chunk in chunks),
        rows=metadata.num_rows,
        cells=sum(chunk.num_values for chunk in chunks),
    )
    # The stated size counts a repeated string once. As a dictionary, it can be measured before it is repeated.
    repeated = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    reader = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content), read_dictionary=sorted(repeated))
    if len(set(names := reader.schema_arrow.names)) < len(names):
        raise InputError(f"{file.path} has two columns of the same name. Rename one.")
    size = first = 0
    for number in range(len(groups)):
        table = reader.read_row_group(number, use_threads=False)
        size += sum(_size(array) for column in table.columns for array in column.chunks)
        file_limits.require_within(file.path, size=size)
        for row, values in enumerate(zip(*map(_values, table.columns), strict=True), start=first + 1):
            if any(value not in (None, "") for value in values):
                yield row, dict(zip(names, values, strict=True))
        first += table.num_rows


def _size(array: Any) -> int:
    """In bytes, with each dictionary written out."""
    import pyarrow.compute

    if pyarrow.types.is_dictionary(array.type):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return int(pyarrow.compute.sum(lengths).as_py() or 0)
    if pyarrow.types.is_struct(array.type):
        return sum(map(_size, array.flatten()))
    return _size(array.values) if hasattr(array, "values") else int(array.nbytes)


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_temporal(column.type):  # never a prompt, and Python cannot hold every one
        return [valid or None for valid in column.is_valid().to_pylist()]
    return list(column.to_pylist())
