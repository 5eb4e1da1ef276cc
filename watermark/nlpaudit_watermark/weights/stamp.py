"""This module puts a secret stamp on weights that an owner hands out, and tests a suspect for it.

Each weight moves up or down a little, by a sign that the key and the recipient's name decide.

The test first takes the suspect's difference from the unstamped weights, without the key. It then
multiplies each difference by its sign, and adds them up. If the suspect is independent of the
signs, each term is as likely to be added as subtracted. Hoeffding's bound says how rarely such a
sum is large, whatever the differences are. In a stamped copy, the terms tend to be positive.
"""

import hashlib
import hmac
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.weights.matching import Floats, Match, Tensors, layer_matrices

# These are judgements. They affect how well a stamp is found, and not the test's validity.
_STAMP_SIZE = 0.001
"""A weight moves by this share of its matrix's standard deviation.

A larger stamp would survive more training, but change the model's answers more.
"""
_LEAST_NOISE = _STAMP_SIZE / 10
"""This is added to a matrix's noise, so that an unchanged matrix does not divide by 0."""
_LARGEST_DIFFERENCE = 3.0
"""A difference is clipped to this many times the noise, so that a few cannot drown the rest."""


def signs(key: Key, recipient: str, name: str, shape: Sequence[int]) -> NDArray[np.int8]:
    """Return 1 or -1 for each weight of the matrix that has this name and shape."""
    purpose = f"nlpaudit/stamp/{len(recipient)}/{recipient}/{name}".encode(errors="replace")
    seed = hmac.digest(key.secret, purpose, "sha256")
    count = int(np.prod(shape))
    random_bytes = hashlib.shake_256(seed).digest(math.ceil(count / 8))
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8))
    return (2 * bits[:count].astype(np.int8) - 1).reshape(shape)


def stamped(owner: Tensors, key: Key, recipient: str) -> dict[str, Floats]:
    """Return the stamped matrices by name. The owner's other tensors do not change."""
    matrices = {}
    for name, matrix in layer_matrices(owner).items():
        step = np.float32(_STAMP_SIZE * matrix.std())
        matrices[name] = matrix + step * signs(key, recipient, name, matrix.shape)
    return matrices


def evidence(owner: Tensors, matches: Sequence[Match]) -> list[Floats]:
    """Return the suspect's difference from the owner's weights for each match. It needs no key.

    A stamp is hard to see in a matrix that has changed much, so each is divided by its variance.
    Neurons that were not found, and weights that were pruned, have a difference of 0.
    """
    weighted = []
    for match in matches:
        matrix = owner[match.neurons.name]
        is_present = match.is_same_neuron[:, None] & (match.rows != 0)
        difference = (match.rows - match.neurons.of(matrix)) * is_present / (matrix.std() + 1e-30)
        mean_square = np.square(difference).sum() / max(1, is_present.sum())
        noise = np.sqrt(mean_square) + _LEAST_NOISE
        limit = _LARGEST_DIFFERENCE * noise
        weighted.append(np.asarray(difference.clip(-limit, limit) / noise**2, np.float32))
    return weighted


def z_score(
    owner: Tensors, matches: Sequence[Match], weighted: Sequence[Floats], key: Key, recipient: str
) -> float:
    """Return how well the differences from `evidence` agree with a recipient's stamp.

    The result, z, is in standard deviations. If it is positive, p is at most exp(-z² / 2).
    """
    total = 0.0
    sum_of_squares = 0.0
    for match, differences in zip(matches, weighted, strict=True):
        name = match.neurons.name
        stamp = match.neurons.of(signs(key, recipient, name, owner[name].shape))
        total += float((stamp * differences).sum(dtype=float))
        sum_of_squares += float(np.square(differences).sum(dtype=float))
    if not sum_of_squares:
        return 0.0
    return float(total / sum_of_squares**0.5)
