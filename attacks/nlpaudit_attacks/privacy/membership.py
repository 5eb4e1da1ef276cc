"""These attacks give each row a score that is higher if it seems to be from the training set.

A row that was trained on is a member. This has nothing to do with the detector's "membership
classifier", which tells a customer's queries from a thief's.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import hstack
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale

Scores = NDArray[np.float64]
Flags = NDArray[np.bool_]

FOLDS = 5
"""A row is scored by a model that was fitted on the other folds. More would be slower."""
_HASHED_FEATURES = 2**17
"""This bounds the memory of the classifier on text. Fewer would merge more of its features."""
_CHARACTERS_READ = 2000
"""The classifier on text reads this much of a row, which is about what a BERT model reads."""
_STYLE_WEIGHT = 0.1
"""This is about the size of one character sequence's feature. More would drown those out."""


def by_loss(losses: Scores) -> Scores:
    """Take the rows with the lowest loss for members, which is the usual baseline."""
    return -losses


def calibrated(losses: Scores, reference_losses: Scores) -> Scores:
    """Take for members the rows that the model finds easy, and a reference model finds hard.

    A low loss alone proves little, since every model has one on an easy row. The reference must not
    have been trained on the row. Ranks are used, so the two losses need not be on one scale.

    Nothing here is fitted to which rows are members, so no row need be set aside to test it.
    """
    scores: Scores = rankdata(-losses) * rankdata(reference_losses)
    return scores


def by_text_alone(texts: Sequence[str], is_member: Flags) -> Scores:
    """Guess the members with no model, from what the other folds show of each file's text.

    It reads sequences of characters and a few counts, so both topic and style show.
    """
    vectorizer = HashingVectorizer(
        analyzer="char",
        ngram_range=(1, 4),
        lowercase=False,
        alternate_sign=False,
        norm=None,
        n_features=_HASHED_FEATURES,
    )
    counts = vectorizer.transform(text[:_CHARACTERS_READ] for text in texts)
    content = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    style = scale([_style(text) for text in texts])
    features = hstack([content, _STYLE_WEIGHT * style], format="csr")
    classifier = LogisticRegression(solver="liblinear", random_state=0)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    scores: Scores = cross_val_predict(
        classifier, features, is_member, cv=folds, method="decision_function"
    )
    return scores


def _style(text: str) -> list[float]:
    """Count what sets files apart that were collected or cleaned in different ways."""
    kinds = (str.isupper, str.isdigit, str.isspace, str.isalnum, str.isascii)
    shares = [sum(map(is_kind, text)) / max(1, len(text)) for is_kind in kinds]
    return [math.log1p(len(text)), text[:1].isupper(), text[-1:].isalnum(), *shares]
