"""Whatever the scores and the key are, a signed answer keeps every promise to the customer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.moving import ScoreRange, moved
from nlpaudit_watermark.signature.scales import Linear, Sigmoid, Softmax

ROWS = 8
ROUND_SCORES = st.sampled_from([0.0, 0.1, 0.5, 0.8, 0.9, 1.0])


@st.composite
def answers(draw):
    """Draw a scale and its scores, with ties, certainties and scores that lie on a threshold."""
    columns = draw(st.integers(1, 6))
    kind = draw(st.sampled_from([Sigmoid, Linear, *([Softmax] if columns > 1 else [])]))
    if kind is Linear:
        scores = draw(arrays(float, (ROWS, columns), elements=st.floats(-1000, 1000)))
        return Linear.fitted(scores), scores.astype(np.float32).astype(float)
    if draw(st.booleans()):
        scores = kind().scores(draw(arrays(float, (ROWS, columns), elements=st.floats(-25, 25))))
    else:
        scores = draw(arrays(float, (ROWS, columns), elements=ROUND_SCORES))
        if kind is Softmax:
            scores[:, 0] += scores.sum(axis=1) == 0
            scores /= scores.sum(axis=1, keepdims=True)
    return kind(), scores.astype(np.float32).astype(float)


@settings(max_examples=600)
@given(
    answers(),
    st.floats(1e-4, 1),
    st.floats(0, 1),
    st.lists(ROUND_SCORES | st.floats(0, 1), max_size=3),
    st.integers(1, ROWS),
    st.data(),
)
def test_every_limit_holds_as_a_customer_reads_the_scores(
    answer, max_move, reach, thresholds, rows_seen, data
):
    scale, true = answer
    pushes = data.draw(arrays(float, true.shape, elements=st.sampled_from([-1, -0.3, 0, 0.7, 1])))
    usual = ScoreRange.of(true[:rows_seen])
    limits = Limits(max_move, tuple(thresholds))
    served = moved(scale, true, pushes, reach, limits, usual).astype(np.float32).astype(float)

    assert np.abs(served - true).max() <= max_move
    assert (served >= np.minimum(true, usual.lowest)).all()
    assert (served <= np.maximum(true, usual.highest)).all()
    for threshold in [*thresholds, *([] if scale.unit else [0.5])]:
        assert ((served > threshold) == (true > threshold)).all()
        assert ((served >= threshold) == (true >= threshold)).all()
    was_best = true == true.max(axis=1, keepdims=True)
    assert ((served == served.max(axis=1, keepdims=True)) == was_best).all()
    if isinstance(scale, Softmax):
        assert served.sum(axis=1) == pytest.approx(true.sum(axis=1), abs=1e-6)


def test_a_score_uses_the_room_that_it_has():
    true = np.array([[0.7, 0.3], [0.7, 0.3], [0.82, 0.18], [0.52, 0.48]])
    pushes = np.array([[1, -1], [-0.5, 0.5], [-1, 1], [-1, 1]])
    whole = ScoreRange(np.zeros(2), np.ones(2))
    served = moved(Softmax(), true, pushes, 1.0, Limits(0.05, (0.8,)), whole)
    assert served[:, 0] == pytest.approx([0.75, 0.675, 0.8002, 0.502], abs=1e-5)


def test_the_unlikely_labels_of_a_long_list_stay_unlikely():
    true = np.array([[0.9, 0.05, *[0.001] * 50]])
    whole = ScoreRange(np.zeros(52), np.ones(52))
    [served] = moved(Sigmoid(), true, np.ones((1, 52)), 1.0, Limits(), whole)
    assert served[:2] == pytest.approx([0.95, 0.1], abs=1e-5)
    assert 0.007 < served[2:].max() < 0.008
