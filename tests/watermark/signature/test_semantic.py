"""The semantic signature on arrays: what it changes, what it costs, and whom its test accuses."""

import hashlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nlpaudit_attacks.extraction import unsigning
from nlpaudit_watermark.evidence.signatures import places
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature import directions, features
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.scales import Linear, Sigmoid, Softmax
from nlpaudit_watermark.signature.signer import ScoreSettings
from nlpaudit_watermark.signature.spec import WordSpec
from nlpaudit_watermark.stored_specs import spec_from_json

WIDTH = 48
SCALES = {
    "two classes": (Softmax(), 2),
    "five classes": (Softmax(), 5),
    "multi-label": (Sigmoid(), 4),
    "one logit": (Sigmoid(), 1),
    "regression": (Linear([3.0], [2.0]), 1),
}
each_scale = pytest.mark.parametrize("name", SCALES)


def key(number):
    return Key(hashlib.sha256(b"%d" % number).digest())


class World:
    """Texts are points. The model, the signature's features and a student are views of them."""

    def __init__(self, name, seed=0):
        self.scale, self.columns = SCALES[name]
        self.rng = np.random.default_rng(seed)
        self.labels = [f"label {number}" for number in range(self.columns)]
        size = 0.15 if self.scale.unit else 0.4
        self.weights = self.rng.normal(0, size, (WIDTH + 16, self.columns))
        self.points = self.draw(1500)
        self.spec = WordSpec(
            labels=self.labels,
            scale=self.scale,
            texts=[(f"probe {number}",) for number in range(1500)],
            features=self.points[:, :WIDTH].astype(np.float32),
            reference=self.vectors(self.points).astype(np.float32),
            copies=np.zeros((0, 1500, self.columns), np.float32),
            look_alikes=700,
        )
        self.settings = ScoreSettings.measured(
            self.scores(self.draw(1000)),
            labels=self.labels,
            scale=self.scale,
            model="victim",
            spec_digest=self.spec.digest,
            words=features.TokenTable([], np.zeros((0, WIDTH)), np.zeros(WIDTH)),
        )

    def draw(self, count):
        return self.rng.normal(size=(count, WIDTH + 16))

    def scores(self, points):
        return self.scale.scores(points @ self.weights)

    def vectors(self, points):
        return self.scale.vectors(self.scores(points))

    def signals(self, points, number=0):
        return features.unit_length(points[:, :WIDTH]) @ self.settings.directions(key(number))

    def signed(self, points, number=0, max_shift=0.03):
        reach = self.settings.reach(max_shift)
        signals = self.signals(points, number)
        return self.settings.gently(self.scores(points), signals, reach, Limits())

    def replies(self, vectors, names=None):
        rows = self.scale.scores(vectors).tolist()
        return {n: dict(zip(names or self.labels, row, strict=True)) for n, row in enumerate(rows)}

    def copy(self, points, scores):
        """Give the probes' vectors from a linear copy of these scores."""
        return self.points @ np.linalg.lstsq(points, self.scale.vectors(scores), rcond=None)[0]

    def log_p(self, replies, number=0, labels_only=False):
        return self.spec.log_p_values(replies, [key(number)], labels_only)[0][0]


@each_scale
@pytest.mark.parametrize("max_shift", [0.003, 0.015])
def test_the_mean_shift_keeps_to_its_limit_and_uses_it(name, max_shift):
    world = World(name)
    sent = world.draw(2000)
    shift = world.scale.shift(world.scores(sent), world.signed(sent, max_shift=max_shift))
    assert 0.75 * max_shift < shift.mean() <= max_shift


@each_scale
def test_a_linear_copy_is_found_under_other_names_and_only_under_its_key(name):
    world = World(name)
    sent = world.draw(2000)
    copy = world.copy(sent, world.signed(sent))
    renamed = world.replies(copy[:, ::-1], names="abcde"[: world.columns])
    assert world.log_p(renamed) < np.log(1e-9)
    assert world.log_p(renamed, number=1) > np.log(1e-3)


