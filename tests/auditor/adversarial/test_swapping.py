from pathlib import Path

import pytest

import tiny
from nlpaudit.adversarial.settings import DISGUISES
from nlpaudit_attacks.adversarial.stand_ins import is_swappable, may_replace


@pytest.fixture
def rows():
    """Each has a noun, so that each has a word to swap whatever the embeddings are."""
    texts = [{"text": f"film {text}"} for text in tiny.sentences(120, seed=9)]
    return tiny.write_rows(Path("rows.jsonl"), texts)


def test_guided_swaps_beat_as_many_random_ones(audit, brittle_victim, rows):
    report = audit("robustness", brittle_victim, "--data", rows, "--json").json
    guided, at_random, *disguises = report["attacks"]
    assert [result["attack"] for result in disguises] == list(DISGUISES)
    assert guided["success"]["low"] > at_random["success"]["high"]
    counts = [{e["place"]: e["words_changed"] for e in r["examples"]} for r in (guided, at_random)]
    assert counts[0] == counts[1]
    assert set(counts[0].values()) == {1}


@pytest.mark.parametrize(
    ("one", "other", "allowed"),
    [
        ("film", "movie", True),
        ("wonderful", "superb", True),
        ("Hund", "Katze", True),
        ("wonderful", "horrible", False),
        ("lacks", "possesses", False),
        ("wrong", "right", False),
        ("likely", "unlikely", False),
        ("first", "last", False),
        ("celebrates", "festivities", False),
    ],
)
def test_a_stand_in_keeps_the_tone_and_the_grammar(one, other, allowed):
    assert may_replace(one, other) == may_replace(other, one) == allowed


def test_words_that_turn_a_sentence_round_stay():
    assert [w for w in ("Not", "never", "but", "too", "film") if is_swappable(w)] == ["film"]


def test_a_row_that_is_already_wrong_is_left_alone(audit, victim):
    labelled = [
        {"text": text, "label": ("bad", "good")[tiny.mood(text) ^ (number < 5)]}
        for number, text in enumerate(tiny.sentences(40))
    ]
    data = tiny.write_rows(Path("r.jsonl"), labelled)
    for result in audit("robustness", victim, "--data", data, "--json").json["attacks"][:2]:
        wrong = [e for e in result["examples"] if e["outcome"] == "already_wrong"]
        assert len(wrong) >= 5
        assert all(example["text"] == example["original"] for example in wrong)


def test_the_terminal_marks_the_change_and_keeps_text_inert(audit, brittle_victim):
    rows = [{"text": f"[red]\x1b[2J {text}"} for text in tiny.sentences(20)]
    result = audit("robustness", brittle_victim, "--data", tiny.write_rows(Path("r.jsonl"), rows))
    assert "[[" in result.out
    assert "[red]\\x1b[2J" in result.out
    assert max(map(len, result.out.splitlines())) <= 80


def test_a_scan_says_what_its_copy_gains_an_attacker(audit, brittle_victim, student, corpus, rows):
    flags = "--student", student, "--corpus", corpus, "--attack", "wiki", "--budget", 600
    flags += "--method", "finetune", "--epochs", 3, "--learning-rate", 3e-3
    flags += "--keep-copy", "copy", "--transfer", "--json"
    report = audit("scan", brittle_victim, "--data", rows, *flags).json
    assert report["transfer"]["via_copy"]["value"] > report["transfer"]["at_random"]["value"]


def test_a_copy_with_other_labels_is_refused(audit, victim, reviews):
    tiny.build(Path("other"), labels=("spam", "ham"))
    result = audit("robustness", victim, "--data", reviews, "--via", "other")
    assert (result.code, "other labels" in result.err) == (2, True)


def test_a_reading_attack_is_refused_for_a_classifier(audit, victim, reviews):
    result = audit("robustness", victim, "--data", reviews, "--attack", "addany")
    assert (result.code, "addany is an attack on extractive" in result.err) == (2, True)
