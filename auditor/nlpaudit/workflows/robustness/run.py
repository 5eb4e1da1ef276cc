"""A robustness audit from end to end."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.model.architecture import writes_text
from nlpaudit.model.folder import ModelFolder, read_config, survey
from nlpaudit.model.function import is_function
from nlpaudit.model.inputs import open_inputs, remember
from nlpaudit.model.loader import load_model
from nlpaudit.model.runner import Model
from nlpaudit.model.source import locate
from nlpaudit.model.torch_engine import torch_device
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import as_json
from nlpaudit.report.robustness import AttackResult, RobustnessReport
from nlpaudit.settings import (
    DataLike,
    DataSettings,
    ModelLike,
    ModelSettings,
    PathLike,
    as_data,
    as_model,
)
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import check_writable
from nlpaudit.storage.workspace import Workspace
from nlpaudit.workflows.robustness import verdict, writers
from nlpaudit.workflows.robustness.cases import Case, make_cases, originals
from nlpaudit.workflows.robustness.export import export
from nlpaudit.workflows.robustness.qa import ReadingAttacks
from nlpaudit.workflows.robustness.results import judge
from nlpaudit.workflows.robustness.seq2seq import WritingAttacks
from nlpaudit.workflows.robustness.session import Session
from nlpaudit.workflows.robustness.settings import (
    CLASSIFIER,
    READER,
    SENTENCE_ATTACKS,
    WRITER,
    RobustnessSettings,
)
from nlpaudit.workflows.robustness.swapping import SwapAttacks


def robustness(
    model: ModelLike,
    data: DataLike,
    settings: RobustnessSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> RobustnessReport:
    """Attack a model with adversarial examples made from your own rows."""
    subject, source, asked = as_model(model), as_data(data), settings or RobustnessSettings()
    notices, space = Notices(progress), Workspace.at(workspace)
    for path in filter(None, (asked.export, asked.export_candidates)):
        check_writable(Path(path).expanduser())
    device = torch_device(subject.device, subject.threads)
    session = Session(asked, device, Cache.of(space), notices)
    if folder := _writer_folder(subject, notices):
        task, fingerprint = "seq2seq", folder.fingerprint
        results = _attack_writer(folder, subject, source, session)
    else:
        victim, results = attack_task(subject, source, session)
        task, fingerprint = victim.task.name, victim.fingerprint
        remember(space, subject, victim.task, source)
    if asked.export:
        count = export(Path(asked.export), results)
        notices.notice(f"Wrote {count:,} adversarial examples to {os.fspath(asked.export)}.")
    via = os.fspath(asked.via) if asked.via else None
    report = RobustnessReport(
        headline=verdict.headline(results, via),
        next_steps=verdict.next_steps(results, reviewed=bool(asked.candidates)),
        findings=verdict.findings(results, asked.fail_above),
        settings=as_json(asked),
        model=subject.name,
        fingerprint=fingerprint,
        task=task,
        data=Path(source.path).name,
        via=via,
        attacks=results,
        skips=session.skips,
        notices=notices.messages,
        cautions=notices.cautions,
    )
    space.save_report("robustness", report.to_json())
    return report


def _writer_folder(model: ModelSettings, progress: Progress) -> ModelFolder | None:
    if is_function(model):
        return None
    path = locate(model.name, progress)
    if not writes_text(read_config(path / "config.json")):
        return None
    if model.task or model.graph or model.precision != "fp32":
        raise InputError(
            f"--task, --graph and --precision do not apply to {model.name}, which is {WRITER}. "
            "Leave them out."
        )
    return survey(path, locate(model.tokenizer, progress, False) if model.tokenizer else None)


def _attack_writer(
    folder: ModelFolder, model: ModelSettings, data: DataSettings, session: Session
) -> list[AttackResult]:
    settings, progress = session.settings, session.progress
    settings.chosen(WRITER, ["seq2sick"])
    texts = writers.read_texts(data, session)
    prefix = writers.find_prefix(folder, settings.prefix, list(texts))
    victim = crafter = writers.open_author(folder, prefix, session)
    if copy := _copy_folder(session):
        crafter = writers.open_author(copy, prefix, session)
    sentiment = None
    if settings.sentiment:
        mood = ModelSettings(settings.sentiment, task="sentence", device=model.device)
        sentiment = load_model(replace(mood, threads=model.threads), None, progress).model
    return WritingAttacks(texts, victim, crafter, session).results(sentiment)


def attack_task(
    model: ModelSettings, data: DataSettings, session: Session
) -> tuple[Model, list[AttackResult]]:
    """For a classifier or a span model."""
    settings, progress = session.settings, session.progress
    inputs = open_inputs(model, data, progress)
    task, (rows, versions) = inputs.loaded.model.task, originals(inputs, progress)
    if task.labels:
        attacks = settings.chosen(CLASSIFIER, ["wordswap", "randomswap"])
    else:
        usual = versions and not (settings.candidates or settings.export_candidates)
        attacks = settings.chosen(READER, ["published"] if usual else SENTENCE_ATTACKS)
    if not task.has_one_answer:
        raise InputError(
            f"{attacks[0]} needs one right label, and this is a multi-label or regression model. "
            "Give a single-label classifier."
        )
    if versions and "published" not in attacks:
        progress.notice("Left out the file's own adversarial rows: --attack published scores them.")
    victim = Oracle(inputs.loaded.model, session.memo, progress)
    most = session.first(rows, max(attacks, key=settings.rows))
    cases = make_cases(most, versions, data, victim, session)
    maker: SwapAttacks | ReadingAttacks
    if task.labels:
        maker = SwapAttacks(_copy_folder(session) or inputs.loaded.folder, task.labels, session)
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


def _copy_folder(session: Session) -> ModelFolder | None:
    via = session.settings.via
    return survey(locate(os.fspath(via), session.progress)) if via else None


def _copy_reader(model: ModelSettings, cases: Sequence[Case], session: Session) -> Oracle | None:
    if not session.settings.via:
        return None
    copy = ModelSettings(
        session.settings.via, task="qa", device=model.device, threads=model.threads
    )
    oracle = Oracle(load_model(copy, None, session.progress).model, session.memo, session.progress)
    oracle.calibrate([case.query for case in cases[:20]], "Trying the copy")
    return oracle
