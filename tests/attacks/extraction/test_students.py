from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from nlpaudit.model.run.engine import by_length
from nlpaudit.tasks.classification.heads import Regression
from nlpaudit.tasks.encoding import Window
from nlpaudit_attacks.extraction import probe
from nlpaudit_attacks.extraction.adapting import fit_token_correction
from nlpaudit_attacks.extraction.selection import Picker
from nlpaudit_attacks.training_types import balancing_weights


@given(st.lists(st.integers(1, 80)), st.integers(1, 200))
def test_batches_hold_each_row_once_within_the_budget(lengths, budget):
    batches = list(by_length([Window([0] * n, [0] * n) for n in lengths], budget))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(b) == 1 or len(b) * max(lengths[i] for i in b) <= budget for b in batches)


def test_weights_give_each_class_the_same_say():
    weights = balancing_weights(["a"] * 86 + ["b"] * 14)
    assert sum(weights[:86]) == pytest.approx(sum(weights[86:])) == pytest.approx(50)


def test_the_closed_form_head_is_ridge_regression():
    rng = np.random.default_rng(0)
    features, values = rng.normal(size=(60, 8)).astype("f"), rng.normal(size=(60, 2)).astype("f")
    head = probe.fit_ridge(features, values, np.ones(60, "f"), Regression().logits_for)
    expected = Ridge(probe.PENALTY * features.var(axis=0).sum()).fit(features, values)
    np.testing.assert_allclose(head.logits(features), expected.predict(features), atol=1e-4)


def test_picks_are_varied_balanced_relevant_and_unsure():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.eye(5, dtype="f"), [92, 2, 2, 2, 2], axis=0)
    crowded = clusters + 0.01 * rng.normal(size=clusters.shape).astype("f")
    assert len(set(clusters[Picker(crowded, None).pick(4)].argmax(axis=1))) == 4

    cloud = rng.normal(size=(400, 20)).astype("f")
    guesses = ["rare"] * 40 + ["usual"] * 360
    picker = Picker(cloud, None)
    first, second = picker.pick(40, guesses), picker.pick(40, guesses)
    assert sum(index < 40 for index in first) == 20
    assert not set(first) & set(second)
    assert cloud[Picker(cloud, 5 * np.eye(20, dtype="f")[0]).pick(40), 0].mean() > 0.5
    assert np.mean(Picker(cloud, None).pick(40, confidence=np.arange(400))) < 120


def test_more_answers_of_the_same_kind_move_a_public_head_no_further():
    rng = np.random.default_rng(0)
    states, logits = rng.normal(size=(2, 8, 12, 2)).astype(np.float32)
    training_examples = list(logits), list(states), [np.eye(12, 2, dtype=np.float32)] * 8
    head = SimpleNamespace(
        losses=lambda moved, target, _: (moved[0] - torch.tensor(target[0])).square().sum()
    )
    few, many = (
        fit_token_correction(*(own * n for own in training_examples), head) for n in (1, 5)
    )
    assert 0 < np.abs(few.logits(states[0])).max() < 0.1
    assert many.logits(states[0]) == pytest.approx(few.logits(states[0]), abs=1e-5)
