import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from nlpaudit import InputError, Label, Query
from nlpaudit.data.examples import Example
from nlpaudit.tasks.base import Disclosure
from nlpaudit.tasks.classification.heads import MultiLabel, Regression, SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence

MOODS = ("NEGATIVE", "POSITIVE")
NLI = ("contradiction", "entailment", "neutral")


def truths(cells, labels, predicted=None, label_map=None, head=SingleLabel):
    examples = [Example(Query("x"), cell, f"line {n}") for n, cell in enumerate(cells, 1)]
    answers = [Label(label, {}) for label in predicted or [labels[0]] * len(cells)]
    return Sentence(head(tuple(labels))).grading.truths(examples, answers, label_map or {})


@pytest.mark.parametrize(
    "cell", [1, 1.0, "1", " 1.0", True, "TRUE", "yes", "Positive ", "pos", "positive.", "1e+00"]
)
def test_spellings_of_one_label(cell):
    assert truths([cell], MOODS).values == ["POSITIVE"]


@pytest.mark.parametrize("cell", [-1, "-1.0", "", None, float("nan")])
def test_spellings_of_no_label(cell):
    assert truths([cell, 0, 1], MOODS).values == [None, *MOODS]


def test_names_win_over_positions():
    assert truths(["Entailment", "neutral"], NLI).values == ["entailment", "neutral"]
    assert truths([1, 3], ("1 star", "2 stars", "3 stars")).values == ["1 star", "3 stars"]
    assert truths([True, False], ("yes", "no")).values == ["yes", "no"]
    assert truths(["none"], ("spam", "none")).values == ["none"]


def test_labels_in_another_order_are_doubted_with_the_fix():
    cells, predicted = [0, 1, 2] * 20, ["entailment", "neutral", "contradiction"] * 20
    [doubt] = truths(cells, NLI, predicted).doubts
    assert "--label-map='0=entailment,1=neutral,2=contradiction'" in doubt
    mapped = truths(cells, NLI, predicted, {"0": "entailment", "1": "neutral", "2": "0"})
    assert (mapped.values, mapped.doubts) == (predicted, [])


def test_unnamed_model_labels_get_a_suggestion():
    with pytest.raises(InputError, match=r"'ham' on line 1.*ham=LABEL_1,spam=LABEL_0"):
        truths(["ham", "spam"], ("LABEL_0", "LABEL_1"), ["LABEL_1", "LABEL_0"])


def test_minus_one_as_a_class_is_not_dropped():
    with pytest.raises(InputError, match="-1=NEGATIVE,1=POSITIVE"):
        truths([-1, 1] * 10, MOODS, MOODS * 10)


def test_multi_label_cells():
    found = truths(["a|c", ["c", "a"], [1, 0, 1], "[0, 2]", [], ""], "abc", head=MultiLabel)
    assert found.values == ["a + c"] * 4 + ["(none)", None]


def test_regression_agrees_within_a_quarter_deviation_and_has_no_labels():
    task = Sentence(Regression(("y",)))
    reference, near = ([Label("y", {"y": y}) for y in ys] for ys in ([0, 4], [0.4, 3.4]))
    assert task.comparison.per_query(reference, near) == [1, 0]
    with pytest.raises(InputError, match="no labels"):
        task.disclose(near[0], Disclosure(scores=False))


@given(st.lists(st.tuples(st.sampled_from(NLI), st.sampled_from(NLI)), min_size=1))
def test_kappa_is_cohens(pairs):
    ours, theirs = zip(*pairs, strict=True)
    kappa = Sentence(SingleLabel(NLI)).comparison.kappa(
        *([Label(label, {}) for label in side] for side in (ours, theirs))
    )
    expected = (
        None if len({*ours, *theirs}) == 1 else pytest.approx(cohen_kappa_score(ours, theirs))
    )
    assert kappa == expected
