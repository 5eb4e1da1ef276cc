"""These functions learn what the owner's traffic is like, for the tests in `watching`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.detector import Rows
from nlpaudit_detectors.fitting import EVERYDAY, PROSE, TRAINING, labelled
from nlpaudit_detectors.linear import fit_head
from nlpaudit_detectors.sketches import add_sketch, is_edit, sketch
from nlpaudit_detectors.watching import BOUNDARY, EDITS, TOPIC_COUNT, TOPICS, UNLIKE, Norms
from nlpaudit_detectors.words import BUCKETS, Words

# These five are judgements. Each trades how soon a thief goes on watch against how many honest
# accounts do.
_UNLIKE_RATE = 0.02
"""The head that reads words calls this share of real queries unlike the traffic."""
_UNSURE_RATE = 0.05
"""At most this share of real queries count as near the decision boundary."""
_SURE_SCORE = 0.8
"""A higher top score is not near the boundary, however rare it is in real traffic."""
_TOLERANCE_MARGIN = 2
"""An account may show a sign this many times as often as the owner's traffic does."""
_LEAST_TOLERANCES = {UNLIKE: 0.12, TOPICS: 0.05, BOUNDARY: 0.3, EDITS: 0.3}
"""These hold even if the owner's traffic never shows the sign, as customers differ."""

# These three are judgements too. Higher values give fewer and cleaner topics and topic words.
_PARAGRAPHS_PER_TOPIC = 10
_SHARE_IN_TOPIC = 0.3
"""A word belongs to a topic only if this share of the paragraphs that use it are in the topic."""
_FEWEST_USES_IN_TOPIC = 2


def fit(sets: Mapping[str, Rows], groups: Sequence[int], paragraphs: Sequence[Words]) -> Norms:
    """Fit the head and the topics. The norms are of no use until they are `calibrated`."""
    rows, is_other_text = labelled(sets, [TRAINING], [EVERYDAY, PROSE, "wiki"])
    unlike = fit_head(rows.only_words(), is_other_text, groups, strength=1.0, reads_words=True)
    return Norms(unlike, _topics(paragraphs), unsure=0, usual={}, tolerances={})


def calibrated(
    norms: Norms,
    held_out: Rows,
    top_scores: Sequence[float],
    log: Sequence[Words],
    flag_rate: float,
) -> Norms:
    """Return the norms with their thresholds and tolerances set from real traffic.

    `held_out` are real queries that were not trained on, and `top_scores` are the model's for them.
    `log` has real queries in the order of sending. The detector flags `flag_rate` of real queries.
    """
    threshold, calibration = calibrate(norms.unlike(held_out.only_words()), _UNLIKE_RATE)
    unsure = min(_SURE_SCORE, float(np.quantile(top_scores, _UNSURE_RATE)))
    usual = {
        UNLIKE: calibration.expected + flag_rate,
        TOPICS: 0.0,
        BOUNDARY: float(np.mean(np.array(top_scores) < unsure)),
        EDITS: _share_of_edits(log),
    }
    highest_usual = usual | {UNLIKE: calibration.bound + flag_rate}
    tolerances = {
        name: max(least, _TOLERANCE_MARGIN * highest_usual[name])
        for name, least in _LEAST_TOLERANCES.items()
    }
    unlike = replace(norms.unlike, threshold=threshold)
    return Norms(unlike, norms.topics, unsure, usual, tolerances)


def _share_of_edits(log: Sequence[Words]) -> float:
    """Return the share of a log's queries that are small edits of a query shortly before them."""
    recent_sketches = b""
    edits = 0
    for words in log:
        new_sketch = sketch(words, seed=0)
        if is_edit(new_sketch, recent_sketches):
            edits += 1
        recent_sketches = add_sketch(recent_sketches, new_sketch)
    return edits / len(log)


def _topics(paragraphs: Sequence[Words]) -> NDArray[np.uint8]:
    """Cluster the paragraphs by latent semantic analysis, and return each word bucket's topic."""
    topic_of_bucket = np.zeros(BUCKETS, np.uint8)
    topic_count = min(TOPIC_COUNT, len(paragraphs) // _PARAGRAPHS_PER_TOPIC)
    documents = [[word_id % BUCKETS for word_id in words.ids[0]] for words in paragraphs]
    vectorizer = TfidfVectorizer(analyzer=list, binary=True, dtype=np.float32)
    weights = vectorizer.fit_transform(documents)
    bucket_count = weights.shape[1]
    if topic_count < 2 or bucket_count < 2:
        return topic_of_bucket

    dimensions = min(topic_count, bucket_count - 1)
    points = TruncatedSVD(dimensions, random_state=0).fit_transform(weights)
    clusters = KMeans(topic_count, n_init=1, random_state=0).fit_predict(normalize(points))

    # For each bucket and topic, this counts the topic's paragraphs that use the bucket.
    uses = (weights > 0).T @ np.eye(topic_count, dtype=np.float32)[clusters]
    most_uses = uses.max(axis=1)
    is_concentrated = most_uses >= _SHARE_IN_TOPIC * uses.sum(axis=1)
    has_topic = is_concentrated & (most_uses >= _FEWEST_USES_IN_TOPIC)
    buckets = vectorizer.get_feature_names_out().astype(int)
    topic_of_bucket[buckets[has_topic]] = 1 + uses.argmax(axis=1)[has_topic]
    return topic_of_bucket
