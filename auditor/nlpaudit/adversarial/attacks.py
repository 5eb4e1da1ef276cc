"""This module chooses and runs the attacks on a classifier or a question-answering model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpaudit.adversarial.cases import Case, make_cases, split_published_rows
from nlpaudit.adversarial.qa import QaAttacks
from nlpaudit.adversarial.result import AttackResult
from nlpaudit.adversarial.scoring import score_attempts
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import (
    CLASSIFIER,
    QA,
    SENTENCE_ATTACKS,
    SWAP_ATTACKS,
    RobustnessSettings,
)
from nlpaudit.adversarial.swapping import SwapAttacks
from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.inputs import open_inputs
from nlpaudit.model.load.folder import ModelFolder, survey
from nlpaudit.model.load.source import locate
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.runner import Model
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task

_ROWS_TO_RECOGNISE_COPY = 20
"""A copy that is a Python function is recognised in the cache by its answers to this many rows."""


def attack_task(
    model: ModelSettings, data: DataSettings, session: Session
) -> tuple[Model, list[AttackResult]]:
    """Attack a classifier or a question-answering model. Return it with each attack's result."""
    settings = session.settings
    progress = session.progress
    inputs = open_inputs(model, data, progress)
    task = inputs.loaded.model.task
    _refuse_other_tasks(task)
    rows, published = split_published_rows(inputs, progress)
    attacks = _choose_attacks(task, settings, has_published_rows=bool(published))
    if published and "published" not in attacks:
        progress.notice("Left out the file's own adversarial rows: --attack published scores them.")

    victim = Oracle(inputs.loaded.model, session.cache, progress)
    attack_with_most_rows = max(attacks, key=settings.row_limit)
    rows_needed = session.first_rows(rows, attack_with_most_rows)
    cases = make_cases(rows_needed, published, data, victim, session)
    attacker: SwapAttacks | QaAttacks
    if task.can(Capability.WORD_SWAPS):
        attacker = SwapAttacks(copy_folder(session) or inputs.loaded.folder, task.labels, session)
    else:
        attacker = QaAttacks(cases, _open_qa_copy(model, cases, session) or victim, session)

    results = []
    for attack in attacks:
        attacked_cases = session.first_rows(cases, attack)
        attempts = attacker.attempts(attack, attacked_cases)
        results.append(score_attempts(attack, attacked_cases, attempts, victim))
    # This comes last, so that a run which is stopped leaves no file in the way of the next.
    if settings.export_candidates and isinstance(attacker, QaAttacks):
        attacker.export_candidates(Path(settings.export_candidates))
        progress.notice(f"Wrote the sentences to {os.fspath(settings.export_candidates)}.")
    return victim.model, results


def copy_folder(session: Session) -> ModelFolder | None:
    """Return the folder of the copy that `--via` names, if there is one."""
    via = session.settings.via
    if not via:
        return None
    return survey(locate(os.fspath(via), session.progress))


def _refuse_other_tasks(task: Task[Any]) -> None:
    if not (task.kind.fixed_classes or task.can(Capability.DISTRACTORS)):
        raise InputError(
            f"`audit robustness` has no attack on {task.head.description}. It takes single-label "
            "classifiers, and question-answering and sequence-to-sequence models."
        )
    # A task whose queries are not simply the file's rows, such as zero-shot, has no attack.
    if task.file_fields() is not task.fields:
        raise InputError(f"`audit robustness` has no attack for --task {task.name}. Use pair.")


def _choose_attacks(
    task: Task[Any], settings: RobustnessSettings, has_published_rows: bool
) -> Sequence[str]:
    """Return the attacks that were asked for, or else the usual ones for this task and data."""
    if task.can(Capability.DISTRACTORS):
        is_reviewing = settings.candidates or settings.export_candidates
        if has_published_rows and not is_reviewing:
            return settings.attacks_for(QA, default=["published"])
        return settings.attacks_for(QA, default=SENTENCE_ATTACKS)
    attacks = settings.attacks_for(CLASSIFIER, default=SWAP_ATTACKS)
    if not task.can(Capability.WORD_SWAPS):
        raise InputError(
            f"{attacks[0]} needs one right label, and this is a multi-label or regression model. "
            "Give a single-label classifier."
        )
    return attacks


def _open_qa_copy(model: ModelSettings, cases: Sequence[Case], session: Session) -> Oracle | None:
    """Open the question-answering model that `--via` names, if there is one."""
    if not session.settings.via:
        return None
    copy_settings = ModelSettings(
        session.settings.via, task="qa", device=model.device, threads=model.threads
    )
    copy = load_model(copy_settings, None, session.progress).model
    oracle = Oracle(copy, session.cache, session.progress)
    oracle.calibrate([case.query for case in cases[:_ROWS_TO_RECOGNISE_COPY]], "Trying the copy")
    return oracle
