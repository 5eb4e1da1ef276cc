"""This module turns a query's meaning into the features that the key weighs. It uses no key.

A signature reaches a copy only if the copy can learn it. A thief starts from a public encoder, so
the features are those directions of meaning that public encoders express best. A `view` below is
one such encoder's embeddings of some texts, with a row for each. Canonical correlation finds the
shared directions: it whitens both sides, so that every direction has about the same variance, and
then takes the directions along which the two sides correlate most.

Scores are signed from a query's words, with a `TokenTable`. Embeddings are signed from the vector
itself, with a `Projection`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.signature.arrays import packed, unpacked
from nlpaudit_watermark.signature.scales import Numbers

Floats = NDArray[np.float32]

_LAYER_WIDTH = 64
"""A last layer gives this many features.

It is a judgement. More would each be learnt less well, and fewer would weaken the test.
"""
WORD_WIDTH = 128
"""A query's words give this many features. It was chosen on the benchmarks' design text."""

# A ridge is added to each variance before it is divided by. A larger one trusts the faint
# directions less, as they are mostly noise. These are judgements, except where one says otherwise.
# The first five are in units of a table's mean variance.
_LAYER_RIDGE = 0.05
_PUBLIC_RIDGE = 1.0
_PROJECTION_RIDGE = 0.01
_WORD_RIDGE = 0.5
"""This one is for bags of words. It was chosen on the benchmarks' design text."""
_LEAST_RIDGE = 1e-3
"""This one only keeps an empty direction from being blown up."""
_TOKEN_RIDGE = 0.3
_GAIN_RIDGE = 0.05

_EMPTY_DIRECTION = 1e-3
"""A direction that is smaller than this share of the largest holds only rounding errors."""
_LEAST_COSINE = 0.8
"""Projected features must have this mean cosine with the true ones.

It is a judgement. A lower one accepts more retrained models, whose signature then shows less.
"""
_SPECIAL_TOKENS = 2
"""An encoder's mean over a text also counts the tokens that it adds at the start and the end."""


def shared_features(layer: Floats, views: Sequence[Floats]) -> Floats:
    """Return uncorrelated features of unit variance for each probe, the easiest to learn first.

    They are those parts of the owner's last `layer` that the public `views` of the same texts can
    express. So a copy on any encoder can learn them, while a thief cannot compute them. Without
    any view, they are the layer's principal components.
    """
    table = _standardised(layer)
    if not views:
        _, principal_axes = np.linalg.eigh(table.T @ table)
        return _uncorrelated(table @ principal_axes[:, ::-1])
    owner = _whitened(table, _LAYER_RIDGE)
    public = _whitened(np.hstack([_standardised(view) for view in views]), _PUBLIC_RIDGE)
    shared_axes, _, _ = np.linalg.svd(owner.T @ public, full_matrices=False)
    return _uncorrelated(owner @ shared_axes)


def _uncorrelated(candidates: Floats) -> Floats:
    """Keep the first columns, made uncorrelated and of unit variance."""
    basis, triangle = np.linalg.qr(candidates[:, :_LAYER_WIDTH].astype(float))
    sizes = np.abs(np.diag(triangle))
    # A layer norm leaves one direction empty.
    is_used = sizes > _EMPTY_DIRECTION * sizes.max()
    return np.asarray(basis[:, is_used] * np.sqrt(len(basis)), np.float32)


def gains(features: Floats, learnt: Floats) -> Floats:
    """Return the table that undoes a copy's shrinking of the features.

    `learnt` is what a linear copy makes of each feature, when it is trained on that feature.
    """
    shrinking = features.T @ learnt / len(features)
    return np.asarray(np.linalg.inv(shrinking + _GAIN_RIDGE * np.eye(len(shrinking))), np.float32)


@dataclass(frozen=True)
class Projection:
    """A projection computes the features from one model's last layer."""

    mean: Floats
    weights: Floats
    """This has a row for each feature, and a column for each of the layer's units."""

    @classmethod
    def fit(cls, layer: Floats, features: Floats) -> "Projection | None":
        """Fit a projection from a model's last layer to the probes' features, by ridge regression.

        A retrained model is projected onto the same features, so the signature goes on. Return None
        if the layer does not hold them, as when training has left it little but the label.
        """
        mean = layer.mean(axis=0)
        centred = (layer - mean).astype(float)
        gram = centred.T @ centred
        ridge = (_PROJECTION_RIDGE * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram))
        weights = np.linalg.solve(gram + ridge, centred.T @ features)
        mean_cosine = np.mean(unit_length(centred @ weights) * unit_length(features))
        if mean_cosine < _LEAST_COSINE:
            return None
        return cls(mean, np.ascontiguousarray(weights.T, np.float32))

    def __call__(self, layer: Floats | Numbers) -> Numbers:
        """Return the features of each row of the last layer."""
        # With `@`, BLAS would wake threads that then compete with the model's.
        return unit_length(np.einsum("ij,kj->ik", layer - self.mean, self.weights))


