"""This module recognises a file's format, by its content and then by its name, and reads it."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from nlpaudit.data.delimited import filled_lines, read_delimited
from nlpaudit.data.files import MAX_ROW_CHARS, check_expansion, check_size, open_bytes, read_bytes
from nlpaudit.data.json_rows import InvalidJsonError, read_json
from nlpaudit.data.log_lines import NGINX_BODY_START, read_log
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.given_rows import GivenRows
from nlpaudit.storage.decoding import WINDOWS_1252, decode, decode_lines, not_text_error

Notice = Callable[[str], None]

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *JSON_LINES_SUFFIXES)
PARQUET_MAGIC = b"PAR1"
ARROW_MAGIC = (b"ARROW1", b"\xff\xff\xff\xff")
"""An Arrow file starts with the first, and an Arrow stream with the second."""
_SPREADSHEET_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""A zip archive such as .xlsx starts with the first, and an old .xls file with the second."""
_LFS_POINTER_START = b"version https://git-lfs"
_START_LENGTH = 4096
"""A file's format is judged by this many of its first bytes or characters."""
_MAX_NUL_SHARE = 0.02
_STRAY_NULS = 2
"""Fixed-width exports leave a few NUL characters in text, whereas binary files are full of them."""
_MAX_STATE_BYTES = 2**20
"""Only this much of a saved data set's state file is read. A real one is far smaller."""
_OTHER_ENCODINGS = (
    "If it is in another encoding, its accented letters are misread: save it as UTF-8."
)
_CODE_FENCE = re.compile(r"```\w*\n(.*\n)```\n*", re.DOTALL)
_JSON_START = re.compile(r'\s*(\{|\[(\s*[{[])?)\s*"')


