"""Queries from a language model, and the default thieves that use them."""

import random
from dataclasses import replace
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nlpaudit
import tiny
from nlpaudit import DrillSettings, InputError, Progress, ProtectSettings, ScanSettings
from nlpaudit.protection.drill import advice
from nlpaudit.protection.playing import UNGUARDED_COPY
from nlpaudit.scanning import settings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.thieves import lineup, runner
from nlpaudit.thieves.queries.writer import QueryWriter
from nlpaudit.thieves.thief import SMOLLM, Thief, Training
from nlpaudit.thieves.trainers.base import TrainingContext
from nlpaudit_attacks.extraction import writing


@pytest.fixture
def mute(tmp_path):
    """A language model of random weights, which writes no list."""
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 256}
    return str(tiny.build_any(tmp_path / "writer", "gpt2", "CausalLM", **sizes))


@pytest.fixture
def prompts(monkeypatch):
    """Makes any writer go on with two texts that end in "indeed", and records what it was given."""
    seen = []

    def continued(network, tokenizer, given, seed):
        seen.extend(given)
        rng = random.Random(seed)
        return [f'{tiny.sentence(rng)} indeed"\n2. "{tiny.sentence(rng)} indeed"' for _ in given]

    monkeypatch.setattr(writing, "continue_prompts", continued)
    return seen


@pytest.fixture
def small_defaults(monkeypatch, student, mute):
    plain = Thief(budget=100, training=Training("probe", str(student)))
    for module in (settings, lineup):
        monkeypatch.setattr(module, "scan_thief", lambda _: plain)
    for name in ("E5", "MINILM", "ROBERTA", "TINY"):
        monkeypatch.setattr(lineup, name, str(student))
    monkeypatch.setattr(runner, "QueryWriter", lambda _, context: QueryWriter(mute, context))


@given(st.lists(st.from_regex(r"[a-z?!.]+( [a-z0-9?!.]+){1,4}", fullmatch=True), min_size=1))
def test_a_list_gives_its_finished_items(texts):
    listed = "".join(f'{number}. "{text}"\n' for number, text in enumerate(texts, 1))
    assert writing.listed_texts(listed.removeprefix('1. "') + '9. "cut off in the') == texts


def test_half_the_queries_are_written_from_the_labels_and_the_topic(scan, spy, mute, prompts):
    scan(spy, attacks="written", writer=mute, topic="Ship\nreviews.", budgets=200)
    assert 95 <= len({text for text in spy.seen if text.endswith("indeed")}) <= 100
    assert set(prompts) == {writing.prompt(label, "Ship reviews.") for label in ("bad", "good")}


def test_a_smaller_budget_sends_a_prefix_and_nothing_is_written_twice(scan, mute, prompts):
    runs, written = scan(attacks="written", writer=mute, budgets=[150, 400]).runs, len(prompts)
    alone = scan(attacks="written", writer=mute, budgets=150).runs
    assert alone == [run for run in runs if run.budget == 150]
    assert len(prompts) == written > 0


def test_a_writer_that_cannot_serve_is_named(scan, mute, student):
    with pytest.raises(InputError, match="wrote nothing of use"):
        scan(attacks="written", writer=mute)
    with pytest.raises(InputError, match="GPT-style"):
        scan(attacks="written", writer=str(student))
    with pytest.raises(InputError, match="Add written to --attack"):
        scan(writer=mute)


def test_a_default_scan_distills_written_queries_while_no_copy_is_good(
    victim, reviews, corpus, small_defaults, prompts
):
    report = nlpaudit.scan(victim, reviews, ScanSettings(corpus=corpus, budgets=10))
    played = {(run.attack, run.method, run.needs) for run in report.runs}
    assert {("written", "distill", "written"), ("in-domain", "distill", "scraped")} < played


def test_without_its_writer_the_thief_still_searches(
    victim, reviews, corpus, small_defaults, monkeypatch
):
    monkeypatch.setattr(runner, "QueryWriter", lambda _, context: QueryWriter("missing/", context))
    report = nlpaudit.scan(victim, reviews, ScanSettings(corpus=corpus, budgets=10))
    assert ("search", "distill") in {(run.attack, run.method) for run in report.runs}
    assert f"{SMOLLM} could not write" in str(report.cautions)


@pytest.mark.parametrize(("has_rare_class", "method"), [(False, "probe"), (True, "distill")])
def test_the_drills_best_thief_searches_if_a_class_is_rare(has_rare_class, method):
    task = Sentence(SingleLabel(("negative", "positive")))
    table = lineup.Lineup(task, has_rare_class=has_rare_class)
    assert table.best(unusable=[task.public_start()]).training.method == method


def test_a_drill_holds_each_source_against_its_own_unguarded_copy(
    victim, traffic, corpus, small_defaults, prompts, monkeypatch
):
    held = {}
    judge = advice.with_outcomes
    monkeypatch.setattr(advice, "with_outcomes", lambda *own: held.update(own[2]) or judge(*own))
    asked = DrillSettings(thieves=["scan", "scan+written"], defences="marks", corpus=corpus)
    innocents = nlpaudit.drill(victim, traffic, asked).innocents
    unguarded = {c.search: c.quality.works for c in innocents if c.thief == UNGUARDED_COPY}
    assert set(unguarded) == {"", "written"}
    assert held == {"scan": unguarded[""], "scan+written": unguarded["written"]}


def test_protect_plays_written_queries_while_no_working_copy_escapes(
    graded, traffic, corpus, small_defaults, prompts, student, monkeypatch
):
    plain = replace(lineup.scan_thief(False), encoders=(str(student),))
    monkeypatch.setattr(lineup, "scan_thief", lambda _: plain)
    monkeypatch.setattr("nlpaudit.protection.thefts._escapes", lambda _: False)
    asked = ProtectSettings(corpus=corpus, keys=1, base=str(student), detector=False)
    thefts = {theft.thief: theft for theft in nlpaudit.protect(graded, traffic, asked).thefts}
    assert thefts["written"].queries == thefts["read-out"].queries / 2 == 100
    assert prompts


@pytest.mark.hub
@pytest.mark.parametrize("name", [SMOLLM, "distilbert/distilgpt2"])
def test_a_public_writer_keeps_to_the_labels(monkeypatch, name):
    """GPT-2 has no padding token, and these prompts differ in length."""
    monkeypatch.setattr("nlpaudit.thieves.queries.writer._PROMPTS_AT_ONCE", 12)
    task = Sentence(SingleLabel(("thanks", "exchange_rate")))
    context = TrainingContext(task, torch.device("cpu"), Cache.of(Workspace.at(None)), Progress())
    text = " ".join(islice(QueryWriter(name, context).texts(task.labels, None, 0), 8)).lower()
    assert any(word in text for word in ("thank", "rate", "exchange"))
