"""This module removes characters that a reader does not see, and reveals text hidden in them.

Some invisible characters are part of correct writing, and those stay. They join emoji, shape
Persian and Hindi letters, separate Thai words, and choose among the forms of a Chinese character.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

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

_UNSEEN = r"[[\p{Default_Ignorable_Code_Point}\p{Cc}]--[\s\u3164\uffa0]]"
_LINE_THROUGH = r"[\u0305\u0332-\u0337\u035f]|(?<=[a-zA-Z])\u0338"
"""These combining marks underline, overline or strike out the letter before them."""
_STACKED_MARKS = r"(?<=\p{Latin})[\u0300-\u036f\u0489]{3,}"
"""No language puts three accents on one Latin letter. Vietnamese has the most, with two."""

_BLANKS = r"\u2800\u3164\uffa0"
"""Braille's empty cell and the Hangul fillers are drawn as spaces, but do not separate tokens."""
_BRAILLE = r"[\u2801-\u28ff]\p{Braille}*"
"""After real Braille, the empty cell is an honest space."""

_PATTERN = regex.compile(
    rf"(?V1){_REGION_FLAG}|{_EMOJI}|{_KEYCAP}|{_CHARACTER_VARIANT}|{_SHAPED}|{_BRAILLE}"
    rf"|(?P<blank>[{_BLANKS}])|(?P<unseen>{_UNSEEN}+)|(?P<marks>{_STACKED_MARKS}|{_LINE_THROUGH})"
)
_SUSPECT = regex.compile(rf"(?V1)[{_UNSEEN}{_BLANKS}\u0300-\u036f]")
"""A text without one of these characters needs no closer look."""
_PLAIN_LETTER = regex.compile(r"[a-zA-Z](?![\u0300-\u0331])")
"""This is a letter of ASCII, unless an accent follows it as a character of its own."""
_IN_A_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]")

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
    spaces: dict[int, str] = {}
    hidden_runs = []
    for match in _PATTERN.finditer(text):
        if match["blank"]:
            spaces[match.start()] = " "
        elif match["unseen"] or match["marks"]:
            places = range(*match.span())
            changes |= dict.fromkeys(places, "")
            hidden_runs.append([place for place in places if text[place] in _ASCII_BY_CARRIER])
    return spaces | changes | _revealed(text, hidden_runs, unseen=changes.keys())


def _revealed(
    text: str, hidden_runs: Sequence[Sequence[int]], unseen: Collection[int]
) -> dict[int, str]:
    """Spell out what is hidden, if it is a message and not noise between a word's letters.

    A language model behind the guard can read such a message, so the guard must read it too.
    """
    letters = {place: _ASCII_BY_CARRIER[text[place]] for run in hidden_runs for place in run}
    messages = [run for run in hidden_runs if len(run) >= _SHORTEST_MESSAGE]
    if messages and not _PLAIN_LETTER.search(text):
        # The whole text was hidden, but for the characters that have no hidden form.
        return letters

    changes: dict[int, str] = {}
    word_end = 0
    added_by_place: dict[int, list[str]] = defaultdict(list)
    for run in messages:
        # A message in the middle of a word goes after that word, so that both can be read.
        word_end = max(word_end, run[-1] + 1)
        while word_end < len(text) and (_IN_A_WORD.match(text[word_end]) or word_end in unseen):
            word_end += 1
        if word_end > run[-1] + 1:
            added_by_place[word_end - 1].append("".join(letters[place] for place in run))
            continue
        changes |= {place: letters[place] for place in run}
        if text[max(0, run[0] - 1) : run[0]].strip():
            changes[run[0]] = " " + letters[run[0]]
    for place, added in added_by_place.items():
        kept = changes.get(place, "" if place in unseen else text[place])
        changes[place] = " ".join([kept, *added])
    return changes