def suffix_of(path: Path) -> str:
    """Give a file's extension in lower case, passing over a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: Path, column_names: Collection[str], text_column: str | None = None) -> Table:
    """Read a file in any known format, or a folder that the `datasets` library saved.

    A row that holds some of `column_names` is taken for the header. In a JSON file of several
    splits, `text_column` starts with the name of the split to read.
    """
    if path.is_dir():
        table = _read_shards(path)
    else:
        table = _read_file(path, {plain_name(name) for name in column_names}, text_column)
    if not table.rows:
        raise InputError(f"{path} has no rows. Give a file with one text a row.")
    return table


def read_given(rows: GivenRows, text_column: str | None = None) -> Table:
    """Read the rows that a Python caller gave in place of a file."""
    table = read_json(rows.json, Path(rows), is_json_lines=False, text_column=text_column)
    if not table.rows:
        raise InputError("The given data has no rows. Give a list with one text an item.")
    return table


def as_text(content: bytes, path: Path, notice: Notice | None = None) -> str:
    """Give a text file's content with every line end as `\\n`, and refuse any other format."""
    _refuse_other_formats(content, path)
    text, encoding = decode(content, path)
    _refuse_binary(text, path)
    if notice and encoding == WINDOWS_1252:
        notice(f"{path} is not all UTF-8, so it is read as Windows-1252. {_OTHER_ENCODINGS}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path, notice: Notice) -> Iterator[str]:
    """Yield the lines of a text file of any size. A very long line comes in pieces."""
    check_expansion(path)
    has_noticed = False
    with open_bytes(path) as file:
        _refuse_other_formats(file.peek(_START_LENGTH), path)
        for index, (line, encoding) in enumerate(decode_lines(file, path, MAX_ROW_CHARS)):
            if index == 0:
                _refuse_binary(line, path)
            if encoding == WINDOWS_1252 and not has_noticed:
                notice(
                    f"{path} has lines that are not UTF-8, which are read as Windows-1252. "
                    f"{_OTHER_ENCODINGS}"
                )
                has_noticed = True
            yield line


def files_of(path: Path) -> list[Path]:
    """List a file by itself, or the shards in a folder that `save_to_disk` of `datasets` wrote."""
    if not path.is_dir():
        return [path]
    state_files = list(path.glob("state.json")) or sorted(path.glob("*/state.json"))
    if not state_files:
        raise InputError(f"{path} is a folder. Name one file in it.")
    state_file = state_files[0]
    if len(state_files) > 1:
        splits = ", ".join(file.parent.name for file in state_files[:20])
        raise InputError(f"{path} holds several splits: {splits}. Name one: {state_file.parent}.")
    try:
        with state_file.open("rb") as file:
            state = json.loads(file.read(_MAX_STATE_BYTES))
        shards = [state_file.with_name(entry["filename"]) for entry in state["_data_files"]]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        shards = []
    if not shards:
        raise InputError(f"{state_file} lists no Arrow files. Name one file in the folder.")
    return list(dict.fromkeys(shards))


def _refuse_other_formats(content: bytes, path: Path) -> None:
    """Refuse the formats that people give by mistake, each with its own fix."""
    if content.startswith(_SPREADSHEET_MAGIC):
        raise InputError(f"{path} is a spreadsheet or a zip archive. Save the rows as CSV.")
    if content.startswith(_LFS_POINTER_START):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")


def _refuse_binary(text: str, path: Path) -> None:
    """Refuse a binary file whose bytes happen to be valid in some encoding."""
    start = text[:_START_LENGTH]
    if start.count("\0") > max(_STRAY_NULS, _MAX_NUL_SHARE * len(start)):
        raise not_text_error(path)


def _read_shards(folder: Path) -> Table:
    """Join the shards of a saved data set into one table."""
    shards = files_of(folder)
    check_size(folder, sum(shard.stat().st_size for shard in shards if shard.exists()))
    header: Sequence[str] | None = None
    rows: list[Row] = []
    for shard in shards:
        part = _read_file(shard, (), None)
        if not part.rows:
            continue
        header = header or part.header
        if part.header != header:
            raise InputError(f"{shard} has other columns than the rest. Save the data set again.")
        for row in part.rows:
            rows.append(Row(f"row {len(rows) + 1}", row.cells))
        check_size(folder, rows=len(rows), values=len(rows) * len(header or ()))
    return Table(folder, header, rows)


def _read_file(path: Path, column_names: Collection[str], text_column: str | None) -> Table:
    """Read one file. pyarrow is slow to load, so it is imported only for its own formats."""
    content = read_bytes(path)
    if content.startswith(PARQUET_MAGIC):
        from nlpaudit.data.columnar import read_parquet

        return read_parquet(content, path)
    if content.startswith(ARROW_MAGIC):
        from nlpaudit.data.columnar import read_arrow

        return read_arrow(content, path)

    # This bounds the values that parsing JSON would make. An object or a list costs extra.
    containers = content.count(b"{") + content.count(b"[")
    check_size(path, len(content), values=content.count(b",") + 2 * containers)
    remarks: list[str] = []
    text = as_text(content, path, remarks.append)
    del content
    table = _read_text(text, path, column_names, text_column)
    return replace(table, remarks=[*remarks, *table.remarks])


def _read_text(
    text: str, path: Path, column_names: Collection[str], text_column: str | None
) -> Table:
    """Read text as JSON, or else as delimited rows."""
    if fenced := _CODE_FENCE.fullmatch(text):
        # A blank line takes the fence's place, so that line numbers stay true.
        text = f"\n{fenced[1]}"
    if not text or text.isspace():
        return Table(path, None, [])
    suffix = suffix_of(path)
    if suffix in JSON_SUFFIXES or _JSON_START.match(text):
        try:
            return read_json(text, path, suffix in JSON_LINES_SUFFIXES, text_column)
        except InvalidJsonError:
            # A program's log may have plain lines among those of JSON.
            if suffix != ".log" and NGINX_BODY_START not in text:
                raise
        check_size(path, len(text), text.count("\n"))
        return read_log(filled_lines(text, path), path)
    check_size(path, len(text), text.count("\n"))
    return read_delimited(text, path, suffix, column_names)
