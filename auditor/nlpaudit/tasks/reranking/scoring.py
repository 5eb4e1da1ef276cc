"""This module scores a reranker's answers list by list. A list is the documents of one search."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.tasks.labels import Truths, normalise
from nlpaudit.tasks.reranking import rankings
from nlpaudit.tasks.reranking.answer import RELEVANCE, rows_by_group
from nlpaudit.tasks.scoring import CONSTANT_SPREAD, Comparison, Grading
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Relevance
from nlpaudit_watermark.evidence.betting import Numbers

CANDIDATES = 5
"""A search that has only one document in the file gets rivals, up to this many documents in all.

It is a judgement. Longer lists are a harder test, but fewer of them fit in a sample.
"""
_GRADES = {"true": 1.0, "yes": 1.0, "relevant": 1.0, "false": 0.0, "no": 0.0, "irrelevant": 0.0}


class RankingComparison(Comparison[Relevance]):
    """Two models agree on a search when they put the same document first."""

    name = "top-1 agreement"
    what_changes = "nDCG"
    rows_stand_alone = False

    def per_query(
        self, reference: Sequence[Relevance], answers: Sequence[Relevance]
    ) -> list[float]:
        """Give each pair its list's agreement. A search's only pair is compared by its score."""
        pairs = zip(reference, answers, strict=True)
        agreements = [RELEVANCE.agreement(original, copy) for original, copy in pairs]
        for rows, value in _compare_lists(rankings.same_first, reference, answers):
            for row in rows:
                agreements[row] = value
        return agreements

    def agreement(
        self, reference: Sequence[Relevance], answers: Sequence[Relevance]
    ) -> list[float]:
        """Count each list once. Lone pairs count only if there is no list of several."""
        agreements = self.per_query(reference, answers)
        groups = rows_by_group([answer.group for answer in reference])
        with_rivals = [rows for rows in groups if len(rows) > 1]
        units = with_rivals or groups
        return [agreements[rows[0]] for rows in units]

    def baseline(self, reference: Sequence[Relevance]) -> list[float]:
        middle = float(np.median(_raw_scores(reference)))
        return self.agreement(reference, [Relevance(middle)] * len(reference))

    def changed(self, reference: Sequence[Relevance], answers: Sequence[Relevance]) -> list[float]:
        groups = rows_by_group([answer.group for answer in reference])
        return rankings.lost_ndcg(groups, _raw_scores(reference), _raw_scores(answers))

    def is_constant(self, answers: Sequence[Relevance]) -> bool:
        return float(np.ptp(_raw_scores(answers))) < CONSTANT_SPREAD

    def measures(
        self, reference: Sequence[Relevance], answers: Sequence[Relevance]
    ) -> dict[str, list[float]]:
        ndcgs = [value for _, value in _compare_lists(rankings.ndcg_against, reference, answers)]
        return {"ndcg": ndcgs} if ndcgs else {}

    def sample(self, examples: Sequence[Example], limit: int | None) -> list[Example]:
        """Pick whole lists.

        If most searches have only one document, the file's most similar documents are added as
        rivals.
        """
        from nlpaudit_attacks.extraction.searches import Index

        pairs = [(example, example.query) for example in examples if example.query]
        searches = [query.text for _, query in pairs]
        groups = [[pairs[row] for row in rows] for rows in rows_by_group(searches)]
        with_rivals = [group for group in groups if len(group) > 1]
        index = None
        if 2 * len(with_rivals) < len(groups):
            index = Index(query.texts[-1] for _, query in pairs)
        if not index:
            groups = with_rivals

        chosen: list[Example] = []
        for group in random.Random(0).sample(groups, len(groups)):
            if limit is not None and len(chosen) >= limit:
                break
            if index and len(group) == 1:
                [(example, query)] = group
                chosen.append(replace(example, label=None))
                for rival in index.most_alike(query.text, CANDIDATES - 1, query.texts[-1]):
                    chosen.append(Example(Query(query.text, rival), None, example.place))
            else:
                chosen += [example for example, _ in group]
        return chosen


class RankingGrading(Grading[Relevance]):
    """A row's truth is its search, with a grade that is 0 for a document of no use."""

    metric = "nDCG"

    def truths(
        self,
        examples: Sequence[Example],
        answers: Sequence[Relevance],
        label_map: Mapping[str, str],
    ) -> Truths:
        mapping = {normalise(cell): normalise(grade) for cell, grade in label_map.items()}
        values: list[tuple[str, float] | None] = []
        for example, answer in zip(examples, answers, strict=True):
            grade = _grade(example, mapping)
            if grade is None:
                values.append(None)
            else:
                values.append((answer.group, grade))
        return Truths(values)

    def accuracy(self, answers: Sequence[Relevance], truths: Sequence[Any]) -> list[float]:
        """Give the nDCG of each search whose documents differ in grade."""
        scores = _raw_scores(answers)
        grades = np.array([grade for _, grade in truths])
        groups = rows_by_group([group for group, _ in truths])
        graded = [rows for rows in groups if np.ptp(grades[rows]) > 0]
        return [rankings.ndcg(grades[rows], scores[rows]) for rows in graded]


def _raw_scores(answers: Sequence[Relevance]) -> Numbers:
    return np.array([answer.raw_score for answer in answers])


def _compare_lists(
    compare: Callable[[Numbers, Numbers], float],
    reference: Sequence[Relevance],
    answers: Sequence[Relevance],
) -> Iterator[tuple[list[int], float]]:
    """Give the rows of each list of several documents, and how the two models compare on it."""
    reference_scores = _raw_scores(reference)
    answer_scores = _raw_scores(answers)
    for rows in rows_by_group([answer.group for answer in reference]):
        if len(rows) > 1:
            yield rows, compare(reference_scores[rows], answer_scores[rows])


def _grade(example: Example, mapping: Mapping[str, str]) -> float | None:
    """Read a row's label as a grade of 0 or more, or return None if it has no label."""
    cell = normalise(example.label)
    cell = mapping.get(cell, cell)
    if not cell:
        return None
    try:
        grade = _GRADES[cell] if cell in _GRADES else float(cell)
    except ValueError:
        grade = math.nan
    if not math.isfinite(grade):
        raise InputError(
            f"The label on {example.place} is {example.label!r}, and a reranker's labels are "
            "grades such as 0, 1 and 2. Give --label-map, or --label-column."
        )
    return max(0.0, grade)
