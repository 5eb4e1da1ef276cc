"""Fits one linear head, on a model's outputs, on words, or on both."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from nlpaudit_detectors.detector import Flags, Head, Rows
from nlpaudit_detectors.words import BUCKETS, Words

STRENGTHS = (0.003, 0.02, 0.15, 1.0)
"""Values of scikit-learn's C."""
_WORD_STRENGTH = 30.0
_WORD_SPREAD = 8.0
"""Of the words' score, against 1 for each of the model's outputs, as it sums up so many."""
_FOLDS = 3


def choose_strength(rows: Rows, synthetic: Flags, groups: Sequence[int]) -> float:
    if not rows.vectors.shape[1]:
        return STRENGTHS[-1]
    grid, folds = {"logisticregression__C": STRENGTHS}, _folds(synthetic, groups)
    search = GridSearchCV(_classifier(), grid, scoring="neg_log_loss", cv=folds, refit=False)
    return STRENGTHS[int(search.fit(rows.vectors, synthetic).best_index_)]


def fit_head(
    rows: Rows, synthetic: Flags, groups: Sequence[int], strength: float, words: bool
) -> Head:
    """The words get a regression of their own. Its score, on rows that it did not see, is then one
    more column beside the model's outputs."""
    scaler = StandardScaler().fit(rows.vectors) if rows.vectors.shape[1] else None
    columns = scaler.transform(rows.vectors) if scaler else rows.vectors
    if words:
        counts = _counts(rows.words)
        reader = LogisticRegression(C=_WORD_STRENGTH, class_weight="balanced", solver="liblinear")
        folds = _folds(synthetic, groups)
        unseen = cross_val_predict(reader, counts, synthetic, cv=folds, method="decision_function")
        unit = _WORD_SPREAD / (unseen.std() + 1e-9)
        columns = np.hstack([columns, (unit * unseen[:, None]).astype(np.float32)])
    model = _classifier(strength)[-1].fit(columns, synthetic)
    weights, bias = model.coef_[0].astype(np.float64), float(model.intercept_[0])
    table = None
    if words:
        weights, share = weights[:-1], weights[-1] * unit
        reader.fit(counts, synthetic)
        # As it will be stored.
        table = (share * reader.coef_[0]).astype(np.float16).astype(np.float32)
        bias += float(share * reader.intercept_[0])
    if scaler:
        weights = weights / scaler.scale_
        bias -= float(weights @ scaler.mean_)
    return Head(weights, bias, words=table)


def _counts(words: Sequence[Words]) -> Any:
    sizes = np.array([len(own.buckets) for own in words])
    places = np.concatenate([own.buckets for own in words]), np.concatenate([[0], sizes.cumsum()])
    return csr_matrix((np.repeat(sizes**-0.5, sizes), *places), (len(words), BUCKETS))


def _folds(synthetic: Flags, groups: Sequence[int]) -> list[Any]:
    """Split the rows into folds. The first rows have `groups`, and a group shares a fold."""
    return list(_cached_folds(tuple(synthetic.tolist()), tuple(groups)))


# Splitting is as slow as fitting, and one training splits the same few sets of rows many times.
@lru_cache(maxsize=16)
def _cached_folds(synthetic: tuple[bool, ...], groups: tuple[int, ...]) -> list[Any]:
    groups_of_one = range(-1, len(groups) - len(synthetic) - 1, -1)
    folds = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0)
    return list(folds.split(synthetic, synthetic, [*groups, *groups_of_one]))


def _classifier(strength: float = 1) -> Pipeline:
    model = LogisticRegression(C=strength, class_weight="balanced", max_iter=500, tol=1e-4)
    return make_pipeline(StandardScaler(), model)
