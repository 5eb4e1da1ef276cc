"""Classifying one text, as in SST-2."""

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


class Sentence(Classification):
    name = "sentence"
    fields = Fields(
        text=(
            *("text", "sentence", "review", "review_text", "content", "comment", "comment_text"),
            *("message", "tweet", "utterance", "query", "inputs", "input", "body", "document"),
        ),
        pair=None,
        label=LABEL_COLUMNS,
    )
    paper = PaperSetup(train_size=67_349, batch_size=32, learning_rate=3e-5)
    recipe_options = ("sampling", "rare")
    samples = (
        Query("A warm, funny film that I would gladly see again."),
        Query("The parcel came late and the screen was cracked."),
        Query("The meeting starts at nine on Tuesday."),
        Query("How do I change my password?"),
    )

    def synthesise(self, corpus: "Corpus", recipe: "Recipe", rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        return map(Query, generators.sentences(corpus, recipe, rng))

    def vary(self, queries: Sequence[Query], rng: random.Random) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        return map(Query, generators.splices([query.text for query in queries], rng))

    def out_of_domain_queries(
        self,
        real: Sequence[Query],
        sentences: Sequence[str],
        paragraphs: Sequence[str],
        rng: random.Random,
    ) -> Iterator[Query]:
        from nlpaudit_attacks import generators

        return map(Query, generators.deal(sentences, rng))
