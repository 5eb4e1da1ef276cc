"""The semantic signature on arrays: what it changes, what it costs, and whom its test accuses."""

import hashlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nlpaudit_attacks import unsigning
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic import features, reading, signing
from nlpaudit_watermark.semantic.scales import Linear, Sigmoid, Softmax
from nlpaudit_watermark.semantic.spec import SemanticSpec
from nlpaudit_watermark.signatures import places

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
        self.spec = SemanticSpec(
            labels=self.labels,
            scale=self.scale,
            texts=[(f"probe {number}",) for number in range(1500)],
            features=self.points[:, :WIDTH].astype(np.float32),
            reference=self.answers(self.points).vectors.astype(np.float32),
            copies=np.zeros((0, 1500, self.columns), np.float32),
            gains=np.eye(WIDTH, dtype=np.float32),
        )

    def draw(self, count):
        return self.rng.normal(size=(count, WIDTH + 16))

    def answers(self, points, suspicion=None):
        vectors = self.scale.vectors(self.scale.scores(points @ self.weights))
        flags = None if suspicion is None else np.zeros(len(points)) + suspicion
        return signing.Answers(vectors, features.unit_length(points[:, :WIDTH]), flags)

    def directions(self, number):
        return signing.directions(key(number), WIDTH, self.columns)

    def strength(self, max_changed=0.003, max_shift=0.03):
        real = self.answers(self.draw(1000), self.rng.normal(-7, 3, 1000))
        keys, probes = [*map(self.directions, range(6))], self.answers(self.points, 9)
        return real, signing.choose_strength(self.scale, real, probes, keys, max_changed, max_shift)

    def replies(self, vectors, names=None):
        rows = self.scale.scores(vectors).tolist()
        return {n: dict(zip(names or self.labels, row, strict=True)) for n, row in enumerate(rows)}

    def copy(self, points, vectors):
        return self.points @ np.linalg.lstsq(points, vectors, rcond=None)[0]

    def log_p(self, replies, number=0, labels_only=False):
        return self.spec.log_p_values(replies, [key(number)], labels_only)[0][0]


@each_scale
@given(seed=st.integers(0, 10**6), size=st.floats(0, 30), suspicion=st.floats(-20, 20))
def test_a_label_changes_only_on_a_flagged_query_and_never_if_held(name, seed, size, suspicion):
    (scale, columns), rng = SCALES[name], np.random.default_rng(seed)
    true = scale.vectors(scale.scores(rng.normal(0, 3, (50, columns))))
    answers = signing.Answers(true, rng.normal(size=(50, WIDTH)), np.full(50, suspicion))
    strength = signing.Strength(size / 3, size / 10, size, 1.0, (4.0, 6.0))
    signed, held = signing.sign(scale, answers, rng.normal(size=(2, WIDTH, columns)), strength)
    assert not scale.changed(true, held).any()
    assert scale.unit or (held.argmax(axis=1) == true.argmax(axis=1)).all()
    assert suspicion > 0 or not scale.changed(true, signed).any()
    assert scale.fits(scale.scores(signed)).all()


@each_scale
def test_the_strength_keeps_to_both_limits_and_uses_them(name):
    world = World(name)
    real, strength = world.strength()
    paid = signing.cost(world.scale, real, world.directions(0), strength)
    assert paid.changed.mean() <= 0.003
    assert 0.015 < paid.shift.mean() <= 0.03
    flagged = world.answers(world.draw(1000), 9)
    assert (
        0.05
        < signing.cost(world.scale, flagged, world.directions(0), strength).changed.mean()
        < 0.3
    )
    _, harmless = world.strength(max_changed=0)
    assert not signing.cost(world.scale, flagged, world.directions(0), harmless).changed.any()


@each_scale
def test_familiar_traffic_of_which_the_model_is_less_sure_pays_near_the_limit(name):
    world = World(name)
    sure = world.answers(5 * world.draw(1000), -9)
    probes, keys = world.answers(world.points, 9), [world.directions(0)]
    strength = signing.choose_strength(world.scale, sure, probes, keys, 0.003, 0.03)
    unsure = world.answers(world.draw(1000) / 3, -9)
    assert 0.01 < signing.cost(world.scale, unsure, keys[0], strength).shift.mean() < 0.05


def test_an_answer_does_not_jump_at_the_detectors_threshold():
    world = World("two classes")
    (_, strength), points = world.strength(), world.draw(200)
    near = [world.answers(points, suspicion) for suspicion in (-1e-4, 1e-4)]
    below, above = (signing.sign(world.scale, a, world.directions(0), strength)[0] for a in near)
    assert below == pytest.approx(above, abs=5e-3)


@each_scale
def test_a_linear_copy_is_found_under_other_names_and_only_under_its_key(name):
    world = World(name)
    (_, strength), sent = world.strength(), world.draw(2000)
    told = signing.sign(world.scale, world.answers(sent, 9), world.directions(0), strength)[0]
    copy = world.copy(sent, told)
    renamed = world.replies(copy[:, ::-1], names="abcde"[: world.columns])
    assert world.log_p(renamed) < np.log(1e-9)
    assert world.log_p(renamed, labels_only=True) < np.log(1e-7)
    assert world.log_p(renamed, number=1) > np.log(1e-3)


