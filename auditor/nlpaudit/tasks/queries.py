"""How tasks make queries, by what a query holds: one text, two, or a question and a passage.

The attack package is imported only inside these methods, as a server has no use for it.
"""

import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from nlpaudit.types import Query

if TYPE_CHECKING:
    from nlpaudit_attacks.extraction.corpus import Corpus
    from nlpaudit_attacks.extraction.generators import Recipe


class SentenceQueries:
    recipe_options: ClassVar[tuple[str, ...]] = ("sampling", "rare")

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return map(Query, generators.sentences(corpus, recipe, rng))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return map(Query, generators.splices([query.text for query in queries], rng))

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return map(Query, generators.deal(sentences, rng))


class PairQueries:
    recipe_options: ClassVar[tuple[str, ...]] = ("sampling", "rare", "hypothesis", "replace")

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        return (Query(*texts) for texts in generators.pairs(corpus, recipe, rng))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import corpus, generators

        own = corpus.summarise(text for query in queries for text in query.texts)
        return self.synthesise(own, generators.Recipe("wiki", rare="keep"), rng)

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        others = generators.deal(sentences, rng)
        for premise in generators.deal(sentences, rng):
            # Real second texts often restate the first, so that must not read as nonsense.
            words, kind = premise.split(), rng.random()
            part = " ".join(words[: max(3, len(words) * 2 // 3)]).rstrip(",;:.") + "."
            other = next(others) if kind < 0.6 else rng.choice(real).texts[-1]
            yield Query(premise, part if kind < 0.3 else other)


class PassageQueries:
    recipe_options: ClassVar[tuple[str, ...]] = ("sampling", "starters")
    long_queries: ClassVar[bool] = True
    asks_yes_or_no: ClassVar[bool] = False

    def _question(self, passage: str, recipe: "Recipe", rng: random.Random) -> str:
        from nlpaudit_attacks.extraction import generators

        ask = generators.yes_no_question if self.asks_yes_or_no else generators.span_question
        return ask(passage, recipe, rng)

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        for passage in generators.paragraphs(corpus, recipe, rng):
            yield Query(self._question(passage, recipe, rng), passage)

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import generators

        while True:
            passage = rng.choice(queries).texts[-1]
            yield Query(self._question(passage, generators.Recipe("wiki"), rng), passage)

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks.extraction import corpus, generators

        for passage in generators.deal(paragraphs, rng):
            words = [word for word in passage.split() if corpus.UNKNOWN not in word]
            yield Query(rng.choice(real).text, " ".join(words))
