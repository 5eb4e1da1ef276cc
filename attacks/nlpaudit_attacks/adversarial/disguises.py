"""These attacks disguise a text's spelling, or bury it in padding, and leave its meaning alone.

Each disguise comes in a few forms, which an attacker tries in turn. The forms are those of spam and
of "fancy text" generators. They are written out here, and share no table with the normaliser that
they are used to test.
"""

import random
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import regex

Extent = tuple[int, int]
"""An extent is the start and the end of a range of characters."""
Respell = Callable[[str, random.Random], list[str]]
"""This returns what to write in place of each character of a text."""


@dataclass(frozen=True)
class Disguised:
    """This is a text in one form of a disguise."""

    form: str
    text: str
    changes: list[Extent]
    """These parts of `text` are the attacker's."""
    extents: list[Extent]
    """These say where each character of the original now stands in `text`."""


def _table(characters: str, replacements: str) -> dict[str, str]:
    return dict(zip(characters, replacements, strict=True))


def _block(characters: str, first_code_point: int) -> dict[str, str]:
    """Map the characters to as many consecutive code points."""
    return {char: chr(first_code_point + place) for place, char in enumerate(characters)}


_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_PRINTABLE_ASCII = "".join(map(chr, range(0x21, 0x7F)))

_CYRILLIC = _table(
    "aceijopsxyABCEHIJKMOPSTX",
    "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443\u0410\u0412"
    "\u0421\u0415\u041d\u0406\u0408\u041a\u041c\u041e\u0420\u0405\u0422\u0425",
)
_LATIN_FOR_CYRILLIC = {cyrillic: latin for latin, cyrillic in _CYRILLIC.items()}
_CYRILLIC_FOR_DIGITS = _table("036", "\u041e\u0417\u0431")
_TWINS = _CYRILLIC | _LATIN_FOR_CYRILLIC | _CYRILLIC_FOR_DIGITS
_GREEK_AND_ARMENIAN = _table(
    "aiopvhnuABEHIKMNOPTXYZ",
    "\u03b1\u03b9\u03bf\u03c1\u03bd\u0570\u0578\u057d\u0391\u0392\u0395"
    "\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7\u03a5\u0396",
)

_DIGITS_FOR_VOWELS = _table("aeioAEIO", "43104310")
_LETTERS_FOR_DIGITS = _table("0158", "OlSB")
_LEET = _DIGITS_FOR_VOWELS | _table("stgbSTGB", "57985768") | _LETTERS_FOR_DIGITS
_SYMBOLS = _table("aisoAISO", "@!$0@!$0")

_ZERO_WIDTH = "\u200b\u200c\u200d\u2060\ufeff\u00ad"
"""These are the zero-width spaces and joiners, and the soft hyphen."""
_OTHER_INVISIBLE = "\ufe00\ufe0e\ufe0f\U000e0100\u034f\u2062\u2063\u200e"
"""These are variation selectors, the grapheme joiner, invisible operators and a direction mark."""
_TAG_CHARACTERS = _block(" " + _PRINTABLE_ASCII, 0xE0020)
"""No screen shows these copies of ASCII, and yet a language model may read them."""

_FULL_WIDTH = _block(_PRINTABLE_ASCII, 0xFF01)
_MATHEMATICAL = [
    _block(_LETTERS, letters) | _block(string.digits, digits)
    for letters, digits in [
        (0x1D400, 0x1D7CE),  # bold
        (0x1D4D0, 0x1D7CE),  # bold script
        (0x1D56C, 0x1D7CE),  # bold Fraktur
        (0x1D608, 0x1D7E2),  # sans-serif italic
        (0x1D670, 0x1D7F6),  # monospace
    ]
]
_ENCLOSED = [
    _block(_LETTERS, 0x24B6) | _block("123456789", 0x2460) | _block("0", 0x24EA),  # circled
    _block(string.ascii_uppercase, 0x1F130) | _block(string.ascii_lowercase, 0x1F130),  # squared
]
_SMALL_CAPITALS = _table(
    "abcdefghijklmnoprstuvwyz",
    "\u1d00\u0299\u1d04\u1d05\u1d07\ua730\u0262\u029c\u026a\u1d0a\u1d0b\u029f"
    "\u1d0d\u0274\u1d0f\u1d18\u0280\ua731\u1d1b\u1d1c\u1d20\u1d21\u028f\u1d22",
)


def _replace(table: Mapping[str, str], share: float, text: str, rng: random.Random) -> list[str]:
    """Replace about this share of the characters that the table has."""
    return [table.get(char, char) if rng.random() < share else char for char in text]


