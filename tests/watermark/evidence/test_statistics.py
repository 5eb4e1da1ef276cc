import hashlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, fisher_exact

from nlpaudit_watermark.evidence import betting
from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.keys import MARK_SHARE, Key, query_digest, selection_bound
from nlpaudit_watermark.marks import power, sketch

numbers = st.floats(-50, 50)
histories = st.lists(st.tuples(numbers, numbers, st.booleans()), min_size=11, max_size=60)


def wealth(history):
    leanings, margins, marked = (np.array(column) for column in zip(*history, strict=True))
    return betting.log_wealth(leanings, margins, marked)


@given(histories, numbers, numbers)
def test_every_bet_is_fair(history, leaning, margin):
    """This is the martingale property, on which every p-value rests."""
    before = wealth(history)[-1]
    on_mark, on_control = (
        wealth([*history, (leaning, margin, kind)])[-1] for kind in (True, False)
    )
    expected = MARK_SHARE * math.exp(on_mark - before) + (1 - MARK_SHARE) * math.exp(
        on_control - before
    )
    assert expected == pytest.approx(1)


@given(histories, histories)
def test_later_records_never_change_earlier_bets(history, later):
    np.testing.assert_allclose(wealth(history + later)[: len(history)], wealth(history), atol=1e-9)


def test_a_client_that_stops_when_lucky_fools_fishers_test_and_not_this_one():
    rng, keys, ours, fishers = np.random.default_rng(0), 1000, 0, 0
    for _ in range(keys):
        marked = rng.random(450) < MARK_SHARE
        count = np.arange(1, 201)
        lucky = marked[50:250].cumsum() - MARK_SHARE * count > 0.8 * np.sqrt(count) + 0.5
        hits = np.zeros(450, bool)
        hits[50 : 51 + (lucky.argmax() if lucky.any() else 199)] = True
        ours += betting.log_p_value(hits.astype(float), np.zeros(450), marked) < math.log(0.05)
        table = [[np.sum((marked == m) & (hits == h)) for h in (1, 0)] for m in (1, 0)]
        fishers += fisher_exact(table, "greater").pvalue < 0.05
    assert ours <= 0.05 * keys < binom.ppf(0.999, keys, 0.05) < fishers


def test_the_shares_of_alpha_never_exceed_it():
    places = {str(place): place for place in range(1, 20_000)}
    spent = 0.0
    for second in (False, True):
        plain = AlphaBudget(places, second_statistic=second)
        each = (AlphaBudget(erased=[p], second_statistic=second).whole() for p in places.values())
        any_erasures = math.prod(1 + math.exp(share - plain.whole()) for share in each)
        spent += math.exp(plain.whole()) * any_erasures
        spent += sum(math.exp(plain.account(name)) for name in places)
    assert 0.9 < spent < 1


def test_planned_power_is_met_on_fresh_simulations():
    effect, level = power.Effect(), math.log(5e-7)
    rate = power.rate_needed(0.8, 20_000, effect, level)
    assert power.chance_of_verdict(rate, 20_000, effect, level) == pytest.approx(0.8, abs=0.01)
    rng, found = np.random.default_rng(99), []
    for count in rng.binomial(20_000, rate / MARK_SHARE, 200):
        marked = rng.random(count) < MARK_SHARE
        hits = rng.random(count) < np.where(marked, effect.on_marks, effect.on_controls)
        found.append(betting.log_p_value(hits.astype(float), np.zeros(count), marked) < level)
    assert np.mean(found) == pytest.approx(0.8, abs=0.1)
    assert power.rate_needed(0.8, 50, effect, level) is None


def test_selection_has_its_rate_and_says_nothing_of_the_draw():
    key, bound = Key(bytes(32)), selection_bound(0.02)
    digests = [query_digest([n]) for n in range(50_000)]
    selected = [digest for digest in digests if key.tag(digest) < bound]
    assert len(selected) == pytest.approx(5000, rel=0.05)
    assert sum(key.is_mark(digest, "salt") for digest in selected) == pytest.approx(1000, rel=0.1)
    assert key.secret.hex() not in repr(key) + key.id


@pytest.mark.parametrize("count", [0, 10, 1000, 30_000])
def test_sketches_count_distinct_queries_across_a_union(count):
    one, other = sketch.empty(), sketch.empty()
    for n in range(count):
        for registers in [(one,), (other,), (one, other)][n % 3]:
            sketch.add(registers, hashlib.sha256(str(n).encode()).digest())
    assert sketch.count(sketch.union(one, other)) == pytest.approx(count, rel=0.08)
