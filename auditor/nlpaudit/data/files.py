"""From a file on disk to text: compression, encodings and size limits."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlpaudit.errors import InputError, first_line

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_ROW_CHARS = 1_000_000
PARQUET_MAGIC = b"PAR1"


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The file's content, unpacked if it is gzipped, whatever its name."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name one file in it.")
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield io.BufferedReader(gzip.GzipFile(fileobj=file)) if packed else file
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"There is no file {path}. Check the path.") from None
    except PermissionError:
        raise InputError(f"You may not read {path}. Check its permissions.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is a damaged gzip file ({first_line(error)}). Copy or pack it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        content = file.read(MAX_FILE_BYTES + 1)
    check_size(path, size=len(content))
    return content


def check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    """`size` is in bytes, unpacked."""
    if size > MAX_FILE_BYTES or rows > MAX_ROWS:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_FILE_BYTES // 2**20} MB"
        raise InputError(
            f"{path} holds more than {limit}, the limit for a data file. "
            "Split it, or give a sample."
        )


def decode(content: bytes, path: Path) -> str:
    """Text with every line end as `\\n`."""
    try:
        text = content.decode(_encoding(content, path))
    except UnicodeDecodeError:
        raise _not_text(path) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def stream_lines(path: Path) -> Iterator[str]:
    """The lines of a text file of any size. A very long line comes in pieces."""
    with open_bytes(path) as file:
        start = file.read(2**20)
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, _encoding(start, path, whole=False), errors="replace")
        yield from iter(lambda: text.readline(MAX_ROW_CHARS), "")


def _encoding(content: bytes, path: Path, whole: bool = True) -> str:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a spreadsheet or a zip archive. Save the rows as CSV.")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # A stray NUL is left by fixed-width exports. Binary files and UTF-16 are full of them.
    if content.count(b"\0", 0, 4096) > max(2, min(4096, len(content)) // 50):
        raise _not_text(path)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(content, final=whole)
    except UnicodeDecodeError as error:
        # UTF-8 with one damaged byte must not be read as Windows-1252 throughout.
        if not content[: error.start].isascii():
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, line {line}: a byte that is not UTF-8, in a file that is UTF-8 "
                "until then. Save the whole file as UTF-8."
            ) from None
        return "cp1252"
    return "utf-8-sig"


def _not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
        "Save it as UTF-8."
    )
