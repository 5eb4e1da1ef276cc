"""This module makes up queries, with a class for each shape of query.

The attack package is imported only inside the methods, because a server has no use for it.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from nlpaudit.types import Query

if TYPE_CHECKING:
    from nlpaudit_attacks.extraction.corpus import Corpus
    from nlpaudit_attacks.extraction.generators import Recipe

# A random draw picks the kind of each out-of-domain hypothesis. These bounds are a judgement: they
# mix the three kinds about evenly, so that a detector takes none of them for a sign of a thief.
_RESTATED_BELOW = 0.3
_UNRELATED_BELOW = 0.6


class QueryMaker(ABC):
    """A query maker gives endless streams of the queries that a thief or a customer would send."""

    recipe_options: ClassVar[tuple[str, ...]]
    """These fields of `Recipe` change what `synthesise` makes."""

    @abstractmethod
    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        """Make the queries of a thief who has only a public corpus."""

    @abstractmethod
    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        """Make new queries from a few real ones."""

    @abstractmethod
    def out_of_domain(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        """Make fluent queries about other text, as an honest customer from another domain does."""


class SentenceQueries(QueryMaker):
    """This makes queries of one text."""

    recipe_options = ("sampling", "rare")

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return map(Query, generators.sentences(corpus, recipe, rng))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return map(Query, generators.splices([query.text for query in queries], rng))

    def out_of_domain(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return map(Query, generators.deal(sentences, rng))


class PairQueries(QueryMaker):
    """This makes queries of a premise and a hypothesis."""

    recipe_options = ("sampling", "rare", "hypothesis", "replace")

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return (Query(*texts) for texts in generators.pairs(corpus, recipe, rng))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import corpus, generators

        real_texts = corpus.summarise(text for query in queries for text in query.texts)
        return self.synthesise(real_texts, generators.Recipe("wiki", rare="keep"), rng)

    def out_of_domain(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        """Pair each premise with a restatement of it, an unrelated text or a real hypothesis."""
        from nlpaudit_attacks.extraction import generators

        other_sentences = generators.deal(sentences, rng)
        for premise in generators.deal(sentences, rng):
            draw = rng.random()
            if draw < _UNRELATED_BELOW:
                hypothesis = next(other_sentences)
            else:
                hypothesis = rng.choice(real).texts[-1]
            if draw < _RESTATED_BELOW:
                # Real second texts often restate the first, so that must not read as nonsense.
                words = premise.split()
                opening = words[: max(3, len(words) * 2 // 3)]
                hypothesis = " ".join(opening).rstrip(",;:.") + "."
            yield Query(premise, hypothesis)


@dataclass(frozen=True)
class PassageQueries(QueryMaker):
    """This makes queries of a question and a passage."""

    recipe_options = ("sampling", "starters")

    asks_yes_or_no: bool = False

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        for passage in generators.paragraphs(corpus, recipe, rng):
            yield Query(self._question(passage, recipe, rng), passage)

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        while True:
            passage = rng.choice(queries).texts[-1]
            yield Query(self._question(passage, generators.Recipe("wiki"), rng), passage)

    def out_of_domain(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        for passage in generators.deal(paragraphs, rng):
            yield Query(rng.choice(real).text, _without_unknown_words(passage))

    def _question(self, passage: str, recipe: "Recipe", rng: random.Random) -> str:
        from nlpaudit_attacks.extraction import generators

        if self.asks_yes_or_no:
            return generators.yes_no_question(passage, recipe, rng)
        return generators.span_question(passage, recipe, rng)


class SearchQueries(QueryMaker):
    """This makes queries of a search and a document, with several documents for each search."""

    recipe_options = ("sampling", "starters")

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators, searches

        documents = searches.passages(generators.paragraphs(corpus, recipe, rng), rng)
        pairs = searches.searches(documents, rng, recipe.starters)
        return (Query(*texts) for texts in pairs)

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators, searches

        real_documents = list(dict.fromkeys(query.texts[-1] for query in queries))
        documents = generators.deal(real_documents, rng)
        return (Query(*texts) for texts in searches.searches(documents, rng))

    def out_of_domain(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators, searches

        for passage in searches.passages(generators.deal(paragraphs, rng), rng):
            yield Query(rng.choice(real).text, _without_unknown_words(passage))


def _without_unknown_words(passage: str) -> str:
    """Drop the placeholders that a corpus has for rare words, which no customer would send."""
    from nlpaudit_attacks.extraction.corpus import UNKNOWN

    return " ".join(word for word in passage.split() if UNKNOWN not in word)
