"""This module turns the bytes of a user's file into text."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nlpaudit.errors import InputError

WINDOWS_1252 = "cp1252"
_ANY_BYTES = "latin-1"
"""Any bytes fit this encoding, so the library stops here and never goes on to guess."""
_EMPTY_FILES = (b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
"""These hold a byte-order mark at most. The library takes an empty result for a failure."""
_LONGEST_MARK = 4


class Decoded(NamedTuple):
    """This is a file's text, with the name of the encoding in which it was read."""

    text: str
    encoding: str


def decode(content: bytes, path: Path) -> Decoded:
    """Decode by the byte-order mark if there is one, and otherwise as UTF-8 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    if content in _EMPTY_FILES:
        return Decoded("", "utf-8")
    result = UnicodeDammit(content, user_encodings=["utf-8", WINDOWS_1252, _ANY_BYTES])
    encoding = str(result.original_encoding)
    if encoding == _ANY_BYTES or result.detector.sniffed_encoding not in (None, encoding):
        raise not_text_error(path)
    return Decoded(str(result.unicode_markup), encoding)


def decode_lines(file: io.BufferedReader, path: Path, max_chars: int) -> Iterator[Decoded]:
    """Decode each line as `decode` would, so that a file of any size takes little memory."""
    from bs4.dammit import EncodingDetector

    # This reader only finds where lines end. With surrogateescape, it keeps every byte as it is.
    _, marked_encoding = EncodingDetector.strip_byte_order_mark(file.peek(_LONGEST_MARK))
    reader = io.TextIOWrapper(file, marked_encoding or "utf-8", "surrogateescape")
    try:
        while line := reader.readline(max_chars):
            yield decode(line.encode(errors="surrogateescape"), path)
    except UnicodeError:
        raise not_text_error(path) from None


def not_text_error(path: Path) -> InputError:
    """Make the error for a file that is not text in an encoding that can be read."""
    return InputError(
        f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
        "Save it as UTF-8."
    )
