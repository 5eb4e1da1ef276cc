"""These two attacks take the signature out of an API's answers, for a thief who knows the method.

The signature is a watermark that moves each answer's scores by a keyed function of the query's
words. Every array here has a row for each query. `logits` are those behind the API's answers, and
`student_features` come from the thief's own encoder.
"""

import numpy as np
from numpy.typing import NDArray

from nlpaudit_attacks.extraction.probe import PENALTY
from nlpaudit_attacks.training_types import Floats

Numbers = NDArray[np.float64]


def regressed_out(logits: Numbers, student_features: Floats, guessed_features: Floats) -> Numbers:
    """Remove from the logits what `guessed_features` explain and the student's features do not.

    `guessed_features` are the thief's guess at the features from which the signature is made.
    """
    guess = _centred(guessed_features)
    unexplained = guess - _ridge_predictions(student_features, guess, student_features)
    weights, *_ = np.linalg.lstsq(
        unexplained.T @ guess, unexplained.T @ _centred(logits), rcond=None
    )
    return np.asarray(logits - guess @ weights)


def read_out(
    logits: Numbers, student_features: Floats, pinned_logits: Numbers, pinned_features: Floats
) -> Numbers:
    """Learn the signature from pinned answers, and remove it from the logits.

    A pin is text that is put before a query to fix the model's own answer, so that only the
    signature still varies. `pinned_logits` are the API's answers to some pinned texts, and
    `pinned_features` are the student's features of those texts without their pin.
    """
    signature = _ridge_predictions(pinned_features, _centred(pinned_logits), student_features)
    signature -= signature.mean(axis=0)
    strength = (signature * logits).sum() / (np.square(signature).sum() + 1e-12)
    return np.asarray(logits - strength * signature)


def _ridge_predictions(features: Floats, targets: Numbers, new_features: Floats) -> Numbers:
    """Fit a ridge regression from `features` to centred `targets`, and apply it to new rows."""
    inputs = _centred(features)
    gram = inputs.T @ inputs
    penalty = (PENALTY * np.trace(gram) / len(inputs) + 1e-9) * np.eye(len(gram))
    weights = np.linalg.solve(gram + penalty, inputs.T @ targets)
    return np.asarray((new_features - features.mean(axis=0)) @ weights)


def _centred(table: Floats | Numbers) -> Numbers:
    return np.asarray(table - table.mean(axis=0), np.float64)
