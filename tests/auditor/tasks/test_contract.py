"""What every task must do."""

import random
from itertools import islice

import numpy as np
import pytest

import tiny
from nlpaudit.data.examples import Example
from nlpaudit.settings import TASKS
from nlpaudit.tasks.base import Disclosure
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.classification import Classification
from nlpaudit.types import Query, answer_from_json
from nlpaudit.workflows.scan.attacks import parse_attack
from nlpaudit_attacks.corpus import summarise
from nlpaudit_attacks.generators import Recipe

CORPUS = summarise(" ".join(tiny.sentences(4, seed)) for seed in range(60))
TOKENIZER = tiny.tokenizer(max_tokens=128)


@pytest.fixture(params=TASKS)
def task(request):
    kind = TASK_TYPES[request.param]
    return kind(("no", "yes")) if issubclass(kind, Classification) else kind()


def queries(task, recipe=None, seed=0, count=20):
    return list(
        islice(task.synthesise(CORPUS, recipe or Recipe("wiki"), random.Random(seed)), count)
    )


def answers(task, asked, seed=0):
    rng, found = np.random.default_rng(seed), []
    for query in asked:
        windows = task.encode(TOKENIZER, query)
        shapes = [len(task.labels) or (len(window.ids), 2) for window in windows]
        found.append(task.decode(query, windows, [rng.normal(size=s).astype("f") for s in shapes]))
    return found


def test_honest_queries_from_another_domain_fit_the_task(task):
    real, rng = queries(task), random.Random(0)
    made = list(
        islice(task.out_of_domain_queries(real, ["Far away."], ["It is far away."], rng), 20)
    )
    assert {len(query.texts) for query in made} == {len(real[0].texts)}
    assert all("away" in " ".join(query.texts) for query in made)


def test_the_command_line_offers_every_task():
    assert set(TASKS) == set(TASK_TYPES)


@pytest.mark.parametrize("source", ["wiki", "random"])
def test_generators_are_seeded_and_fit_the_task(task, source):
    made = queries(task, Recipe(source))
    assert made == queries(task, Recipe(source), count=30)[:20]
    assert made != queries(task, Recipe(source), seed=1)
    varied = list(islice(task.vary(made, random.Random(0)), 20))
    assert set(varied) - set(made)
    for query in [*made, *varied, *task.samples]:
        assert all(query.texts)
        assert (query.pair is None) == (task.fields.pair is None)


def test_each_offered_variant_changes_the_queries(task):
    variants = {
        "sampling": ["random:sampling=uniform", "random:sampling=unigram"],
        "hypothesis": ["wiki:hypothesis=shuffled", "wiki:hypothesis=independent"],
        "replace": ["wiki", "wiki:replace=1"],
        "starters": ["wiki", "wiki:starters=no"],
    }
    for option in set(task.recipe_options) - {"rare"}:
        one, other = (parse_attack(name, task).recipe for name in variants[option])
        assert queries(task, one) != queries(task, other)


@pytest.mark.parametrize("text", ["", " ", "\ud800\0", "word " * 3000], ids=len)
def test_any_text_encodes_within_the_limit_and_decodes(task, text):
    query = Query(text, text if task.fields.pair else None)
    assert all(0 < len(window.ids) <= 128 for window in task.encode(TOKENIZER, query))
    assert 0 <= answers(task, [query])[0].score <= 1


def test_answers_survive_json_and_a_predict_function(task):
    asked = queries(task)
    for query, answer in zip(asked, answers(task, asked), strict=True):
        assert answer_from_json(answer.to_json()).to_json() == answer.to_json()
        assert task.parse_reply(query, answer.to_json()).to_json() == answer.to_json()


def test_agreement_is_full_only_for_the_same_answers(task):
    asked = queries(task)
    ours, theirs = answers(task, asked), answers(task, asked, seed=1)
    assert task.agreement(ours, ours) == [1.0] * 20
    assert task.agreement(ours, theirs) == task.agreement(theirs, ours)
    assert sum(task.agreement(ours, theirs)) < 20
    assert 0 < sum(task.baseline(ours)) < 20
    assert task.is_constant(ours[:1] * 20)
    assert not task.is_constant(ours)


@pytest.mark.parametrize("disclosure", [Disclosure(), Disclosure(False), Disclosure(True, 1)])
def test_a_student_that_hits_its_targets_gives_the_victims_answers(task, disclosure):
    asked = queries(task)
    for query, answer in zip(asked, answers(task, asked), strict=True):
        windows = task.encode(TOKENIZER, query)
        [target] = task.targets(query, windows, task.disclose(answer, disclosure))
        logits = np.log(target + 1e-12)
        if not task.labels:
            logits = np.zeros((len(windows[0].ids), 2), np.float32)
            logits[target.astype(int), [0, 1]] = 30
        assert task.agreement([answer], [task.decode(query, windows, [logits])]) == [1.0]


def test_a_model_scored_against_its_own_answers_is_always_right(task):
    asked = queries(task)
    given = answers(task, asked)
    cells = [a.to_json().get("label") or [a.answer] for a in given]
    examples = [Example(q, cell, "row") for q, cell in zip(asked, [None, *cells[1:]], strict=True)]
    truths = task.truths(examples, given, {})
    assert (truths.values[0], truths.doubts) == (None, [])
    assert {task.correctness(a, t) for a, t in zip(given[1:], truths.values[1:], strict=True)} == {
        1.0
    }
