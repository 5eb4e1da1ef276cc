"""Learns what the owner's traffic is like, for the tests in `watching`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from nlpaudit_detectors import watching
from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.detector import Rows
from nlpaudit_detectors.fitting import labelled
from nlpaudit_detectors.linear import fit_head
from nlpaudit_detectors.watching import BOUNDARY, EDITS, TOPICS, UNLIKE, Norms
from nlpaudit_detectors.words import BUCKETS, Words

_UNLIKE_RATE, _UNSURE_RATE = 0.02, 0.05
_SURE = 0.8
"""A higher top score is not near the boundary, however rare it is in real traffic."""
_LEAST_TOLERANCES = {UNLIKE: 0.12, TOPICS: 0.05, BOUNDARY: 0.3, EDITS: 0.3}
_OWN_SHARE = 0.3
"""A word belongs to a topic that has this much of its use."""


def fit(sets: Mapping[str, Rows], groups: Sequence[int], paragraphs: Sequence[Words]) -> Norms:
    """They are of no use until they are `calibrated`."""
    rows, other = labelled(sets, ["training"], ["everyday", "prose", "wiki"])
    return Norms(
        fit_head(rows.only_words(), other, groups, 1.0, True), _topics(paragraphs), 0, {}, {}
    )


def calibrated(
    norms: Norms, held: Rows, scores: Sequence[float], log: Sequence[Words], flag_rate: float
) -> Norms:
    """`held` are unseen real queries with their top `scores`. `log` is in the order of sending."""
    threshold, unlike = calibrate(norms.unlike(held.only_words()), _UNLIKE_RATE)
    unsure, earlier, edits = min(_SURE, float(np.quantile(scores, _UNSURE_RATE))), b"", 0
    for words in log:
        own = watching.sketch(words, seed=0)
        edits, earlier = edits + watching.is_edit(own, earlier), watching.remembering(earlier, own)
    usual = {
        UNLIKE: unlike.expected + flag_rate,
        TOPICS: 0.0,
        BOUNDARY: float(np.mean(np.array(scores) < unsure)),
        EDITS: edits / len(log),
    }
    most = usual | {UNLIKE: unlike.bound + flag_rate}
    tolerances = {name: max(least, 2 * most[name]) for name, least in _LEAST_TOLERANCES.items()}
    return Norms(
        replace(norms.unlike, threshold=threshold), norms.topics, unsure, usual, tolerances
    )


def _topics(paragraphs: Sequence[Words]) -> NDArray[np.uint8]:
    """Clusters of the corpus's paragraphs, by latent semantic analysis."""
    table, count = np.zeros(BUCKETS, np.uint8), min(watching.TOPIC_COUNT, len(paragraphs) // 10)
    counter = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32)
    weights = counter.fit_transform([n % BUCKETS for n in own.ids[0]] for own in paragraphs)
    if min(count, weights.shape[1]) < 2:
        return table
    places = TruncatedSVD(min(count, weights.shape[1] - 1), random_state=0).fit_transform(weights)
    clusters = KMeans(count, n_init=1, random_state=0).fit_predict(normalize(places))
    uses = (weights > 0).T @ np.eye(count, dtype=np.float32)[clusters]
    own = (uses.max(axis=1) >= _OWN_SHARE * uses.sum(axis=1)) & (uses.max(axis=1) >= 2)
    table[counter.get_feature_names_out().astype(int)[own]] = 1 + uses.argmax(axis=1)[own]
    return table
