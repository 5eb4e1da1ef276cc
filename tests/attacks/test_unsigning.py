import numpy as np
import pytest

from nlpaudit_attacks.unsigning import read_out, regressed_out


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
