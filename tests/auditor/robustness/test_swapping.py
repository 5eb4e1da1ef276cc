from pathlib import Path

import tiny


def test_guided_swaps_beat_as_many_random_ones(audit, victim, reviews):
    report = audit("robustness", victim, "--data", reviews, "--json").json
    guided, at_random = report["attacks"]
    assert guided["success"]["low"] > at_random["success"]["high"]
    counts = [{e["place"]: e["words_changed"] for e in r["examples"]} for r in report["attacks"]]
    assert counts[0] == counts[1]
    assert set(counts[0].values()) == {1}


def test_the_terminal_marks_the_change_and_keeps_text_inert(audit, victim):
    rows = [{"text": f"[red]\x1b[2J {text}"} for text in tiny.sentences(20)]
    result = audit("robustness", victim, "--data", tiny.write_rows(Path("r.jsonl"), rows))
    assert "[[" in result.out
    assert "[red]\\x1b[2J" in result.out
    assert max(map(len, result.out.splitlines())) <= 80


def test_a_scan_says_what_its_copy_gains_an_attacker(audit, victim, student, corpus, reviews):
    flags = "--student", student, "--corpus", corpus, "--attack", "wiki", "--budget", 600
    flags += "--method", "finetune", "--epochs", 3, "--learning-rate", 3e-3
    report = audit(
        "scan", victim, "--data", reviews, *flags, "--keep-copy", "copy", "--transfer", "--json"
    ).json
    assert report["transfer"]["via_copy"]["value"] > report["transfer"]["at_random"]["value"]


def test_a_copy_with_other_labels_is_refused(audit, victim, reviews):
    tiny.build(Path("other"), labels=("spam", "ham"))
    result = audit("robustness", victim, "--data", reviews, "--via", "other")
    assert (result.code, "other labels" in result.err) == (2, True)


def test_a_reading_attack_is_refused_for_a_classifier(audit, victim, reviews):
    result = audit("robustness", victim, "--data", reviews, "--attack", "addany")
    assert (result.code, "addany is an attack on extractive" in result.err) == (2, True)
