"""This module defines the task of answering a question with yes or no, as in BoolQ."""

from nlpaudit.data.examples import Fields
from nlpaudit.tasks.base import PaperSetup
from nlpaudit.tasks.classification.task import LABEL_COLUMNS, Classification
from nlpaudit.tasks.queries import PassageQueries
from nlpaudit.types import Query

_PASSAGE = "The museum opened in 1962. It is closed on Mondays, and entry is free for children."


class YesNo(Classification):
    """This task reads a question and a passage, and its two labels stand for yes and no."""

    name = "yes-no"
    fields = Fields(
        text=("question", "query", "text"),
        pair=("passage", "context", "paragraph", "text_pair"),
        label=("answer", *LABEL_COLUMNS),
    )
    paper = PaperSetup(train_size=9_427, batch_size=24, learning_rate=1e-5)
    queries = PassageQueries(asks_yes_or_no=True)
    long_queries = True
    samples = (
        Query("is the museum free for children", _PASSAGE),
        Query("is the museum open on mondays", _PASSAGE),
        Query("did the museum open in 1962", _PASSAGE),
    )
