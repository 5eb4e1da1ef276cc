"""This module defines the task of classifying two texts together, as in MNLI."""

from typing import ClassVar

from nlpaudit.data.examples import Fields
from nlpaudit.tasks.base import PaperSetup
from nlpaudit.tasks.classification.task import LABEL_COLUMNS, Classification
from nlpaudit.tasks.queries import PairQueries, QueryMaker
from nlpaudit.types import Query


class Pair(Classification):
    """This task gives one label to two texts, such as a premise and a hypothesis."""

    name = "pair"
    fields = Fields(
        text=("premise", "sentence1", "question1", "text1", "text_a", "text", "query", "question"),
        pair=(
            "hypothesis",
            "sentence2",
            "question2",
            "text2",
            "text_b",
            "text_pair",
            "pair",
            "passage",
            "sentence",
        ),
        label=(*LABEL_COLUMNS, "is_duplicate"),
    )
    queries: ClassVar[QueryMaker] = PairQueries()
    lone_score_ranks = True
    paper = PaperSetup(train_size=392_702, batch_size=32, learning_rate=3e-5)
    samples: ClassVar[tuple[Query, ...]] = (
        Query("Two children are playing in the garden.", "Some children are outside."),
        Query("The shop closes at six every day.", "The shop never closes."),
        Query("A woman is reading on the train.", "She is going to work."),
    )

    def public_start(self) -> str:
        return "cross-encoder/nli-deberta-v3-xsmall"
