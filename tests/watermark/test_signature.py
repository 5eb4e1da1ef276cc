import hashlib
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.word_votes.reading import log_p_values
from nlpaudit_watermark.word_votes.signing import sign

WEIGHTS = st.lists(st.floats(1e-9, 1), min_size=2, max_size=6)


@given(WEIGHTS, st.lists(st.integers(0, 400), max_size=300), st.floats(0, 0.2), st.integers(0, 9))
def test_signed_scores_are_probabilities_with_the_same_top_label(weights, tokens, strength, seed):
    scores = [weight / sum(weights) for weight in weights]
    top = int(np.argmax(scores))
    votes = dict(enumerate(Key(bytes([seed]) * 32).votes(300, len(scores))))
    signed = sign(scores, top, tokens, votes, strength)
    assert math.isclose(sum(signed), 1)
    assert min(signed) >= 0
    for index in set(range(len(scores))) - {top}:
        assert signed[top] - signed[index] >= 0.1 * (scores[top] - scores[index]) - 1e-12
    assert sign(scores, top, tokens * 2, votes, strength) == signed


@pytest.mark.parametrize(("classes", "words"), [(2, 1), (2, 7), (3, 5), (5, 4)])
def test_over_all_keys_the_mean_shift_is_the_strength(classes, words):
    scores = [1.0] + [0.0] * (classes - 1)
    shifts = [
        1 - sign(scores, 0, range(words), dict(enumerate(votes)), 0.01)[0]
        for votes in itertools.product(range(classes), repeat=words)
    ]
    assert np.mean(shifts) == pytest.approx(0.01)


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
    log_p, z = log_p_values(leanings, [key.votes(3, 20) for key in keys])
    assert (norm.sf(z) < 1e-4).mean() > 10 * 1e-4
    for alpha in (0.05, 0.01, 0.001):
        assert (np.exp(log_p) < alpha).mean() <= alpha
