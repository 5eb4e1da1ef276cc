"""Chooses the reader for a file, by its content and then by its name."""

import io
import re
from collections.abc import Collection
from pathlib import Path

from nlpaudit.data.delimited import read_delimited
from nlpaudit.data.files import PARQUET_MAGIC, check_size, decode, read_bytes
from nlpaudit.data.json_rows import read_json
from nlpaudit.data.table import Table, from_records, plain_name
from nlpaudit.errors import InputError, first_line

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_FENCED = re.compile(r"```\w*\n(.*\n)```\n*", re.DOTALL)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, column_names: Collection[str]) -> Table:
    """`column_names` are the names by which a header row is told from a title or a text."""
    content = read_bytes(path)
    if content.startswith(PARQUET_MAGIC):
        table = _read_parquet(content, path)
    else:
        table = _read_text(decode(content, path), path, {plain_name(n) for n in column_names})
    if not table.rows:
        raise InputError(f"{path} has no rows. Give a file with one text a row.")
    return table


def damaged_parquet(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is a damaged Parquet file ({first_line(error)}). Copy or export it again."
    )


def _read_text(text: str, path: Path, names: Collection[str]) -> Table:
    if fenced := _FENCED.fullmatch(text):
        text = f"\n{fenced[1]}"
    suffix, start = suffix_of(path), text.lstrip()[:200]
    if not start:
        return Table(path, None, [])
    if suffix in JSON_SUFFIXES or "".join(start.split()).startswith(('{"', '[{"', '["', '[["')):
        return read_json(text, path, lines=suffix in JSON_SUFFIXES[1:])
    check_size(path, rows=text.count("\n"))
    return read_delimited(text, path, suffix, names)


def _read_parquet(content: bytes, path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(io.BytesIO(content))
        groups = range(file.metadata.num_row_groups)
        stated = sum(file.metadata.row_group(i).total_byte_size for i in groups)
        check_size(path, stated, file.metadata.num_rows)
        # The stated size counts a repeated value once, however many rows have it.
        batches, size = [], 0
        for batch in file.iter_batches(batch_size=256):
            check_size(path, size := size + batch.nbytes)
            batches.append(batch)
        records = [record for batch in batches for record in batch.to_pylist()]
    except (pa.ArrowException, OSError) as error:
        raise damaged_parquet(path, error) from error
    return from_records(path, [(f"row {n}", record) for n, record in enumerate(records, 1)])
