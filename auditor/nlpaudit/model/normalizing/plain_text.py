"""This module undoes a text's disguised spelling, and keeps the way back to its characters."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.model.normalizing import invisibles, lookalikes, styles

_STEPS = (invisibles.replacements, styles.replacements, lookalikes.replacements)
"""The order matters: a word is whole only once its invisible and styled characters are dealt with.
"""


@dataclass(frozen=True)
class PlainText:
    """This is a text with its disguises undone."""

    text: str
    """Give this to the model."""
    original: str
    """This is what the customer sent."""
    origins: Sequence[int]
    """For each character of `text`, this is the position in `original` that it came from."""

    def original_extent(self, start: int, end: int) -> tuple[int, int]:
        """Give the start and the end in `original` of the characters `text[start:end]`."""
        if start >= len(self.text):
            return len(self.original), len(self.original)
        if start == end:
            return self.origins[start], self.origins[start]
        return self.origins[start], self.origins[end - 1] + 1


def normalize(text: str) -> PlainText:
    """Undo look-alike, invisible and styled characters, and leave honest writing as it is."""
    unchanged = PlainText(text, text, range(len(text)))
    if text.isascii() and text.isprintable():
        return unchanged
    plain = unchanged
    for step in _STEPS:
        replacements = step(plain.text)
        if replacements:
            plain = _replaced(plain, replacements)
    # A model server refuses a blank text, so a text of nothing but noise stays as it is.
    return plain if plain.text.strip() else unchanged


def _replaced(plain: PlainText, replacements: dict[int, str]) -> PlainText:
    pieces = []
    origins = []
    for place, character in enumerate(plain.text):
        piece = replacements.get(place, character)
        pieces.append(piece)
        origins += [plain.origins[place]] * len(piece)
    return PlainText("".join(pieces), plain.original, origins)