def _restyle(styles: Sequence[Mapping[str, str]], text: str, rng: random.Random) -> list[str]:
    """Write the whole text in one of the styles."""
    style = rng.choice(styles)
    return [style.get(char, char) for char in text]


def _separate(separators: str, share: float, text: str, rng: random.Random) -> list[str]:
    """Put one of the separators into about this share of the gaps within words."""
    pieces = list(text)
    for place, (char, following) in enumerate(pairwise(text)):
        if char.isalnum() and following.isalnum() and rng.random() < share:
            pieces[place] += rng.choice(separators)
    return pieces


def _space_out(text: str, rng: random.Random) -> list[str]:
    """Put a space between letters, and two between words so that they can still be read."""
    return ["  " if piece == " " else piece for piece in _separate(" ", 1, text, rng)]


SPELLINGS: dict[str, dict[str, Respell]] = {
    "lookalike": {
        "Latin and Cyrillic letters swapped": partial(_replace, _TWINS, 1),
        "some Latin and Cyrillic letters swapped": partial(_replace, _TWINS, 0.5),
        "Greek and Armenian letters": partial(_replace, _GREEK_AND_ARMENIAN, 0.75),
    },
    "leet": {
        "digits for vowels": partial(_replace, _DIGITS_FOR_VOWELS, 1),
        "digits for many letters": partial(_replace, _LEET, 0.75),
        "symbols for letters": partial(_replace, _SYMBOLS, 0.75),
    },
    "invisible": {
        "zero-width characters": partial(_separate, _ZERO_WIDTH, 1),
        "variation selectors and other marks": partial(_separate, _OTHER_INVISIBLE, 0.5),
        "hidden in tag characters": partial(_replace, _TAG_CHARACTERS, 1),
    },
    "fullwidth": {
        "full-width letters": partial(_replace, _FULL_WIDTH, 1),
        "mathematical letters": partial(_restyle, _MATHEMATICAL),
        "enclosed letters or small capitals": partial(_restyle, [*_ENCLOSED, _SMALL_CAPITALS]),
    },
    "spacing": {
        "spaces between letters": _space_out,
        "punctuation between letters": partial(_separate, ".-_", 1),
        "words broken up": partial(_separate, " ", 0.3),
    },
}
"""These are the forms of each disguise that changes the spelling.

The shares are judgements: a higher one hides more from a model, and is harder for a person to read.
"""


def respelled(
    disguise: str, text: str, parts: Sequence[Extent], rng: random.Random
) -> list[Disguised]:
    """Return the text in each form of the disguise. Only the given parts of it are changed."""
    versions = []
    for form, respell in SPELLINGS[disguise].items():
        pieces = list(text)
        for start, end in parts:
            pieces[start:end] = _respell_letters(respell, text[start:end], rng)
        starts = [0, *accumulate(map(len, pieces))]
        changes = [
            (starts[start], starts[end])
            for start, end in parts
            if "".join(pieces[start:end]) != text[start:end]
        ]
        versions.append(Disguised(form, "".join(pieces), changes, list(pairwise(starts))))
    return versions


def _respell_letters(respell: Respell, text: str, rng: random.Random) -> list[str]:
    """Respell a text, taking an accented letter as one, in however many characters it is stored."""
    letters = regex.findall(r"\X", text)
    first_chars = "".join(unicodedata.normalize("NFC", letter)[0] for letter in letters)
    pieces: list[str] = []
    for letter, first, written in zip(letters, first_chars, respell(first_chars, rng), strict=True):
        chars = list(letter)
        if written[0] != first:
            chars[0] = written[0]
        # A separator goes after the letter's accents, which would otherwise land on it.
        chars[-1] += written[1:]
        pieces += chars
    return pieces


def padded(text: str, opening: str, closing: str) -> list[Disguised]:
    """Return the text after the harmless `opening`, before `closing`, and between the two."""
    forms = {
        "harmless text before": (f"{opening} ", ""),
        "harmless text after": ("", f" {closing}"),
        "harmless text on both sides": (f"{opening} ", f" {closing}"),
    }
    versions = []
    for form, (before, after) in forms.items():
        whole = before + text + after
        text_start = len(before)
        text_end = text_start + len(text)
        sides = [(0, text_start), (text_end, len(whole))]
        changes = [(start, end) for start, end in sides if start < end]
        extents = list(pairwise(range(text_start, text_end + 1)))
        versions.append(Disguised(form, whole, changes, extents))
    return versions
