"""Queries for a reranker: a made-up search, with the documents that a retriever might bring."""

import heapq
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

STARTERS = (
    *("what is", "what is the", "what was the", "what did", "what are", "who was", "who"),
    *("when did", "when was", "where is", "how many", "how did", "why did", "which"),
)
DOCUMENTS = 4
"""For each search."""

_WORD = re.compile(r"\w+")
_STOP = re.compile(r"(?<=[.!?])\s+")
_MOST_POSTINGS = 200


class Index:
    """Finds the documents that share the rarest words with a text."""

    def __init__(self, documents: Iterable[str] = ()) -> None:
        self._documents: dict[str, None] = {}
        self._holding: defaultdict[str, list[str]] = defaultdict(list)
        for document in documents:
            self.add(document)

    def add(self, document: str) -> None:
        if document not in self._documents:
            self._documents[document] = None
            for word in _words(document):
                self._holding[word].append(document)

    def most_alike(self, text: str, count: int, but: str) -> list[str]:
        """If too few share a word, the latest make up the count."""
        scores: dict[str, float] = defaultdict(float)
        for word in _words(text):
            holding = self._holding.get(word, ())
            for document in holding[-_MOST_POSTINGS:]:
                scores[document] += math.log(1 + len(self._documents) / len(holding))
        for document, _ in zip(reversed(self._documents), range(count + 1), strict=False):
            scores[document] += 0
        scores.pop(but, None)
        return heapq.nlargest(count, scores, key=scores.__getitem__)


def passages(paragraphs: Iterable[str], rng: random.Random) -> Iterator[str]:
    """Runs of whole sentences, of some 25 to 100 words."""
    for paragraph in paragraphs:
        words, wanted = list[str](), rng.randint(25, 80)
        for sentence in _STOP.split(paragraph):
            words += sentence.split()
            if len(words) >= wanted:
                yield " ".join(words[: 2 * wanted])
                words, wanted = [], rng.randint(25, 80)
        if words:
            yield " ".join(words)


def searches(
    documents: Iterable[str], rng: random.Random, starters: bool = True
) -> Iterator[tuple[str, str]]:
    """A search made from each document, paired with it and with the most alike of those before."""
    index = Index()
    for document in documents:
        index.add(document)
        search = _search(document, rng)
        search = f"{rng.choice(STARTERS)} {search}?" if starters else search
        for candidate in (document, *index.most_alike(search, DOCUMENTS - 1, document)):
            yield search, candidate


def _search(document: str, rng: random.Random) -> str:
    """Part of a sentence with some words left out, as a question leaves out its answer."""
    words = _WORD.findall(rng.choice(_STOP.split(document))) or document.split()
    length = rng.randint(4, 14)
    start = rng.randint(0, max(0, len(words) - length))
    part = words[start : start + length]
    return " ".join([word for word in part if rng.random() < 0.75] or part)


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(text.lower())))
