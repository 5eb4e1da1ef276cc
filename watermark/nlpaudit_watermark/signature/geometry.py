"""This module signs embeddings, with a slight and secret change to which texts are alike.

A thief can rotate a copy's space for free, so the signature is a symmetric stretch of the space,
which no rotation undoes. To read it, the suspect's vectors are regressed on the probes' features.
That map is a stretch followed by a rotation, and the rotation is thrown away (Procrustes). What is
left has a row and a column for each feature, however many dimensions the suspect's vectors have.
"""

from collections.abc import Sequence

import numpy as np

from nlpaudit_watermark.signature.features import Floats
from nlpaudit_watermark.signature.scales import Numbers

_EIGENVALUE_PERCENTILE = 80
"""The eigenvalues of a suspect's stretch are clipped to this percentile of their sizes.

A thief who removes a space's top components leaves a few huge ones, and the signature has none.
It is a judgement: clipping more would resist that better, and lose more of the signature.
"""


def axes(features: Floats, vectors: Numbers) -> Numbers:
    """Return the direction in which each feature moves a vector, as orthonormal rows."""
    left, _, right = np.linalg.svd(_covariances(features, vectors), full_matrices=False)
    return np.asarray(left @ right)


def turned(
    vectors: Numbers, features: Numbers, key_table: Numbers, feature_axes: Floats, shift: float
) -> Numbers:
    """Sign vectors, by turning each toward where the key's stretch would take it.

    Each keeps its length, and moves by the same `shift`, as `Direction.shift` measures it.
    `key_table` has a row and a column for each feature, and `feature_axes` come from `axes`.
    """
    symmetric = key_table + key_table.T
    # With `@`, BLAS would wake threads that then compete with the model's.
    stretched_features = np.einsum("ij,jk->ik", features, symmetric)
    moves = np.einsum("ij,jk->ik", stretched_features, feature_axes)
    true = unit_rows(vectors)
    # Only the part of a move that is at right angles to its vector turns it.
    sideways = unit_rows(moves - true * (moves * true).sum(axis=1, keepdims=True))
    angle = 2 * np.arcsin(shift)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(lengths * unit_rows(np.cos(angle) * true + np.sin(angle) * sideways))


def stretch(features: Numbers, unsigned: Sequence[Numbers], suspect: Numbers) -> Numbers:
    """Return the part of the suspect's stretch that unsigned models do not explain.

    `unsigned` has the vectors of the owner's model first, and then those of its unsigned copies.
    The result has a row and a column for each feature. The key plays no part.
    """
    suspect_stretch = _stretch_of(features, unit_rows(suspect))
    unsigned_stretches = [_stretch_of(features, vectors) for vectors in unsigned]
    owner_stretch = unsigned_stretches[0]
    # An innocent model may also scale all features alike, or favour the owner's strong ones.
    innocent = [np.eye(len(suspect_stretch)), owner_stretch @ owner_stretch, *unsigned_stretches]
    basis = np.column_stack([matrix.ravel() for matrix in innocent])
    weights = np.linalg.lstsq(basis, suspect_stretch.ravel(), rcond=1e-7)[0]
    unexplained = suspect_stretch.ravel() - basis @ weights

    eigenvalues, eigenvectors = np.linalg.eigh(unexplained.reshape(suspect_stretch.shape))
    limit = np.percentile(np.abs(eigenvalues), _EIGENVALUE_PERCENTILE)
    return np.asarray((eigenvectors * eigenvalues.clip(-limit, limit)) @ eigenvectors.T)


def unit_rows(vectors: Numbers) -> Numbers:
    """Scale each row to a length of 1."""
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))


def _stretch_of(features: Numbers, vectors: Numbers) -> Numbers:
    """Return the map from features to vectors without its rotation, which leaves it symmetric."""
    left, strengths, _ = np.linalg.svd(_covariances(features, vectors), full_matrices=False)
    return np.asarray((left * strengths) @ left.T)


def _covariances(features: Floats | Numbers, vectors: Numbers) -> Numbers:
    """Return the covariance of each feature (row) with each dimension of the vectors (column)."""
    return np.asarray(features.T @ (vectors - vectors.mean(axis=0)) / len(vectors))
