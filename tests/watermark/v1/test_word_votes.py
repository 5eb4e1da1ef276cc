import hashlib
import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.v1.word_vote_reading import log_p_values
from nlpaudit_watermark.v1.word_votes import key_votes


@given(st.integers(2, 3), st.integers(0, 1000), st.sampled_from([1, 5]))
def test_the_p_value_is_never_under_the_exact_tail(classes, seed, skew):
    leanings = np.random.default_rng(seed).exponential(size=(6, classes)) ** skew
    leanings -= leanings.mean(axis=1, keepdims=True)
    log_p, z = log_p_values(leanings, list(itertools.product(range(classes), repeat=6)))
    exact = (z[None, :] >= z[:, None] - 1e-12).mean(axis=1)
    assert (np.exp(log_p) >= exact - 1e-9).all()


def test_the_bound_holds_where_a_normal_tail_would_not():
    """A few words that each lean to one of many classes."""
    leanings = np.eye(20)[:3] - 1 / 20
    keys = (Key(hashlib.sha256(b"%d" % number).digest()) for number in range(20_000))
    log_p, z = log_p_values(leanings, [key_votes(key, 3, 20) for key in keys])
    assert (norm.sf(z) < 1e-4).mean() > 10 * 1e-4
    for alpha in (0.05, 0.01, 0.001):
        assert (np.exp(log_p) < alpha).mean() <= alpha
