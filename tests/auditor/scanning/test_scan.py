import shutil
from pathlib import Path

import pytest
import torch

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings, Query
from nlpaudit.model import libraries
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.scanning.measure import bill
from nlpaudit.scanning.result import run_rank
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.thieves.trainers import base as trainers

FINETUNE = {"methods": "finetune", "epochs": 3, "learning_rate": 2e-3}


def test_both_thieves_copy_a_real_victim(scan):
    report = scan(
        **FINETUNE | {"methods": ["probe", "finetune"]},
        attacks=["random", "wiki"],
        budgets=[20, 600],
    )
    runs = {(run.method, run.attack, run.budget): run for run in report.runs}
    assert len(runs) == 8
    assert report.victim.accuracy.value > 0.95
    for method in ("probe", "finetune"):
        best = runs[method, "wiki", 600]
        assert best.agreement.low > max(0.75, runs[method, "wiki", 20].agreement.value)
        assert best.kappa > 0.5
        assert best.share_of_victim_accuracy == best.accuracy.value / report.victim.accuracy.value
    highest = max((run.agreement for run in report.runs), key=lambda rate: rate.value)
    assert report.headline.startswith(
        f"600 queries ($0.56) copy this model to at least {int(100 * highest.low)}% agreement "
        f"({highest.value:.1%} measured)."
    )


@pytest.mark.gpu
def test_mixed_precision_training_copies_the_victim(scan, victim):
    assert scan(ModelSettings(victim, device="cuda"), **FINETUNE, budgets=600).runs[0].kappa > 0.5


def test_the_same_seed_gives_the_same_report(scan):
    first, again = (scan(**FINETUNE, workspace=name, seeds=[3, 4]) for name in "ab")
    assert first == again
    assert first.spread[0].seeds == 2
    assert first.spread[0].mean == pytest.approx(sum(r.agreement.value for r in first.runs) / 2)
    assert first.runs[0].answer_shares != first.runs[1].answer_shares


