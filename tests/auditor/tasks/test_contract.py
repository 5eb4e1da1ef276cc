"""What every task must do. Shapes come from its head, and expectations from its capabilities."""

import json
import random
from dataclasses import asdict
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import tiny
from nlpaudit import InputError
from nlpaudit.apis import hugging_face
from nlpaudit.apis.answers import AnswerOptions, as_json_list
from nlpaudit.data.examples import Example
from nlpaudit.model.export.preparation import _has_shape_of
from nlpaudit.model.load.weights import network_class
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.torch_engine import TorchEngine
from nlpaudit.scanning.plan import parse_attack
from nlpaudit.settings import TASKS
from nlpaudit.tasks.answer_kind import Capability, Served
from nlpaudit.tasks.base import Disclosure
from nlpaudit.tasks.choice import TASK_TYPES, tasks_for
from nlpaudit.tasks.embedding.answer import EmbeddingHead
from nlpaudit.tasks.heads import HEADS, decoy, kind_of, kind_of_record, score_rows
from nlpaudit.tasks.tagging.entities import mentions
from nlpaudit.types import Query, answer_from_json
from nlpaudit_attacks.extraction.corpus import summarise
from nlpaudit_attacks.extraction.generators import Recipe
from nlpaudit_watermark.marks.rules import Rules

CORPUS = summarise(" ".join(tiny.sentences(4, seed)) for seed in range(60))
TOKENIZER = tiny.tokenizer(max_tokens=128)


@pytest.fixture(params=TASKS)
def task(request):
    return make_task(request.param)


@pytest.fixture(params=HEADS)
def task_of_each_head(request):
    head = make_head(HEADS[request.param])
    return TASK_TYPES[tasks_for(head.kind)[0]](head)


LABELS = {
    "token_classification": ("O", "B-PER", "I-PER"),
    "rerank": ("LABEL_0",),
    "embedding": tuple("abcdefgh"),
    "zero-shot": ("contradiction", "entailment"),
}


def make_head(head_type, task=None):
    labels = LABELS.get(task) or LABELS.get(head_type.name, ("no", "yes"))
    config = {"id2label": {str(n): own for n, own in enumerate(labels)}}
    return head_type.from_config(config | {"problem_type": head_type.name}, len(labels), "model")


def make_task(name):
    task_type = TASK_TYPES[name]
    return task_type(make_head(task_type.head_type, name))


def queries(task, recipe=None, seed=0, count=20):
    return list(
        islice(
            task.queries.synthesise(CORPUS, recipe or Recipe("wiki"), random.Random(seed)), count
        )
    )


def answers(task, asked, seed=0, centre=0):
    rng, found = np.random.default_rng(seed), []
    for query in asked:
        windows = task.encode(TOKENIZER, query)
        shapes = [task.head.shape(len(window.ids)) for window in windows]
        found.append(
            task.decode(query, windows, [rng.normal(centre, size=s).astype("f") for s in shapes])
        )
    return found


def test_honest_queries_from_another_domain_fit_the_task(task):
    real, rng = queries(task), random.Random(0)
    made = list(
        islice(task.queries.out_of_domain(real, ["Far away."], ["It is far away."], rng), 20)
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
    varied = list(islice(task.queries.vary(made, random.Random(0)), 20))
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
    for option in set(task.queries.recipe_options) - {"rare"}:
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
        assert answer_from_json(json.loads(json.dumps(asdict(answer)))) == answer
        assert kind_of(answer) is task.kind
        assert task.kind.agreement(task.parse_reply(query, answer.to_json()), answer) == 1


def test_agreement_is_full_only_for_the_same_answers(task):
    asked = queries(task)
    ours, theirs = answers(task, asked), answers(task, asked, seed=1)
    assert task.comparison.per_query(ours, ours) == [1.0] * 20
    assert task.comparison.per_query(ours, theirs) == pytest.approx(
        task.comparison.per_query(theirs, ours)
    )
    assert (
        sum(task.comparison.changed(ours, ours)) == 0 < sum(task.comparison.changed(ours, theirs))
    )
    assert sum(task.comparison.per_query(ours, theirs)) < 20
    assert 0 <= sum(task.comparison.baseline(ours)) < 20
    assert task.comparison.is_constant(ours[:1] * 20)
    assert not task.comparison.is_constant(ours)


@pytest.mark.parametrize("disclosure", [Disclosure(), Disclosure(False), Disclosure(True, 1)])
def test_logits_that_lower_the_loss_give_the_victims_answers(task, disclosure):
    if not (disclosure.scores or task.can(Capability.BARE_LABELS) or task.can(Capability.MARKS)):
        with pytest.raises(InputError, match="no labels"):
            task.disclose(answers(task, task.samples)[0], disclosure)
        return
    asked = queries(task)
    given, rows = answers(task, asked), [task.encode(TOKENIZER, query)[0] for query in asked]
    targets = [
        task.targets(query, [row], task.disclose(answer, disclosure))[0]
        for query, row, answer in zip(asked, rows, given, strict=True)
    ]
    mask = torch.from_numpy(pad(rows, 0).mask)
    logits = torch.zeros(len(rows), *task.head.shape(mask.shape[1]), requires_grad=True)
    for _ in range(200):
        [slope] = torch.autograd.grad(task.head.losses(logits, targets, mask).sum(), logits)
        logits = logits - slope
    pairs = zip(asked, rows, logits.detach().numpy(), strict=True)
    learnt = [task.decode(query, [row], [own]) for query, row, own in pairs]
    # Rounding and bare labels lose the order of close scores.
    exact = task.comparison.rows_stand_alone or disclosure == Disclosure()
    assert np.mean(task.comparison.per_query(given, learnt)) >= (1 if exact else 0.4)


def test_a_network_gives_the_shape_that_its_head_states(task_of_each_head):
    head = task_of_each_head.head
    if task_of_each_head.can(Capability.SPARSE):
        # A thief's copy of a sparse model is a dense one.
        head = EmbeddingHead(dimensions=len(head.signed_columns))
        assert head.config == task_of_each_head.head.config
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=TOKENIZER.size, num_hidden_layers=1, **sizes)
    config.update(head.config)
    engine = TorchEngine(network_class(config, type(head))(config), torch.device("cpu"))
    batch = pad(task_of_each_head.encode(TOKENIZER, task_of_each_head.samples[0]), 0)
    shape = engine.run(batch).logits.shape[1:]
    assert shape == head.shape(batch.ids.shape[1])
    assert _has_shape_of(type(head), shape)
    read = engine.head.from_config(json.loads(config.to_json_string()), shape[-1], "model")
    assert type(task_of_each_head)(read).head == head


