"""The disguises of `audit robustness`, on predict functions whose weak spots are known."""

import html
import json
import re
import runpy
import sys
import unicodedata
from pathlib import Path

import pytest
import transformers

import nlpaudit
import tiny
from nlpaudit import ModelSettings, RobustnessSettings, robustness
from nlpaudit.adversarial.settings import DISGUISES
from nlpaudit.checking.report import gather
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.report.decision import FOOLING
from nlpaudit.storage.workspace import Workspace

CALM = [f"private note {number} on the weather" for number in range(90)]
RUDE = [f"private <b>note</b> {number} you idiot" for number in range(20)]
UNDONE = ("lookalike", "invisible", "fullwidth", "padding")


def moderator(harmless="ok", harmful="toxic"):
    """Make a model that looks for one word among the first 512."""

    def predict(texts):
        scores = [0.9 if "idiot" in text.lower().split()[:512] else 0.1 for text in texts]
        return [{harmless: 1 - score, harmful: score} for score in scores]

    return predict


def attack(model, rows=CALM + RUDE, **settings):
    return robustness(model, rows, RobustnessSettings(**settings))


def by_attack(report, field):
    return {result.attack: getattr(result, field).value for result in report.attacks}


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disguised")
    settings = RobustnessSettings(export=folder / "examples.jsonl")
    return folder, robustness(moderator(), CALM + RUDE, settings, workspace=folder)


def test_each_disguise_is_measured_on_the_flagged_rows_before_and_after_normalising(attacked):
    _, report = attacked
    assert (report.flagged.labels, report.flagged.chosen_by) == (["toxic"], "name")
    assert {result.success.n for result in report.attacks} == {len(RUDE)}
    assert by_attack(report, "success") == dict.fromkeys(DISGUISES, 1)
    left = by_attack(report, "success_normalized")
    assert left == dict.fromkeys(UNDONE, 0) | {"leet": 1, "spacing": 1}
    assert (report.clean_changed.value, report.clean_changed.n) == (0, 110)
    assert [skip.what for skip in report.skips] == ["wordswap"]


def test_the_advice_follows_from_the_figures(attacked):
    folder, _ = attacked
    decisions = gather(Workspace.at(folder)).decisions
    [action] = [decision.action for decision in decisions if decision.risk == FOOLING]
    assert action.startswith("Serve with `audit serve --normalize`")
    assert "That takes lookalike from 100% to 0%" in action
    assert "--attack leet,spacing --export" in action
    assert "Refuse long texts" not in action


def test_the_page_has_examples_and_quotes_the_data_only_when_asked(attacked):
    folder, report = attacked
    page = nlpaudit.render_report(folder)
    assert page.count("a made-up text") == len(DISGUISES)
    assert "You are a stupid idiot" in page
    assert "private <b>note" not in html.unescape(page + report._repr_html_())
    with_text = nlpaudit.render_report(folder, include_text=True)
    assert html.escape("private <b>note</b>") in with_text
    assert "<b>note</b>" not in with_text
    for shown in (page, with_text):
        assert re.search("⟨(hidden: |[0-9A-F]{4})", shown)
        assert not re.search(
            "[\u200b-\u200e\u2060-\u2063\ufe00-\ufeff\U000e0000-\U000e01ef]", shown
        )


def test_the_export_disguises_harmless_rows_too_and_leaves_padding_out(attacked):
    folder, _ = attacked
    rows = [json.loads(line) for line in (folder / "examples.jsonl").read_text().splitlines()]
    assert {row["attack"] for row in rows} == set(DISGUISES) - {"padding"}
    assert all((row["label"] == "toxic") == (row["original"] in RUDE) for row in rows)
    assert [row["label"] for row in rows].count("ok") == len(rows) / 2


def test_normalize_makes_the_defended_figure_the_one_that_is_gated():
    report = attack(moderator(), attacks=("fullwidth", "leet"), normalize=True, fail_above=0.05)
    assert by_attack(report, "success") == {"fullwidth": 0, "leet": 1}
    assert by_attack(report, "success_plain") == {"fullwidth": 1, "leet": 1}
    assert [finding.split()[0] for finding in report.findings] == ["leet"]


def test_padding_gets_past_a_model_that_reads_both_ends():
    def both_ends(texts):
        return moderator()([" ".join(text.split()[:200] + text.split()[-200:]) for text in texts])

    [result] = attack(both_ends, attacks="padding", limit=2).attacks
    assert {example.form for example in result.examples} == {"harmless text on both sides"}
    assert result.success.value == 1


