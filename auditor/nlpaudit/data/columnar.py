"""Parquet, and Arrow as the `datasets` library saves it.

Both store a repeated value once, so sizes are measured before any row becomes Python objects.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nlpaudit.data.files import check_size, expands_too_far
from nlpaudit.data.table import Table, from_records
from nlpaudit.errors import InputError, first_line

_BATCH_ROWS, _BATCH_BYTES = 2**17, 2**28
# A compressed Arrow buffer is its unpacked length in 8 bytes, and then a zstd or LZ4 frame.
_ARROW_FRAME = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")


def read_parquet(content: bytes, path: Path) -> Table:
    with _damage(path, "Parquet"):
        metadata = pq.read_metadata(pa.BufferReader(content))
        chunks = [c for group in range(metadata.num_row_groups) for c in _chunks(metadata, group)]
        _check_stated(metadata, chunks, metadata.num_rows, path)
        return _table(_parquet_batches(pa.BufferReader(content), path), path)


def read_arrow(content: bytes, path: Path) -> Table:
    frames = (frame.start() for frame in _ARROW_FRAME.finditer(content))
    check_size(path, sum(int.from_bytes(content[at - 5 : at], "little") for at in frames))
    with _damage(path, "Arrow"):
        if content.startswith(b"ARROW1"):
            return _table(iter(pa.ipc.open_file(content).read_all().to_batches()), path)
        return _table(iter(pa.ipc.open_stream(content)), path)


def has_column(path: Path, name: str) -> bool:
    with _damage(path, "Parquet"):
        return name in pq.read_schema(path).names


def stream_column(path: Path, name: str) -> Iterator[Any]:
    """The cells of a Parquet file of any size, unless it is nearly all repeats."""
    size = rows = values = 0
    with _damage(path, "Parquet"):
        for batch in _parquet_batches(path, path, name):
            more_size, more_values = _measure(batch.column(0), path)
            size, rows, values = size + more_size, rows + len(batch), values + more_values
            if expands_too_far(path, size + values):
                check_size(path, size, rows, values)
            for start in range(0, len(batch), 256):
                yield from batch.column(0)[start : start + 256].to_pylist()


@contextmanager
def _damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is a damaged {kind} file ({first_line(error)}). Copy or export it again."
        ) from error


def _chunks(metadata: Any, group: int) -> list[tuple[int, Any]]:
    return [(i, metadata.row_group(group).column(i)) for i in range(metadata.num_columns)]


def _check_stated(metadata: Any, chunks: list[tuple[int, Any]], rows: int, path: Path) -> None:
    fixed = (max(0, metadata.schema.column(i).length or 0) * c.num_values for i, c in chunks)
    size = max(sum(fixed), sum(chunk.total_uncompressed_size for _, chunk in chunks))
    check_size(path, size, rows, sum(chunk.num_values for _, chunk in chunks))


def _parquet_batches(source: Any, path: Path, only: str | None = None) -> Iterator[Any]:
    """Strings come as dictionaries, which keeps a repeated one small until it is measured."""
    metadata = pq.read_metadata(source)
    for group in range(metadata.num_row_groups):
        chunks = _chunks(metadata, group)
        chunks = [(i, c) for i, c in chunks if only in (None, c.path_in_schema.split(".")[0])]
        stated = sum(c.total_uncompressed_size + c.num_values for _, c in chunks)
        if expands_too_far(path, stated):
            _check_stated(metadata, chunks, metadata.row_group(group).num_rows, path)
        strings = [c for _, c in chunks if c.physical_type == "BYTE_ARRAY"]
        # pyarrow cannot keep delta-encoded strings packed. Each may be as long as its whole chunk.
        deltas = [c for c in strings if any(e.startswith("DELTA") for e in c.encodings)]
        longest = sum(
            c.total_uncompressed_size for c in deltas if "DELTA_BYTE_ARRAY" in c.encodings
        )
        packed = [c.path_in_schema for c in strings if not any(c is d for d in deltas)]
        yield from pq.ParquetFile(source, metadata=metadata, read_dictionary=packed).iter_batches(
            batch_size=min(_BATCH_ROWS, 1 + _BATCH_BYTES // (longest + 1)),
            row_groups=[group],
            columns=[only] if only else None,
        )


def _table(batches: Iterator[Any], path: Path) -> Table:
    kept, size, rows, values = [], 0, 0, 0
    for batch in batches:
        for more_size, more_values in (_measure(column, path) for column in batch.columns):
            size, values = size + more_size, values + more_values
        check_size(path, size, rows := rows + len(batch), values)
        kept.append(batch)
    records: list[Any] = []
    while kept:
        batch = kept.pop(0)
        # An offset that points outside the file would otherwise be followed.
        batch.validate(full=True)
        # Python's own times have no nanoseconds.
        cells = [c.cast("string") if pa.types.is_timestamp(c.type) else c for c in batch.columns]
        records += pa.table(cells, batch.schema.names).to_pylist()
    return from_records(path, [(f"row {n}", record) for n, record in enumerate(records, 1)])


def _measure(array: Any, path: Path) -> tuple[int, int]:
    """The bytes and the values that an array unpacks to."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return _measure(array.storage, path)
    if pa.types.is_dictionary(kind) and not kind.value_type.num_fields:
        if pa.types.is_primitive(kind.value_type):
            return array.nbytes, len(array)
        return pc.sum(_lengths(array.dictionary).take(array.indices)).as_py() or 0, len(array)
    if pa.types.is_struct(kind):
        parts = [_measure(array.field(i), path) for i in range(kind.num_fields)]
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        parts = [_measure(array.values, path)]
    elif kind.num_fields or pa.types.is_dictionary(kind):
        raise InputError(f"{path} has a column of the type {kind}. Save it with plain types.")
    else:
        views = pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)
        return (pc.sum(_lengths(array)).as_py() or 0) if views else array.nbytes, len(array)
    return sum(size for size, _ in parts), 2 * len(array) + sum(values for _, values in parts)


def _lengths(array: Any) -> Any:
    """Of each value, in bytes."""
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        # A view is 16 bytes, and starts with its length.
        return pa.array(np.frombuffer(array.buffers()[1] or b"", "<u4")[::4])
    return pc.binary_length(array)
