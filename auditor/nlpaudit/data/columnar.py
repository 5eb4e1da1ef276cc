"""This module reads Parquet, and Arrow as the `datasets` library saves it.

Both formats store a repeated value once, so a small file can unpack to a huge one. Sizes are
therefore measured before any row becomes Python objects.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nlpaudit.data.files import check_size, expands_too_far
from nlpaudit.data.table import Table, from_records
from nlpaudit.errors import InputError, first_line

# Larger batches and slices would be read faster, and take more memory.
_MAX_BATCH_ROWS = 2**17
_MAX_BATCH_BYTES = 256 * 2**20
_CELLS_PER_SLICE = 256
_COMPRESSED_BUFFER = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")
"""A compressed Arrow buffer is its unpacked length in 8 bytes, and then a zstd or LZ4 frame.

This matches the length's three high bytes, which are zero, and the frame's magic number.
"""
_LOW_LENGTH_BYTES = 5
"""The length has eight bytes, and these are the ones that stand before the match."""


@dataclass(frozen=True)
class _Size:
    """This counts the bytes and the values that something unpacks to."""

    bytes: int = 0
    values: int = 0

    def __add__(self, other: "_Size") -> "_Size":
        return _Size(self.bytes + other.bytes, self.values + other.values)


@dataclass(frozen=True)
class _Chunk:
    """This is the part of one Parquet column that is in one group of rows."""

    metadata: Any
    value_bytes: int
    """This is the length of each value if the column's type fixes it, and otherwise 0."""


def read_parquet(content: bytes, path: Path) -> Table:
    """Read the whole of a Parquet file."""
    with _reporting_damage(path, "Parquet"):
        metadata = pq.read_metadata(pa.BufferReader(content))
        chunks = []
        for group in range(metadata.num_row_groups):
            chunks += _chunks_of_group(metadata, group)
        _check_declared_size(chunks, metadata.num_rows, path)
        return _make_table(_parquet_batches(pa.BufferReader(content), path), path)


def read_arrow(content: bytes, path: Path) -> Table:
    """Read the whole of an Arrow file or stream."""
    unpacked_bytes = 0
    for match in _COMPRESSED_BUFFER.finditer(content):
        length = content[match.start() - _LOW_LENGTH_BYTES : match.start()]
        unpacked_bytes += int.from_bytes(length, "little")
    check_size(path, unpacked_bytes)
    with _reporting_damage(path, "Arrow"):
        if content.startswith(b"ARROW1"):
            return _make_table(pa.ipc.open_file(content).read_all().to_batches(), path)
        return _make_table(pa.ipc.open_stream(content), path)


def has_column(path: Path, name: str) -> bool:
    """Say whether a Parquet file has a column of this name."""
    with _reporting_damage(path, "Parquet"):
        return name in pq.read_schema(path).names


def stream_column(path: Path, name: str) -> Iterator[Any]:
    """Yield one column's cells. The Parquet file has no size limit unless it is mostly repeats."""
    size = _Size()
    row_count = 0
    with _reporting_damage(path, "Parquet"):
        for batch in _parquet_batches(path, path, only_column=name):
            cells = batch.column(0)
            size += _measure(cells, path)
            row_count += len(batch)
            if expands_too_far(path, size.bytes + size.values):
                check_size(path, size.bytes, row_count, size.values)
            for start in range(0, len(cells), _CELLS_PER_SLICE):
                yield from cells[start : start + _CELLS_PER_SLICE].to_pylist()


