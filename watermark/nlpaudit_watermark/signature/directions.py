"""This module draws the key's part of a signature: how much each feature counts for each score.

The weights are independent normal numbers. Taken together they are equally likely to point in any
direction, and that is what makes the p-value in `reading` exact.
"""

import numpy as np

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature.scales import Numbers


def for_scores(key: Key, spec_digest: str, features: int, columns: int) -> Numbers:
    """Draw a (features, columns) table of independent normal numbers.

    They follow from the spec's digest, so nobody can pick probes that line up with them.
    """
    return _normals(key, f"signature/{spec_digest}", (features, columns))


def for_layer(key: Key, features: int, columns: int) -> Numbers:
    """Draw the two such tables that go with a spec whose features come from the last layer."""
    return _normals(key, "signature/directions", (2, features, columns))


def _normals(key: Key, purpose: str, shape: tuple[int, ...]) -> Numbers:
    """Turn the key's bytes into normal numbers (Box and Muller, 1958).

    NumPy's generators are not used, because their numbers may change from one release to the next.
    """
    # Each normal number takes two uniform ones, of 8 bytes each.
    integers = np.frombuffer(key.stream(purpose, 16 * int(np.prod(shape))), ">u8")
    # A float holds 53 bits. Adding a half keeps the result above 0, so that it has a logarithm.
    top_bits = integers >> np.uint64(11)
    for_radius, for_angle = ((top_bits + 0.5) / 2**53).reshape(2, *shape)
    return np.asarray(np.sqrt(-2 * np.log(for_radius)) * np.cos(2 * np.pi * for_angle))
