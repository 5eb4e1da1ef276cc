"""Classifying two texts together, as in MNLI."""

import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nlpaudit.data.examples import Fields
from nlpaudit.tasks.base import PaperSetup
from nlpaudit.tasks.classification import LABEL_COLUMNS, Classification
from nlpaudit.types import Query

if TYPE_CHECKING:
    from nlpaudit_attacks.corpus import Corpus
    from nlpaudit_attacks.generators import Recipe


class Pair(Classification):
    name = "pair"
    fields = Fields(
        text=("premise", "sentence1", "question1", "text1", "text_a", "text", "query", "question"),
        pair=(
            *("hypothesis", "sentence2", "question2", "text2", "text_b", "text_pair", "pair"),
            *("passage", "sentence"),
        ),
        label=(*LABEL_COLUMNS, "is_duplicate"),
    )
    paper = PaperSetup(train_size=392_702, batch_size=32, learning_rate=3e-5)
    recipe_options = ("sampling", "rare", "hypothesis", "replace")
    samples = (
        Query("Two children are playing in the garden.", "Some children are outside."),
        Query("The shop closes at six every day.", "The shop never closes."),
        Query("A woman is reading on the train.", "She is going to work."),
    )

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        return (Query(*texts) for texts in generators.pairs(corpus, recipe, rng))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks import corpus, generators

        own = corpus.summarise(text for query in queries for text in query.texts)
        return self.synthesise(own, generators.Recipe("wiki", rare="keep"), rng)

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        others = generators.deal(sentences, rng)
        for premise in generators.deal(sentences, rng):
            # Real second texts often restate the first, so that must not read as nonsense.
            words, kind = premise.split(), rng.random()
            part = " ".join(words[: max(3, len(words) * 2 // 3)]).rstrip(",;:.") + "."
            other = next(others) if kind < 0.6 else rng.choice(real).texts[-1]
            yield Query(premise, part if kind < 0.3 else other)
