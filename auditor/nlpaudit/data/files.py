"""This module opens a data file, unpacks it if it is gzipped, and limits its size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlpaudit.errors import InputError, first_line

# These limits are judgements. Higher ones would take larger files, but a table is held in memory
# whole, and a clear refusal is better than running out of it.
MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_VALUES = 50_000_000
MAX_ROW_CHARS = 1_000_000
MAX_EXPANSION = 100
"""Real text packs 3 to 30 times. A file that packs further than this is nearly all repeats."""
REPETITIVE_LIMITS = (128 * 2**20, 1_250_000, 12_500_000)
"""A file of repeats may hold this many bytes, rows and values, which fit in about 1 GB."""
_BYTES_PER_VALUE = 20
"""A row or a value counts as this many bytes when judging how far a file expands."""
_CHUNK_BYTES = 4 * 2**20
_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file for reading. A gzipped file is unpacked, whatever its name."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file in it.")
    try:
        with path.open("rb") as file:
            if file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                yield io.BufferedReader(gzip.GzipFile(fileobj=file))
            else:
                yield file
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"There is no file {path}. Check the path.") from None
    except PermissionError:
        raise InputError(f"You may not read {path}. Check its permissions.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is a damaged gzip file ({first_line(error)}). Copy or pack it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    """Read a whole file, and stop with an error as soon as it passes the size limit."""
    content = io.BytesIO()
    with open_bytes(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content.write(chunk)
            check_size(path, size=content.tell())
    return content.getvalue()


def check_expansion(path: Path) -> None:
    """Refuse a large file that is nearly all repeats. No other streamed file has a limit."""
    size = 0
    line_count = 0
    with open_bytes(path) as file:
        if not isinstance(file.raw, gzip.GzipFile):
            return
        while chunk := file.read(_CHUNK_BYTES):
            size += len(chunk)
            line_count += chunk.count(b"\n")
            if expands_too_far(path, size):
                check_size(path, size, line_count)


def check_size(path: Path, size: int = 0, rows: int = 0, values: int = 0) -> None:
    """Refuse a file that has too many unpacked bytes, rows or values.

    Call this before building the things that it counts, so that they never fill the memory.
    """
    max_size = MAX_FILE_BYTES
    max_rows = MAX_ROWS
    max_values = MAX_VALUES
    kind_of_file = "a data file"
    fix = "Split it"
    if expands_too_far(path, size + _BYTES_PER_VALUE * max(rows, values)):
        lower_size, lower_rows, lower_values = REPETITIVE_LIMITS
        max_size = min(max_size, lower_size)
        max_rows = min(max_rows, lower_rows)
        max_values = min(max_values, lower_values)
        kind_of_file = f"a file that unpacks to over {MAX_EXPANSION} times its size"
        fix = "If you trust the file, save it as uncompressed JSON Lines"

    size_limit = f"{max_size // 2**20} MB unpacked"
    row_limit = f"{max_rows:,} rows"
    value_limit = f"{max_values:,} values"
    if size > max_size:
        exceeded = size_limit
    elif rows > max_rows:
        exceeded = row_limit
    elif values > max_values:
        exceeded = value_limit
    else:
        return
    raise InputError(
        f"{path} holds more than {exceeded}. The limits for {kind_of_file} are {size_limit}, "
        f"{row_limit} and {value_limit}. {fix}, or give a sample."
    )


def expands_too_far(path: Path, unpacked_bytes: int) -> bool:
    """Say whether a file is nearly all repeats. A pipe or a folder has no size to judge by."""
    return path.is_file() and unpacked_bytes > MAX_EXPANSION * path.stat().st_size
