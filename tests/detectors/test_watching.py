"""The tests behind a watch, and reading words."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit_detectors import words
from nlpaudit_detectors.betting import FALSE_WATCHES, RateTest
from nlpaudit_detectors.watching import FREE_TOPICS, TESTS, Profile, Sighting, is_edit, sketch

TOLERANCES = dict.fromkeys(TESTS, 0.1)
sightings = st.builds(
    Sighting,
    st.integers(0, 2**32),
    st.booleans(),
    st.integers(0, 127),
    st.booleans(),
    st.just(b"") | st.binary(min_size=16, max_size=16),
)


@given(st.floats(0.01, 0.99), st.lists(st.booleans(), max_size=25))
def test_at_the_tolerated_rate_the_bet_is_fair(tolerance, history):
    test = RateTest()
    for event in history:
        test = test.after(event, tolerance, 1)
    won, lost = (np.array(test.after(event, tolerance, 1).wealth) for event in (True, False))
    stake = 1 / ((len(history) + 1) * (len(history) + 2))
    assert tolerance * won + (1 - tolerance) * lost == pytest.approx(np.add(test.wealth, stake))


def test_it_rarely_fires_at_the_tolerance_and_soon_above_it():
    def fired(rate, accounts):
        tests = [RateTest()] * accounts
        for events in np.random.default_rng(0).random((300, accounts)) < rate:
            tests = [
                own.after(event, 0.1, 1) for own, event in zip(tests, events.tolist(), strict=True)
            ]
        return np.mean([bool(own.fired_at) for own in tests])

    assert fired(0.1, 1000) <= 2 * FALSE_WATCHES
    assert fired(0.3, 50) == 1


@given(st.lists(sightings, max_size=120), st.integers(0, 120))
def test_a_profile_is_small_and_the_same_however_it_is_stored_and_split(seen, cut):
    whole = Profile().after(seen, TOLERANCES).to_bytes()
    stored = Profile().after(seen[:cut], TOLERANCES).to_bytes()
    assert Profile.from_bytes(stored).after(seen[cut:], TOLERANCES).to_bytes() == whole
    assert len(whole) < 2000


@pytest.mark.parametrize(("topics", "fires"), [(FREE_TOPICS, False), (100, True)])
def test_only_many_topics_count(topics, fires):
    seen = [Sighting(0, True, 1 + number % topics, False, b"") for number in range(500)]
    assert bool(Profile().after(seen, TOLERANCES).tests[1].fired_at) == fires


def test_questions_on_one_passage_are_no_edits():
    passage = "the river ran under the old stone bridge and on to the harbour"
    one, other = (sketch(words.read([q, passage]), 0) for q in ("who built it", "where is the sea"))
    assert (is_edit(one, one), is_edit(one, other)) == (True, False)


@given(st.lists(st.text(st.characters() | st.sampled_from("\ud800@#")), min_size=1, max_size=2))
def test_any_text_is_read(texts):
    read = words.read(texts)
    assert 0 <= read.buckets.min() <= read.buckets.max() < words.BUCKETS
    assert words.word_ids(texts).count(0) >= len(texts)


def test_decoration_hides_no_word():
    posted = "@sam a wa\u200brm #fílm 😂 https://t.co/x"
    assert words.read([posted]).buckets.tolist() == words.read(["a warm film"]).buckets.tolist()
