"""Each way in which a verdict could comfort an owner whose model is being copied."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Guard, Label, ScanSettings
from nlpaudit.checking.report import gather
from nlpaudit.checking.theft_ratings import by_thefts
from nlpaudit.detector.files import read_detector
from nlpaudit.protection import verdict
from nlpaudit.protection.playing_result import Cell
from nlpaudit.protection.result import ProtectReport, TheftResult
from nlpaudit.report.rate import Rate
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.thieves import staging
from nlpaudit.thieves.copies import Approach, KnownCopy, keep_copies
from nlpaudit.thieves.judging import judge
from nlpaudit.thieves.outcome import TRACED, USELESS, Quality, outcome_of
from serving import in_thread

TASK = Sentence(SingleLabel(("fine", "toxic")))


def labels(toxic):
    return [Label(TASK.labels[flag], {"fine": 1.0 - flag, "toxic": 1.0 * flag}) for flag in toxic]


def quality(score):
    return Quality.of("agreement", Rate.of([score] * 1000), 0.5)


def known(source, queries, score=0.9, model="victim", **rest):
    how = {"source": source, "method": "probe", "student": "encoder"}
    return KnownCopy(
        command="scan", model=model, queries=queries, quality=quality(score), **how, **rest
    )


def decisions():
    return {own.risk: own for own in gather(Workspace.at()).decisions}


def test_a_rare_class_decides_whether_a_copy_works():
    true = labels([1] * 60 + [0] * 940)
    timid = judge(TASK, true, labels([1] * 8 + [0] * 992))
    eager = judge(TASK, true, labels([1] * 125 + [0] * 875))
    # The timid copy agrees more often than one constant answer, and the eager one less often.
    assert (timid.measure, timid.works, eager.works) == ("macro F1", False, True)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1)), min_size=5, max_size=12))
def test_macro_f1_is_scikit_learns_and_lies_in_its_interval(rows):
    true, given_ = ([1] * 5 + [0] * 150 + list(own) for own in zip(*rows, strict=True))
    score = judge(TASK, labels(true), labels(given_)).score
    assert score.value == pytest.approx(f1_score(true, given_, average="macro"))
    assert 0 <= score.low <= score.value <= score.high <= 1


def test_one_lucky_row_does_not_make_a_copy_work():
    true = labels([1] + [0] * 499)
    assert not judge(TASK, true, true).works


def theft(name, queries, score, found, tricks=()):
    approach = Approach("wiki" if name == "scan" else name, "probe", "encoder", False, tricks)
    return TheftResult(
        thief=name,
        description=str(approach),
        tricks=list(tricks),
        queries=queries,
        agreement=quality(score).score,
        quality=quality(score),
        keys=5,
        traced=found,
        traced_from_labels=found,
        outcome=outcome_of(quality(score), found, 5),
    )


def protected(*thefts):
    unused = dict.fromkeys(("headline", "setup"), "") | {"model": {}, "settings": {}, "rate": 0}
    unused |= {"detector": True, "signature": True, "majority_baseline": 0.5}
    needed = verdict.queries_to_trace(thefts)
    report = ProtectReport(
        thefts=list(thefts), queries_to_trace=needed, customers=[], next_steps=[], **unused
    )
    return replace(report, headline=verdict.headline(report))


def test_a_traced_copy_that_does_not_work_counts_for_nothing():
    report = protected(theft("scan", 500, 0.52, 5), theft("scan", 2000, 0.55, 5))
    assert [own.outcome for own in report.thefts] == [USELESS] * 2
    assert report.queries_to_trace == {}
    assert "not measured" in report.headline
    assert by_thefts(report, [], []).rating == "not measured"


@pytest.mark.parametrize(
    ("others", "copies", "rating"),
    [
        ([], [known("wiki", 500)], "low"),
        ([theft("in-domain", 2000, 0.9, 0)], [], "high"),
        ([theft("in-domain", 2000, 0.55, 0)], [], "low"),
        ([theft("wiki", 2000, 0.9, 1, ("read-out",))], [], "medium"),
        ([], [known("in-domain", 2000)], "not measured"),
        ([], [known("wiki", 100)], "not measured"),
    ],
)
def test_tracing_is_rated_on_every_working_copy(others, copies, rating):
    report = protected(theft("scan", 500, 0.9, 5), *others)
    assert report.thefts[0].outcome == TRACED
    assert by_thefts(report, [], copies).rating == rating
    assert ("not protected" in report.headline) == any(t.outcome != USELESS for t in others)


def test_an_escape_in_a_drill_counts_against_tracing():
    p_values = dict.fromkeys(("p_value", "marks_p_value", "signature_p_value", "labels_p_value"), 1)
    facts = {"queries": 1, "agreement": Rate.of([1]), "alert_after": None, "verdict": ""}
    escape = Cell(thief="in-domain", defence="configured", **facts, **p_values)
    assert by_thefts(protected(theft("scan", 500, 0.9, 5)), [escape], []).rating == "high"


@pytest.mark.parametrize(
    ("copies", "rating"),
    [
        ([], "not measured"),
        ([("random", 500, 0.55), ("in-domain", 2000, 0.9)], "high"),
        ([("random", 500, 0.9), ("in-domain", 500, 0.8)], "high"),
        ([("random", 500, 0.9), ("in-domain", 2000, 0.9)], "medium"),
        ([("random", 500, 0.9)], "medium"),
        ([("random", 500, 0.9), ("in-domain", 2000, 0.55)], "low"),
    ],
)
def test_spotting_is_rated_against_the_cheapest_working_thief(detector, copies, rating):
    model = read_detector(Workspace.at()).model
    keep_copies(Workspace.at(), [known(*copy, model=model) for copy in copies])
    assert decisions()["spotting"].rating == rating


@pytest.fixture
def scan(victim, traffic, corpus, student):
    def run(model=victim, data=traffic, **settings):
        asked = ScanSettings(**{"corpus": corpus, "students": str(student)} | settings)
        return nlpaudit.scan(model, data, asked)

    return run


def test_a_default_scan_plays_the_everyday_thieves_on_rows_of_their_own(scan, monkeypatch):
    trained, steal = set(), staging.steal

    def spying(thief, api, trainer, resources):
        trained.update(query.text for query in resources.queries)
        return steal(thief, api, trainer, resources)

    scored, judged = set(), staging.Staged.queries.fget
    monkeypatch.setattr(staging, "steal", spying)
    spy = property(lambda own: scored.update(q.text for q in own.evaluation) or judged(own))
    monkeypatch.setattr(staging.Staged, "queries", spy)
    texts = list(dict.fromkeys(tiny.customer_sentences(400)))
    report = scan(data=texts)
    played = {(run.attack, run.method, run.labels_only) for run in report.runs}
    assert {("wiki", "probe", False), ("random", "probe", False)} < played
    assert {("in-domain", "logistic", False), ("in-domain", "logistic", True)} < played
    assert len(trained.intersection(texts)) > 100
    assert not trained & scored
    assert "The in-domain thief had only" in str(report.cautions)


def test_a_settled_scan_stops_early_and_a_gate_that_holds_does_not(scan):
    def longest(report):
        return max(run.budget for run in report.runs if run.attack == "random")

    settled, gated = scan(), scan(fail_above=1.0)
    assert settled.best.quality.is_good
    assert (longest(settled), longest(gated)) == (500, 2000)
    assert "distill" in {run.method for run in gated.runs} - {run.method for run in settled.runs}
    assert "distilling" in settled.skips[-1].what


def test_a_later_weaker_scan_does_not_hide_a_copy(scan):
    strong = scan(attacks="in-domain", methods="probe", budgets=400).best
    assert not scan(attacks="wiki", methods="finetune", budgets=10).best.quality.works
    assert decisions()["copying"].rating == "high"
    assert str(strong.quality) in decisions()["copying"].answer


def test_a_baseline_counts_a_thief_that_the_scan_added(scan):
    report = scan(budgets=100).to_json()
    for run in report["runs"]:
        run["quality"]["score"] = vars(Rate.of([0.5] * 1000))
    report["runs"] = [run for run in report["runs"] if run["method"] == "logistic"]
    Path("baseline.json").write_text(json.dumps(report))
    assert "rose to" in scan(budgets=100, baseline="baseline.json").findings[0]


def test_accounts_are_ranked_by_the_copy_that_they_could_hold(audit):
    sim.install_detector()
    keep_copies(Workspace.at(), [known("in-domain", 200), known("wiki", 200, score=0.52)])
    with Guard(model="victim") as guard:
        sim.screened(guard, range(100), sim.UNUSUAL, "tweeter")
        sim.screened(guard, range(300), sim.NONSENSE, "babbler")
        sim.screened(guard, range(250), sim.REAL, "scraper")
    accounts = audit("detector", "status", "--json").json["accounts"]
    assert [own["account"] for own in accounts] == ["scraper", "babbler", "tweeter"]
    assert [bool(own["could_hold"]) for own in accounts] == [True, False, False]


@pytest.mark.parametrize("action", ["reject", "decoy"])
def test_a_flag_alone_changes_no_answer(action):
    sim.install_detector(on_flag=action)
    with Guard(model="victim") as guard:
        served = sim.screened(guard, range(50), sim.UNUSUAL)
        assert guard.counts["flagged"] == 50
    assert not sim.altered(served)


def test_one_command_caps_new_accounts_at_what_the_scan_found(audit, victim):
    assert audit("keys", "quota").code == 2
    old = audit("keys", "add", "old").out.strip()
    assert audit("keys", "quota").code == 4
    keep_copies(Workspace.at(), [known("in-domain", 8, 0.7), known("in-domain", 20)])
    assert "Nothing was changed" in audit("keys", "quota", "--dry-run").out
    assert "10 queries a month" in audit("keys", "quota").out
    new = audit("keys", "add", "new").out.strip()
    assert audit("keys", "quota").code == 0
    with in_thread(victim) as server:

        def statuses(key):
            return [server.ask(tiny.sentences(6), key=key).status for _ in range(2)]

        assert (statuses(old), statuses(new)) == ([200, 200], [200, 429])
        audit("keys", "quota", "--vet", "new")
        assert statuses(new) == [200, 200]


def marked_service():
    sim.start(rate=0.2)
    served = sim.serve(range(600))
    return {sim.query(number).text: answer.scores for number, answer in served.items()}


def test_a_found_suspect_leads_the_report_whatever_is_tested_later():
    served = marked_service()

    def stolen(texts):
        return [served.get(text, sim.answer(0).scores) for text in texts]

    def innocent(texts):
        return [sim.answer(int(t.split()[-1]) if t in served else 0).scores for t in texts]

    assert nlpaudit.verify(stolen).verdict == "found"
    # A workspace of release 0.1 has only the latest result.
    shutil.rmtree(".audit/reports/verify")
    cleared = nlpaudit.verify(innocent)
    assert (cleared.verdict, cleared.lead) == ("not_found", False)
    assert "linear head" in cleared.not_ruled_out[0]
    document = gather(Workspace.at())
    assert document.conclusion.startswith("A stolen copy has been found: stolen.")
    assert document.sections[0].incidents
    assert "Every test in this workspace" in nlpaudit.render_report()


def test_a_result_just_short_of_a_finding_is_called_a_lead():
    served = marked_service()

    def stolen(texts):
        return [served.get(text, sim.answer(0).scores) for text in texts]

    alpha = max(1e-100, nlpaudit.verify(stolen).p_value / 20)
    short = nlpaudit.verify(stolen, nlpaudit.VerifySettings(alpha=alpha))
    assert (short.verdict == "found", short.lead) == (False, True)
    assert "do not raise --alpha" in short.headline
