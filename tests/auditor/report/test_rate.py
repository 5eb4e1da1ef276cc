import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from nlpaudit.report.rate import Rate


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_hits_and_misses_get_wilsons_interval(hits):
    rate = Rate.of(hits)
    expected = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    assert (rate.low, rate.high) == pytest.approx(tuple(expected), abs=1e-9)
    assert 0 <= rate.low <= rate.value <= rate.high <= 1


def test_the_interval_covers_the_mean_of_partial_credit():
    samples = np.random.default_rng(0).beta(0.2, 0.3, size=(1000, 100))
    assert np.mean([(r := Rate.of(sample)).low <= 0.4 <= r.high for sample in samples]) >= 0.95
