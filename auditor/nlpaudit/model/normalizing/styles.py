"""This module turns full-width, bold, circled and other styled letters into plain ones.

Unicode's NFKC knows the plain form of most. But NFKC on a whole text would also turn ten squared
into 102, and rewrite ordinary Japanese. So it is applied only to styled letters and digits.
"""

import unicodedata

import regex

_STYLED = r"[\p{dt=Font}\p{dt=Wide}\p{dt=Circle}\p{dt=Square}\p{dt=Compat}]&&[\p{L}\p{Nd}]"
"""`dt` is a character's decomposition type, which says how it differs from its plain form."""
_SMALL_CAPITALS = r"\u0262\u026a\u0274\u0280\u028f\u0299\u029c\u029f\u1d00-\u1d22\ua730\ua731\ua7af"
_ENCLOSED = r"\u249c-\u24e9\U0001f110-\U0001f189"
_PLAINLY_STYLED = rf"[[{_STYLED}]{_SMALL_CAPITALS}{_ENCLOSED}]--\p{{Emoji}}"
_STYLED_IN_COMPANY = r"[\p{dt=Super}\p{dt=Sub}&&\p{L}]\p{dt=Circle}\u2139\U0001f170-\U0001f17f"
"""Each of these has an honest use by itself: as a footnote's letter, a bullet or an emoji."""

_RUN = regex.compile(rf"(?V1)[[{_PLAINLY_STYLED}]{_STYLED_IN_COMPANY}]+")
_SINGLE = regex.compile(rf"(?V1)[{_PLAINLY_STYLED}]")
_WIDE = regex.compile(r"[\u3000\uff01-\uff5e]")
_NOT_EAST_ASIAN = regex.compile(r"[^\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\u30fc]+")
_LETTER_IN_NAME = regex.compile(
    r"(?:LATIN LETTER SMALL CAPITAL|LATIN (?:CAPITAL|SMALL) LETTER) (.)"
)

_MOST_BORROWED_WORDS = 2
"""Japanese writes a name or a number in full width. More words in a row are Latin text.

It is a judgement. A higher limit would let a longer insult hide behind one Japanese character.
"""
_WORD = regex.compile(r"[\p{L}\p{So}]\S*")


def replacements(text: str) -> dict[int, str]:
    """Give the plain form of each styled character, by its position."""
    if not _RUN.search(text):
        return {}
    changes: dict[int, str] = {}
    for stretch in _NOT_EAST_ASIAN.finditer(text):
        start, end = stretch.span()
        is_whole_text = end - start == len(text)
        if is_whole_text or len(_WORD.findall(stretch[0])) > _MOST_BORROWED_WORDS:
            changes |= _in_latin_stretch(text, start, end)
    return changes


def _in_latin_stretch(text: str, start: int, end: int) -> dict[int, str]:
    changes = {}
    for run in _RUN.finditer(text, start, end):
        if len(run[0]) == 1 and not _SINGLE.match(run[0]):
            continue
        for place, character in enumerate(run[0], run.start()):
            plain = _plain(character)
            if plain:
                changes[place] = plain
    # Wide punctuation is a disguise only beside wide letters. By itself it draws a face.
    if any(_WIDE.match(text[place]) for place in changes):
        for match in _WIDE.finditer(text, start, end):
            changes[match.start()] = unicodedata.normalize("NFKC", match[0])
    return changes


def _plain(character: str) -> str | None:
    """Give the ASCII letters or digits that a styled character stands for, if there are any."""
    decomposed = unicodedata.normalize("NFKC", character).strip("()")
    if decomposed.isascii() and decomposed.isalnum():
        return decomposed
    # Small capitals and letters on black have no decomposition, but their names give the letter.
    name = unicodedata.name(decomposed[0], "")
    named = _LETTER_IN_NAME.search(name)
    if named and named.end() == len(name):
        letter = name[-1]
        return letter.lower() if "SMALL" in name else letter
    return None
