"""This module turns the bytes of a user's file into text."""

from pathlib import Path
from typing import NamedTuple

from nlpaudit.errors import InputError

WINDOWS_1252 = "cp1252"
_ANY_BYTES = "latin-1"
"""Any bytes fit this encoding, so the library stops here and never goes on to guess."""
_EMPTY_FILES = (b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
"""These hold a byte-order mark at most. The library takes an empty result for a failure."""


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


def not_text_error(path: Path) -> InputError:
    """Make the error for a file that is not text in an encoding that can be read."""
    return InputError(
        f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
        "Save it as UTF-8."
    )