@pytest.mark.parametrize("name", ["two classes", "five classes", "multi-label"])
def test_strong_signing_shows_in_a_copys_labels(name):
    world = World(name)
    sent = world.draw(2000)
    told = world.settings.strongly(world.scores(sent), world.signals(sent))
    assert world.log_p(world.replies(world.copy(sent, told)), labels_only=True) < np.log(1e-9)


@each_scale
def test_p_values_of_innocent_models_are_valid_over_many_keys(name):
    world = World(name)
    sent = world.draw(500)
    suspects = [
        world.spec.reference,
        world.copy(sent, world.scores(sent + world.draw(500))),
        world.copy(sent, world.signed(sent, 10**6)),
        world.points[:, : world.columns] * 5,
        np.ones_like(world.spec.reference),
    ]
    keys = [key(number) for number in range(3000)]
    for vectors in suspects:
        p = np.exp(world.spec.log_p_values(world.replies(vectors.astype(float)), keys, False)[0])
        for alpha in (0.05, 0.01, 0.001):
            assert (p < alpha).sum() <= stats.binom.isf(1e-3, len(keys), alpha)


def test_a_keys_directions_are_normal_and_stay_as_released():
    drawn = directions.for_scores(key(0), "digest", 96, 77)
    assert stats.kstest(drawn.ravel(), "norm").pvalue > 0.01
    other = directions.for_scores(key(0), "another digest", 96, 77)
    assert abs(np.corrcoef(drawn.ravel(), other.ravel())[0, 1]) < 0.05
    assert directions.for_layer(Key(bytes(32)), 2, 1).ravel() == pytest.approx(
        [-1.86903465, -0.2833846, -0.64056584, 0.98509287]
    )


def test_absurd_replies_neither_break_the_test_nor_hide_a_copy():
    world = World("five classes")
    sent = world.draw(2000)
    replies = world.replies(world.copy(sent, world.signed(sent)))
    replies |= {0: {"label 0": 1e308}, 1: {f"{n}": 0.01 for n in range(5000)}, 2: {"label 1": -3}}
    assert world.log_p(replies) < np.log(1e-9)


def test_a_thief_who_has_the_features_regresses_the_signature_out():
    world = World("two classes")
    sent = world.draw(3000)
    moves = world.signals(sent)
    student = sent + world.rng.normal(0, 0.5, sent.shape)
    cleaned = unsigning.regressed_out(moves, student, features.unit_length(sent[:, :WIDTH]))
    assert cleaned.std(axis=0).max() < 0.01 * moves.std()


def test_word_features_are_those_that_the_views_can_express(monkeypatch):
    monkeypatch.setattr(features, "WORD_WIDTH", 8)
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(500, 40)).astype(np.float32)
    texts = [rng.choice(500, 12, replace=False).tolist() for _ in range(1500)]
    view = np.stack([embeddings[words, :8].sum(axis=0) for words in texts])
    found = features.TokenTable.of_embeddings(range(500), embeddings, texts, [view])(texts)
    assert (view @ np.linalg.lstsq(view, found)[0]).var() > 0.85 * found.var()
    assert np.corrcoef(found.T) == pytest.approx(np.eye(8), abs=0.05)


def test_a_spec_reads_back_with_its_digest_and_a_damaged_one_is_refused():
    spec = spec_from_json(World("regression").spec.to_json())
    stored = json.loads(json.dumps(spec.to_json()))
    assert spec_from_json(stored).digest == spec.digest
    for damage in ({"labels": ["a", "b"]}, {"probes": stored["probes"][1:]}, {"schema_version": 3}):
        with pytest.raises(ValueError, match=r"signature|scale|later"):
            spec_from_json(stored | damage)


@given(keys=st.integers(1, 9), upgrade=st.integers(0, 9), had_votes=st.booleans())
def test_every_test_has_a_place_of_its_own_and_old_ones_keep_theirs(keys, upgrade, had_votes):
    votes, semantic = places(keys, min(upgrade, keys), had_votes)
    taken = [*votes.values(), *semantic.values()]
    assert taken == list(range(1, len(taken) + 1))
    assert all(place == test for place, test in votes.items())
    assert list(semantic) == (list(range(min(upgrade, keys), keys + 1)) if upgrade else [])