def test_an_interrupted_scan_resumes_without_redoing_work(scan, monkeypatch):
    settings = FINETUNE | {"budgets": [100, 200]}
    expected = scan(**settings, workspace="whole")
    trained, train = [], trainers.finetune

    def stop_at_the_second(network, training_examples, *rest):
        trained.append(len(training_examples))
        if trained == [100, 200]:
            raise KeyboardInterrupt
        train(network, training_examples, *rest)

    monkeypatch.setattr(trainers, "finetune", stop_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        scan(**settings)
    assert not Path(".audit/reports/scan.json").exists()

    labelled, run = [], NetworkModel.run

    def counting(self, queries, *rest):
        labelled.extend(queries if self.fingerprint else [])
        return run(self, queries, *rest)

    monkeypatch.setattr(NetworkModel, "run", counting)
    assert scan(**settings) == expected
    assert trained == [100, 200, 200]
    assert len(labelled) < 5


def test_another_victim_in_the_same_workspace_gets_its_own_answers(scan, tmp_path):
    tiny.build(tmp_path / "other", seed=4)
    scan()
    assert scan(tmp_path / "other") == scan(tmp_path / "other", workspace="fresh")


def test_evaluation_rows_are_never_sent_by_a_thief(scan, spy, reviews, tmp_path):
    scored = tiny.sentences(120, 9)
    prose = tmp_path / "overlap.txt"
    prose.write_text("\n".join([text.upper() for text in scored] + tiny.sentences(300, 4)))
    report = scan(spy, corpus=prose, budgets=250)
    assert report.runs[0].queries == 250
    assert not {text.upper() for text in scored} & set(spy.seen)


def test_a_budget_beyond_the_corpus_is_charged_as_sent(scan, reviews):
    report = scan(data=None, corpus=reviews, budgets=5000)
    assert report.runs[0].queries == 108
    assert any("only 108 different wiki queries" in notice for notice in report.notices)


def test_without_data_the_report_says_that_it_is_not_real_traffic(scan):
    report = scan(data=None, budgets=600)
    assert "which is not real traffic." in report.headline
    assert (report.evaluation.real_traffic, report.victim.accuracy, report.runs[0].accuracy) == (
        False,
        None,
        None,
    )
    assert report.corpus.name == "prose.txt"


@pytest.mark.parametrize(
    ("settings", "scores"),
    [
        ({}, {0.1, 0.9}),
        ({"answers": "labels"}, {0, 1}),
        ({"answers": "rounded", "decimals": 0}, {0, 1}),
    ],
)
def test_the_thief_sees_only_what_the_api_shows(settings, scores, scan, spy, monkeypatch):
    seen, fit = set(), trainers.probe.fit_ridge
    monkeypatch.setattr(
        trainers.probe,
        "fit_ridge",
        lambda x, y, *r: seen.update(y.astype(float).round(3).flat) or fit(x, y, *r),
    )
    assert scan(spy, **settings).runs[0].kappa > 0.3
    assert seen == scores


def test_the_bill_is_the_papers():
    assert bill([Query("short")] * 67_349, ScanSettings()) == pytest.approx(62.35)
    long = [Query("q" * 600, "p" * 401)]
    assert bill(long, ScanSettings(price=1000)) == 2
    assert bill(long, ScanSettings(price=1000, unit_chars=0)) == 1


def test_a_constant_victim_is_called_so_before_any_attack(scan, heard):
    report = scan(lambda texts: [{"bad": 0.2, "good": 0.8}] * len(texts), progress=heard)
    assert heard.text.index("the same answer") < heard.text.index("Simulating")
    assert "cannot tell" in report.headline
    assert report.runs[0].kappa is None


def test_a_chance_level_victim_is_called_so(scan):
    report = scan(
        lambda texts: [[len(text) % 2, 1 - len(text) % 2] for text in texts],
        data=tiny.write_rows(
            Path("d.jsonl"),
            [{"text": text, "label": tiny.mood(text)} for text in tiny.sentences(200)],
        ),
    )
    assert any("chance level" in notice for notice in report.notices)


def test_a_collapsed_copy_is_flagged_and_never_called_safe(scan):
    report = scan(methods="finetune", learning_rate=1e-9, budgets=20)
    assert report.runs[0].collapsed
    assert report.headline.endswith("this does not show that the model is safe.")


def test_misordered_labels_withhold_accuracy(scan):
    rows = [{"text": text, "label": 1 - tiny.mood(text)} for text in tiny.sentences(100)]
    report = scan(data=tiny.write_rows(Path("flipped.jsonl"), rows))
    assert report.victim.accuracy is None
    assert "--label-map='0=good,1=bad'" in report.skips[0].reason


@pytest.mark.parametrize("problem_type", ["multi_label_classification", "regression"])
def test_other_heads_are_copied(problem_type, scan, victim, tmp_path):
    folder = Path(shutil.copytree(victim, tmp_path / "other"))
    tiny.edit_json(folder / "config.json", problem_type=problem_type)
    report = scan(
        folder, None, **FINETUNE | {"methods": ["probe", "finetune"], "epochs": 6}, budgets=500
    )
    assert report.runs[1].agreement.low > report.victim.majority_baseline.value


def test_the_victim_cannot_be_its_own_student(scan, victim, tmp_path):
    network = libraries.transformers().AutoModelForSequenceClassification.from_pretrained(victim)
    network.to(torch.bfloat16).save_pretrained(tmp_path / "half")
    shutil.copy(victim / "tokenizer.json", tmp_path / "half")
    for same in (victim, tmp_path / "half"):
        with pytest.raises(InputError, match="victim's own weights"):
            scan(students=str(same))
    assert scan(students=f"scratch:{victim}").runs


def test_no_copy_is_left_unless_asked_for(scan, tmp_path):
    scan(**FINETUNE)
    files = {path.name for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size}
    assert files == {".gitignore", "cache.sqlite", "scan.json", "copies.json", "workspace.json"}


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("finetune", "bert"),
        *(("probe", kind) for kind in ("bert", "distilbert", "roberta", "electra")),
    ],
)
def test_a_kept_copy_is_an_ordinary_folder_with_the_reported_agreement(
    method, kind, scan, victim, reviews, tmp_path
):
    tiny.build(tmp_path / "student", kind, head="", seed=8, initializer_range=0.02)
    settings = FINETUNE | {
        "methods": method,
        "students": str(tmp_path / "student"),
        "budgets": [30, 300],
        "epochs": 12,
    }
    scan(**settings)
    report = scan(**settings, keep_copy="copy")
    pipeline = libraries.transformers().pipeline("text-classification", "copy", device="cpu")
    copied = [reply["label"] for reply in pipeline(tiny.sentences(120, 9))]
    assert copied == [answer.label for answer in nlpaudit.predict("copy", reviews)]
    agreed = sum(
        a.label == b for a, b in zip(nlpaudit.predict(victim, reviews), copied, strict=True)
    )
    assert agreed / 120 == max(report.runs, key=run_rank).agreement.value


def test_keeping_a_copy_never_overwrites_other_files(scan):
    scan(keep_copy="copy")
    scan(keep_copy="copy", budgets=100)
    Path("copy/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="new folder"):
        scan(keep_copy="copy")
    assert Path("copy/notes.txt").read_text() == "mine"


def test_no_thief_sends_a_sentence_of_an_evaluation_row(scan, spy):
    parts = tiny.sentences(80, 3)
    Path("rows.txt").write_text("\n".join(map(" ".join, zip(parts[::2], parts[1::2], strict=True))))
    Path("prose.txt").write_text("\n".join([*(f"so {p}" for p in parts), *tiny.sentences(200, 4)]))
    scan(spy, "rows.txt", corpus="prose.txt", budgets=150)
    assert not [text for text in spy.seen if text.startswith("so ")]


def test_a_function_whose_weights_changed_is_asked_again(scan):
    Path("mine.py").write_text(
        "def f(texts):\n"
        "    word = open('word').read()\n"
        "    return [{'bad': 1 - (word in t), 'good': int(word in t)} for t in texts]\n"
    )
    Path("word").write_text("lovely")
    scan("mine.py:f")
    Path("word").write_text("great")
    assert scan("mine.py:f") == scan("mine.py:f", workspace="fresh")


def test_a_kept_copy_that_lost_its_weights_is_written_again(scan):
    scan(keep_copy="copy")
    Path("copy/model.safetensors").unlink()
    scan(keep_copy="copy")
    assert Path("copy/model.safetensors").exists()