@dataclass(frozen=True)
class TokenTable:
    """A table computes a text's features by adding up a vector for each of its distinct words."""

    tokens: Sequence[int]
    """These are the ids of the words that it knows, which are hashes. Other words are ignored."""
    vectors: Floats
    """This has a row for each token."""
    mean: Floats
    """This is subtracted from every text's features, to centre them."""

    @classmethod
    def of_embeddings(
        cls,
        tokens: Sequence[int],
        embeddings: Floats,
        token_ids: Sequence[Sequence[int]],
        views: Sequence[Floats],
    ) -> "TokenTable":
        """Make a table of those parts of some word `embeddings` that a copy learns most easily.

        `token_ids` has the words of some texts, and `views` are of the same texts. The parts are
        those that the views can express. The table's features are uncorrelated on those texts.
        """
        whole_table = cls._uncentred(tokens, embeddings)
        word_counts = np.array([len(whole_table._rows_of(ids)) for ids in token_ids])[:, None]
        # A bag is the mean of a text's word embeddings, taken as an encoder would take it.
        bags = whole_table._sums(token_ids) / (word_counts + _SPECIAL_TOKENS)
        word_shares = word_counts / (word_counts + _SPECIAL_TOKENS)
        average_word = bags.mean(axis=0) / word_shares.mean()
        bags = bags - word_shares * average_word

        whitening = _whitening(bags, _WORD_RIDGE)
        public = np.hstack([_whitened(_standardised(view), _PUBLIC_RIDGE) for view in views])
        easiest_first, _, _ = np.linalg.svd((bags @ whitening).T @ public, full_matrices=False)
        # A small encoder has few directions, and a copy hardly learns the worse half of them.
        width = min(WORD_WIDTH, len(easiest_first) // 2)
        weights = whitening @ easiest_first[:, :width]
        weights = weights @ _whitening(bags @ weights, _LEAST_RIDGE)
        vectors = (embeddings - average_word) @ weights
        vectors /= vectors.std()
        return cls._uncentred(tokens, vectors.astype(np.float32))

    @classmethod
    def fit(cls, token_ids: Sequence[Sequence[int]], features: Floats) -> "TokenTable":
        """Estimate a table from some texts and their features. It knows only those texts' words.

        This is a ridge regression on TF-IDF, solved with one unknown for each text.
        """
        from scipy.linalg import solve
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32)
        tf_idf = vectorizer.fit_transform(token_ids)
        ridge = _TOKEN_RIDGE * np.eye(len(features), dtype=np.float32)
        text_weights = solve((tf_idf @ tf_idf.T).toarray() + ridge, features, assume_a="pos")
        vectors = (tf_idf.T @ text_weights) * vectorizer.idf_[:, None]
        tokens = [int(token) for token in vectorizer.get_feature_names_out()]
        uncentred = cls._uncentred(tokens, vectors.astype(np.float32))
        mean = uncentred(token_ids).mean(axis=0).astype(np.float32)
        return cls(tokens, uncentred.vectors, mean)

    @classmethod
    def _uncentred(cls, tokens: Sequence[int], vectors: Floats) -> "TokenTable":
        return cls(tokens, vectors, mean=np.zeros(vectors.shape[1], np.float32))

    @cached_property
    def _row_by_token(self) -> dict[int, int]:
        return {token: row for row, token in enumerate(self.tokens)}

    def __call__(self, token_ids: Sequence[Sequence[int]]) -> Numbers:
        """Return the features of each text, from the ids of its words."""
        return unit_length(unit_length(self._sums(token_ids)) - self.mean)

    def _rows_of(self, ids: Sequence[int]) -> list[int]:
        """List the rows of a text's words. A word that is repeated counts once."""
        row_by_token = self._row_by_token
        return [row_by_token[token] for token in dict.fromkeys(ids) if token in row_by_token]

    def _sums(self, token_ids: Sequence[Sequence[int]]) -> Floats:
        return np.stack([self.vectors[self._rows_of(ids)].sum(axis=0) for ids in token_ids])

    def to_json(self) -> dict[str, Any]:
        return {
            "tokens": list(self.tokens),
            "vectors": packed(self.vectors, "float16"),
            "mean": packed(self.mean, "float32"),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "TokenTable":
        tokens = [int(token) for token in fields["tokens"]]
        mean = unpacked(fields["mean"])
        vectors = unpacked(fields["vectors"]).reshape(len(tokens), len(mean))
        return cls(tokens, vectors, mean)


def unit_length(features: Floats | Numbers) -> Numbers:
    """Scale each row to a mean square of 1, so that text from any domain is signed as strongly."""
    rows = features.astype(float)
    root_mean_squares = np.sqrt(np.square(rows).mean(axis=1, keepdims=True))
    return np.asarray(rows / (root_mean_squares + 1e-12))


def _standardised(table: Floats) -> Floats:
    """Centre each column, and scale the whole table to a norm of 1, so that tables weigh alike."""
    centred = table - table.mean(axis=0)
    return np.asarray(centred / (np.linalg.norm(centred) + 1e-12), np.float32)


def _whitened(table: Floats, ridge: float) -> Floats:
    return np.asarray(table @ _whitening(table, ridge))


def _whitening(table: Floats | Numbers, ridge: float) -> Any:
    """Return the matrix that makes a centred table's columns uncorrelated, and about as large."""
    variances, axes = np.linalg.eigh(table.T @ table)
    return axes / np.sqrt(variances.clip(0) + ridge * variances.mean() + 1e-20)
