"""A fitted detector, and the vector that it reads. Scoring needs only numpy."""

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

LOGITS, LAST_LAYER, WORDS = "logits", "last-layer", "words"
_RANKED = 5


def describe(
    logits: Floats | None, pooled: Floats | None, features: Sequence[str], per_token: bool
) -> Floats:
    """One query's vector. `logits` is (columns,), or (positions, columns) if `per_token`."""
    parts = [np.zeros(0, np.float32)]
    if LOGITS in features and logits is not None:
        parts += _of_tokens(logits) if per_token else [logits, *_confidence(logits)]
    if LAST_LAYER in features and pooled is not None:
        parts.append(pooled)
    return np.hstack(parts, dtype=np.float32)


def _of_tokens(logits: Floats) -> list[Floats]:
    """The paper flattens every position, which ties a detector to one padded length."""
    return [
        part
        for column in logits.T
        for part in (np.array([column[0], column.mean(), column.std()]), *_confidence(column))
    ]


def _confidence(logits: Floats) -> list[Floats]:
    """A linear layer cannot work out from the raw logits how sure the model is."""
    best = -np.sort(-logits)[:_RANKED]
    total = np.logaddexp.reduce(logits)
    entropy = -(np.exp(logits - total) * (logits - total)).sum()
    return [best[np.minimum(np.arange(_RANKED), len(best) - 1)], np.array([total, entropy])]


@dataclass(frozen=True)
class Rows:
    """What a detector reads of some queries."""

    vectors: Floats
    """From the model. They have no columns for a detector that reads only words."""
    words: Sequence[Words]

    def __len__(self) -> int:
        return len(self.words)

    def only_words(self) -> "Rows":
        return Rows(self.vectors[:, :0], self.words)


@dataclass(frozen=True)
class Head:
    """A linear score: the log odds that a query is synthetic, were half of all queries so."""

    weights: Scores
    bias: float
    threshold: float = 0.0
    words: Floats | None = None
    """A weight for each bucket."""

    def __call__(self, rows: Rows) -> Scores:
        # Not `@`: BLAS would wake threads that then compete with the model's.
        scores: Scores = np.einsum("ij,j->i", rows.vectors, self.weights) + self.bias
        if self.words is not None:
            scores += [self.words[w.buckets].sum() / len(w.buckets) ** 0.5 for w in rows.words]
        return scores


@dataclass(frozen=True)
class Screening:
    scores: Scores
    """The membership head's."""
    fluency: Scores
    """The fluency head's. Like `scores`, it is higher for a query that looks synthetic."""
    flagged: Flags
    nonsense: Flags
    """Flagged, and not fluent either. Only these count against an account."""
    garbled_prose: Flags
    """Nonsense in the form of sentences. A long list of rare keywords is never among these."""


@dataclass(frozen=True)
class Detector:
    features: tuple[str, ...]
    membership: Head
    """Real traffic and everyday messages, against synthetic queries and the corpus's prose."""
    fluency: Head
    """Fluent text on any topic against synthetic queries."""
    everyday: Sequence[float] = ()
    """Membership scores of honest text from other domains, which it was not trained on."""
    lexicon: Lexicon | None = None
    """A detector of release 0.1 has none, and takes other languages for nonsense."""

    @property
    def width(self) -> int:
        return len(self.membership.weights)

    def rows(self, words: Sequence[Words], logits: Any, pooled: Any, per_token: bool) -> Rows:
        """From what someone else's server gave. Raises if that does not fit this detector."""
        count = len(words)
        if not self.width:
            return Rows(np.zeros((count, 0), np.float32), words)
        given = (
            [np.asarray(row, np.float32) for row in rows]
            if name in self.features
            else [None] * count
            for name, rows in ((LOGITS, logits), (LAST_LAYER, pooled))
        )
        vectors = np.stack(
            [describe(a, b, self.features, per_token) for a, b in zip(*given, strict=True)]
        )
        if vectors.shape != (count, self.width) or not np.isfinite(vectors).all():
            raise ValueError("not this detector's model")
        return Rows(vectors, words)

    def screen(self, rows: Rows) -> Screening:
        scores, fluency = self.membership(rows), self.fluency(rows)
        flagged = scores > self.membership.threshold
        nonsense = flagged & (fluency > self.fluency.threshold)
        garbled_prose = np.zeros_like(nonsense)
        if self.lexicon:
            for row in np.flatnonzero(nonsense).tolist():
                form = self.lexicon.form(rows.words[row].texts)
                nonsense[row] = form is not Form.OTHER
                garbled_prose[row] = form is Form.PROSE
        return Screening(scores, fluency, flagged, nonsense, garbled_prose)
