"""How far an adversarial text is from its original, in words."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher


def word_edits(one: str, other: str) -> int:
    """The fewest words to replace, add or remove."""
    ours, theirs = one.split(), other.split()
    row = list(range(len(theirs) + 1))
    for index, word in enumerate(ours, 1):
        above, row = row, [index]
        for place, their in enumerate(theirs):
            row.append(min(above[place] + (word != their), above[place + 1] + 1, row[-1] + 1))
    return row[-1]


def changed_parts(original: str, changed: str) -> Sequence[tuple[int, int]]:
    """The characters of `changed` that hold new words."""
    words = list(re.finditer(r"\S+", changed))
    return [
        (words[start].start(), words[end - 1].end())
        for kind, _, _, start, end in _edits(original, changed)
        if kind in ("replace", "insert")
    ]


def lost_words(original: str, changed: str) -> str:
    """The stretches of `original` that were replaced or removed, as a list to read."""
    words = original.split()
    return " | ".join(
        " ".join(words[start:end])
        for kind, start, end, _, _ in _edits(original, changed)
        if kind in ("replace", "delete")
    )


def _edits(original: str, changed: str) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, original.split(), changed.split(), autojunk=False).get_opcodes()
