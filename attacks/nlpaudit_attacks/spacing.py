"""These functions split text into words and join it again, also in scripts that have no spaces."""

import re
from collections.abc import Iterable

# These are Thai, Lao, Burmese, Khmer, Japanese and Chinese, with their punctuation.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f"
# These signs belong to the character before them.
_VOWEL_SIGNS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb4-\u0ebc\u102b-\u103e\u17b6-\u17d3"
_KATAKANA = "\u30a1-\u30fc"
_WORD = re.compile(f"[{_KATAKANA}]+|[{_UNSPACED}][{_VOWEL_SIGNS}]*|[^\\s{_UNSPACED}]+")
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}])")


def words_of(text: str) -> list[str]:
    """Split at spaces. Where a script has none, each character or run of katakana is a word."""
    if text.isascii():
        return text.split()
    return _WORD.findall(text)


def joined(words: Iterable[str]) -> str:
    """Join words with spaces, except next to a script that is written without them."""
    text = " ".join(words)
    if text.isascii():
        return text
    return _NEEDLESS_SPACE.sub("", text)
