"""This module puts a normalizer around a model that the owner's own server runs.

Nothing is known of such a model but its answers, so its labels are read from those.
"""

import math
from collections.abc import Sequence
from typing import cast

from nlpaudit.errors import InputError
from nlpaudit.model.normalizing.normalizer import Normalizer
from nlpaudit.model.normalizing.windows import Splitter
from nlpaudit.model.run.runner import Output
from nlpaudit.tasks.classification.flagged import flagged_labels
from nlpaudit.tasks.heads import kind_of
from nlpaudit.types import Answer, Api, Label, Query

_SUM_TOLERANCE = 1e-3
"""Scores that sum this near to 1 are taken to be those of a model that picks one label."""


def normalized_answers(
    model: Api, queries: Sequence[Query], named: Sequence[str], max_tokens: int
) -> list[Answer]:
    """Ask the model about the plain form of each query, and about every window of a long one."""
    splitter = Splitter(None, max_tokens)
    spelling = Normalizer(splitter)
    plain_queries = [spelling.prepare(query) for query in queries]
    outputs = _ask(model, [query.parts[0] for query in plain_queries])
    answers = []
    for query, output in zip(queries, spelling.join_all(plain_queries, outputs), strict=True):
        if kind_of(output.answer).fixed_classes:
            answers.append(_worst_answer(model, query, cast(Label, output.answer), named, splitter))
        else:
            answers.append(output.answer)
    return answers


def _worst_answer(
    model: Api, query: Query, first_answer: Label, named: Sequence[str], splitter: Splitter
) -> Answer:
    """Ask about a long query again, window by window. Any other keeps its first answer."""
    scores = first_answer.scores
    is_multi_label = not math.isclose(sum(scores.values()), 1, abs_tol=_SUM_TOLERANCE)
    normalizer = Normalizer(splitter, flagged_labels(list(scores), named), is_multi_label)
    plain_query = normalizer.prepare(query)
    if len(plain_query.parts) == 1:
        return first_answer
    return normalizer.joined(plain_query, _ask(model, plain_query.parts)).answer


def _ask(model: Api, queries: Sequence[Query]) -> list[Output]:
    answers = list(model(queries))
    if len(answers) != len(queries) or not all(isinstance(answer, Answer) for answer in answers):
        raise InputError("The model must return one answer, such as a Label, for each Query.")
    return [Output(answer) for answer in answers]
