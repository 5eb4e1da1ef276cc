"""Keeps the evaluation rows away from the thieves."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nlpaudit.types import Query

_TELLING_WORDS = 5
_PATIENCE = 2000
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_WORD = re.compile(r"[^\W_]+")


def likeness(query: Query) -> str:
    """Equal for queries that differ only in case, spacing and punctuation."""
    return "\n".join("".join(_words(text)) or text for text in query.texts)


class Overlap:
    """Knows a query that is an evaluation row, or that holds a whole sentence of one."""

    def __init__(self, scored: Sequence[Query]) -> None:
        self._rows = set(map(likeness, scored))
        texts = {text for query in scored for text in query.texts}
        uses = Counter(s for text in texts for s in set(map(_words, _SENTENCE_END.split(text))))
        self._by_opening: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
        for sentence, count in uses.items():
            # A sentence that several texts share is boilerplate, and gives none of them away.
            if count == 1 and len(sentence) >= _TELLING_WORDS:
                self._by_opening[sentence[:_TELLING_WORDS]].append(sentence)

    def __len__(self) -> int:
        return len(self._rows) + len(self._by_opening)

    def __contains__(self, query: Query) -> bool:
        return likeness(query) in self._rows or any(
            words[start : start + len(sentence)] == sentence
            for words in map(_words, query.texts)
            for start in range(len(words))
            for sentence in self._by_opening.get(words[start : start + _TELLING_WORDS], ())
        )


def distinct(stream: Iterable[Query], banned: Overlap | None = None) -> Iterator[Query]:
    """Each query once. Ends when an endless stream has nothing new left."""
    seen, misses = set(), 0
    patience = _PATIENCE + len(banned or ())
    for query in stream:
        if (key := likeness(query)) not in seen and not (banned and query in banned):
            seen.add(key)
            misses = 0
            yield query
        elif (misses := misses + 1) > patience:
            return


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))
