"""These functions compare an adversarial text with its original, word by word."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher


def word_edits(original: str, changed: str) -> int:
    """Count the fewest words to replace, add or remove. This is Levenshtein's distance on words."""
    new_words = changed.split()
    # Each row holds the distances from a prefix of the original to every prefix of the new words.
    row = list(range(len(new_words) + 1))
    for prefix_length, old_word in enumerate(original.split(), 1):
        previous_row = row
        row = [prefix_length]
        for column, new_word in enumerate(new_words):
            by_replacing = previous_row[column]
            if old_word != new_word:
                by_replacing += 1
            by_removing = previous_row[column + 1] + 1
            by_adding = row[-1] + 1
            row.append(min(by_replacing, by_removing, by_adding))
    return row[-1]


def changed_parts(original: str, changed: str) -> Sequence[tuple[int, int]]:
    """Return the start and end, in characters, of each stretch of new words in `changed`."""
    words = list(re.finditer(r"\S+", changed))
    return [
        (words[start].start(), words[end - 1].end())
        for kind, _, _, start, end in _opcodes(original, changed)
        if kind in ("replace", "insert")
    ]


def lost_words(original: str, changed: str) -> str:
    """List the stretches of `original` that were replaced or removed, with " | " between them."""
    words = original.split()
    return " | ".join(
        " ".join(words[start:end])
        for kind, start, end, _, _ in _opcodes(original, changed)
        if kind in ("replace", "delete")
    )


def _opcodes(original: str, changed: str) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, original.split(), changed.split(), autojunk=False).get_opcodes()
