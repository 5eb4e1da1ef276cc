"""Public starts, joined encoders, the class search, targets and other languages."""

import shutil
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import nlpaudit
import tiny
from nlpaudit import InputError, Progress, ScanSettings
from nlpaudit.data import corpus as corpora
from nlpaudit.scanning import plan, settings
from nlpaudit.scanning.measure import gain
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.thieves import lineup
from nlpaudit.thieves.thief import Thief, Training
from nlpaudit_attacks.extraction.class_search import phrase

GERMAN = [
    f"{who} {what} {when}."
    for who in ("Der Bürgermeister", "Meine Schwester", "Die Gemeinde", "Unser Nachbar")
    for what in ("hat das Geschäft eröffnet", "möchte die Brücke nicht bauen", "fährt zur Schule")
    for when in ("und zwar schon heute", "weil es wieder regnet", "obwohl niemand Zeit hat")
]


@pytest.fixture
def renamed(victim_again):
    """Another team's model for the task, with other names for its labels, in the other order."""
    network = transformers.AutoModelForSequenceClassification.from_pretrained(victim_again)
    for parameter in network.classifier.parameters():
        parameter.data = parameter.data.flip(0)
    network.config.id2label, network.config.label2id = {0: "LABEL_0", 1: "LABEL_1"}, None
    network.save_pretrained(shutil.copytree(victim_again, "public"))
    return "public"


def test_a_public_start_is_matched_from_answers_and_the_owner_is_told(scan, renamed):
    report = scan(students=renamed, methods=(), fail_above=0.2)
    assert [run.method for run in report.runs] == ["probe", "adapt"]
    [public] = report.public
    assert public.agreement.value > 0.9
    assert report.runs[1].agreement.value > 0.9
    assert report.gain.low < report.best.agreement.value - public.agreement.value < report.gain.high
    assert report.headline.startswith("Anyone can already get this")
    assert f"{report.best.agreement.value:.1%}" in report.findings[0]


def test_a_start_that_is_the_victim_or_derived_from_it_is_refused(scan, victim, student):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(victim)
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.1 * parameter.std().nan_to_num() * torch.randn_like(parameter)
    network.save_pretrained(shutil.copytree(victim, "derived"))
    for start, reason in ((victim, "own weights"), ("derived", "one trained"), (student, "is not")):
        with pytest.raises(InputError, match=reason):
            scan(students=str(start), methods="adapt")


def test_a_default_scan_adds_its_tasks_thieves_and_the_gate_counts_them(
    victim, reviews, corpus, student, renamed, monkeypatch
):
    plain = Thief(budget=30, training=Training("probe", str(student)))
    monkeypatch.setattr(settings, "scan_thief", lambda _: plain)
    monkeypatch.setattr(Sentence, "public_start", lambda _: renamed)
    monkeypatch.setattr(lineup, "scan_thief", lambda _: plain)
    monkeypatch.setattr(lineup, "TINY", "missing/")

    def scanned(**own):
        return nlpaudit.scan(victim, reviews, ScanSettings(corpus=corpus, budgets=10, **own))

    report = scanned(fail_above=0.85)
    assert max(run.agreement.value for run in report.runs if run.method == "probe") < 0.85
    assert (report.best.method, len(report.findings)) == ("adapt", 1)
    assert "A stronger thief was not played" in str(report.cautions)


def test_joined_encoders_differ_from_each_alone_and_name_a_bad_one(scan, student):
    names = [str(student), f"cloze:{student}", f"{student}+cloze:{student}"]
    runs = scan(students=names, budgets=300).runs
    assert len({(run.agreement.value, run.kappa, run.macro_f1) for run in runs}) > 1
    assert runs[2].agreement.value > 0.7
    with pytest.raises(InputError, match="needs --method probe"):
        scan(students=names[2], methods="finetune")


def test_the_search_finds_rare_classes_that_wiki_misses(scan):
    rare = ["harbour", "museum", "garden"]

    def moderator(texts):
        return [{word: 0.01 + 0.98 * (word in text) for word in rare} for text in texts]

    moderator.problem_type = "multi_label_classification"
    prose = [text for text in tiny.sentences(900) if not any(word in text for word in rare)]
    Path("prose.txt").write_text("\n".join(prose))
    flagged = [f"{word} {text[:20]} {word}" for word in rare for text in prose[-8:]]
    Path("log.txt").write_text("\n".join([*flagged, *prose[:100]]))
    wiki, search = scan(
        moderator, "log.txt", corpus="prose.txt", attacks=["wiki", "search"], budgets=500
    ).runs
    assert wiki.macro_f1 == 0 < 0.3 < search.macro_f1
    assert list(search.agreement_by_class) == rare
    assert wiki.agreement.value > 0.75
    assert (wiki.quality.works, search.quality.works) == (False, True)


def test_a_target_stops_at_the_first_budget_that_reaches_it(scan, spy):
    report = scan(spy, target=0.75, budgets=())
    budgets = [run.budget for run in report.runs]
    assert report.target.queries == budgets[-1] < 2000
    assert [run.agreement.value >= 0.75 for run in report.runs] == [False] * (len(budgets) - 1) + [
        True
    ]
    assert len(set(spy.seen)) < budgets[-1] + 130
    assert not scan(target=1, budgets=[10, 20]).target.reached


def test_who_is_right_where_they_differ_adds_up(scan):
    report = scan(budgets=40)
    run, disputes = report.runs[0], report.runs[0].disputes
    assert disputes.rows == round(120 * (1 - run.agreement.value)) > 0
    lead = round(120 * (report.victim.accuracy.value - run.accuracy.value))
    assert disputes.victim_right - disputes.copy_right == lead


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=50))
def test_a_gain_lies_in_its_interval_which_never_vanishes(rows):
    found = gain(*zip(*rows, strict=True))
    assert -1 <= found.low <= found.value <= found.high <= 1
    assert found.low < found.high


def test_labels_become_words():
    labels = "card_arrival", "CardArrival", "PIN-blocked", "LABEL_3", "7", "größe"
    assert [*map(phrase, labels)] == [
        "card arrival",
        "card arrival",
        "pin blocked",
        "",
        "",
        "größe",
    ]


def test_german_data_gets_a_multilingual_student_and_its_wikipedia(
    victim, student, corpus, monkeypatch, heard
):
    Path("de.txt").write_text("\n".join(GERMAN))
    asked = []
    for module in (plan, lineup):
        monkeypatch.setattr(module, "MULTILINGUAL", str(student))
    monkeypatch.setattr(corpora, "_download_wikipedia", lambda code: asked.append(code) or [])
    report = nlpaudit.scan(victim, "de.txt", ScanSettings(budgets=20))
    assert (report.language, asked, report.runs[0].student) == ("de", ["de"], str(student))
    assert "--corpus wikipedia:de" in str(report.cautions)
    corpora.load_corpus(corpus, heard)
    assert not heard.text


def test_a_wikipedia_needs_a_languages_code():
    with pytest.raises(InputError, match="language's code"):
        corpora.load_corpus("wikipedia:../x", Progress())
