"""This module removes characters that a reader does not see, and reveals text hidden in them.

Some invisible characters are part of correct writing, and those stay. They join emoji, shape
Persian and Hindi letters, separate Thai words, and choose among the forms of a Chinese character.
"""

import regex

_ONE_EMOJI = r"\p{Extended_Pictographic}[\ufe0e\ufe0f\p{Emoji_Modifier}]?"
_EMOJI = rf"{_ONE_EMOJI}(?:\u200d{_ONE_EMOJI})*"
_KEYCAP = r"[0-9#*]\ufe0f\u20e3"
_REGION_FLAG = r"\U0001f3f4[\U000e0030-\U000e007a]{3,6}\U000e007f"
"""The flags of England, Scotland and Wales are the only proper use of tag characters."""
_CHARACTER_VARIANT = r"[\p{Han}\p{Mongolian}\p{Sm}]\p{Variation_Selector}(?!\p{Variation_Selector})"

_SHAPED_LETTER = (
    r"(?=[\p{L}\p{M}])(?!\p{Latin}|\p{Inherited}|\p{Common})"
    r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}\P{InSC=Other}\p{Arabic}\p{Hebrew}\p{Mongolian}]"
)
"""This is a letter of a script that is written from right to left, or of an Indic script."""
_SHAPING = r"[\u200b\p{Join_Control}\p{Bidi_Control}]{1,2}"
_SHAPED = rf"{_SHAPED_LETTER}{_SHAPING}|{_SHAPING}(?={_SHAPED_LETTER})"

_UNSEEN = r"[\p{Default_Ignorable_Code_Point}[\p{Cc}--\s]]"
_LINE_THROUGH = r"[\u0305\u0332-\u0337\u035f]|(?<=[a-zA-Z])\u0338"
"""These combining marks underline, overline or strike out the letter before them."""
_STACKED_MARKS = r"(?<=[a-zA-Z])[\u0300-\u036f\u0489]{3,}"
"""No language puts three accents on one Latin letter. Vietnamese has the most, with two."""

_PATTERN = regex.compile(
    rf"(?V1){_REGION_FLAG}|{_EMOJI}|{_KEYCAP}|{_CHARACTER_VARIANT}|{_SHAPED}"
    rf"|(?P<unseen>{_UNSEEN}+)|(?P<marks>{_STACKED_MARKS}|{_LINE_THROUGH})"
)
_SUSPECT = regex.compile(rf"(?V1)[{_UNSEEN}\u0300-\u036f]")
"""A text without one of these characters needs no closer look."""

_PRINTABLE = range(0x20, 0x7F)
_TAG_OFFSET = 0xE0000
"""A tag character is an invisible twin of the ASCII character that is this far before it."""
_SELECTOR_OFFSET = 0xE0100 - 16
"""Text is smuggled in an emoji as a variation selector for each byte, this far after the byte."""
_ASCII_BY_CARRIER = {
    chr(offset + code): chr(code)
    for offset in (_TAG_OFFSET, _SELECTOR_OFFSET)
    for code in _PRINTABLE
}
_SHORTEST_MESSAGE = 3
"""Fewer hidden characters than this are taken for noise. It is the length of a short insult."""


def replacements(text: str) -> dict[int, str]:
    """Give what to put in place of each invisible character, by its position."""
    if not _SUSPECT.search(text):
        return {}
    changes: dict[int, str] = {}
    for match in _PATTERN.finditer(text):
        if match["unseen"] or match["marks"]:
            changes |= dict.fromkeys(range(*match.span()), "")
        if match["unseen"]:
            changes |= _hidden_message(text, *match.span())
    return changes


def _hidden_message(text: str, start: int, end: int) -> dict[int, str]:
    """Spell out the message in a run of invisible characters, if it holds one.

    A language model behind the guard can read such a message, so the guard must read it too.
    """
    letters = {
        place: _ASCII_BY_CARRIER[text[place]]
        for place in range(start, end)
        if text[place] in _ASCII_BY_CARRIER
    }
    follows_text = bool(text[max(0, start - 1) : start].strip())
    precedes_text = bool(text[end : end + 1].strip())
    only_splits_a_word = follows_text and precedes_text and " " not in letters.values()
    if len(letters) < _SHORTEST_MESSAGE or only_splits_a_word:
        return {}
    first = min(letters)
    last = max(letters)
    if follows_text:
        letters[first] = " " + letters[first]
    if precedes_text:
        letters[last] = letters[last] + " "
    return letters
