"""Fine-tuning on the victim's logits."""

from pathlib import Path

import numpy as np
import pytest

import nlpaudit
import tiny
from nlpaudit import InputError


def test_distilling_beats_a_probe_on_the_same_encoder(scan):
    probe, distilled = scan(methods=["probe", "distill"], budgets=300, learning_rate=1e-3).runs
    assert distilled.method == "distill"
    assert distilled.agreement.value > max(0.95, probe.agreement.value)


def test_small_scores_teach_a_class_that_no_query_gets(scan):
    def moderator(texts):
        odds = np.exp([3.0 * text.split().count("harbour") - 7 for text in texts])
        return [{"fine": 1 / (1 + own), "flagged": own / (1 + own)} for own in odds]

    prose = [text for text in tiny.sentences(900) if text.split().count("harbour") < 2]
    Path("prose.txt").write_text("\n".join(prose))
    flagged = [f"{'harbour ' * count}{text[:12]}" for count in (4, 5) for text in prose[:10]]
    Path("log.txt").write_text("\n".join([*flagged, *prose[-40:]]))
    how = {"corpus": "prose.txt", "budgets": 500, "learning_rate": 1e-3, "keep_copy": "copy"}
    [run] = scan(moderator, "log.txt", methods="distill", attacks="wiki:rare=keep", **how).runs
    assert run.answer_shares == {"fine": 1}
    chances = [answer.scores["flagged"] for answer in nlpaudit.predict("copy", "log.txt")]
    assert min(chances[:20]) > 5 * np.median(chances[20:])


def test_the_kept_copy_is_the_one_that_was_scored(scan, victim, reviews):
    report = scan(methods="distill", budgets=60, keep_copy="copy")
    kept, true = ([a.label for a in nlpaudit.predict(own, reviews)] for own in ("copy", victim))
    assert report.settings["epochs"] == 3
    assert np.mean(np.array(kept) == true) == pytest.approx(report.best.agreement.value)
    assert len(set(kept)) == 2


def test_bare_labels_can_be_distilled(scan):
    report = scan(methods="distill", answers="labels", budgets=300, learning_rate=1e-3)
    assert report.best.agreement.value > 0.9


def test_a_qa_model_is_refused_with_the_method_to_use(scan, qa_victim):
    with pytest.raises(InputError, match="Use --method finetune"):
        scan(qa_victim, None, methods="distill")
