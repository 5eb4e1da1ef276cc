"""The other tasks, the paper's analyses, and the stronger thieves."""

from pathlib import Path

import pytest

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings
from nlpaudit.cli.text import draw
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.spans.squad_metrics import f1
from nlpaudit.thieves.trainers import base as trainers
from nlpaudit.thieves.trainers.span_prober import SpanProber


def praise_finder(pairs):
    """Answers with the passage's first word of praise or blame."""
    passages = (passage.replace(".", " ").split() for _, passage in pairs)
    return [next((w for w in words if w in tiny.GOOD + tiny.BAD), words[0]) for words in passages]


def refuser(pairs):
    return [answer if answer in tiny.GOOD[:2] else "" for answer in praise_finder(pairs)]


@pytest.fixture
def questions():
    return tiny.write_rows(Path("questions.jsonl"), tiny.qa_rows(60))


@pytest.mark.parametrize("method", ["probe", "finetune"])
def test_a_span_victim_is_copied_from_answer_text_alone(method, scan, questions):
    settings = {"methods": method, "epochs": 5, "learning_rate": 3e-3, "budgets": 400}
    report = scan(praise_finder, questions, **settings)
    [run], [untrained] = report.runs, report.untrained
    assert report.victim.accuracy.value == 1
    assert run.agreement.low > untrained.agreement.high
    assert run.agreement_exact.value <= run.agreement.value == run.accuracy.value
    assert "F1 measured" in report.headline


def test_a_span_copy_may_have_another_tokenizer_and_be_kept(scan, qa_victim, questions, tmp_path):
    tiny.build(tmp_path / "roberta", "roberta", head="")
    with pytest.raises(InputError, match="--method finetune"):
        scan(qa_victim, questions, keep_copy="copy")
    report = scan(
        qa_victim, questions, students="roberta", methods="finetune", budgets=30, keep_copy="copy"
    )
    pairs = zip(*(nlpaudit.predict(model, questions) for model in (qa_victim, "copy")), strict=True)
    same = [f1(one.answer, other.answer) for one, other in pairs]
    assert sum(same) / 60 == pytest.approx(report.runs[0].agreement.value, abs=0.02)


@pytest.mark.parametrize("policy", ["keep", "thin", "drop"])
def test_refusals_are_reported_and_charged_whatever_the_thief_keeps(
    policy, scan, monkeypatch, capsys
):
    rows = [
        row | {"answers": [a for a in row["answers"] if a in tiny.GOOD[:2]]}
        for row in tiny.qa_rows(80)
    ]
    taught, train = [], SpanProber.train
    monkeypatch.setattr(
        SpanProber, "train", lambda self, t, *r: taught.extend(t) or train(self, t, *r)
    )
    report = scan(refuser, tiny.write_rows(Path("v2.jsonl"), rows), refused=policy, budgets=120)
    [run] = report.runs
    assert run.queries == 120
    assert 0.7 < run.refused.value < 0.95
    assert set(run.accuracy_by_group) == {"answerable", "unanswerable"}
    expected = {"keep": run.refused.value, "thin": 1 / 3, "drop": 0}[policy]
    assert sum(not answer.answer for _, answer in taught) / len(taught) == pytest.approx(
        expected, abs=0.03
    )
    draw(report.view())
    assert "F1 unanswerable" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("task", "columns"),
    [("pair", ("premise", "hypothesis", "label")), ("yes-no", ("question", "passage", "answer"))],
)
def test_two_text_tasks_are_told_from_their_columns(task, columns, scan, victim):
    texts = zip(tiny.sentences(50, 1), tiny.sentences(50, 2), strict=True)
    rows = [dict(zip(columns, (*pair, bool(tiny.mood(pair[0]))), strict=True)) for pair in texts]
    report = scan(
        victim, tiny.write_rows(Path("two.jsonl"), rows), attacks=["random", "wiki"], budgets=60
    )
    assert report.victim.task == task
    assert [(run.queries, run.accuracy.n) for run in report.runs] == [(60, 50)] * 2


def test_multiples_students_variants_and_held_out_queries(scan, student, capsys):
    students = [str(student), f"scratch:{student}"]
    report = scan(
        budgets=["0.1x", "1x"],
        train_size=200,
        students=students,
        attacks="random:sampling=unigram",
        held_out=40,
    )
    assert {(run.student, run.budget) for run in report.runs} == {
        (s, b) for s in students for b in (20, 200)
    }
    assert {name: rate.n for name, rate in report.runs[0].held_out_agreement.items()} == {
        "wiki": 40,
        "random": 40,
    }
    assert len({run.agreement for run in report.runs}) > 2
    draw(report.view())
    assert "held-out synthetic" in capsys.readouterr().out


def test_subsets_follow_the_agreement_of_the_victims_runs(
    scan, victim, victim_again, monkeypatch, capsys
):
    taught, train = {}, trainers.RidgeProber.train

    def recording(self, transcript, seed, title):
        taught[title.split()[-2]] = [query.text for query, _ in transcript]
        return train(self, transcript, seed, title)

    monkeypatch.setattr(trainers.RidgeProber, "train", recording)
    report = scan(victim_runs=[victim_again], attacks="random", budgets=200, pool=800, held_out=200)
    agreement = report.victim_runs.agreement
    assert agreement["real"].value > agreement["random"].value
    assert [run.attack for run in report.runs] == ["random"]
    assert len(report.victim_runs.subsets) == 3

    def consensus(texts):
        Path("texts.txt").write_text("\n".join(texts))
        answers = (nlpaudit.predict(model, "texts.txt") for model in (victim, victim_again))
        return sum(a.label == b.label for a, b in zip(*answers, strict=True)) / len(texts)

    assert consensus(taught["random:subset=high"]) == 1
    assert consensus(taught["random:subset=low"]) < consensus(taught["random"]) < 1
    draw(report.view())
    assert "2 training runs" in capsys.readouterr().out
    with pytest.raises(InputError, match="repeats a model"):
        scan(victim_runs=[victim])


def test_the_in_domain_thief_uses_its_own_text_and_no_evaluation_row(scan, spy, reviews):
    own = tiny.sentences(60, 77)
    Path("own.txt").write_text("\n".join(own + tiny.sentences(10, 9)))
    report = scan(spy, attacks="in-domain", thief_data="own.txt", budgets=150)
    assert report.runs[0].queries == 150
    assert set(own) <= set(spy.seen)
    assert all(spy.seen.count(text) == 1 for text in tiny.sentences(10, 9))
    with pytest.raises(InputError, match="also an evaluation row"):
        scan(attacks="in-domain", thief_data=reviews)


def test_the_active_thief_is_charged_for_every_query_that_it_sends(scan, spy):
    report = scan(spy, attacks="active", topic="a good film", budgets=[150, 250])
    samples = {query.text for query in Sentence.samples}
    assert len([text for text in spy.seen if text not in samples]) == 120 + 250
    assert [run.queries for run in report.runs] == [150, 250]
    assert report.runs[1].kappa > 0.5


def test_the_stronger_thieves_work_on_spans(scan, questions):
    own = tiny.write_rows(Path("own.jsonl"), tiny.qa_rows(20, seed=5))
    model = ModelSettings(praise_finder, task="qa")
    report = scan(
        model, questions, attacks=["active", "in-domain"], thief_data=own, budgets=120, pool=200
    )
    assert [run.queries for run in report.runs] == [120, 120]
    assert all(run.agreement.value > report.untrained[0].agreement.value for run in report.runs)
