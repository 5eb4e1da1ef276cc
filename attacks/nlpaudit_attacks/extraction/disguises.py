"""These changes to a stolen embedding model cost the thief little, and may hide its origin.

Each function takes a sample of the copy's vectors and a seed. It returns the change that the thief
then applies to every vector that it serves.
"""

from collections.abc import Callable

import numpy as np

from nlpaudit_attacks.training_types import Floats

Change = Callable[[Floats], Floats]

TOP_COMPONENTS = 5
"""This is a judgement: dropping more would remove more of a mark, and more of the meaning."""
_WHITENING_FLOOR = 0.05
"""This is a judgement: a lower floor whitens more fully, but magnifies directions of mere noise."""


def rotate(sample: Floats, seed: int) -> Change:
    """Rotate the vectors at random, which keeps every similarity as it is."""
    width = sample.shape[1]
    gaussian = np.random.default_rng(seed).normal(size=(width, width))
    rotation, _ = np.linalg.qr(gaussian)
    return lambda vectors: vectors @ rotation


def halve(sample: Floats, seed: int) -> Change:
    """Keep the first half of each vector."""
    return lambda vectors: vectors[:, : sample.shape[1] // 2]


def drop_top(sample: Floats, seed: int) -> Change:
    """Remove the top principal components, as in the attack on EmbMarker of arXiv 2403.01472."""
    _, _, axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    top_axes = axes[:TOP_COMPONENTS]
    return lambda vectors: vectors - vectors @ top_axes.T @ top_axes


def whiten(sample: Floats, seed: int) -> Change:
    """Give every direction the same spread. This also changes which vectors are alike."""
    mean = sample.mean(axis=0)
    _, spreads, axes = np.linalg.svd(sample - mean, full_matrices=False)
    divisors = spreads + _WHITENING_FLOOR * spreads.mean()
    return lambda vectors: (vectors - mean) @ axes.T / divisors


BY_NAME = {"rotate": rotate, "halve": halve, "drop-top": drop_top, "whiten": whiten}