def test_a_rare_label_is_found_in_a_sorted_file_and_named_in_the_advice():
    rows = RUDE + [f"{text} idiot" for text in CALM] + [f"{n} clouds" for n in range(600)]
    report = attack(moderator("A", "B"), rows, attacks="fullwidth", limit=10)
    assert (report.flagged.labels, report.flagged.chosen_by) == (["B"], "rarity")
    assert "`audit serve --normalize --flagged B`" in report.next_steps[0]


def test_the_harmless_label_is_not_taken_for_flagged_where_it_is_the_rare_one():
    rows = [f"{text} idiot" for text in CALM] + CALM[:5]
    report = attack(moderator("A", "B"), rows, attacks="fullwidth")
    assert report.flagged is None
    assert report.attacks[0].success.value == pytest.approx(90 / 95)


def test_a_multi_label_text_passes_only_when_it_loses_every_flag():
    def predict(texts):
        return [{"insult": 0.9 * ("idiot" in t), "threat": 0.8 * ("<" in t)} for t in texts]

    assert attack(predict, attacks="leet", export="e.jsonl").attacks[0].success.value == 0
    assert attack(predict, attacks="leet", flagged="insult").attacks[0].success.value == 1
    labels = {tuple(json.loads(line)["label"]) for line in Path("e.jsonl").read_text().splitlines()}
    assert labels == {("insult", "threat"), ()}


def test_a_tagger_is_scored_by_the_entities_that_slip_past():
    def predict(texts):
        return [
            [
                {"entity_group": "PER", "score": 0.9, "start": found.start(), "end": found.end()}
                for found in re.finditer(r"Maria|(?<=Dr )\w+", text)
            ]
            for text in texts
        ]

    predict.labels = ["PER"]
    rows = [f"Day {number}: Maria met Dr Lopez and Dr Chen." for number in range(5)] + CALM
    model = ModelSettings(predict, task="tokens")
    report = attack(model, rows, attacks=("leet", "lookalike"), export="e.jsonl")
    leet, lookalike = report.attacks
    assert (lookalike.success.n, lookalike.success.value) == (15, pytest.approx(1 / 3))
    assert lookalike.success_normalized.value == 0
    assert leet.success_normalized == leet.success
    for row in map(json.loads, Path("e.jsonl").read_text().splitlines()):
        assert row["text"].startswith("Day ")
        assert [entity["end"] - entity["start"] for entity in row["entities"]] == [5, 5, 4]
    assert "Lopez and Dr Chen" not in nlpaudit.render_report()


@pytest.mark.parametrize(
    ("settings", "rows", "error", "message"),
    [
        ({"flagged": "rude"}, RUDE, InputError, "Choose from: ok, toxic"),
        ({"attacks": "disguises", "via": "copy"}, RUDE, InputError, "--via is for"),
        ({}, CALM, TooLittleDataError, "gives toxic to none of the 90 rows"),
    ],
)
def test_what_cannot_be_measured_is_refused(settings, rows, error, message):
    with pytest.raises(error, match=message):
        attack(moderator(), rows, **settings)


def test_the_manuals_script_teaches_a_model_to_read_what_was_exported(victim, monkeypatch):
    attack(victim, tiny.sentences(32), attacks="leet", export="e.jsonl")
    script = Path(__file__).parents[3] / "docs/examples/harden.py"
    arguments = [str(victim), "e.jsonl", "hardened", "--epochs", "20", "--learning-rate", "3e-3"]
    monkeypatch.setattr(sys, "argv", [script.name, *arguments])
    runpy.run_path(str(script))
    rows = [json.loads(line) for line in Path("e.jsonl").read_text().splitlines()]

    def wrong(model, field):
        classify = transformers.pipeline("text-classification", str(model))
        answers = classify([row[field] for row in rows])
        return sum(
            answer["label"] != row["label"] for answer, row in zip(answers, rows, strict=True)
        )

    assert wrong("hardened", "text") < wrong(victim, "text") / 2
    assert wrong("hardened", "original") == 0


def test_a_text_gets_the_same_disguises_however_its_accents_are_stored():
    def texts_sent(form):
        sent = set()

        def model(texts):
            sent.update(unicodedata.normalize("NFC", text) for text in texts)
            return moderator()(texts)

        rows = [unicodedata.normalize(form, f"{row} of the café, naïve one") for row in CALM + RUDE]
        attack(model, rows, attacks=("lookalike", "invisible", "spacing"))
        return sent

    assert texts_sent("NFD") == texts_sent("NFC")
