"""What the tasks with a question and a passage share: how their queries are made."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nlpaudit.types import Query

if TYPE_CHECKING:
    from nlpaudit_attacks.corpus import Corpus
    from nlpaudit_attacks.generators import Recipe


class PassageQueries(ABC):
    @abstractmethod
    def question(self, passage: str, recipe: "Recipe", rng: random.Random) -> str:
        """A thief's question about a passage."""

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        for passage in generators.paragraphs(corpus, recipe, rng):
            yield Query(self.question(passage, recipe, rng), passage)

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        while True:
            passage = rng.choice(queries).texts[-1]
            yield Query(self.question(passage, generators.Recipe("wiki"), rng), passage)

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks import corpus, generators

        for passage in generators.deal(paragraphs, rng):
            words = [word for word in passage.split() if corpus.UNKNOWN not in word]
            yield Query(rng.choice(real).text, " ".join(words))
