"""Changes to a stolen embedding space, which cost the thief little and may hide its origin."""

from collections.abc import Callable

import numpy as np

from nlpaudit_attacks.lessons import Floats

Change = Callable[[Floats], Floats]
TOP_COMPONENTS = 5


def rotate(seen: Floats, seed: int) -> Change:
    width = seen.shape[1]
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(width, width)))[0]
    return lambda vectors: vectors @ rotation


def halve(seen: Floats, seed: int) -> Change:
    return lambda vectors: vectors[:, : seen.shape[1] // 2]


def drop_top(seen: Floats, seed: int) -> Change:
    """As in the attack on EmbMarker of arXiv 2403.01472."""
    top = np.linalg.svd(seen - seen.mean(axis=0), full_matrices=False)[2][:TOP_COMPONENTS]
    return lambda vectors: vectors - vectors @ top.T @ top


def whiten(seen: Floats, seed: int) -> Change:
    """Gives every direction the same spread, which also changes what is alike."""
    mean = seen.mean(axis=0)
    _, sizes, axes = np.linalg.svd(seen - mean, full_matrices=False)
    return lambda vectors: (vectors - mean) @ axes.T / (sizes + 0.05 * sizes.mean())


BY_NAME = {"rotate": rotate, "halve": halve, "drop-top": drop_top, "whiten": whiten}