@contextmanager
def _reporting_damage(path: Path, format_name: str) -> Iterator[None]:
    """Turn pyarrow's errors into one that names the file and the fix."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is a damaged {format_name} file ({first_line(error)}). "
            "Copy or export it again."
        ) from error


def _chunks_of_group(metadata: Any, group: int, only_column: str | None = None) -> list[_Chunk]:
    """List the chunks in a group of rows. A nested column has a chunk for each of its fields."""
    chunks = []
    for index in range(metadata.num_columns):
        chunk_metadata = metadata.row_group(group).column(index)
        column_name = chunk_metadata.path_in_schema.split(".")[0]
        if only_column is None or column_name == only_column:
            value_bytes = max(0, metadata.schema.column(index).length or 0)
            chunks.append(_Chunk(chunk_metadata, value_bytes))
    return chunks


def _check_declared_size(chunks: Sequence[_Chunk], row_count: int, path: Path) -> None:
    """Check the sizes that a Parquet file declares, before any of it is unpacked."""
    fixed_bytes = sum(chunk.value_bytes * chunk.metadata.num_values for chunk in chunks)
    uncompressed_bytes = sum(chunk.metadata.total_uncompressed_size for chunk in chunks)
    value_count = sum(chunk.metadata.num_values for chunk in chunks)
    check_size(path, max(fixed_bytes, uncompressed_bytes), row_count, value_count)


def _parquet_batches(source: Any, path: Path, only_column: str | None = None) -> Iterator[Any]:
    """Yield a Parquet file's batches of rows.

    Strings come as dictionaries, which keeps a repeated one small until it has been measured.
    """
    metadata = pq.read_metadata(source)
    for group in range(metadata.num_row_groups):
        chunks = _chunks_of_group(metadata, group, only_column)
        columns = [chunk.metadata for chunk in chunks]
        declared = sum(column.total_uncompressed_size + column.num_values for column in columns)
        if expands_too_far(path, declared):
            _check_declared_size(chunks, metadata.row_group(group).num_rows, path)

        dictionary_columns = []
        max_row_bytes = 1
        for column in columns:
            if column.physical_type != "BYTE_ARRAY":
                continue
            # pyarrow cannot read delta-encoded strings as a dictionary.
            if not any(encoding.startswith("DELTA") for encoding in column.encodings):
                dictionary_columns.append(column.path_in_schema)
            # These strings share their prefixes, so each may be as long as its whole chunk.
            if "DELTA_BYTE_ARRAY" in column.encodings:
                max_row_bytes += column.total_uncompressed_size

        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=dictionary_columns)
        yield from file.iter_batches(
            batch_size=min(_MAX_BATCH_ROWS, 1 + _MAX_BATCH_BYTES // max_row_bytes),
            row_groups=[group],
            columns=[only_column] if only_column else None,
        )


def _make_table(batches: Iterable[Any], path: Path) -> Table:
    """Measure every batch, and only then turn them into rows."""
    measured_batches = []
    size = _Size()
    row_count = 0
    for batch in batches:
        for column in batch.columns:
            size += _measure(column, path)
        row_count += len(batch)
        check_size(path, size.bytes, row_count, size.values)
        measured_batches.append(batch)

    records: list[Any] = []
    while measured_batches:
        # Taking the batch off the list frees its memory once it has been converted.
        batch = measured_batches.pop(0)
        # Without this check, an offset that points outside the file would be followed.
        batch.validate(full=True)
        columns = [_with_times_as_text(column) for column in batch.columns]
        records += pa.table(columns, batch.schema.names).to_pylist()
    return from_records(path, ((f"row {n}", record) for n, record in enumerate(records, 1)))


def _with_times_as_text(column: Any) -> Any:
    """Cast timestamps to strings, as Python's own times cannot hold nanoseconds."""
    return column.cast("string") if pa.types.is_timestamp(column.type) else column


def _measure(array: Any, path: Path) -> _Size:
    """Measure what an array unpacks to. An object or a list counts as two more values."""
    array_type = array.type
    if isinstance(array, pa.ExtensionArray):
        return _measure(array.storage, path)
    if pa.types.is_struct(array_type):
        size = _Size(values=2 * len(array))
        for index in range(array_type.num_fields):
            size += _measure(array.field(index), path)
        return size
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _Size(values=2 * len(array)) + _measure(array.values, path)

    is_dictionary = pa.types.is_dictionary(array_type)
    value_type = array_type.value_type if is_dictionary else array_type
    if value_type.num_fields:
        raise InputError(f"{path} has a column of the type {array_type}. Save it with plain types.")
    if is_dictionary and not pa.types.is_primitive(value_type):
        lengths = _byte_lengths(array.dictionary).take(array.indices)
    elif _is_view(array_type):
        lengths = _byte_lengths(array)
    else:
        return _Size(array.nbytes, len(array))
    return _Size(pc.sum(lengths).as_py() or 0, len(array))


def _is_view(array_type: Any) -> bool:
    """Say whether a type's values point into shared buffers, so that many can share their bytes."""
    return bool(pa.types.is_string_view(array_type) or pa.types.is_binary_view(array_type))


def _byte_lengths(array: Any) -> Any:
    """Give the length of each string in an array, in bytes."""
    if _is_view(array.type):
        # A view is four 32-bit numbers, and the first of them is its length.
        views = np.frombuffer(array.buffers()[1] or b"", "<u4")
        return pa.array(views[::4])
    return pc.binary_length(array)
