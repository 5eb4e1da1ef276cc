"""This is the cheapest thief, a probe: it fits a linear head on the features of a frozen encoder.

In these functions, `features` and `scores` have a row for each query. `scores` holds the victim's
answers, with a column for each label.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit_attacks.training_types import Floats

PENALTY = 0.6
"""This ridge penalty was chosen on SST-2's training set.

Its unit is the mean squared length of a centred feature vector.
"""
LOGISTIC_PENALTY = 20.0
"""This penalty equals scikit-learn's C=0.1 when there are two classes."""
_LOGISTIC_ITERATIONS = 200
"""This is a judgement: more iterations come closer to the optimum, and take longer."""


@dataclass(frozen=True)
class LinearHead:
    """This linear layer turns features into logits."""

    weight: Floats
    """This has the shape (width, labels)."""
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        return features @ self.weight + self.bias


def pool(states: Floats) -> Floats:
    """Average a text's states over its positions, and normalise them as a layer norm would."""
    mean = states.mean(axis=0)
    pooled: Floats = (mean - mean.mean()) / (mean.std() + 1e-12)
    return pooled


def are_labels_only(scores: Floats) -> bool:
    """Say whether every score is 0 or 1, as when the API gives labels alone."""
    return bool(np.isin(scores.round(6), (0, 1)).all())


def fit_ridge(
    features: Floats,
    scores: Floats,
    weights: Floats,
    to_logits: Callable[[np.ndarray], np.ndarray],
    strength: float = PENALTY,
) -> LinearHead:
    """Fit a ridge regression from the features to `to_logits(scores)`.

    The rows' `weights` are used only if the scores are labels alone. Graded scores already place
    each query on its side of the boundary, and weighting them by class would only move it.
    """
    used_weights = weights if are_labels_only(scores) else np.ones(len(features))
    row_weights = used_weights.astype(np.float64)[:, None]
    targets = to_logits(scores.astype(np.float64))
    feature_mean = (row_weights * features).sum(axis=0) / row_weights.sum()
    target_mean = (row_weights * targets).sum(axis=0) / row_weights.sum()
    inputs = np.sqrt(row_weights) * (features - feature_mean)
    outputs = np.sqrt(row_weights) * (targets - target_mean)
    gram = inputs.T @ inputs
    penalty = strength * np.trace(gram) / len(features) + 1e-9
    weight = np.linalg.solve(gram + penalty * np.eye(len(gram)), inputs.T @ outputs)
    bias = target_mean - feature_mean @ weight
    return LinearHead(weight.astype(np.float32), bias.astype(np.float32))


def with_true_shares(head: LinearHead, features: Floats, scores: Floats) -> LinearHead:
    """Shift the biases so that the head turns each label on as often as the victim did.

    This is for multi-label models, where a ridge shrinks a rare label until it is never on.
    """
    shares = (scores >= 0.5).mean(axis=0)
    thresholds = []
    for label_logits, share in zip(head.logits(features).T, shares, strict=True):
        threshold = np.quantile(label_logits, 1 - share) if 0 < share < 1 else 0
        thresholds.append(threshold)
    return LinearHead(head.weight, (head.bias - thresholds).astype(np.float32))


def fit_joined(
    features: Floats,
    widths: Sequence[int],
    scores: Floats,
    weights: Floats,
    to_logits: Callable[[np.ndarray], np.ndarray],
    strength: float,
) -> LinearHead:
    """Fit a ridge regression on the features of several encoders, which stand side by side.

    `widths` says how many columns each encoder has. Each is scaled to the same total variance, so
    that all count equally.
    """
    variances_by_encoder = np.split(features.var(axis=0), np.cumsum(widths)[:-1])
    encoder_scales = [(variances.sum() + 1e-12) ** -0.5 for variances in variances_by_encoder]
    scales = np.repeat(encoder_scales, widths).astype(np.float32)
    head = fit_ridge(features * scales, scores, weights, to_logits, strength)
    return LinearHead(head.weight * scales[:, None], head.bias)


def fit_logistic(
    features: Floats, scores: Floats, is_softmax: bool, strength: float = LOGISTIC_PENALTY
) -> LinearHead:
    """Fit a logistic regression to probabilities or to labels, on standardised features."""
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit, log_softmax

    centre = features.mean(axis=0)
    spread = features.std(axis=0) + 1e-9
    inputs = np.column_stack([(features - centre) / spread, np.ones(len(features))])
    shape = (inputs.shape[1], scores.shape[1])
    # The last row of the coefficients is the bias, which has no penalty.
    penalty = np.append(np.full(features.shape[1], strength), 0)[:, None]

    def loss_and_gradient(flat_coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat_coefficients.reshape(shape)
        logits = inputs @ coefficients
        if is_softmax:
            log_probabilities = log_softmax(logits, axis=1)
            loss = -(scores * log_probabilities).sum()
            probabilities = np.exp(log_probabilities)
        else:
            loss = -(scores * log_expit(logits) + (1 - scores) * log_expit(-logits)).sum()
            probabilities = expit(logits)
        gradient = inputs.T @ (probabilities - scores) + penalty * coefficients
        return loss + (penalty * coefficients**2).sum() / 2, gradient.ravel()

    start = np.zeros(shape).ravel()
    options = {"maxiter": _LOGISTIC_ITERATIONS}
    optimum = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    fitted = optimum.x.reshape(shape)
    # Undo the standardisation, so that the head takes features as they are.
    weight = fitted[:-1] / spread[:, None]
    bias = fitted[-1] - centre @ weight
    return LinearHead(weight.astype(np.float32), bias.astype(np.float32))
