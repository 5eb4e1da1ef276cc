"""The signature of an embedding model: a slight, keyed change to which texts are alike.

A thief can rotate a copy's space for free, so the signature is a symmetric stretch of it, which no
rotation undoes. The test aligns the suspect's space to the features (Procrustes), and reads what is
left. Both work in the features' own space, whatever the number of dimensions.
"""

from collections.abc import Sequence

import numpy as np

from nlpaudit_watermark.signature.features import Floats
from nlpaudit_watermark.signature.scales import Numbers

_KEPT_EIGENVALUES = 80
"""A percentile. Removing top components leaves a few huge ones, and the signature has none."""


def axes(features: Floats, vectors: Numbers) -> Numbers:
    """(features, dimensions): the orthonormal direction in which each feature moves a vector."""
    left, _, right = np.linalg.svd(_loadings(features, vectors), full_matrices=False)
    return np.asarray(left @ right)


def turned(
    vectors: Numbers, features: Numbers, key: Numbers, along: Floats, shift: float
) -> Numbers:
    """Each keeps its length, and moves by the same `shift`. `key` is (features, features)."""
    # Not `@`: BLAS would wake threads that then compete with the model's.
    move = np.einsum("ij,jk->ik", np.einsum("ij,jk->ik", features, key + key.T), along)
    true = unit_rows(vectors)
    across = unit_rows(move - true * (move * true).sum(axis=1, keepdims=True))
    angle = 2 * np.arcsin(shift)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(lengths * unit_rows(np.cos(angle) * true + np.sin(angle) * across))


def stretch(features: Numbers, known: Sequence[Numbers], suspect: Numbers) -> Numbers:
    """(features, features): the suspect's stretch, beyond that of the `known` unsigned models."""
    theirs, ours = _stretch(features, unit_rows(suspect)), [_stretch(features, k) for k in known]
    usual = [np.eye(len(theirs)), ours[0] @ ours[0], *ours]
    basis = np.column_stack([matrix.ravel() for matrix in usual])
    left = theirs.ravel() - basis @ np.linalg.lstsq(basis, theirs.ravel(), rcond=1e-7)[0]
    values, vectors = np.linalg.eigh(left.reshape(theirs.shape))
    limit = np.percentile(np.abs(values), _KEPT_EIGENVALUES)
    return np.asarray((vectors * values.clip(-limit, limit)) @ vectors.T)


def unit_rows(vectors: Numbers) -> Numbers:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))


def _stretch(features: Numbers, vectors: Numbers) -> Numbers:
    left, sizes, _ = np.linalg.svd(_loadings(features, vectors), full_matrices=False)
    return np.asarray((left * sizes) @ left.T)


def _loadings(features: Floats | Numbers, vectors: Numbers) -> Numbers:
    return np.asarray(features.T @ (vectors - vectors.mean(axis=0)) / len(vectors))
