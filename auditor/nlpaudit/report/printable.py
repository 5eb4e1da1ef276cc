"""Keeps text from users' files and models from acting on a terminal, or reordering a page."""

import unicodedata

_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE or char in _REORDERING else char
        for char in text
    )
