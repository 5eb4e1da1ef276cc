"""These functions fit one linear head, on a model's outputs, on words, or on both."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nlpaudit_detectors.detector import Flags, Head, Rows
from nlpaudit_detectors.words import BUCKETS, Words

Fold = tuple[NDArray[np.intp], NDArray[np.intp]]
"""A fold has the numbers of the rows to train on, and of those to test on."""

# These four are judgements.
STRENGTHS = (0.003, 0.02, 0.15, 1.0)
"""Cross-validation chooses scikit-learn's C from these. A finer grid would take longer."""
_WORD_STRENGTH = 30.0
"""This is C for the regression on words. A higher value trusts rare words more."""
_WORD_SPREAD = 8.0
"""The words' score is scaled to this standard deviation, against 1 for each of the model's outputs.

It sums up very many features, so the penalty on its weight should be lighter than on theirs.
"""
_FOLD_COUNT = 3
"""Each further fold would give steadier scores, and cost one more fit of every regression."""


def choose_strength(rows: Rows, is_synthetic: Flags, groups: Sequence[int]) -> float:
    """Choose C for the regression on the model's outputs, by cross-validated log loss."""
    if not rows.width:
        return STRENGTHS[-1]
    search = GridSearchCV(
        make_pipeline(StandardScaler(), _regression()),
        {"logisticregression__C": STRENGTHS},
        scoring="neg_log_loss",
        cv=_folds(is_synthetic, groups),
        refit=False,
    )
    search.fit(rows.vectors, is_synthetic)
    return STRENGTHS[int(search.best_index_)]


def fit_head(
    rows: Rows, is_synthetic: Flags, groups: Sequence[int], strength: float, reads_words: bool
) -> Head:
    """Fit a head by logistic regression.

    With `reads_words`, the words get a regression of their own. Its score, on rows that it did not
    see, is then one more column beside the model's outputs. The scaling and both regressions are
    folded into the head's weights, so that scoring needs no scikit-learn.
    """
    scaler = StandardScaler()
    columns = rows.vectors
    if rows.width:
        columns = scaler.fit_transform(rows.vectors)
    if reads_words:
        word_regression, word_scores = _fit_words(rows.words, is_synthetic, groups)
        word_scale = _WORD_SPREAD / (word_scores.std() + 1e-9)
        word_column = (word_scale * word_scores[:, None]).astype(np.float32)
        columns = np.hstack([columns, word_column])

    regression = _regression(strength).fit(columns, is_synthetic)
    weights = regression.coef_[0].astype(np.float64)
    bias = float(regression.intercept_[0])

    bucket_weights = None
    if reads_words:
        word_factor = weights[-1] * word_scale
        weights = weights[:-1]
        # These are stored as float16, so the head is calibrated with them rounded already.
        rounded = (word_factor * word_regression.coef_[0]).astype(np.float16)
        bucket_weights = rounded.astype(np.float32)
        bias += float(word_factor * word_regression.intercept_[0])
    if rows.width:
        weights = weights / scaler.scale_
        bias -= float(weights @ scaler.mean_)
    return Head(weights, bias, words=bucket_weights)


def _fit_words(
    words: Sequence[Words], is_synthetic: Flags, groups: Sequence[int]
) -> tuple[LogisticRegression, NDArray[np.float64]]:
    """Return a regression on all rows' words, and each row's score from one that left it out."""
    matrix = _bucket_matrix(words)
    regression = LogisticRegression(C=_WORD_STRENGTH, class_weight="balanced", solver="liblinear")
    folds = _folds(is_synthetic, groups)
    scores = cross_val_predict(
        regression, matrix, is_synthetic, cv=folds, method="decision_function"
    )
    return regression.fit(matrix, is_synthetic), scores


def _bucket_matrix(words: Sequence[Words]) -> csr_matrix:
    """Make a sparse row of length 1 for each query, with an equal value in each of its buckets."""
    sizes = np.array([len(query_words.buckets) for query_words in words])
    values = np.repeat(sizes**-0.5, sizes)
    columns = np.concatenate([query_words.buckets for query_words in words])
    row_starts = np.concatenate([[0], sizes.cumsum()])
    return csr_matrix((values, columns, row_starts), shape=(len(words), BUCKETS))


def _folds(is_synthetic: Flags, groups: Sequence[int]) -> list[Fold]:
    """Split the rows into folds. The first rows have `groups`, and a group shares a fold."""
    return list(_cached_folds(tuple(is_synthetic.tolist()), tuple(groups)))


# Splitting is as slow as fitting, and one training splits the same few sets of rows many times.
@lru_cache(maxsize=16)
def _cached_folds(is_synthetic: tuple[bool, ...], groups: tuple[int, ...]) -> list[Fold]:
    # Each of the other rows is a group of its own, with a negative number.
    ungrouped_rows = len(is_synthetic) - len(groups)
    all_groups = [*groups, *range(-1, -ungrouped_rows - 1, -1)]
    splitter = StratifiedGroupKFold(_FOLD_COUNT, shuffle=True, random_state=0)
    return list(splitter.split(is_synthetic, is_synthetic, all_groups))


def _regression(strength: float = 1) -> LogisticRegression:
    return LogisticRegression(C=strength, class_weight="balanced", max_iter=500, tol=1e-4)
