"""This module defines the task of classifying one text, as in SST-2."""

from nlpaudit.data.examples import Fields
from nlpaudit.tasks.base import PaperSetup
from nlpaudit.tasks.classification.task import LABEL_COLUMNS, Classification
from nlpaudit.tasks.queries import SentenceQueries
from nlpaudit.types import Query


class Sentence(Classification):
    """This task gives a label to one text, such as a review."""

    name = "sentence"
    fields = Fields(
        text=(
            "text",
            "sentence",
            "review",
            "review_text",
            "content",
            "comment",
            "comment_text",
            "message",
            "tweet",
            "utterance",
            "query",
            "inputs",
            "input",
            "body",
            "document",
        ),
        pair=None,
        label=LABEL_COLUMNS,
    )
    paper = PaperSetup(train_size=67_349, batch_size=32, learning_rate=3e-5)
    queries = SentenceQueries()
    samples = (
        Query("A warm, funny film that I would gladly see again."),
        Query("The parcel came late and the screen was cracked."),
        Query("The meeting starts at nine on Tuesday."),
        Query("How do I change my password?"),
    )

    def public_start(self) -> str | None:
        if {label.casefold() for label in self.labels} == {"negative", "positive"}:
            return "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        return None
