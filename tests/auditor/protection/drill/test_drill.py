import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import simulation as sim
import tiny
from nlpaudit import DrillSettings, InputError
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.progress import Notices
from nlpaudit.protection.drill import advice, defences, settings
from nlpaudit.protection.drill import run as workflow
from nlpaudit.protection.drill.result import DefenceResult
from nlpaudit.protection.guarded import Defence
from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.thieves import lineup, simulation
from nlpaudit.thieves.outcome import Quality
from nlpaudit.thieves.thief import THIEVES, TINY, Thief, Training, scan_thief
from nlpaudit.thieves.trainers import base as trainers


@pytest.fixture
def drill(audit, victim, student, corpus, traffic, monkeypatch):
    # The paper's rate, scaled, is too slow for a student that is not pretrained.
    monkeypatch.setattr(trainers, "PAPER_WIDTH", 4800)
    # On praise mixed with blame, the victim's answer is an accident that no copy can learn.
    lines, clear = traffic.read_text().splitlines(), Path("clear.txt")
    clear.write_text("\n".join(s for s in lines if not tiny.is_mixed(s)))

    def run(*flags, model=victim, data=clear):
        return audit(
            "drill", model, "--data", data, "--student", student, "--corpus", corpus, *flags
        )

    return run


def test_decoys_spoil_a_plain_copy_and_the_real_ledger_is_untouched(
    audit, drill, detector, monkeypatch
):
    sim.start(rate=0.001, caps={"*": 0.002})
    monkeypatch.setenv("AUDIT_LEDGER", "postgresql:///never-opened")
    flags = "--thief", "wiki,spread", "--defence", "marks,decoy-accounts", "--budget", 600
    flags += "--epochs", 6, "--signature", 0
    report = drill(*flags, "--rate", 0.05, "--limit", 150, "--json").json
    cells = {(cell["thief"], cell["defence"]): cell for cell in report["cells"]}
    assert cells["wiki", "marks"]["agreement"]["value"] > 0.75
    assert cells["wiki", "decoy-accounts"]["agreement"]["value"] < 0.65
    assert cells["wiki", "decoy-accounts"]["alert_after"] < 50
    assert cells["spread", "decoy-accounts"]["alert_after"] is None
    assert cells["spread", "decoy-accounts"]["outcome"] == "wins"
    assert report["recommended"] == "decoy-accounts"
    assert [cell["verdict"] != "found" for cell in report["innocents"]] == [True] * 3
    assert all(0 < row["honest"]["wrong"]["value"] < 0.12 for row in report["defences"])
    monkeypatch.delenv("AUDIT_LEDGER")
    assert sim.records() == []
    assert audit("detector", "status", "--json").json["accounts"] == []

    monkeypatch.setattr(workflow, "Pace", lambda _: SimpleNamespace(of=lambda *_: 0))
    monkeypatch.setattr(NetworkModel, "run", lambda *_: pytest.fail("labelled twice"))
    monkeypatch.setattr(simulation, "play", lambda *_: pytest.fail("trained twice"))
    shown = drill(*flags, "--rate", 0.05, "--limit", 150).out
    assert "THIEF WINS" in shown
    assert "spread" in shown.split("Recommended")[1]
    assert max(map(len, shown.splitlines())) <= 80


def test_the_gate_tests_the_configured_rate(drill):
    flags = "--thief", "wiki", "--defence", "configured", "--budget", 600, "--limit", 100
    flags += "--epochs", 6
    assert "none is on" in drill(*flags, "--fail-above", 0.7).err
    sim.start(rate=0.001)
    result = drill(*flags, "--fail-above", 0.6, "--json")
    assert (result.code, result.json["defences"][0]["rate"]) == (1, 0.001)
    assert drill(*flags, "--fail-above", 1).code == 0


def test_every_thief_runs(drill, audit, detector, student):
    audit("detector", "set", "--on-flag", "reject")
    flags = "--preset", "thorough", "--defence", "configured", "--budget", 100, "--epochs", 1
    report = drill(*flags, "--limit", 40, "--base", student, "--json").json
    assert [cell["thief"] for cell in report["cells"]] == list(THIEVES)
    assert {c["outcome"] for c in report["cells"] if c["method"] == "finetune"} == {"unclear"}
    assert [cell["method"] for cell in report["innocents"]] == [*["finetune"] * 4, "probe"]
    assert report.items() < json.loads(Path(".audit/reports/drill.json").read_text()).items()


def test_a_span_model_skips_what_does_not_apply(drill, qa_victim):
    data = tiny.write_rows(Path("qa.jsonl"), tiny.qa_rows(40))
    flags = "--thief", "evasive,wiki-labels,in-domain", "--budget", 100, "--epochs", 1, "--json"
    report = drill(*flags, model=qa_victim, data=data).json
    assert [(c["thief"], c["signature_p_value"]) for c in report["cells"]] == [("evasive", None)]
    assert [skip["what"] for skip in report["skips"]] == [
        "wiki-labels",
        "in-domain",
        "alerts and decoys",
    ]


