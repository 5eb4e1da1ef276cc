"""The figures of a membership attack are scikit-learn's, and their intervals hold."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score, roc_curve

from nlpaudit.exposure import roc, verdict
from nlpaudit.exposure.result import Membership
from nlpaudit.report.rate import Rate

TIED_SCORES = st.lists(st.integers(0, 5), min_size=2, max_size=30)


def drawn(seed, shift, count=400):
    is_member = np.arange(2 * count) < count
    return np.random.default_rng(seed).normal(size=2 * count) + shift * is_member, is_member


@given(TIED_SCORES, TIED_SCORES)
def test_the_auroc_is_that_of_scikit_learn_and_never_certain(members, others):
    scores = np.array([*members, *others], float)
    is_member = np.arange(len(scores)) < len(members)
    area = roc.auroc(scores, is_member, 0.05)
    assert area.value == pytest.approx(roc_auc_score(is_member, scores))
    assert area.low < area.high


def test_the_rate_is_that_of_scikit_learn():
    scores, is_member = drawn(0, shift=1)
    false_rates, true_rates, _ = roc_curve(is_member, scores, drop_intermediate=False)
    rate = roc.true_positive_rate(scores, is_member, 0.05)
    assert rate.value == true_rates[false_rates <= 0.01].max()


@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_intervals_hold_the_true_values(shift, monkeypatch):
    monkeypatch.setattr(roc, "_DRAWS", 1000)
    true_values = {
        roc.auroc: norm.cdf(shift / 2**0.5),
        roc.true_positive_rate: norm.sf(norm.isf(0.01) - shift),
    }
    for measure, true_value in true_values.items():
        rates = [measure(*drawn(seed, shift), 0.05) for seed in range(100)]
        assert sum(rate.low <= true_value <= rate.high for rate in rates) >= 92


def test_equal_scores_find_nobody_though_the_members_come_first():
    rate = roc.true_positive_rate(np.zeros(2000), np.arange(2000) < 1000, 0.05)
    assert rate.low < 0.01 < rate.high < 0.05


def test_too_few_non_members_give_no_rate():
    assert roc.true_positive_rate(*drawn(0, shift=3, count=299), 0.05) is None


@pytest.mark.parametrize(
    ("area", "found", "rating"),
    [
        ((0.51, 0.48, 0.54), (0.012, 0.004, 0.03), "low"),
        ((0.51, 0.44, 0.58), (0.06, 0.0, 0.15), "not measured"),
        ((0.51, 0.44, 0.58), None, "not measured"),
        ((0.529, 0.503, 0.554), (0.014, 0.004, 0.025), "not measured"),
        ((0.56, 0.53, 0.59), (0.06, 0.0, 0.15), "medium"),
        ((0.51, 0.48, 0.54), (0.08, 0.04, 0.12), "high"),
        ((0.8, 0.7, 0.9), None, "high"),
    ],
)
def test_only_a_clear_figure_decides_the_rating(area, found, rating):
    measured = Membership(auroc=Rate(*area, 1000), tpr_at_1pct_fpr=found and Rate(*found, 500))
    assert verdict.of_membership(measured).rating == rating
