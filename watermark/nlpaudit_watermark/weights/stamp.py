"""A keyed stamp on weights that an owner hands out, and its test.

Each weight moves up or down a little, by a sign that the key and the recipient's name decide. The
suspect's difference from the unstamped weights is found without the key. So for a suspect that is
independent of those signs, their sum with it obeys Hoeffding's bound.
"""

import hashlib
import hmac
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.weights.matching import Floats, Match, Tensors, layer_matrices

SIZE = 0.001
"""Of a matrix's standard deviation."""
_CLIP = 3.0


def signs(key: Key, recipient: str, name: str, shape: Sequence[int]) -> NDArray[np.int8]:
    purpose = f"nlpaudit/stamp/{len(recipient)}/{recipient}/{name}".encode(errors="replace")
    count, seed = int(np.prod(shape)), hmac.digest(key.secret, purpose, "sha256")
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(seed).digest(-(-count // 8)), np.uint8))
    return (2 * bits[:count].astype(np.int8) - 1).reshape(shape)


def stamped(owner: Tensors, key: Key, recipient: str) -> dict[str, Floats]:
    """Only the matrices that change."""
    return {
        name: own + np.float32(SIZE * own.std()) * signs(key, recipient, name, own.shape)
        for name, own in layer_matrices(owner).items()
    }


def evidence(owner: Tensors, matches: Sequence[Match]) -> list[Floats]:
    """Each matrix's difference, weighted by how quiet it is beside the stamp."""
    found = []
    for own in matches:
        matrix = owner[own.neurons.name]
        kept = own.found[:, None] & (own.rows != 0)
        difference = (own.rows - own.neurons.of(matrix)) * kept / (matrix.std() + 1e-30)
        noise = np.sqrt(np.square(difference).sum() / max(1, kept.sum())) + SIZE / 10
        found.append(
            np.asarray(difference.clip(-_CLIP * noise, _CLIP * noise) / noise**2, np.float32)
        )
    return found


def z_score(
    owner: Tensors, matches: Sequence[Match], weighted: Sequence[Floats], key: Key, recipient: str
) -> float:
    """The p-value is at most exp(-z² / 2), for a positive z."""
    total = squares = 0.0
    for own, weights in zip(matches, weighted, strict=True):
        name = own.neurons.name
        total += float(
            (own.neurons.of(signs(key, recipient, name, owner[name].shape)) * weights).sum(
                dtype=float
            )
        )
        squares += float(np.square(weights).sum(dtype=float))
    return total / squares**0.5 if squares else 0.0
