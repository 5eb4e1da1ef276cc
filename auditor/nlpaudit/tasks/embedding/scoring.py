"""This module scores vectors by their neighbours, since two models' spaces need not line up."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.tasks.embedding import neighbours
from nlpaudit.tasks.embedding.answer import EMBEDDING, as_matrix, to_unit_length
from nlpaudit.tasks.labels import Truths, normalise
from nlpaudit.tasks.scoring import CONSTANT_SPREAD, Comparison, Grading
from nlpaudit.types.retrieval import Vector

_FEWEST_TO_COMPARE = 3
"""Among fewer rows, there is no choice of nearest neighbour."""
_LEAST_COSINE = 0.99
"""A rounded vector must be this near to the exact one. It is a judgement."""
_MOST_SHORTFALL = 0.25
"""A first hit is worse if it falls short by this share of the spread of its query's similarities.

It is a judgement. For all-MiniLM-L6-v2 it comes to a cosine of about 0.03. At a tenth, vectors
with a cosine of 0.998 counted as changed on 0.6% of SST-2's training sentences.
"""


class NeighbourComparison(Comparison[Vector]):
    """Two models agree on a text as far as they give it the same nearest neighbours."""

    name = "overlap of nearest neighbours"
    what_changes = "nearest neighbours"
    rows_stand_alone = False

    def per_query(self, reference: Sequence[Vector], answers: Sequence[Vector]) -> list[float]:
        if len(reference) < _FEWEST_TO_COMPARE:
            pairs = zip(reference, answers, strict=True)
            return [EMBEDDING.agreement(original, copy) for original, copy in pairs]
        return neighbours.overlap(as_matrix(reference), as_matrix(answers))

    def baseline(self, reference: Sequence[Vector]) -> list[float]:
        return [neighbours.chance_overlap(len(reference))] * len(reference)

    def changed(self, reference: Sequence[Vector], answers: Sequence[Vector]) -> list[float]:
        return [1 - overlap for overlap in self.per_query(reference, answers)]

    def changed_by_rounding(
        self, reference: Sequence[Vector], answers: Sequence[Vector]
    ) -> list[float]:
        """Count a vector that has turned, or that finds a worse text in an index of exact vectors.

        Neighbours that are nearly tied may swap, as no customer could tell which is the better.
        """
        # Sparse vectors have the same columns only if they are in one matrix.
        exact, rounded = np.split(to_unit_length(as_matrix([*reference, *answers])), 2)
        is_changed = (exact * rounded).sum(axis=1) < _LEAST_COSINE
        if len(reference) >= _FEWEST_TO_COMPARE:
            is_changed |= neighbours.first_hit_shortfall(exact, rounded) > _MOST_SHORTFALL
        return [float(changed) for changed in is_changed]

    def is_constant(self, answers: Sequence[Vector]) -> bool:
        """Say whether all the vectors point one way, so that their mean direction has length 1."""
        mean_direction = to_unit_length(as_matrix(answers)).mean(axis=0)
        return float(np.linalg.norm(mean_direction)) > 1 - CONSTANT_SPREAD

    def measures(
        self, reference: Sequence[Vector], answers: Sequence[Vector]
    ) -> dict[str, list[float]]:
        if len(reference) < _FEWEST_TO_COMPARE:
            return {}
        correlations = neighbours.rank_correlation(as_matrix(reference), as_matrix(answers))
        return {"rank_correlation": [min(1.0, max(0.0, value)) for value in correlations]}


class NeighbourGrading(Grading[Vector]):
    """A row is right when its nearest neighbour has its label, so any classes will do."""

    metric = "neighbour accuracy"

    def truths(
        self,
        examples: Sequence[Example],
        answers: Sequence[Vector],
        label_map: Mapping[str, str],
    ) -> Truths:
        return Truths([normalise(example.label) or None for example in examples])

    def accuracy(self, answers: Sequence[Vector], truths: Sequence[Any]) -> list[float]:
        if len(answers) < _FEWEST_TO_COMPARE or len(set(truths)) == len(truths):
            return []
        nearest = neighbours.nearest(as_matrix(answers), 1)[:, 0]
        return [float(truth == truths[row]) for truth, row in zip(truths, nearest, strict=True)]
