import numpy as np
import pytest

from nlpaudit_attacks.extraction import disguises
from nlpaudit_attacks.extraction.unsigning import read_out, regressed_out


@pytest.fixture
def world():
    """The student sees the task and a noisy view of the signature's features."""
    rng = np.random.default_rng(0)
    task, features = rng.normal(size=(2, 2000, 4))
    student = np.hstack([task, features + 0.5 * rng.normal(size=features.shape)])
    true, signature = task @ rng.normal(size=(4, 2)), features @ rng.normal(size=(4, 2))
    return student.astype(np.float32), features.astype(np.float32), true, signature


def left(logits, true, signature):
    return ((logits - true) * signature).sum() / np.square(signature).sum()


def test_the_true_features_regress_the_signature_out_and_other_ones_do_not(world):
    student, features, true, signature = world
    assert abs(left(regressed_out(true + signature, student, features), true, signature)) < 0.1
    assert left(regressed_out(true + signature, student, features[::-1]), true, signature) > 0.9


def test_a_read_out_works_only_if_pinned_answers_carry_the_same_signature(world):
    student, features, true, signature = world
    signed = true + signature
    assert left(read_out(signed, student, signature, student), true, signature) < 0.3
    other = features @ np.linalg.svd(signature.T @ features)[2][2:].T
    assert left(read_out(signed, student, other, student), true, signature) > 0.9


def test_each_disguise_of_an_embedding_space_does_what_it_says():
    seen = np.random.default_rng(0).normal(size=(400, 16)) * np.geomspace(30, 1, 16)
    changed = {name: make(seen, 0)(seen) for name, make in disguises.BY_NAME.items()}
    assert not np.allclose(changed["rotate"], seen)
    assert changed["rotate"] @ changed["rotate"].T == pytest.approx(seen @ seen.T, abs=1e-6)
    assert changed["halve"].shape == (400, 8)
    assert np.linalg.matrix_rank(changed["drop-top"]) == 11
    assert changed["drop-top"].var() < seen.var() / 5
    assert changed["whiten"].std(axis=0).max() < 2 * changed["whiten"].std(axis=0).min()