def test_the_advice_spares_honest_customers_and_names_only_what_differs():
    def defence(name, on_flag, wrong):
        paid = HonestCost(wrong=Rate.of([wrong] * 500), score_shift=0, alert=False)
        return DefenceResult(
            name=name, **vars(Defence(0.02, 0.04, on_flag)), configured=False, honest=paid
        )

    def cell(thief, defence, agreement):
        p = dict.fromkeys(["p_value", "marks_p_value", "signature_p_value", "labels_p_value"], 1)
        facts = {"queries": 100, "alert_after": None, "verdict": "not_found", **p}
        rate = Rate.of([agreement] * 500)
        facts |= {"agreement": rate, "quality": Quality.of("agreement", rate, 0.5)}
        return Cell(thief=thief, defence=defence, **facts)

    mild, harsh = defence("mild", "log", 0.02), defence("harsh", "decoy", 0.6)
    cells = [
        cell(t, d, 0.8 if (t, d) == ("a", "mild") else 0.5) for t in "ab" for d in ("mild", "harsh")
    ]
    cells = advice.with_outcomes(cells, [mild, harsh], {"a": True, "b": True})
    assert [cell.outcome for cell in cells] == ["wins", "useless", "weak", "weak"]
    assert (advice.recommend([mild, harsh], cells), advice.recommend([harsh], cells)) == (
        mild,
        None,
    )
    found = [replace(cell, verdict="found") for cell in cells[:3]]
    judged = advice.with_outcomes(found, [mild, harsh], {"a": True, "b": False})
    assert [cell.outcome for cell in judged] == ["traced", "useless", "unclear"]
    steps = advice.next_steps(mild, Defence(0.02, 0.04, "reject"), "off", 100)
    assert steps == ["Run `audit watermark on`.", "Run `audit detector set --on-flag log`."]


def test_a_drill_in_which_nothing_learns_is_inconclusive_and_fails_a_gate(drill):
    sim.start(rate=0.05)
    flags = "--thief", "wiki", "--defence", "configured", "--budget", 100, "--epochs", 1
    report = drill(*flags, "--limit", 40, "--json").json
    assert (report["inconclusive"], report["recommended"]) == (True, None)
    assert [cell["outcome"] for cell in report["cells"]] == ["unclear"]
    assert drill(*flags, "--limit", 40, "--fail-above", 0.9).code == 4


def test_a_probe_encodes_each_query_once_for_all_cells_and_keys(drill, monkeypatch):
    encoded, pool = [], trainers.RidgeProber._pool
    monkeypatch.setattr(
        trainers.RidgeProber, "_pool", lambda s, q, a: encoded.extend(q) or pool(s, q, a)
    )
    flags = "--method", "probe", "--budget", 300, "--limit", 100
    thieves = "scan,wiki+labels+drop-hard,noisy"
    report = drill(*flags, "--thief", thieves, "--defence", "marks,watermarks", "--json").json
    assert [(c["thief"], c["method"], c["queries"]) for c in report["cells"][::2]] == [
        ("scan", "probe", 300),
        ("wiki+labels+drop-hard", "probe", 300),
    ]
    assert all(c["agreement"]["low"] > report["majority_baseline"] for c in report["cells"])
    assert report["skips"][0]["what"] == "noisy"
    drill(*flags, "--thief", "wiki", "--defence", "marks", "--seed", 1)
    assert len(encoded) == len(set(encoded)) > 600


def test_a_default_drill_says_so_if_it_cannot_get_the_scans_student(
    victim, student, corpus, traffic, monkeypatch
):
    monkeypatch.setattr(settings, "_MAIN_THIEVES", ("wiki", "scan"))
    missing = Thief(budget=100, training=Training("probe", "./no-such-student"))
    monkeypatch.setattr(lineup, "plain_thief", lambda *_: missing)
    monkeypatch.setattr(workflow, "best_playable", lambda *_: None)
    small = {"budget": 100, "epochs": 1, "limit": 40, "defences": "marks", "corpus": corpus}
    monkeypatch.setattr(settings, "TINY", str(student))
    usual = DrillSettings(**small)
    report = workflow.drill(victim, traffic, usual)
    assert ([cell.thief for cell in report.cells], report.skips[-1].what) == (["wiki"], "scan")
    assert any("could not run" in caution for caution in report.cautions)
    with pytest.raises(InputError, match="no-such-student"):
        workflow.drill(victim, traffic, replace(usual, thieves=["wiki", "scan"]))


def test_a_defence_is_called_yours_only_at_your_mark_rate(drill):
    sim.start(rate=0.001)
    flags = "--thief", "scan", "--defence", "configured", "--budget", 100, "--limit", 40
    assert "yours" not in drill(*flags).out
    assert "(yours)" in drill(*flags, "--rate", 0.001).out


@pytest.mark.parametrize("long_queries", [False, True])
def test_the_default_drill_has_the_scans_thief_and_a_student_replaces_every_other(long_queries):
    assert (
        scan_thief(long_queries)
        in DrillSettings().planned(scan_thief(long_queries), long_queries)[1]
    )
    for method in ("finetune", "probe"):
        _, thieves = DrillSettings(student=TINY, method=method).planned(
            scan_thief(long_queries), long_queries
        )
        assert {thief.training.student for thief in thieves} == {TINY}


@pytest.mark.parametrize("name", ["", "wiki+", "wiki+random", "sneaky", "-labels"])
def test_an_unknown_thief_is_refused(name):
    with pytest.raises(InputError, match="--thief cannot be"):
        DrillSettings(thieves=[name])


@pytest.mark.parametrize(("defence", "warned"), [("marks", True), ("signature", False)])
def test_a_raised_rate_is_mentioned_only_when_a_defence_has_marks(defence, warned):
    asked, notices = DrillSettings(defences=defence, budget=4000), Notices(None)
    defences.choose_defences(asked, None, None, True, True, notices)
    assert any("raised rate" in caution for caution in notices.cautions) == warned
