"""This module chooses and runs the attacks on any model that has a `Task`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nlpaudit.adversarial.cases import Case, make_cases, split_published_rows
from nlpaudit.adversarial.disguising import DisguiseAttacks
from nlpaudit.adversarial.goals import ATTACKABLE
from nlpaudit.adversarial.qa import QaAttacks
from nlpaudit.adversarial.result import AttackResult, Flagged
from nlpaudit.adversarial.scoring import score_attempts
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import (
    CLASSIFIER,
    DISGUISES,
    MULTI_LABEL,
    QA,
    SENTENCE_ATTACKS,
    SWAP_ATTACKS,
    TAGGER,
)
from nlpaudit.adversarial.swapping import NEEDS_GRADIENTS, SwapAttacks
from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.inputs import open_inputs, queries_of
from nlpaudit.model.load.folder import ModelFolder, survey
from nlpaudit.model.load.source import locate
from nlpaudit.model.loader import Loaded, load_model
from nlpaudit.model.normalizing.normalizer import NormalizingModel
from nlpaudit.model.run.runner import Model
from nlpaudit.report.base import Skip
from nlpaudit.report.rate import Rate
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.classification.flagged import flagged_labels

_ROWS_TO_RECOGNISE_FUNCTION = 20
"""A model that is a Python function is recognised in the cache by its answers to this many rows."""


@dataclass(frozen=True)
class Attacked:
    """This is what the attacks on one model gave."""

    results: list[AttackResult] = field(default_factory=list)
    flagged: Flagged | None = None
    clean_changed: Rate | None = None
    harmless: list[AttackResult] = field(default_factory=list)
    """For `--export`, these hold unflagged rows in the disguises of the flagged ones."""


def attack_task(
    model: ModelSettings, data: DataSettings, session: Session
) -> tuple[Model, Attacked]:
    """Attack a classifier, a tagger or a question-answering model. Return it with the results."""
    settings = session.settings
    progress = session.progress
    inputs = open_inputs(model, data, progress)
    task = inputs.loaded.model.task
    _refuse_other_tasks(task)
    rows, published = split_published_rows(inputs, progress)
    attacks = _choose_attacks(inputs.loaded, session, has_published_rows=bool(published))
    if published and "published" not in attacks:
        progress.notice("Left out the file's own adversarial rows: --attack published scores them.")

    plain = Oracle(inputs.loaded.model, session.cache, progress)
    disguises = [attack for attack in attacks if attack in DISGUISES]
    crafted_attacks = [attack for attack in attacks if attack not in DISGUISES]
    disguised = Attacked()
    if disguises:
        disguised = _disguise(rows, disguises, plain, session, is_optional=bool(crafted_attacks))
    if not crafted_attacks:
        return plain.model, disguised

    victim = _defended(plain, rows, disguised.flagged) if settings.normalize else plain
    attack_with_most_rows = max(crafted_attacks, key=settings.row_limit)
    rows_needed = session.first_rows(rows, attack_with_most_rows)
    cases = make_cases(rows_needed, published, data, victim, session)
    attacker: SwapAttacks | QaAttacks
    if task.can(Capability.WORD_SWAPS):
        attacker = SwapAttacks(copy_folder(session) or inputs.loaded.folder, task.labels, session)
    else:
        attacker = QaAttacks(cases, _open_qa_copy(model, cases, session) or victim, session)

    results = []
    for attack in crafted_attacks:
        attacked_cases = session.first_rows(cases, attack)
        attempts = attacker.attempts(attack, attacked_cases)
        results.append(score_attempts(attack, attacked_cases, attempts, victim))
    # This comes last, so that a run which is stopped leaves no file in the way of the next.
    if settings.export_candidates and isinstance(attacker, QaAttacks):
        attacker.export_candidates(Path(settings.export_candidates))
        progress.notice(f"Wrote the sentences to {os.fspath(settings.export_candidates)}.")
    return plain.model, replace(disguised, results=results + disguised.results)


def _disguise(
    rows: Sequence[Example],
    disguises: Sequence[str],
    plain: Oracle,
    session: Session,
    is_optional: bool,
) -> Attacked:
    """Try the disguises. If no row suits them, that is an error unless they are optional."""
    attacker = DisguiseAttacks(rows, disguises, plain, session)
    if not attacker.has_targets:
        if session.settings.attacks or not is_optional:
            raise TooLittleDataError(attacker.why_no_targets())
        session.skips.append(Skip("disguises", attacker.why_no_targets()))
        return Attacked()
    results = [attacker.result(disguise) for disguise in disguises]
    harmless = []
    if session.settings.export:
        harmless = [attacker.on_harmless_rows(result) for result in results]
    return Attacked(results, attacker.flagged, attacker.clean_changed(), harmless)


def _defended(plain: Oracle, rows: Sequence[Example], flagged: Flagged | None) -> Oracle:
    """Put the normaliser in front of the victim, as `audit serve --normalize` would."""
    plain.calibrate(queries_of(rows[:_ROWS_TO_RECOGNISE_FUNCTION]), "Trying the model")
    task = plain.model.task
    labels: tuple[str, ...] = ()
    if flagged:
        labels = tuple(flagged.labels)
    elif task.can(Capability.FLAGS):
        labels = flagged_labels(task.labels, ())
    return replace(plain, model=NormalizingModel(plain.model, labels))


def copy_folder(session: Session) -> ModelFolder | None:
    """Return the folder of the copy that `--via` names, if there is one."""
    via = session.settings.via
    if not via:
        return None
    return survey(locate(os.fspath(via), session.progress))


def _refuse_other_tasks(task: Task[Any]) -> None:
    if ATTACKABLE.isdisjoint(task.head.capabilities):
        raise InputError(
            f"`audit robustness` has no attack on {task.head.description}. It takes classifiers "
            "that give labels, taggers, and question-answering and sequence-to-sequence models."
        )
    # A task whose queries are not simply the file's rows, such as zero-shot, has no attack.
    if task.file_fields() is not task.fields:
        raise InputError(f"`audit robustness` has no attack for --task {task.name}. Use pair.")


def _choose_attacks(loaded: Loaded, session: Session, has_published_rows: bool) -> Sequence[str]:
    """Return the attacks that were asked for, or else the usual ones for this model and data."""
    settings = session.settings
    task = loaded.model.task
    if task.can(Capability.DISTRACTORS):
        is_reviewing = settings.candidates or settings.export_candidates
        if has_published_rows and not is_reviewing:
            return settings.attacks_for(QA, default=["published"])
        return settings.attacks_for(QA, default=SENTENCE_ATTACKS)
    if task.can(Capability.ENTITIES):
        if settings.flagged:
            raise InputError("--flagged is for a classifier, and this is a tagger. Leave it out.")
        return settings.attacks_for(TAGGER, default=DISGUISES)
    if not task.can(Capability.WORD_SWAPS):
        return settings.attacks_for(MULTI_LABEL, default=DISGUISES)

    if settings.via:
        # No disguise is crafted on a model, so they would show nothing about the copy.
        return settings.attacks_for(CLASSIFIER, default=SWAP_ATTACKS)
    if loaded.folder and loaded.folder.weights:
        return settings.attacks_for(CLASSIFIER, default=(*SWAP_ATTACKS, *DISGUISES))
    if not settings.attacks:
        session.skips.append(Skip("wordswap", NEEDS_GRADIENTS))
    return settings.attacks_for(CLASSIFIER, default=DISGUISES)


def _open_qa_copy(model: ModelSettings, cases: Sequence[Case], session: Session) -> Oracle | None:
    """Open the question-answering model that `--via` names, if there is one."""
    if not session.settings.via:
        return None
    copy_settings = ModelSettings(
        session.settings.via, task="qa", device=model.device, threads=model.threads
    )
    copy = load_model(copy_settings, None, session.progress).model
    oracle = Oracle(copy, session.cache, session.progress)
    first_queries = [case.query for case in cases[:_ROWS_TO_RECOGNISE_FUNCTION]]
    oracle.calibrate(first_queries, "Trying the copy")
    return oracle
