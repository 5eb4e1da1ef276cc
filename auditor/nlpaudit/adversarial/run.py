"""A robustness audit from end to end."""

import os
from dataclasses import replace
from pathlib import Path

from nlpaudit.adversarial import verdict, writers
from nlpaudit.adversarial.attacks import attack_task, copy_folder
from nlpaudit.adversarial.export import export
from nlpaudit.adversarial.result import AttackResult, RobustnessReport
from nlpaudit.adversarial.seq2seq import WritingAttacks
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import WRITER, RobustnessSettings
from nlpaudit.errors import InputError
from nlpaudit.model.inputs import remember
from nlpaudit.model.load.architecture import writes_text
from nlpaudit.model.load.folder import ModelFolder, read_config, survey
from nlpaudit.model.load.source import locate
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.function import is_function
from nlpaudit.model.run.torch_engine import torch_device
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import as_json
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
    if folder := writer_folder(subject, notices):
        task, fingerprint, revision = "seq2seq", folder.fingerprint, folder.revision
        results = _attack_writer(folder, subject, source, session)
    else:
        victim, results = attack_task(subject, source, session)
        task, fingerprint, revision = victim.task.name, victim.fingerprint, victim.revision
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
        revision=revision,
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


def writer_folder(model: ModelSettings, progress: Progress) -> ModelFolder | None:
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
    if copy := copy_folder(session):
        crafter = writers.open_author(copy, prefix, session)
    sentiment = None
    if settings.sentiment:
        mood = ModelSettings(settings.sentiment, task="sentence", device=model.device)
        sentiment = load_model(replace(mood, threads=model.threads), None, progress).model
    return WritingAttacks(texts, victim, crafter, session).results(sentiment)
