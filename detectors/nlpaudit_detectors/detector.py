"""This module scores queries with a fitted detector. It needs only numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlpaudit_detectors.lexicon import Form, Lexicon
from nlpaudit_detectors.words import Words

Floats = NDArray[np.float32]
Scores = NDArray[np.float64]
Flags = NDArray[np.bool_]

# A detector reads one or more of these features of a query.
LOGITS = "logits"
LAST_LAYER = "last-layer"
WORDS = "words"

_TOP_LOGITS = 5
"""A vector has this many of the highest logits. It is a judgement, and stored heads rely on it."""


def describe(
    logits: Floats | None, last_layer: Floats | None, features: Sequence[str], per_token: bool
) -> Floats:
    """Make one query's vector from those of the model's outputs that are named in `features`.

    `logits` has the shape (columns,), or (positions, columns) if the model answers `per_token`.
    """
    parts = [np.zeros(0, np.float32)]
    if LOGITS in features and logits is not None:
        if per_token:
            parts += _token_summary(logits)
        else:
            parts += [logits, *_confidence(logits)]
    if LAST_LAYER in features and last_layer is not None:
        parts.append(last_layer)
    return np.hstack(parts, dtype=np.float32)


def _token_summary(logits: Floats) -> list[Floats]:
    """Sum up each column of logits over all positions, in numbers that do not grow with the text.

    The paper flattens every position, which ties a detector to one padded length.
    """
    parts = []
    for column in logits.T:
        parts.append(np.array([column[0], column.mean(), column.std()]))
        parts += _confidence(column)
    return parts


def _confidence(logits: Floats) -> list[Floats]:
    """Measure how sure the model is, which a linear head cannot work out from the raw logits."""
    highest = -np.sort(-logits)[:_TOP_LOGITS]
    # If there are too few logits, the lowest is repeated.
    places = np.minimum(np.arange(_TOP_LOGITS), len(highest) - 1)
    log_total = np.logaddexp.reduce(logits)
    log_probabilities = logits - log_total
    entropy = -(np.exp(log_probabilities) * log_probabilities).sum()
    return [highest[places], np.array([log_total, entropy])]


@dataclass(frozen=True)
class Rows:
    """This is what a detector reads of some queries, with one row for each."""

    vectors: Floats
    """These come from the model's outputs. They have no columns if only words are read."""
    words: Sequence[Words]

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """Put the rows of several parts end to end."""
        vectors = np.concatenate([part.vectors for part in parts])
        return cls(vectors, [words for part in parts for words in part.words])

    def __len__(self) -> int:
        return len(self.words)

    @property
    def width(self) -> int:
        """Return the length of each vector."""
        return int(self.vectors.shape[1])

    def only_words(self) -> "Rows":
        """Return the same rows without the model's outputs."""
        return Rows(self.vectors[:, :0], self.words)


@dataclass(frozen=True)
class Head:
    """A head is a linear score: the log odds that a query is synthetic, if half of all were."""

    weights: Scores
    bias: float
    threshold: float = 0.0
    words: Floats | None = None
    """This has a weight for each bucket of words, if the head reads words."""

    def __call__(self, rows: Rows) -> Scores:
        # With `@`, BLAS would wake threads that then compete with the model's.
        scores: Scores = np.einsum("ij,j->i", rows.vectors, self.weights) + self.bias
        if self.words is not None:
            scores += [
                self.words[query.buckets].sum() / len(query.buckets) ** 0.5 for query in rows.words
            ]
        return scores


@dataclass(frozen=True)
class Screening:
    """This is what a detector made of some queries. Each array has an item for each query."""

    scores: Scores
    """These are the membership head's scores."""
    fluency: Scores
    """These are the fluency head's. They too are higher for a query that looks synthetic."""
    flagged: Flags
    nonsense: Flags
    """These queries are flagged, and not fluent either. Only they count toward an alert."""
    garbled_prose: Flags
    """These are nonsense in the form of sentences. A list of rare keywords is never among them."""

    def __getitem__(self, part: slice) -> "Screening":
        return Screening(
            self.scores[part],
            self.fluency[part],
            self.flagged[part],
            self.nonsense[part],
            self.garbled_prose[part],
        )


@dataclass(frozen=True)
class Detector:
    """A detector flags queries that are unlike the owner's traffic, and says which are nonsense."""

    features: tuple[str, ...]
    membership: Head
    """This tells real traffic and everyday messages from synthetic queries and corpus prose."""
    fluency: Head
    """This tells fluent text on any topic from synthetic queries."""
    everyday: Sequence[float] = ()
    """These are the membership scores of held-out honest text from other domains."""
    lexicon: Lexicon | None = None
    """A detector of release 0.1 has none, and takes other languages for nonsense."""

    @property
    def width(self) -> int:
        """Return how many numbers it reads from the model. That is 0 if it reads only words."""
        return len(self.membership.weights)

    def rows(self, words: Sequence[Words], logits: Any, last_layers: Any, per_token: bool) -> Rows:
        """Make rows from the model's outputs for each query, as any kind of array or list.

        The outputs can come from someone else's server. This raises if they do not fit.
        """
        if not self.width:
            return Rows(np.zeros((len(words), 0), np.float32), words)
        outputs = zip(
            self._arrays_of(LOGITS, logits, len(words)),
            self._arrays_of(LAST_LAYER, last_layers, len(words)),
            strict=True,
        )
        vectors = np.stack([describe(*output, self.features, per_token) for output in outputs])
        if vectors.shape != (len(words), self.width) or not np.isfinite(vectors).all():
            raise ValueError("not this detector's model")
        return Rows(vectors, words)

    def _arrays_of(self, feature: str, outputs: Any, count: int) -> Sequence[Floats | None]:
        """Return each query's array for a feature, or Nones if the detector does not read it."""
        if feature not in self.features:
            return [None] * count
        return [np.asarray(output, np.float32) for output in outputs]

    def screen(self, rows: Rows) -> Screening:
        """Score the queries, and say which are flagged and which are nonsense."""
        scores = self.membership(rows)
        fluency = self.fluency(rows)
        flagged = scores > self.membership.threshold
        nonsense = flagged & (fluency > self.fluency.threshold)
        garbled_prose = np.zeros_like(nonsense)
        if self.lexicon:
            for row in np.flatnonzero(nonsense).tolist():
                form = self.lexicon.form(rows.words[row].texts)
                nonsense[row] = form is not Form.OTHER
                garbled_prose[row] = form is Form.PROSE
        return Screening(scores, fluency, flagged, nonsense, garbled_prose)
