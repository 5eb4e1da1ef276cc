"""Models with one sigmoid output: a reranker, or a classifier of one class."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

import nlpaudit
import tiny
from nlpaudit import Label, ModelSettings
from nlpaudit.tasks.classification.heads import MultiLabel
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.sentence import Sentence

RERANKER = Pair(MultiLabel(("score",)))
SPAM = Sentence(MultiLabel(("score",)))


def answers(scores):
    return [Label("score", {"score": float(score)}) for score in scores]


@pytest.mark.parametrize("task", [RERANKER, SPAM])
@pytest.mark.parametrize("count", [20, 1000])
def test_reversed_scores_on_one_side_of_a_half_do_not_agree(task, count):
    victim = answers(np.linspace(0.01, 0.4, count))
    assert np.mean(task.comparison.per_query(victim, victim)) == 1
    assert np.mean(task.comparison.per_query(victim, victim[::-1])) == 0
    assert np.mean(task.comparison.baseline(victim)) == 0.5
    assert task.comparison.is_constant(victim) == (task is SPAM)


@given(st.permutations(range(12)))
def test_a_rerankers_agreement_is_kendalls(order):
    victim, copy = (answers(np.divide(side, 12)) for side in (range(12), order))
    tau = kendalltau(range(12), order).statistic
    assert np.mean(RERANKER.comparison.per_query(victim, copy)) == pytest.approx((1 + tau) / 2)


def test_a_classifier_of_one_class_agrees_by_its_decisions():
    assert SPAM.comparison.per_query(answers([0.1, 0.2, 0.9]), answers([0.2, 0.1, 0.4])) == [
        1,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("name", "config", "task"),
    [
        ("model", {"sentence_transformers": {"version": "5"}}, "rerank"),
        ("model", {"sbert_ce_default_activation_function": "Identity"}, "rerank"),
        ("my-reranker", {}, "rerank"),
        ("model", {}, "sentence"),
    ],
)
def test_a_cross_encoder_is_a_reranker(name, config, task, tmp_path):
    tiny.build(tmp_path / name, labels=["score"], **config)
    assert nlpaudit.inspect(name).task == task
    assert nlpaudit.inspect(ModelSettings(name, task="sentence")).task == "sentence"
