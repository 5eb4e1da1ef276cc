"""The features of a query's meaning that the key weighs. Nothing here depends on the key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlpaudit_watermark.signature.arrays import packed, unpacked
from nlpaudit_watermark.signature.scales import Numbers

Floats = NDArray[np.float32]

WIDTH = 64
"""An embedding's features. More would each be learnt less well, and fewer weaken the test."""
WORD_WIDTH = 128
"""The same for scores. Chosen on the benchmarks' design text."""
_OWN_RIDGE, _PUBLIC_RIDGE, _REFIT_RIDGE = 0.05, 1.0, 0.01
"""In units of a table's mean variance."""
_WORD_RIDGE = 0.5
"""The same for bags of words. Chosen on the benchmarks' design text."""
_LEAST_RIDGE = 1e-3
"""It only keeps an empty direction from being blown up."""
_TOKEN_RIDGE, _GAIN_RIDGE = 0.3, 0.05
_FAITHFUL = 0.8
"""The least mean cosine between projected features and the true ones."""


def shared_features(own: Floats | None, public: Sequence[Floats]) -> Floats:
    """For each probe, uncorrelated features of unit variance, the easiest to learn first.

    They are those parts of the owner's last layer that the `public` views of the same texts can
    express (canonical correlation). So a copy on any encoder can learn them, while a thief cannot
    compute them. With only one side, they are its principal components.
    """
    seen = np.hstack([_standard(view) for view in public]) if public else None
    if own is None or seen is None:
        table = seen if own is None else _standard(own)
        assert table is not None
        found = table @ np.linalg.eigh(table.T @ table)[1][:, ::-1]
    else:
        ours, theirs = _whitened(_standard(own), _OWN_RIDGE), _whitened(seen, _PUBLIC_RIDGE)
        found = ours @ np.linalg.svd(ours.T @ theirs, full_matrices=False)[0]
    return _uncorrelated(found)


def _uncorrelated(found: Floats) -> Floats:
    basis, triangle = np.linalg.qr(found[:, :WIDTH].astype(float))
    sizes = np.abs(np.diag(triangle))
    # A layer norm leaves a direction empty, and it would hold only rounding errors.
    return np.asarray(basis[:, sizes > 1e-3 * sizes.max()] * np.sqrt(len(basis)), np.float32)


def gains(features: Floats, learnt: Floats) -> Floats:
    """`learnt` is what a linear copy makes of each feature, when it is trained on that feature."""
    kept = features.T @ learnt / len(features)
    return np.asarray(np.linalg.inv(kept + _GAIN_RIDGE * np.eye(len(kept))), np.float32)


@dataclass(frozen=True)
class Projection:
    """Gives the features from one model's last layer."""

    mean: Floats
    weights: Floats
    """(features, the layer's width)."""

    @classmethod
    def fit(cls, layer: Floats, features: Floats) -> "Projection | None":
        """A retrained model gets a projection onto the same features, so the signature goes on.

        None if the layer does not hold them, as when training has left it little but the label.
        """
        mean = layer.mean(axis=0)
        centred = (layer - mean).astype(float)
        gram = centred.T @ centred
        ridge = (_REFIT_RIDGE * np.trace(gram) / len(gram) + 1e-9) * np.eye(len(gram))
        weights = np.linalg.solve(gram + ridge, centred.T @ features)
        if np.mean(unit_length(centred @ weights) * unit_length(features)) < _FAITHFUL:
            return None
        return cls(mean, np.ascontiguousarray(weights.T, np.float32))

    def __call__(self, layer: Floats | Numbers) -> Numbers:
        # Not `@`: BLAS would wake threads that then compete with the model's.
        return unit_length(np.einsum("ij,kj->ik", layer - self.mean, self.weights))


@dataclass(frozen=True)
class TokenTable:
    """Gives a text's features from the hashes of its words, by adding up a vector for each."""

    tokens: Sequence[int]
    vectors: Floats
    mean: Floats

    @classmethod
    def of_embeddings(
        cls,
        tokens: Sequence[int],
        embeddings: Floats,
        token_ids: Sequence[Sequence[int]],
        views: Sequence[Floats],
    ) -> "TokenTable":
        """Keep those parts of some word `embeddings` that a copy learns most easily.

        They are the parts that the `views`, which public encoders have of the same texts, can
        express (canonical correlation). The table's features are uncorrelated on those texts.
        """
        whole = cls(tokens, embeddings, np.zeros(embeddings.shape[1], np.float32))
        counts = np.array([len(whole._rows_of(ids)) for ids in token_ids])[:, None]
        # An encoder's mean also counts its two special tokens.
        bags = whole._sums(token_ids) / (counts + 2)
        filled = counts / (counts + 2)
        average_word = bags.mean(axis=0) / filled.mean()
        bags = bags - filled * average_word

        whitening = _whitening(bags, _WORD_RIDGE)
        seen = np.hstack([_whitened(_standard(view), _PUBLIC_RIDGE) for view in views])
        easiest = np.linalg.svd((bags @ whitening).T @ seen, full_matrices=False)[0]
        # A small encoder has few directions, and a copy hardly learns the worse half of them.
        weights = whitening @ easiest[:, : min(WORD_WIDTH, len(easiest) // 2)]
        weights = weights @ _whitening(bags @ weights, _LEAST_RIDGE)
        vectors = (embeddings - average_word) @ weights
        vectors /= vectors.std()
        return cls(tokens, vectors.astype(np.float32), np.zeros(vectors.shape[1], np.float32))

    @classmethod
    def fit(cls, token_ids: Sequence[Sequence[int]], features: Floats) -> "TokenTable":
        """Estimate a table from some texts and their features. It knows only their words."""
        from scipy.linalg import solve
        from sklearn.feature_extraction.text import TfidfVectorizer

        counter = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32)
        present = counter.fit_transform(token_ids)
        gram = (present @ present.T).toarray() + _TOKEN_RIDGE * np.eye(len(features), dtype="f4")
        vectors = (present.T @ solve(gram, features, assume_a="pos")) * counter.idf_[:, None]
        tokens = [int(token) for token in counter.get_feature_names_out()]
        table = cls(tokens, vectors.astype(np.float32), np.zeros(features.shape[1], np.float32))
        return cls(tokens, table.vectors, table(token_ids).mean(axis=0).astype(np.float32))

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {token: row for row, token in enumerate(self.tokens)}

    def __call__(self, token_ids: Sequence[Sequence[int]]) -> Numbers:
        return unit_length(unit_length(self._sums(token_ids)) - self.mean)

    def _rows_of(self, ids: Sequence[int]) -> list[int]:
        return [self._rows[token] for token in dict.fromkeys(ids) if token in self._rows]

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
        return cls(tokens, unpacked(fields["vectors"]).reshape(len(tokens), len(mean)), mean)


def unit_length(features: Floats | Numbers) -> Numbers:
    """With a mean square of 1 in each row, so that text from any domain is signed as strongly."""
    rows = features.astype(float)
    return np.asarray(rows / (np.sqrt(np.square(rows).mean(axis=1, keepdims=True)) + 1e-12))


def _standard(table: Floats) -> Floats:
    centred = table - table.mean(axis=0)
    return np.asarray(centred / (np.linalg.norm(centred) + 1e-12), np.float32)


def _whitened(table: Floats, ridge: float) -> Floats:
    return np.asarray(table @ _whitening(table, ridge))


def _whitening(table: Floats | Numbers, ridge: float) -> Any:
    variances, axes = np.linalg.eigh(table.T @ table)
    return axes / np.sqrt(variances.clip(0) + ridge * variances.mean() + 1e-20)
