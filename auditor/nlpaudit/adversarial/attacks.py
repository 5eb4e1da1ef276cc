"""Runs the attacks that fit a classifier or a span model."""

import os
from collections.abc import Sequence
from pathlib import Path

from nlpaudit.adversarial.cases import Case, make_cases, originals
from nlpaudit.adversarial.qa import ReadingAttacks
from nlpaudit.adversarial.result import AttackResult
from nlpaudit.adversarial.scoring import judge
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import CLASSIFIER, READER, SENTENCE_ATTACKS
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


def attack_task(
    model: ModelSettings, data: DataSettings, session: Session
) -> tuple[Model, list[AttackResult]]:
    """For a classifier or a span model."""
    settings, progress = session.settings, session.progress
    inputs = open_inputs(model, data, progress)
    task = inputs.loaded.model.task
    if not (task.kind.fixed_classes or task.can(Capability.DISTRACTORS)):
        raise InputError(
            f"`audit robustness` has no attack on {task.head.description}. It takes single-label "
            "classifiers, and question-answering and sequence-to-sequence models."
        )
    if task.file_fields() is not task.fields:
        raise InputError(f"`audit robustness` has no attack for --task {task.name}. Use pair.")
    rows, versions = originals(inputs, progress)
    if not task.can(Capability.DISTRACTORS):
        attacks = settings.chosen(CLASSIFIER, ["wordswap", "randomswap"])
    else:
        usual = versions and not (settings.candidates or settings.export_candidates)
        attacks = settings.chosen(READER, ["published"] if usual else SENTENCE_ATTACKS)
    if not (task.can(Capability.WORD_SWAPS) or task.can(Capability.DISTRACTORS)):
        raise InputError(
            f"{attacks[0]} needs one right label, and this is a multi-label or regression model. "
            "Give a single-label classifier."
        )
    if versions and "published" not in attacks:
        progress.notice("Left out the file's own adversarial rows: --attack published scores them.")
    victim = Oracle(inputs.loaded.model, session.cache, progress)
    most = session.first(rows, max(attacks, key=settings.rows))
    cases = make_cases(most, versions, data, victim, session)
    maker: SwapAttacks | ReadingAttacks
    if task.can(Capability.WORD_SWAPS):
        maker = SwapAttacks(copy_folder(session) or inputs.loaded.folder, task.labels, session)
    else:
        maker = ReadingAttacks(cases, _copy_reader(model, cases, session) or victim, session)
    results = []
    for attack in attacks:
        own = session.first(cases, attack)
        results.append(judge(attack, own, maker.attempts(attack, own), victim))
    # Last, so that a run which is stopped leaves no file in the way of the next.
    if settings.export_candidates and isinstance(maker, ReadingAttacks):
        maker.export_candidates(Path(settings.export_candidates))
        progress.notice(f"Wrote the sentences to {os.fspath(settings.export_candidates)}.")
    return victim.model, results


def copy_folder(session: Session) -> ModelFolder | None:
    via = session.settings.via
    return survey(locate(os.fspath(via), session.progress)) if via else None


def _copy_reader(model: ModelSettings, cases: Sequence[Case], session: Session) -> Oracle | None:
    if not session.settings.via:
        return None
    copy = ModelSettings(
        session.settings.via, task="qa", device=model.device, threads=model.threads
    )
    oracle = Oracle(load_model(copy, None, session.progress).model, session.cache, session.progress)
    oracle.calibrate([case.query for case in cases[:20]], "Trying the copy")
    return oracle
