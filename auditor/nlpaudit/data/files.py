"""From a file on disk to text: compression, encodings and size limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nlpaudit.errors import InputError, first_line

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_VALUES = 50_000_000
MAX_ROW_CHARS = 1_000_000
MAX_EXPANSION = 100
"""Real text packs 3 to 30 times. Past this a file is nearly all repeats, and has lower limits."""
REPETITIVE_LIMITS = (128 * 2**20, 1_250_000, 12_500_000)
"""Bytes, rows and values, as many as fit in about 1 GB."""
_BYTES_PER_VALUE = 20
_SAMPLE_BYTES = 2**20

Notice = Callable[[str], None]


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
    content = io.BytesIO()
    with open_bytes(path) as file:
        while content.write(file.read(2**22)):
            check_size(path, size=content.tell())
    return content.getvalue()


def check_size(path: Path, size: int = 0, rows: int = 0, values: int = 0) -> None:
    """Call it before making what it counts. `size` is in bytes, unpacked."""
    limits, kind, fix = [MAX_FILE_BYTES, MAX_ROWS, MAX_VALUES], "a data file", "Split it"
    if expands_too_far(path, size + _BYTES_PER_VALUE * max(rows, values)):
        limits = [min(pair) for pair in zip(limits, REPETITIVE_LIMITS, strict=True)]
        kind = f"a file that unpacks to over {MAX_EXPANSION} times its size"
        fix = "If it is sound, save it as uncompressed JSON Lines"
    names = [f"{limits[0] // 2**20} MB unpacked", f"{limits[1]:,} rows", f"{limits[2]:,} values"]
    for name, count, limit in zip(names, (size, rows, values), limits, strict=True):
        if count > limit:
            raise InputError(
                f"{path} holds more than {name}. The limits for {kind} are {names[0]}, "
                f"{names[1]} and {names[2]}. {fix}, or give a sample."
            )


def expands_too_far(path: Path, unpacked: int) -> bool:
    """A pipe and a folder have no size of their own to go by."""
    return path.is_file() and unpacked > MAX_EXPANSION * path.stat().st_size


def decode(content: bytes, path: Path, notice: Notice = lambda _: None) -> str:
    """Text with every line end as `\\n`."""
    text, _ = _decoded(content, path, notice)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def stream_lines(path: Path, notice: Notice) -> Iterator[str]:
    """The lines of a text file of any size, unless it is nearly all repeats.

    A very long line comes in pieces.
    """
    with open_bytes(path) as file:
        start = file.read(_SAMPLE_BYTES)
        size, lines = len(start), 0
        while isinstance(file.raw, gzip.GzipFile) and (more := file.read(2**22)):
            size, lines = size + len(more), lines + more.count(b"\n")
            if expands_too_far(path, size):
                check_size(path, size, lines)
    if len(start) == _SAMPLE_BYTES:
        # The sample must not end inside a character.
        start = whole[0] if (whole := re.match(rb"(?s)(?:..)*[\0-\x7f]{2}", start)) else b""
    _, encoding = _decoded(start, path, notice)
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding, errors="replace")
        for line in iter(lambda: text.readline(MAX_ROW_CHARS), ""):
            yield line.removeprefix("\ufeff")


def _decoded(content: bytes, path: Path, notice: Notice) -> tuple[str, str]:
    """The text, and its encoding."""
    from bs4.dammit import UnicodeDammit

    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "", "utf-8"
    _refuse_other_formats(content, path)
    # It tries a byte-order mark and then these, in order. Latin-1 fits any bytes, so the library
    # never goes on to statistical guesses, which misread short files.
    found = UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"])
    text, encoding = found.unicode_markup or "", found.original_encoding or "latin-1"
    damaged = encoding == "latin-1" or found.detector.sniffed_encoding not in (None, encoding)
    # A stray NUL is left by fixed-width exports. Binary files are full of them.
    binary = text.count("\0", 0, 4096) > max(2, min(4096, len(text)) // 50)
    if damaged or (binary and not encoding.startswith("utf-16")):
        raise InputError(
            f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "Save it as UTF-8."
        )
    if encoding == "cp1252" and (word := re.search(r"[^\0-\x7f]\S{0,20}", text)):
        line = text.count("\n", 0, word.start()) + 1
        shown = text[max(0, word.start() - 20) : word.end()].split("\n")[-1]
        notice(
            f"{path} is not all UTF-8, so it is read as Windows-1252. Line {line} has {shown!r}. "
            "If that looks wrong, save the whole file as UTF-8."
        )
    return text, encoding


def _refuse_other_formats(content: bytes, path: Path) -> None:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a spreadsheet or a zip archive. Save the rows as CSV.")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
