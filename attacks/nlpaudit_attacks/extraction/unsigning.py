"""Two ways to take a semantic signature out of an API's answers, for a thief who knows the method.

Every array has a row for each query. `logits` are those behind the answers, and `student` holds
the features of the thief's own encoder.
"""

import numpy as np
from numpy.typing import NDArray

from nlpaudit_attacks.extraction.probe import PENALTY
from nlpaudit_attacks.lessons import Floats

Numbers = NDArray[np.float64]


def regressed_out(logits: Numbers, student: Floats, guessed: Floats) -> Numbers:
    """Without whatever the `guessed` features of the signature explain and the student cannot."""
    guess = _centred(guessed)
    beyond = guess - _ridge(student, guess, student)
    weights = np.linalg.lstsq(beyond.T @ guess, beyond.T @ _centred(logits), rcond=None)[0]
    return np.asarray(logits - guess @ weights)


def read_out(logits: Numbers, student: Floats, pinned: Numbers, asked: Floats) -> Numbers:
    """Without the signature that shows in `pinned`.

    Those are the answers to some texts, each behind a pin that fixes the model's own answer, so
    that only the signature varies. `asked` holds the student's features of those texts.
    """
    signature = _ridge(asked, _centred(pinned), student)
    signature -= signature.mean(axis=0)
    size = (signature * logits).sum() / (np.square(signature).sum() + 1e-12)
    return np.asarray(logits - size * signature)


def _ridge(known: Floats, targets: Numbers, asked: Floats) -> Numbers:
    inputs = _centred(known)
    gram = inputs.T @ inputs
    penalty = (PENALTY * np.trace(gram) / len(inputs) + 1e-9) * np.eye(len(gram))
    weights = np.linalg.solve(gram + penalty, inputs.T @ targets)
    return np.asarray((asked - known.mean(axis=0)) @ weights)


def _centred(table: Floats | Numbers) -> Numbers:
    return np.asarray(table - table.mean(axis=0), np.float64)
