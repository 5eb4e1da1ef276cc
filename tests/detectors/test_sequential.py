"""The one sequential test, under the rule for alerts and the rule for watches."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit_detectors.monitor import (
    REMEMBERED_QUERIES,
    AlertState,
    Observation,
    Sensitivity,
    alert_rule,
)
from nlpaudit_detectors.sequential import SequentialTest
from nlpaudit_detectors.watching import FALSE_WATCHES, FEWEST_TRIALS, watch_rule

TOKENS = [random.Random(number).randbytes(4) for number in range(30_000)]
RULE_MAKERS = st.sampled_from([watch_rule, lambda tolerance: alert_rule(Sensitivity(tolerance))])


def coins(chance, count, seed=0):
    return (np.random.default_rng(seed).random(count) < chance).tolist()


def run(events, rule):
    test = SequentialTest()
    for event in events:
        test = test.after(event, rule, now=7)
    return test


def account(flags, numbers=None, state=None, **sensitivity):
    """Send one query for each flag. Queries with the same number are the same query."""
    state = state or AlertState()
    chosen = Sensitivity(**sensitivity)
    for number, flag in zip(numbers or range(len(flags)), flags, strict=True):
        state = state.after(Observation(TOKENS[number], flag, flag, 7), chosen)
    return state


@given(RULE_MAKERS, st.floats(0.01, 0.99), st.lists(st.booleans(), max_size=25))
def test_every_bet_is_fair_at_the_tolerance(make_rule, tolerance, history):
    rule = make_rule(tolerance)._replace(false_alarms=0)
    won = np.array(run([*history, True], rule).wealth)
    lost = np.array(run([*history, False], rule).wealth)
    stake = 1 / ((len(history) + 1) * (len(history) + 2))
    expected = np.add(run(history, rule).wealth, stake)
    assert tolerance * won + (1 - tolerance) * lost == pytest.approx(expected, rel=1e-9)


@given(RULE_MAKERS, st.floats(0.01, 0.9), st.floats(0.01, 0.5))
def test_no_customer_within_the_tolerance_fires_more_often_than_stated(make_rule, tolerance, bound):
    """The customer may choose each trial's chance, knowing the past. The result is exact."""
    rule = make_rule(tolerance)._replace(false_alarms=bound, fewest_trials=1)

    def highest_chance_of_firing(test):
        if test.fired_at:
            return 1
        if test.trials == 8:
            return 0
        after_event = highest_chance_of_firing(test.after(True, rule, 7))
        otherwise = highest_chance_of_firing(test.after(False, rule, 7))
        return max(otherwise, tolerance * after_event + (1 - tolerance) * otherwise)

    assert highest_chance_of_firing(SequentialTest()) <= bound


def test_accounts_at_the_tolerance_alert_no_more_often_than_stated():
    lives = [account(coins(0.25, 600, seed), false_alerts=0.05) for seed in range(400)]
    assert 0 < sum(bool(life.alert_at) for life in lives) <= 0.05 * len(lives)


def test_a_watch_rarely_fires_at_the_tolerance_and_soon_above_it():
    def share_fired(rate, accounts):
        draws = np.random.default_rng(0).random((300, accounts)) < rate
        tests = [run(events, watch_rule(0.1)) for events in draws.T.tolist()]
        return np.mean([bool(test.fired_at) for test in tests])

    assert share_fired(0.1, 1000) <= 2 * FALSE_WATCHES
    assert share_fired(0.3, 50) == 1


def test_a_watch_waits_for_its_fewest_trials_and_then_stays_fired():
    test = run([True] * 40 + [False] * 500, watch_rule(0.1))
    assert (test.fired_at, test.fired_time) == (FEWEST_TRIALS, 7)
    assert (test.trials, test.events) == (540, 40)


def test_a_watch_that_tolerates_everything_only_counts():
    test = run([True] * 100, watch_rule(1.2))
    assert (test.trials, test.fired_at) == (100, 0)
    assert math.fsum(test.wealth) == 0


def test_a_thief_alerts_soon_even_if_diluted_or_long_well_behaved():
    assert all(0 < account(coins(0.8, 50, seed)).alert_at <= 50 for seed in range(20))
    assert all(account(coins(0.43, 500, seed)).alert_at for seed in range(20))
    turned = account([False] * 20_000 + coins(0.8, 100))
    assert 20_000 < turned.alert_at <= 20_100
    assert len(turned.to_bytes()) < 5 * REMEMBERED_QUERIES


def test_repeats_neither_accuse_nor_dilute():
    assert account([True] * 500, [1, 2, 3, 4, 5] * 100).alert_at == 0
    numbers = [n // 10 + 1 if n % 10 == 0 else 0 for n in range(300)]
    assert account([number > 0 for number in numbers], numbers).alert_at


@given(st.lists(st.booleans(), max_size=60), st.integers(0, 60))
def test_a_stored_account_goes_on_as_if_never_stored(flags, cut):
    restored = AlertState.from_bytes(account(flags[:cut]).to_bytes())
    assert account(flags[cut:], range(cut, len(flags)), restored) == account(flags)
