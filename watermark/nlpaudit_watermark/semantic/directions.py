"""The key's part of a signature: how much each feature counts for each score."""

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic.scales import Numbers


def for_scores(key: Key, spec_digest: str, features: int, columns: int) -> Numbers:
    """Draw a (features, columns) table of independent normal numbers.

    They follow from the spec's digest, so nobody can pick probes that line up with them.
    """
    return key.normals(f"signature/{spec_digest}", features * columns).reshape(features, columns)


def of_version_1(key: Key, features: int, columns: int) -> Numbers:
    """Draw the two such tables that go with a spec of version 1."""
    numbers = key.normals("signature/directions", 2 * features * columns)
    return numbers.reshape(2, features, columns)