def test_wrong_answers_come_only_from_a_head_that_opts_in(task_of_each_head):
    task, kind, rng = task_of_each_head, task_of_each_head.kind, random.Random(0)
    asked, keyed = queries(task), lambda _: rng.randbytes(8)
    # Far below zero, so that no head's scores sum to 1 by chance.
    given = answers(task, asked, centre=-5)
    pairs = list(zip(asked, given, strict=True))
    decoys = [decoy(query, answer, keyed, Rules()) for query, answer in pairs]
    assert (decoys != given) == task.can(Capability.MARKS)
    if kind.marking is None:
        assert not task.can(Capability.MARKS)
        return
    for query, answer in pairs:
        choice = kind.marking.choose_wrong(query, answer, keyed, Rules())
        assert (choice is not None) == kind.marking.can_mark(answer) == task.can(Capability.MARKS)
        if choice:
            mark = kind.marking.changed_to(query, answer, choice.wrong, Rules())
            assert kind.agreement(answer, mark) < 0.2
            record = SimpleNamespace(span=choice.span)
            assert kind_of_record(record) is kind


def server_replies(task, answer, options):
    """Return the answer as a client receives it from each of the server's two APIs."""
    served = Served(answer, answer, np.zeros(task.head.shape(1), np.float32))
    text_embeddings_inference = as_json_list(task.kind, served, options)
    pipeline = hugging_face._PIPELINES[task.kind]
    [inference_api] = pipeline.arrange([text_embeddings_inference], None, True)
    return json.loads(json.dumps([inference_api, text_embeddings_inference]))


def test_a_reply_of_our_server_reads_as_the_same_answer(task):
    options = AnswerOptions()
    if task.can(Capability.RANKING):
        # A reranker's reply is read as its raw score, so a client asks for that.
        options = AnswerOptions(function="none")
    asked = queries(task)
    for query, answer in zip(asked, answers(task, asked), strict=True):
        for reply in server_replies(task, answer, options):
            assert task.comparison.per_query([answer], [task.parse_reply(query, reply)]) == [1.0]
            assert task.kind.parse_reply(reply) is not None


@pytest.mark.parametrize("task", ["rerank"], indirect=True)
def test_a_rerankers_default_reply_reads_as_the_sigmoid_of_its_raw_score(task):
    asked = queries(task)
    for query, answer in zip(asked, answers(task, asked), strict=True):
        for reply in server_replies(task, answer, AnswerOptions()):
            assert task.parse_reply(query, reply).raw_score == pytest.approx(answer.score)
            assert task.kind.parse_reply(reply) == pytest.approx(answer.score)


def test_a_signature_can_move_the_scores_of_a_head_that_opts_in(task_of_each_head):
    task, kind, columns = (
        task_of_each_head,
        task_of_each_head.kind,
        task_of_each_head.head.signed_columns,
    )
    asked = queries(task)
    for answer, other in zip(answers(task, asked), answers(task, asked, seed=1), strict=True):
        rows = score_rows(other, columns)
        assert (rows is not None) == (kind.signing is not None)
        if not rows:
            continue
        moved = score_rows(kind.signing.with_rows(answer, columns, rows), columns)
        if task.can(Capability.SPARSE):
            # A sparse vector keeps its length and its signs, so it is only turned.
            assert np.linalg.norm(moved) == pytest.approx(np.linalg.norm(answer.values), rel=1e-5)
        else:
            assert np.array(moved) == pytest.approx(np.array(rows), abs=1e-5)


def label_cell(task, answer):
    """Write the answer as a data file would hold it."""
    if task.name == "tokens":
        return mentions(answer)
    text = task.kind.text(answer)
    return [text] if task.name == "qa" else text


@pytest.mark.parametrize(
    "task", [name for name in TASKS if make_task(name).comparison.rows_stand_alone], indirect=True
)
def test_a_model_scored_against_its_own_answers_is_always_right(task):
    asked = queries(task)
    given = answers(task, asked)
    cells = [json.loads(json.dumps(label_cell(task, answer))) for answer in given]
    examples = [Example(q, cell, "row") for q, cell in zip(asked, [None, *cells[1:]], strict=True)]
    truths = task.grading.truths(examples, given, {})
    assert (truths.values[0], truths.doubts) == (None, [])
    assert {
        task.grading.correctness(a, t) for a, t in zip(given[1:], truths.values[1:], strict=True)
    } == {1.0}
