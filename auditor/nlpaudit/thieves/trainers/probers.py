"""These probes vary `RidgeProber`: they read the encoder or fit the head in another way."""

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
"""This ridge penalty was chosen on training rows of SST-2 and BANKING77."""
_PROMPT = "{} It was {}."
_PROMPTED_CHARACTERS = 1200
"""A text is cut to this length, so that the blank after it is seldom truncated away."""
# These make the cosine and the word overlap each vary about as much as all an encoder's features.
_COSINE_SCALE = 200
_OVERLAP_SCALE = 30
_SMALLEST_EXACT_SCORE = 1e-9
"""Unrounded scores are trusted down to this. A lower floor would give extreme logits more say."""


class ClozeProber(RidgeProber):
    """This reads a masked language model at a blank after the text, which sums the text up."""

    view = "cloze features"
    can_save = False

    def __init__(self, training: Training, student: Student, context: TrainingContext) -> None:
        super().__init__(training, student, context)
        masks = {mask: student.tokenizer.pieces(mask) for mask in ("[MASK]", "<mask>")}
        # The tokenizer's own mask is the spelling that it reads as a single token.
        self._mask, self._mask_ids = min(masks.items(), key=lambda item: len(item[1]))
        if len(self._mask_ids) != 1:
            raise InputError(f"{student.name} has no mask token. Leave out cloze: before it.")

    def encode(self, query: Query) -> list[Window]:
        text = " ".join(query.texts)[:_PROMPTED_CHARACTERS]
        return [self.student.tokenizer.truncated(Query(_PROMPT.format(text, self._mask)))]

    def pooled(self, window: Window, states: Floats) -> Floats:
        blanks = np.flatnonzero(np.array(window.ids) == self._mask_ids[0])
        if blanks.size:
            return probe.pool(states[blanks[-1:]])
        return probe.pool(states)


class LogisticProber(RidgeProber):
    """This fits the probabilities by logistic regression, as most users of scikit-learn would."""

    def check(self) -> None:
        if not can_fit_probabilities(self.task):
            raise InputError("--method logistic needs a classifier. Use --method probe.")

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        return probe.fit_logistic(features, scores, self.task.head.function == "softmax")


def can_fit_probabilities(task: Task[Any]) -> bool:
    """Say whether the task gives probabilities for a whole text, as logistic regression needs."""
    return task.can(Capability.LINEAR_PROBE) and task.head.function != "none"


class PairProber(RidgeProber):
    """This encodes the two texts of a query separately, as a retriever does, and compares them."""

    can_save = False

    def rehearse(self, queries: Sequence[Query]) -> None:
        super().rehearse([Query(text) for query in queries for text in query.texts])

    def embed(self, queries: Sequence[Query]) -> Floats:
        first = super().embed([Query(query.texts[0]) for query in queries])
        second = super().embed([Query(query.texts[-1]) for query in queries])
        cosine = _COSINE_SCALE * (first * second).mean(axis=1)
        overlap = _OVERLAP_SCALE * np.array([self._overlap(query) for query in queries])
        return np.column_stack([cosine, overlap, second, first * second]).astype(np.float32)

    def _overlap(self, query: Query) -> float:
        """Return the share of the first text's tokens that the second text has too."""
        tokens = [set(self.student.tokenizer.pieces(text)) for text in query.texts]
        return len(tokens[0] & tokens[-1]) / (len(tokens[0]) or 1)

    def unaided(self, hints: Transcript) -> Api | None:
        """Return, for a reranker, a model that scores a document by its cosine with the query."""
        if not self.task.can(Capability.RANKING):
            return None

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            rows = zip(queries, self.embed(queries)[:, :1] / _COSINE_SCALE, strict=True)
            return [self.task.decode(query, (), [cosine]) for query, cosine in rows]

        return answer_all


class VectorProber(RidgeProber):
    """This copies an embedding model by a linear map, which sentence-transformers can save."""

    view = "mean features"
    can_save = True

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
        """Return a model that gives the encoder's own vectors."""

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            return [self.task.decode(Query(""), (), [vector]) for vector in self.embed(queries)]

        return answer_all


class JoinedProber(RidgeProber):
    """This fits one head on several encoders. It trusts far smaller scores than a plain probe."""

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
    """Return the smallest score to take at face value when turning scores into logits.

    A score of 0 was rounded, or stands for a bare label. If there is one, small scores say little.
    """
    return _SMALLEST_EXACT_SCORE if scores.all() else SMALLEST_SCORE
