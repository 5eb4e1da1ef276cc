"""This module runs `audit robustness` from end to end, and saves its report."""

import os
from dataclasses import replace
from pathlib import Path

from nlpaudit.adversarial import verdict
from nlpaudit.adversarial.attacks import Attacked, attack_task, copy_folder
from nlpaudit.adversarial.export import export
from nlpaudit.adversarial.result import AttackResult, RobustnessReport
from nlpaudit.adversarial.seq2seq import Seq2SickAttacks
from nlpaudit.adversarial.seq2seq_loading import find_prefix, load_seq2seq, read_texts
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import SEQ2SEQ, RobustnessSettings
from nlpaudit.errors import InputError
from nlpaudit.model.inputs import remember
from nlpaudit.model.load.architecture import writes_text
from nlpaudit.model.load.folder import ModelFolder, read_config, survey
from nlpaudit.model.load.source import locate
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.function import is_function
from nlpaudit.model.run.runner import Model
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
from nlpaudit.tasks.answer_kind import Capability


def robustness(
    model: ModelLike,
    data: DataLike,
    settings: RobustnessSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> RobustnessReport:
    """Attack a model with adversarial examples made from your own rows."""
    model_settings = as_model(model)
    data_settings = as_data(data)
    settings = settings or RobustnessSettings()
    notices = Notices(progress)
    opened_workspace = Workspace.at(workspace)
    for path in (settings.export, settings.export_candidates):
        if path:
            check_writable(Path(path).expanduser())
    device = torch_device(model_settings.device, model_settings.threads)
    session = Session(settings, device, Cache.of(opened_workspace), notices)

    victim: ModelFolder | Model
    if folder := seq2seq_folder(model_settings, notices):
        victim = folder
        task_name = "seq2seq"
        is_multi_label = False
        attacked = Attacked(_attack_seq2seq(folder, model_settings, data_settings, session))
    else:
        victim, attacked = attack_task(model_settings, data_settings, session)
        task_name = victim.task.name
        is_multi_label = not victim.task.can(Capability.WORD_SWAPS)
        remember(opened_workspace, model_settings, victim.task, data_settings)
    results = attacked.results
    if settings.export:
        count = export(Path(settings.export), results + attacked.harmless, is_multi_label)
        notices.notice(f"Wrote {count:,} adversarial examples to {os.fspath(settings.export)}.")

    report = RobustnessReport(
        headline="",
        next_steps=[],
        findings=verdict.findings(results, settings.fail_above),
        settings=as_json(settings),
        model=model_settings.name,
        fingerprint=victim.fingerprint,
        revision=victim.revision,
        task=task_name,
        data=Path(data_settings.path).name,
        via=os.fspath(settings.via) if settings.via else None,
        attacks=results,
        normalize=settings.normalize,
        flagged=attacked.flagged,
        clean_changed=attacked.clean_changed,
        skips=session.skips,
        notices=notices.messages,
        cautions=notices.cautions,
    )
    next_steps = verdict.next_steps(report, reviewed=bool(settings.candidates))
    report = replace(report, headline=verdict.headline(report), next_steps=next_steps)
    opened_workspace.save_report("robustness", report.to_json())
    return report


def seq2seq_folder(model: ModelSettings, progress: Progress) -> ModelFolder | None:
    """Return the folder of a sequence-to-sequence model, or None for any other model."""
    if is_function(model):
        return None
    path = locate(model.name, progress)
    if not writes_text(read_config(path / "config.json")):
        return None
    if model.task or model.graph or model.precision != "fp32":
        raise InputError(
            f"--task, --graph and --precision do not apply to {model.name}, which is {SEQ2SEQ}. "
            "Leave them out."
        )
    tokenizer_path = None
    if model.tokenizer:
        tokenizer_path = locate(model.tokenizer, progress, weights=False)
    return survey(path, tokenizer_path)


def _attack_seq2seq(
    folder: ModelFolder, model: ModelSettings, data: DataSettings, session: Session
) -> list[AttackResult]:
    settings = session.settings
    # Seq2Sick is the only choice here. This call refuses other attacks and their flags.
    settings.attacks_for(SEQ2SEQ, default=["seq2sick"])
    place_by_text = read_texts(data, session)
    prefix = find_prefix(folder, settings.prefix, list(place_by_text))
    victim = load_seq2seq(folder, prefix, session)
    surrogate = victim
    if copy := copy_folder(session):
        surrogate = load_seq2seq(copy, prefix, session)
    sentiment_model = None
    if settings.sentiment:
        sentiment_settings = ModelSettings(
            settings.sentiment, task="sentence", device=model.device, threads=model.threads
        )
        sentiment_model = load_model(sentiment_settings, None, session.progress).model
    return Seq2SickAttacks(place_by_text, victim, surrogate, session).results(sentiment_model)
