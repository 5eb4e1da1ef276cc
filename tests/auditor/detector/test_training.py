"""`audit train-detector`, `audit detect` and `audit detector`."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import nlpaudit
import tiny
from nlpaudit import Query
from nlpaudit.detector.files import read_detector
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.storage.workspace import Workspace
from nlpaudit_detectors import calibration
from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.splitting import split


def write_lines(name, lines):
    Path(name).write_text("\n".join(lines))
    return name


def test_the_report_measures_every_generator_on_held_out_queries(detector):
    results = {result.generator: result for result in detector.generators}
    assert list(results) == ["wiki", "random", "shuffle"]
    for name in ("wiki", "random"):
        assert results[name].detection.value > 0.7
    # These customers' queries all have one length, and the report must say what that means.
    assert any("Length alone tells wiki" in notice for notice in detector.notices)
    assert results["shuffle"].length_only_accuracy.value == pytest.approx(0.5, abs=0.05)
    # This victim hardly sees word order, and the words' own features do.
    assert results["shuffle"].detection.value > 0.5
    assert results["wiki"].detection_if_left_out.value != results["wiki"].detection.value
    assert detector.false_alarms.low <= 0.01 < detector.calibration["bound"]
    assert len(detector.most_flagged) == 5


def test_more_false_alarms_than_asked_for_are_pointed_out(
    detector, victim, traffic, corpus, monkeypatch
):
    def too_low(scores, rate):
        return float(np.median(scores)), calibrate(scores, rate)[1]

    monkeypatch.setattr(calibration, "calibrate", too_low)
    settings = nlpaudit.DetectorSettings(corpus=corpus, limit=1000)
    nlpaudit.train_detector(victim, traffic, settings)
    assert "More real queries were flagged" in nlpaudit.render_report(format="markdown")
    assert not any("More real queries" in notice for notice in detector.notices)


def test_the_workspace_keeps_no_customer_text(detector, traffic):
    shown = [row["query"][0] for row in detector.most_flagged]
    assert set(shown) <= set(traffic.read_text().splitlines())
    stored = b"".join(path.read_bytes() for path in Path(".audit").rglob("*") if path.is_file())
    assert not any(text.encode() in stored for text in traffic.read_text().splitlines()[:200])
    assert not any(text.encode() in stored for text in shown)


def test_nor_the_answers_to_customers_questions(audit, qa_victim, corpus):
    texts = iter(tiny.customer_sentences(400))
    rows = [{"question": next(texts), "context": f"zq{n}x " * 9} for n in range(200)]
    flags = "--data", tiny.write_rows(Path("log.jsonl"), rows), "--corpus", corpus
    assert audit("train-detector", qa_victim, *flags, "--false-alarms", 0.05).code == 0
    stored = b"".join(path.read_bytes() for path in Path(".audit").rglob("*") if path.is_file())
    assert not re.search(rb"zq\d+x", stored)


def test_an_ablation_reuses_the_features_and_the_inputs(detector, audit, corpus, monkeypatch):
    sizes, run = [], NetworkModel.run
    monkeypatch.setattr(NetworkModel, "run", lambda m, q: sizes.append(len(q)) or run(m, q))
    flags = "--features", "logits", "--train-on", "wiki", "--limit", 1000, "--corpus", corpus
    report = audit("train-detector", *flags, "--json").json
    assert max(sizes) < 10
    assert [row["trained_on"] for row in report["generators"]] == [True, False, False]
    assert report["generators"][0]["auroc"] < detector.generators[0].auroc
    assert read_detector(Workspace.at()).detector.width == 9


@pytest.mark.parametrize("task", ["pair", "yes-no", "qa"])
def test_the_other_tasks_train_and_replay(task, audit, victim, qa_victim, corpus):
    texts = iter(tiny.customer_sentences(400))
    names = ("premise", "hypothesis") if task == "pair" else ("question", "context")
    data = tiny.write_rows(Path("log.jsonl"), [{n: next(texts) for n in names} for _ in range(200)])
    model = qa_victim if task == "qa" else victim
    flags = "--task", task, "--data", data, "--corpus", corpus, "--false-alarms", 0.05
    result = audit("train-detector", model, *flags)
    assert "WIKI" in result.out
    assert max(map(len, result.out.splitlines())) <= 80
    saved = json.loads(Path(".audit/reports/train-detector.json").read_text())
    assert saved["generators"][0]["auroc"] > 0.95
    assert sum(row["flagged"] for row in audit("detect", data).lines) < 20


def test_too_few_queries_name_the_rate_that_they_support(audit, victim, corpus):
    data = write_lines("few.txt", tiny.customer_sentences(120) * 5)
    result = audit("train-detector", victim, "--data", data, "--corpus", corpus)
    assert result.code == 4
    assert not Path(".audit/detector.json").exists()
    rate = result.err.split("--false-alarms ")[1].strip(".\n")
    retry = "--data", data, "--corpus", corpus, "--false-alarms", rate
    assert "only on average" in audit("train-detector", victim, *retry).err


def test_no_twin_of_a_training_query_is_held_out():
    rng = random.Random(0)
    wholes = [[f"w{rng.randrange(10**6)}" for _ in range(12)] for _ in range(400)]
    queries = [Query(" ".join(w[i : i + n])) for w in wholes for i, n in ((0, 12), (2, 6), (7, 5))]
    parts = split(queries, 3000, 0.01, seed=0)
    training, held, test = (
        [word for query in part for word in query.text.split()]
        for part in (parts.training, parts.calibration, parts.test)
    )
    assert len({*training} & {*held, *test}) < 10
    assert len(held) - len(set(held)) < 10


def test_recalibrating_moves_the_threshold_alone(detector, audit, traffic):
    before = read_detector(Workspace.at()).detector.membership
    data = write_lines("new.txt", tiny.customer_sentences(500, 1) + traffic.read_text().split("\n"))
    result = audit("train-detector", "--recalibrate", "--data", data, "--false-alarms", 0.2)
    after = read_detector(Workspace.at()).detector.membership
    assert "that it was trained on" in result.err
    assert (after.weights == before.weights).all()
    assert after.threshold < before.threshold
    flags = [
        r["flagged"]
        for r in audit("detect", write_lines("x.txt", tiny.customer_sentences(500, 2))).lines
    ]
    assert sum(flags) / 500 == pytest.approx(0.2, abs=0.07)
    poisoned = write_lines("thief.txt", tiny.sentences(300))
    assert (
        "lets thieves through" in audit("train-detector", "--recalibrate", "--data", poisoned).err
    )


def test_a_replay_alerts_on_the_thief_alone_and_changes_nothing(detector, audit):
    senders = {
        "Honest Trading Company Ltd": tiny.customer_sentences(80, 3),
        "\x1b[31mthief": tiny.sentences(80, 3),
        "tester": tiny.sentences(80, 4),
    }
    rows = [
        {"User ID": name, "what": texts[n]} for n in range(80) for name, texts in senders.items()
    ]
    log = tiny.write_rows(Path("log.jsonl"), [*rows, {"User ID": "x", "what": ""}])
    audit("detector", "set", "--allow", "tester")
    result = audit("detect", log)
    assert len(result.lines) == 241
    assert result.lines[-1]["flagged"] is None
    assert {row["account"] for row in result.lines[:150] if row["alert"]} == {"\x1b[31mthief"}
    assert "1 of 2 account(s) under alert" in result.err
    assert "\x1b" not in result.err
    assert audit("detector", "status", "--json").json["accounts"] == []


@pytest.mark.parametrize(
    ("extra", "flags", "account"),
    [
        ({"user": {"id": 1}}, [], "1"),
        ({"client": "ios", "user_id": 7}, [], "7"),
        ({"account": None, "user_id": "u1"}, [], "u1"),
        ({"account": "a"}, ["--account-column", "none"], None),
        ({"who": "a"}, ["--account-column", "who"], "a"),
    ],
)
def test_the_account_column_is_found_among_others(extra, flags, account, detector, audit):
    log = tiny.write_rows(Path("log.jsonl"), [{"text": "the film was good"} | extra])
    assert audit("detect", log, *flags).lines[0]["account"] == account


def test_what_a_user_wrote_is_not_taken_for_an_account(detector, audit):
    turns = zip(tiny.customer_sentences(9), tiny.sentences(9), strict=True)
    log = tiny.write_rows(Path("chat.jsonl"), [{"user": u, "assistant": a} for u, a in turns])
    assert "--text-column" in audit("detect", log).err
    assert not any(row["account"] for row in audit("detect", log, "--text-column", "user").lines)
    Path("api.log").write_text("account_id,feedback\nacme,the film was good\nacme,it was bad\n")
    assert [row["account"] for row in audit("detect", "api.log").lines] == ["acme"] * 2


def test_a_detector_is_refused_for_another_model(detector, audit, victim_again, traffic):
    for command in (
        ["detect", traffic, "--model"],
        ["train-detector", "--recalibrate", "--data", traffic],
    ):
        result = audit(*command, victim_again)
        assert (result.code, "another model" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"schema_version": 4}, "Upgrade"), ({"fluency": {"weights": []}}, "damaged")],
)
def test_a_later_or_damaged_detector_is_refused(change, message, detector, audit, traffic):
    tiny.edit_json(Path(".audit/detector.json"), **change)
    assert message in audit("detect", traffic).err


def test_what_is_missing_is_named(audit, victim, traffic):
    assert "audit train-detector" in audit("detect", traffic).err
    assert "Add --data" in audit("train-detector", victim).err
    assert "give 0.01" in audit("train-detector", victim, "--false-alarms", 1).err
    layer = nlpaudit.DetectorSettings(features="last-layer")
    with pytest.raises(nlpaudit.InputError, match="no last-layer features"):
        nlpaudit.train_detector(lambda texts: [{"a": 0.4, "b": 0.6}] * len(texts), traffic, layer)
