"""Chooses the reader for a file, by its content and then by its name."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nlpaudit.data.delimited import read_delimited
from nlpaudit.data.files import check_size, decode, read_bytes
from nlpaudit.data.json_rows import read_json
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.given_rows import GivenRows

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_MAGIC, ARROW_MAGIC = b"PAR1", (b"ARROW1", b"\xff\xff\xff\xff")
_FENCED = re.compile(r"```\w*\n(.*\n)```\n*", re.DOTALL)
_JSON_START = re.compile(r'\s*(\{|\[(\s*[{[])?)\s*"')


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, column_names: Collection[str], text_column: str | None = None) -> Table:
    """`column_names` are the names by which a header row is told from a title or a text.

    In a JSON file of splits, `text_column` starts with the one to read.
    """
    if path.is_dir():
        table = _read_shards(path)
    else:
        table = _read_file(path, {plain_name(name) for name in column_names}, text_column)
    if not table.rows:
        raise InputError(f"{path} has no rows. Give a file with one text a row.")
    return table


def read_given(rows: GivenRows, text_column: str | None = None) -> Table:
    table = read_json(rows.json, Path(rows), False, text_column)
    if not table.rows:
        raise InputError("The given data has no rows. Give a list with one text an item.")
    return table


def files_of(path: Path) -> list[Path]:
    """The file itself, or the shards in a folder that `save_to_disk` of `datasets` wrote."""
    if not path.is_dir():
        return [path]
    states = list(path.glob("state.json")) or sorted(path.glob("*/state.json"))
    if not states:
        raise InputError(f"{path} is a folder. Name one file in it.")
    if len(states) > 1:
        names = ", ".join(state.parent.name for state in states[:20])
        raise InputError(f"{path} holds several splits: {names}. Name one: {states[0].parent}.")
    try:
        with states[0].open("rb") as file:
            shards = json.loads(file.read(2**20))["_data_files"]
        found = [states[0].with_name(shard["filename"]) for shard in shards]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        found = []
    if not found:
        raise InputError(f"{states[0]} lists no Arrow files. Name one file in the folder.")
    return list(dict.fromkeys(found))


def _read_shards(folder: Path) -> Table:
    shards, header, rows = files_of(folder), None, list[Row]()
    check_size(folder, sum(shard.stat().st_size for shard in shards if shard.exists()))
    for shard in shards:
        part = _read_file(shard, (), None)
        if part.rows and (header := header or part.header) != part.header:
            raise InputError(f"{shard} has other columns than the rest. Save the data set again.")
        rows += [Row(f"row {n}", row.cells) for n, row in enumerate(part.rows, len(rows) + 1)]
        check_size(folder, rows=len(rows), values=len(rows) * len(header or ()))
    return Table(folder, header, rows)


def _read_file(path: Path, names: Collection[str], text_column: str | None) -> Table:
    content = read_bytes(path)
    if content.startswith((PARQUET_MAGIC, *ARROW_MAGIC)):
        from nlpaudit.data.columnar import read_arrow, read_parquet

        return (read_parquet if content.startswith(PARQUET_MAGIC) else read_arrow)(content, path)
    # At least what parsing JSON will make. An object or a list costs more than a plain value.
    values = content.count(b",") + 2 * (content.count(b"{") + content.count(b"["))
    check_size(path, len(content), values=values)
    remarks: list[str] = []
    text = decode(content, path, remarks.append)
    del content
    table = _read_text(text, path, names, text_column)
    return replace(table, remarks=[*remarks, *table.remarks])


def _read_text(text: str, path: Path, names: Collection[str], text_column: str | None) -> Table:
    if fenced := _FENCED.fullmatch(text):
        text = f"\n{fenced[1]}"
    if not text or text.isspace():
        return Table(path, None, [])
    suffix = suffix_of(path)
    if suffix in JSON_SUFFIXES or _JSON_START.match(text):
        return read_json(text, path, suffix in JSON_SUFFIXES[1:], text_column)
    check_size(path, len(text), text.count("\n"))
    return read_delimited(text, path, suffix, names)
