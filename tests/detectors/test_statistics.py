import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit_detectors import linear
from nlpaudit_detectors.calibration import calibrate, fewest_queries
from nlpaudit_detectors.detector import Detector, Head, Rows, describe
from nlpaudit_detectors.splitting import group_alike


@pytest.mark.parametrize(("count", "rate"), [(99, 0.01), (900, 0.01), (150, 0.05)])
def test_the_threshold_keeps_its_mean_rate_and_its_bound(count, rate):
    rng = np.random.default_rng(0)
    results = [calibrate(1e6 * rng.random(count), rate) for _ in range(2000)]
    true_rates = np.array([1 - threshold / 1e6 for threshold, _ in results])
    promised = results[0][1]
    assert promised.expected <= rate
    assert true_rates.mean() == pytest.approx(promised.expected, rel=0.08)
    assert (true_rates > promised.bound).mean() == pytest.approx(0.05, abs=0.015)


@given(st.floats(1e-3, 0.5), st.integers(0, 500), st.integers(1, 50))
def test_no_more_calibration_queries_are_flagged_than_the_rate_allows(rate, extra, values):
    scores = np.arange(fewest_queries(rate) + extra, dtype=float) % values
    threshold, calibration = calibrate(scores, rate)
    assert (scores > threshold).mean() <= rate
    assert calibration.expected <= rate * (1 + 1e-6)


def test_phrases_join_their_sentence_and_a_template_joins_nothing():
    sentence = "a slow and rather lovely film about two people who never meet"
    texts = [sentence, "Rather lovely film, about two", "two people who never", "quite another one"]
    assert group_alike(texts) == [[0, 1, 2], [3]]
    form = "thank you for writing to us, your ticket says the following words: {} {} {} {}"
    tickets = [form.format(*(f"w{n}x{k}" for k in range(4))) for n in range(200)]
    assert len(group_alike(tickets)) == 200
    assert group_alike(["这部电影非常好看我很喜欢", "电影非常好看", "今天下雨了"]) == [[0, 1], [2]]


@given(st.lists(st.text("ab c!", max_size=20), max_size=20))
def test_groups_hold_every_text_once_and_keep_equal_ones_together(texts):
    groups = group_alike([*texts, *texts])
    assert sorted(index for group in groups for index in group) == list(range(2 * len(texts)))
    assert all(
        (index + len(texts)) % (2 * len(texts)) in group for group in groups for index in group
    )


def test_numpy_scores_are_scikit_learns():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(200, 5)) * [1, 10, 100, 0, 1] + 3).astype(np.float32)
    synthetic = vectors[:, 1] + rng.normal(size=200) > 5
    rows = Rows(vectors, [None] * 200)
    strength = linear.choose_strength(rows, synthetic, range(200))
    head = linear.fit_head(rows, synthetic, range(200), strength, reads_words=False)
    classifier = linear.LogisticRegression(C=strength, class_weight="balanced")
    theirs = make_pipeline(StandardScaler(), classifier).fit(vectors, synthetic)
    assert strength == max(linear.STRENGTHS)
    assert head(rows) == pytest.approx(theirs.decision_function(vectors), abs=1e-3)


def test_only_a_flagged_query_that_is_not_fluent_is_nonsense():
    detector = Detector(("last-layer",), *(Head(weights, 0.0) for weights in np.eye(2)))
    found = detector.screen(
        detector.rows([None] * 3, None, [[1, 2], [1, -2], [-1, 3]], per_token=False)
    )
    assert (found.scores.tolist(), found.fluency.tolist()) == ([1, 1, -1], [2, -2, 3])
    assert found.flagged.tolist() == [True, True, False]
    assert found.nonsense.tolist() == [True, False, False]


@given(st.integers(1, 400))
def test_span_logits_of_any_length_give_one_finite_vector(length):
    logits = np.random.default_rng(length).normal(0, 50, (length, 2)).astype(np.float32)
    vector = describe(logits, None, ["logits"], per_token=True)
    assert vector.shape == (20,)
    assert np.isfinite(vector).all()
