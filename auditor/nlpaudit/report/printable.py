"""This module keeps users' text from acting on a terminal, or reordering a page."""

import unicodedata

_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
"""These are Unicode's controls, lone surrogates, and line and paragraph separators."""
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
"""These characters change the direction in which the text after them is shown."""


def printable(text: str) -> str:
    """Return the text on one line, with each control character written as its escape."""
    return "".join(map(_spelled_out, text))


def _spelled_out(char: str) -> str:
    if unicodedata.category(char) in _UNSAFE_CATEGORIES or char in _REORDERING:
        # The slice drops the quotes that `ascii` adds.
        return ascii(char)[1:-1]
    return char
