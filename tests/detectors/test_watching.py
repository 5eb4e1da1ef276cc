"""The tests behind a watch, and reading words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpaudit_detectors import words
from nlpaudit_detectors.sketches import is_edit, sketch
from nlpaudit_detectors.watching import FREE_TOPICS, TESTS, Profile, Sighting

TOLERANCES = dict.fromkeys(TESTS, 0.1)
sightings = st.builds(
    Sighting,
    st.integers(0, 2**32),
    st.booleans(),
    st.integers(0, 127),
    st.booleans(),
    st.just(b"") | st.binary(min_size=16, max_size=16),
)


def profile_after(seen, profile=None):
    profile = profile or Profile()
    for sighting in seen:
        profile = profile.after(sighting, TOLERANCES)
    return profile


@given(st.lists(sightings, max_size=120), st.integers(0, 120))
def test_a_profile_is_small_and_the_same_however_it_is_stored_and_split(seen, cut):
    whole = profile_after(seen).to_bytes()
    stored = profile_after(seen[:cut]).to_bytes()
    assert profile_after(seen[cut:], Profile.from_bytes(stored)).to_bytes() == whole
    assert len(whole) < 2000


@pytest.mark.parametrize(("topics", "fires"), [(FREE_TOPICS, False), (100, True)])
def test_only_many_topics_count(topics, fires):
    seen = [Sighting(0, True, 1 + number % topics, False, b"") for number in range(500)]
    assert bool(profile_after(seen).tests[1].fired_at) == fires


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
