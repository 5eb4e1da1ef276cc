"""Probes that read a frozen encoder in other ways than by its mean, or read several."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from nlpaudit.errors import InputError
from nlpaudit.model.load.student import Student
from nlpaudit.tasks.answer_kind import SMALLEST_SCORE, Capability
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.encoding import Window
from nlpaudit.thieves.thief import Training
from nlpaudit.thieves.trainers.base import RidgeProber, TrainingContext, Transcript
from nlpaudit.types import Answer, Api, Query
from nlpaudit_attacks.extraction import probe

JOINED_PENALTY = 2.0
"""Chosen on training rows of SST-2 and BANKING77."""
_PROMPT = "{} It was {}."
_PROMPTED_CHARACTERS = 1200
_COSINE, _OVERLAP = 200, 30
"""These make each of the two vary about as much as a whole encoder's features do."""


class ClozeProber(RidgeProber):
    """Reads a masked language model at a blank after the text, where its verdict on it gathers."""

    view, can_save = "cloze features", False

    def __init__(self, training: Training, student: Student, context: TrainingContext) -> None:
        super().__init__(training, student, context)
        masks = {mask: student.tokenizer.pieces(mask) for mask in ("[MASK]", "<mask>")}
        self._mask, self._ids = min(masks.items(), key=lambda item: len(item[1]))
        if len(self._ids) != 1:
            raise InputError(f"{student.name} has no mask token. Leave out cloze: before it.")

    def encode(self, query: Query) -> list[Window]:
        text = " ".join(query.texts)[:_PROMPTED_CHARACTERS]
        return [self.student.tokenizer.truncated(Query(_PROMPT.format(text, self._mask)))]

    def pooled(self, window: Window, states: Floats) -> Floats:
        blanks = np.flatnonzero(np.array(window.ids) == self._ids[0])
        return probe.pool(states[blanks[-1:]] if blanks.size else states)


class LogisticProber(RidgeProber):
    """Fits the probabilities themselves, as most people would with scikit-learn."""

    def check(self) -> None:
        if not can_fit_probabilities(self.task):
            raise InputError("--method logistic needs a classifier. Use --method probe.")

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        return probe.fit_logistic(features, scores, self.task.head.function == "softmax")


def can_fit_probabilities(task: Task[Any]) -> bool:
    return task.can(Capability.LINEAR_PROBE) and task.head.function != "none"


class PairProber(RidgeProber):
    """Encodes the two texts apart, as a retriever does, and compares them."""

    can_save = False

    def rehearse(self, queries: Sequence[Query]) -> None:
        super().rehearse([Query(text) for query in queries for text in query.texts])

    def embed(self, queries: Sequence[Query]) -> Floats:
        first, second = (
            super(PairProber, self).embed([Query(q.texts[n]) for q in queries]) for n in (0, -1)
        )
        words = [[set(self.student.tokenizer.pieces(text)) for text in q.texts] for q in queries]
        overlap = np.array([len(own[0] & own[-1]) / (len(own[0]) or 1) for own in words])
        both = [_COSINE * (first * second).mean(axis=1), _OVERLAP * overlap]
        return np.column_stack([*both, second, first * second]).astype(np.float32)

    def unaided(self, hints: Transcript) -> Api | None:
        """For a reranker: documents in the order of their likeness to the query."""

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            rows = zip(queries, self.embed(queries)[:, :1] / _COSINE, strict=True)
            return [self.task.decode(query, (), [cosine]) for query, cosine in rows]

        return answer_all if self.task.can(Capability.RANKING) else None


class VectorProber(RidgeProber):
    """A linear map from the mean last layer, which sentence-transformers can save as it is."""

    view, can_save = "mean features", True

    def pooled(self, window: Window, states: Floats) -> Floats:
        mean: Floats = states.mean(axis=0)
        return mean

    def as_network(self, head: probe.LinearHead) -> Any:
        network = self.student.network(self.task, seed=0)
        with torch.no_grad():
            network.after_pooling[0].linear.weight.copy_(torch.from_numpy(head.weight).T)
            network.after_pooling[0].linear.bias.copy_(torch.from_numpy(head.bias))
        return network

    def unaided(self, hints: Transcript) -> Api:
        return lambda queries: [self.task.decode(Query(""), (), [v]) for v in self.embed(queries)]


class JoinedProber(RidgeProber):
    """One head on several encoders. It also trusts far smaller scores than a plain probe."""

    can_save = False

    def __init__(self, training: Training, parts: Sequence[RidgeProber]) -> None:
        super().__init__(training, parts[0].student, parts[0].context)
        self._parts = parts

    @property
    def identity(self) -> list[Any]:
        return [part.identity for part in self._parts]

    @property
    def students(self) -> list[Student]:
        return [part.student for part in self._parts]

    @cached_property
    def encoder(self) -> Any:
        return self._parts[0].encoder

    def rehearse(self, queries: Sequence[Query]) -> None:
        for part in self._parts:
            part.rehearse(queries)

    def embed(self, queries: Sequence[Query]) -> Floats:
        return np.hstack([part.embed(queries) for part in self._parts])

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        widths = [part.embed(self.task.samples[:1]).shape[1] for part in self._parts]
        to_logits = partial(self.task.head.logits_for, smallest=smallest_trusted(scores))
        return probe.fit_joined(features, widths, scores, weights, to_logits, JOINED_PENALTY)

    def unaided(self, hints: Transcript) -> Api | None:
        last = self._parts[-1]
        return None if isinstance(last, ClozeProber) else last.unaided(hints)


def smallest_trusted(scores: Floats) -> float:
    """A score of 0 was rounded, or stands for a bare label."""
    return 1e-9 if scores.all() else SMALLEST_SCORE
