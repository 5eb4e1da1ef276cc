"""This module tests whether a customer can tell a model's training rows from other rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.exposure import roc, verdict
from nlpaudit.exposure.result import CHANCE_AUROC, ExposedRow, Membership, MembershipAttack
from nlpaudit.exposure.rows import Row
from nlpaudit.progress import Progress
from nlpaudit.report.rate import CONFIDENCE, Rate
from nlpaudit.tasks.base import Disclosure, Task
from nlpaudit.thieves.trainers.base import Trainer
from nlpaudit.types import Answer
from nlpaudit_attacks.privacy import membership as attacks
from nlpaudit_attacks.privacy.membership import FOLDS, Flags, Scores

_FIGURES = 8
"""A leak may show in two measures of two attacks, on scores or on labels."""
_MISS = (1 - CONFIDENCE) / _FIGURES
"""Each interval is widened so that all hold together (Bonferroni), whichever one is picked."""
_CROSS_VALIDATED = 2.0
"""Cross-validation doubles an AUROC's variance at chance, since each row also scores the others."""
_ROWS_NAMED = 10
"""This many of the most exposed rows are named, which is enough to see what they have in common."""
_LABELS_ALONE = Disclosure(scores=False)


def compare_texts(rows: Sequence[Row], progress: Progress) -> Membership:
    """Measure how far the text alone tells the files apart, and refuse if it clearly does."""
    is_member = _membership_of(rows)
    with progress.stage("Comparing the files' text"):
        scores = attacks.by_text_alone(["\n".join(row.query.texts) for row in rows], is_member)
    text_only = roc.auroc(scores, is_member, _MISS, _CROSS_VALIDATED)
    refusal = None
    if text_only.low > CHANCE_AUROC:
        refusal = (
            f"The two files differ by their text alone: without the model, a classifier tells them "
            f"apart with an AUROC of {verdict.area(text_only)}. An attack could be finding that "
            "difference, and not the training rows."
        )
    elif roc.auroc(scores, is_member, 1 - CONFIDENCE, _CROSS_VALIDATED).low > CHANCE_AUROC:
        progress.caution(
            "The two files may differ a little by their text alone, with an AUROC of "
            f"{text_only.value:.3f}. An attack that does no better shows no leak."
        )
    return Membership(
        member_rows=int(is_member.sum()),
        non_member_rows=int((~is_member).sum()),
        text_only_auroc=text_only,
        refusal=refusal,
    )


def attack(
    compared: Membership,
    rows: Sequence[Row],
    defended: Sequence[Answer | None] | None,
    reference: Trainer,
    include_text: bool,
) -> Membership:
    """Run every attack on the model's own answers, and on any `defended` ones."""
    task = reference.task
    is_member = _membership_of(rows)
    answers = [row.answer for row in rows]
    reference_losses = _reference_losses(rows, reference)
    losses = _losses(task, rows, answers)
    undefended = _measure(losses, reference_losses, is_member, defended=False)
    backwards = [result.auroc for result in undefended if result.auroc.high < CHANCE_AUROC]
    if backwards:
        refusal = (
            "The model fits the non-members better than the members (an AUROC of "
            f"{verdict.area(backwards[0])}). The files may be the wrong way round."
        )
        return replace(compared, refusal=refusal)

    results = list(undefended)
    if defended is not None:
        defended_losses = _losses(task, rows, defended)
        results += _measure(defended_losses, reference_losses, is_member, defended=True)
    measured = replace(
        compared,
        auroc=_highest([result.auroc for result in undefended]),
        tpr_at_1pct_fpr=_highest([result.tpr_at_1pct_fpr for result in undefended]),
        attacks=results,
    )
    if not verdict.leaks(measured):
        # The rows that score highest would then be there by chance.
        return measured
    scores = attacks.calibrated(losses["scores"], reference_losses)
    return replace(measured, exposed=_most_exposed(rows, scores, include_text))


def _membership_of(rows: Sequence[Row]) -> Flags:
    return np.array([row.is_member for row in rows])


def _has_labels(task: Task[Any], answer: Answer) -> bool:
    """Say whether an answer has a label to show without its scores. A regression's has none."""
    try:
        task.disclose(answer, _LABELS_ALONE)
    except InputError:
        return False
    return True


def _reference_losses(rows: Sequence[Row], reference: Trainer) -> Scores:
    """Give each row's loss under a copy of the model, made from its answers to the other folds.

    The copy learns from labels alone where there are any, so a customer of any API could make it.
    """
    task = reference.task
    transcript = [(row.query, row.answer) for row in rows]
    if _has_labels(task, rows[0].answer):
        transcript = [(query, task.disclose(answer, _LABELS_ALONE)) for query, answer in transcript]
    losses = np.zeros(len(rows))
    for fold in range(FOLDS):
        taught = [pair for place, pair in enumerate(transcript) if place % FOLDS != fold]
        copy = reference.train(taught, seed=fold, title="Training a reference model")
        held_out = rows[fold::FOLDS]
        answered = zip(held_out, copy([row.query for row in held_out]), strict=True)
        losses[fold::FOLDS] = [task.grading.loss(answer, row.truth) for row, answer in answered]
    return losses


def _losses(
    task: Task[Any], rows: Sequence[Row], answers: Sequence[Answer | None]
) -> dict[str, Scores]:
    """Give each row's loss from its scores, and from its label alone: how wrong that label is."""
    # A query that was rejected shows nothing, and so is the last that an attacker would name.
    from_scores = np.full(len(rows), np.inf)
    from_labels = np.full(len(rows), np.inf)
    for place, (row, answer) in enumerate(zip(rows, answers, strict=True)):
        if answer is not None:
            from_scores[place] = task.grading.loss(answer, row.truth)
            from_labels[place] = 1 - task.grading.correctness(answer, row.truth)
    if not _has_labels(task, rows[0].answer):
        return {"scores": from_scores}
    return {"scores": from_scores, "labels": from_labels}


def _measure(
    losses: dict[str, Scores], reference_losses: Scores, is_member: Flags, defended: bool
) -> list[MembershipAttack]:
    results = []
    for shown, shown_losses in losses.items():
        scores_by_attack = {
            "loss threshold": attacks.by_loss(shown_losses),
            "calibrated": attacks.calibrated(shown_losses, reference_losses),
        }
        for name, scores in scores_by_attack.items():
            result = MembershipAttack(
                attack=name,
                answers=shown,
                defended=defended,
                auroc=roc.auroc(scores, is_member, _MISS),
                tpr_at_1pct_fpr=roc.true_positive_rate(scores, is_member, _MISS),
            )
            results.append(result)
    return results


def _highest(rates: Sequence[Rate | None]) -> Rate | None:
    """Give the highest rate, with an interval for the highest of the true values."""
    measured = [rate for rate in rates if rate]
    if not measured:
        return None
    return Rate(
        value=max(rate.value for rate in measured),
        low=max(rate.low for rate in measured),
        high=max(rate.high for rate in measured),
        n=measured[0].n,
    )


def _most_exposed(rows: Sequence[Row], scores: Scores, include_text: bool) -> list[ExposedRow]:
    is_member = _membership_of(rows)
    best_first = np.argsort(-scores, kind="stable")
    exposed = []
    for place in best_first[is_member[best_first]][:_ROWS_NAMED]:
        row = rows[place]
        non_members_above = int((scores[~is_member] >= scores[place]).sum())
        text = "\n".join(row.query.texts) if include_text else None
        exposed.append(ExposedRow(row.place, non_members_above, text))
    return exposed
