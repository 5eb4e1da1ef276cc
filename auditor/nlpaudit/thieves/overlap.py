"""This module keeps the evaluation rows away from the thieves, so that no copy is flattered."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nlpaudit.types import Query

_TELLING_WORDS = 5
"""A sentence this long gives its row away. A lower limit would also ban everyday phrases."""
_PATIENCE = 2000
"""A stream is exhausted after this many useless queries in a row. More would only wait longer."""
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_WORD = re.compile(r"[^\W_]+")


def normalised(query: Query) -> str:
    """Return a text that is equal for queries that differ only in case, spacing and punctuation."""
    # A text with no words, such as an emoji, stands for itself.
    return "\n".join("".join(_words(text)) or text for text in query.texts)


class Overlap:
    """This contains each query that is an evaluation row, or holds a whole sentence of one."""

    def __init__(self, scored: Sequence[Query]) -> None:
        self._rows = set(map(normalised, scored))
        texts = {text for query in scored for text in query.texts}
        uses: Counter[tuple[str, ...]] = Counter()
        for text in texts:
            uses.update({_words(sentence) for sentence in _SENTENCE_END.split(text)})
        self._by_opening: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
        for sentence, count in uses.items():
            # A sentence that several texts share is boilerplate, and gives none of them away.
            if count == 1 and len(sentence) >= _TELLING_WORDS:
                self._by_opening[sentence[:_TELLING_WORDS]].append(sentence)

    def __len__(self) -> int:
        return len(self._rows) + len(self._by_opening)

    def __contains__(self, query: Query) -> bool:
        if normalised(query) in self._rows:
            return True
        return any(self._holds_a_sentence(_words(text)) for text in query.texts)

    def _holds_a_sentence(self, words: tuple[str, ...]) -> bool:
        for start in range(len(words)):
            opening = words[start : start + _TELLING_WORDS]
            for sentence in self._by_opening.get(opening, ()):
                if words[start : start + len(sentence)] == sentence:
                    return True
        return False


def distinct(stream: Iterable[Query], banned: Overlap | None = None) -> Iterator[Query]:
    """Yield each query once, unless it is `banned`. Stop when the stream has nothing new left."""
    seen = set()
    misses = 0
    patience = _PATIENCE + len(banned or ())
    for query in stream:
        key = normalised(query)
        if key in seen or (banned and query in banned):
            misses += 1
            if misses > patience:
                return
        else:
            seen.add(key)
            misses = 0
            yield query


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))
