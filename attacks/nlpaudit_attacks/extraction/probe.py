"""The cheapest thief: a frozen encoder, and a ridge regression onto the victim's logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit_attacks.lessons import Floats

PENALTY = 0.6
"""In units of a centred feature vector's mean squared length. Chosen on SST-2's training set."""
LOGISTIC_PENALTY = 20.0
"""This penalty equals scikit-learn's C=0.1 when there are two classes."""


@dataclass(frozen=True)
class LinearHead:
    weight: Floats
    """(width, labels)."""
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        return features @ self.weight + self.bias


def pool(states: Floats) -> Floats:
    """The mean over positions, normalised as a layer norm would."""
    mean = states.mean(axis=0)
    pooled: Floats = (mean - mean.mean()) / (mean.std() + 1e-12)
    return pooled


def are_bare(scores: Floats) -> bool:
    """Whether they stand for labels alone.

    Graded scores already place each query on its side of the boundary, and weighting them by
    class only moves it. Bare labels do need the weights.
    """
    return bool(np.isin(scores.round(6), (0, 1)).all())


def fit_ridge(
    features: Floats,
    scores: Floats,
    weights: Floats,
    to_logits: Callable[[np.ndarray], np.ndarray],
    strength: float = PENALTY,
) -> LinearHead:
    mass = (weights if are_bare(scores) else np.ones(len(features))).astype(np.float64)[:, None]
    targets = to_logits(scores.astype(np.float64))
    centre, offset = ((mass * values).sum(axis=0) / mass.sum() for values in (features, targets))
    inputs, outputs = np.sqrt(mass) * (features - centre), np.sqrt(mass) * (targets - offset)
    gram = inputs.T @ inputs
    penalty = strength * np.trace(gram) / len(features) + 1e-9
    weight = np.linalg.solve(gram + penalty * np.eye(len(gram)), inputs.T @ outputs)
    return LinearHead(weight.astype(np.float32), (offset - centre @ weight).astype(np.float32))


def with_true_shares(head: LinearHead, features: Floats, scores: Floats) -> LinearHead:
    """For labels that are each on or off. A ridge shrinks a rare one until it is never on."""
    shares, logits = (scores >= 0.5).mean(axis=0), head.logits(features)
    cuts = [
        np.quantile(own, 1 - s) if 0 < s < 1 else 0 for own, s in zip(logits.T, shares, strict=True)
    ]
    return LinearHead(head.weight, (head.bias - cuts).astype(np.float32))


def fit_joined(
    features: Floats,
    widths: Sequence[int],
    scores: Floats,
    weights: Floats,
    to_logits: Callable[[np.ndarray], np.ndarray],
    strength: float,
) -> LinearHead:
    """For several encoders side by side. Each gets the same say, however much it varies."""
    parts = np.split(features.var(axis=0), np.cumsum(widths)[:-1])
    scale = np.repeat([(part.sum() + 1e-12) ** -0.5 for part in parts], widths).astype(np.float32)
    head = fit_ridge(features * scale, scores, weights, to_logits, strength)
    return LinearHead(head.weight * scale[:, None], head.bias)


def fit_logistic(
    features: Floats, scores: Floats, is_softmax: bool, strength: float = LOGISTIC_PENALTY
) -> LinearHead:
    """Fit a logistic regression to probabilities or to labels, on standardised features."""
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit, log_softmax

    centre = features.mean(axis=0)
    spread = features.std(axis=0) + 1e-9
    inputs = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    shape = inputs.shape[1], scores.shape[1]
    # The last row of the weights is the bias, which is free.
    penalty = np.append(np.full(features.shape[1], strength), 0)[:, None]

    def loss_and_slope(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        logits = inputs @ weights
        if is_softmax:
            logs = log_softmax(logits, axis=1)
            loss, guesses = -(scores * logs).sum(), np.exp(logs)
        else:
            loss = -(scores * log_expit(logits) + (1 - scores) * log_expit(-logits)).sum()
            guesses = expit(logits)
        slope = inputs.T @ (guesses - scores) + penalty * weights
        return loss + (penalty * weights**2).sum() / 2, slope.ravel()

    start = np.zeros(shape).ravel()
    best = minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": 200})
    found = best.x.reshape(shape)
    weight = found[:-1] / spread[:, None]
    return LinearHead(weight.astype(np.float32), (found[-1] - centre @ weight).astype(np.float32))