@each_scale
def test_p_values_of_innocent_models_are_valid_over_many_keys(name):
    world, count = World(name), 4000
    (_, strength), sent = world.strength(), world.draw(500)
    others = signing.sign(world.scale, world.answers(sent, 9), world.directions(10**6), strength)[0]
    suspects = [
        world.spec.reference,
        world.copy(sent, world.answers(sent).vectors + world.rng.normal(size=others.shape)),
        world.copy(sent, others),
        world.points[:, : world.columns] * 5,
        np.ones_like(world.spec.reference),
    ]
    keyed = np.stack([world.directions(number) for number in range(count)])
    for vectors in suspects:
        found = world.spec.coefficients(world.replies(vectors.astype(float)), labels_only=False)
        p = np.exp(reading.log_p_values(world.scale, found, keyed)[0])
        for alpha in (0.05, 0.01, 0.001):
            assert (p < alpha).sum() <= stats.binom.isf(1e-3, count, alpha)


def test_a_keys_directions_are_normal_and_stay_as_released():
    drawn = signing.directions(key(0), 64, 77)
    assert stats.kstest(drawn.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(drawn.reshape(2, -1))[0, 1]) < 0.05
    assert signing.directions(Key(bytes(32)), 2, 1).ravel() == pytest.approx(
        [-1.86903465, -0.2833846, -0.64056584, 0.98509287]
    )


def test_absurd_replies_neither_break_the_test_nor_hide_a_copy():
    world = World("five classes")
    (_, strength), sent = world.strength(), world.draw(2000)
    told = signing.sign(world.scale, world.answers(sent, 9), world.directions(0), strength)[0]
    replies = world.replies(world.copy(sent, told))
    replies |= {0: {"label 0": 1e308}, 1: {f"{n}": 0.01 for n in range(5000)}, 2: {"label 1": -3}}
    assert world.log_p(replies) < np.log(1e-9)
    best_two = {n: dict(sorted(r.items(), key=lambda i: -i[1])[:2]) for n, r in replies.items()}
    assert world.log_p(best_two) < np.log(1e-9)


def test_reading_the_signature_off_a_pinned_model_removes_only_the_other_direction():
    world = World("two classes")
    (_, strength), sent = world.strength(), world.draw(2000)
    answers = world.answers(sent, 9)
    pinned = signing.Answers(np.tile([-9.0, 9.0], (2000, 1)), answers.features, answers.suspicion)

    def z(directions):
        told, read = (
            signing.sign(world.scale, a, directions, strength)[0] for a in (answers, pinned)
        )
        cleaned = unsigning.read_out(told - answers.vectors, sent, read, sent) + answers.vectors
        found = world.spec.coefficients(world.replies(world.copy(sent, cleaned)), False)
        return reading.log_p_values(world.scale, found, directions[None])[1][0]

    two = world.directions(0)
    assert z(two) > 6 > 3 > z(np.stack([two[0], two[0]]))


def test_a_thief_who_has_the_features_regresses_the_signature_out():
    world = World("two classes")
    sent = world.draw(3000)
    answers = world.answers(sent)
    moves = answers.features @ world.directions(0)[0] / 3
    student = sent + world.rng.normal(0, 0.5, sent.shape)
    cleaned = unsigning.regressed_out(moves, student, answers.features)
    assert cleaned.std() < 0.01 * moves.std()


def test_a_spec_reads_back_with_its_digest_and_a_damaged_one_is_refused():
    spec = SemanticSpec.from_json(World("regression").spec.to_json())
    stored = json.loads(json.dumps(spec.to_json()))
    assert SemanticSpec.from_json(stored).digest == spec.digest
    for damage in ({"labels": ["a", "b"]}, {"probes": stored["probes"][1:]}, {"schema_version": 2}):
        with pytest.raises(ValueError, match=r"signature|scale|later"):
            SemanticSpec.from_json(stored | damage)


@given(keys=st.integers(1, 9), upgrade=st.integers(0, 9), had_votes=st.booleans())
def test_every_test_has_a_place_of_its_own_and_old_ones_keep_theirs(keys, upgrade, had_votes):
    votes, semantic = places(keys, min(upgrade, keys), had_votes)
    taken = [*votes.values(), *semantic.values()]
    assert taken == list(range(1, len(taken) + 1))
    assert all(place == test for place, test in votes.items())
    assert list(semantic) == (list(range(min(upgrade, keys), keys + 1)) if upgrade else [])


def test_a_ranking_of_scores_near_zero_gets_small_moves_rather_than_none():
    rng, scale = np.random.default_rng(0), Sigmoid()
    vectors, features = rng.normal(-12, 2, (400, 1)), rng.normal(size=(400, 8))

    def harm(true, signed):
        return float(np.mean(true.reshape(-1, 2).argmax(1) != signed.reshape(-1, 2).argmax(1)))

    real = signing.Answers(vectors, features, None, harm)
    keys = [signing.directions(Key(bytes([n]) * 32), 8, 1) for n in range(3)]
    probes = signing.Answers(rng.normal(0, 6, (400, 1)), features, None)
    strength = signing.choose_strength(scale, real, probes, keys, 0.05, 0.03)
    signed, _ = signing.sign(scale, real, keys[0], strength)
    assert harm(vectors, signed) <= 0.05
    assert np.abs(signed - vectors).mean() > 0.05


def test_a_rerankers_features_hold_the_topic_that_its_score_drowns():
    rng = np.random.default_rng(0)
    topic, score = rng.normal(size=(2000, 64)), rng.normal(size=(2000, 1))
    private = rng.normal(size=(2000, 100))
    layer = np.hstack([100 * score, private, 0.2 * topic]).astype(np.float32)
    views = [(topic + rng.normal(0, 0.5, topic.shape)).astype(np.float32) for _ in range(2)]

    def share_of_topic(found, ranks):
        signed = features.Projection.fit(layer, found, ranks)(layer)
        return (topic @ np.linalg.lstsq(topic, signed)[0]).var() / signed.var()

    assert share_of_topic(features.ranker_features(layer, views), True) > 0.75
    assert share_of_topic(features.shared_features(layer, views), False) < 0.4
