"""This module makes queries for a reranker.

Each is a made-up search, paired with one of the documents that a retriever might return for it.
"""

import heapq
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

STARTERS = (
    *("what is", "what is the", "what was the", "what did", "what are", "who was", "who"),
    *("when did", "when was", "where is", "how many", "how did", "why did", "which"),
)
DOCUMENTS = 4
"""Each search gets this many documents. More would leave fewer searches in the same budget."""

# These are judgements of what real passages and searches look like.
_FEWEST_PASSAGE_WORDS = 25
_MOST_PASSAGE_WORDS = 80
_FEWEST_SEARCH_WORDS = 4
_MOST_SEARCH_WORDS = 14
_KEPT_WORD_SHARE = 0.75

_MOST_POSTINGS = 200
"""A word leads only to this many of its latest documents, which trades recall for speed."""

_WORD = re.compile(r"\w+")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+")


class Index:
    """This inverted index finds the documents that share the rarest words with a text."""

    def __init__(self, documents: Iterable[str] = ()) -> None:
        # This dict serves as a set that keeps its order.
        self._documents: dict[str, None] = {}
        self._documents_by_word: defaultdict[str, list[str]] = defaultdict(list)
        for document in documents:
            self.add(document)

    def add(self, document: str) -> None:
        if document not in self._documents:
            self._documents[document] = None
            for word in _distinct_words(document):
                self._documents_by_word[word].append(document)

    def most_alike(self, text: str, count: int, excluded: str) -> list[str]:
        """Return the `count` best documents for the text, other than `excluded`.

        If too few share a word with it, the latest documents make up the count.
        """
        scores: dict[str, float] = defaultdict(float)
        for word in _distinct_words(text):
            documents = self._documents_by_word.get(word, ())
            for document in documents[-_MOST_POSTINGS:]:
                scores[document] += math.log(1 + len(self._documents) / len(documents))
        for document in islice(reversed(self._documents), count + 1):
            scores.setdefault(document, 0.0)
        scores.pop(excluded, None)
        return heapq.nlargest(count, scores, key=scores.__getitem__)


def passages(paragraphs: Iterable[str], rng: random.Random) -> Iterator[str]:
    """Split paragraphs into runs of whole sentences, mostly of 25 to 100 words."""
    for paragraph in paragraphs:
        words: list[str] = []
        target_length = rng.randint(_FEWEST_PASSAGE_WORDS, _MOST_PASSAGE_WORDS)
        for sentence in _SENTENCE_BREAK.split(paragraph):
            words += sentence.split()
            if len(words) >= target_length:
                yield " ".join(words[: 2 * target_length])
                words = []
                target_length = rng.randint(_FEWEST_PASSAGE_WORDS, _MOST_PASSAGE_WORDS)
        if words:
            yield " ".join(words)


def searches(
    documents: Iterable[str], rng: random.Random, starters: bool = True
) -> Iterator[tuple[str, str]]:
    """Make a search from each document, and pair it with that one and the best earlier ones."""
    index = Index()
    for document in documents:
        index.add(document)
        search = _search_for(document, rng)
        if starters:
            search = f"{rng.choice(STARTERS)} {search}?"
        rivals = index.most_alike(search, DOCUMENTS - 1, excluded=document)
        for candidate in (document, *rivals):
            yield search, candidate


def _search_for(document: str, rng: random.Random) -> str:
    """Take part of a sentence and leave some words out, as a question leaves out its answer."""
    sentence = rng.choice(_SENTENCE_BREAK.split(document))
    words = _WORD.findall(sentence) or document.split()
    length = rng.randint(_FEWEST_SEARCH_WORDS, _MOST_SEARCH_WORDS)
    start = rng.randint(0, max(0, len(words) - length))
    part = words[start : start + length]
    remaining = [word for word in part if rng.random() < _KEPT_WORD_SHARE]
    return " ".join(remaining or part)


def _distinct_words(text: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(text.lower())))
