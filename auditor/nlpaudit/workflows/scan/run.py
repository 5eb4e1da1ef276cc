"""A scan from end to end."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import InputError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.dispatch import choose_compute
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.tricks import collect
from nlpaudit.model.inputs import language, open_inputs, queries_of, read_queries, remember
from nlpaudit.model.loader import Loaded, load_model
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.scan import ScanReport, standing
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
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.types import Query
from nlpaudit.workflows.scan import verdict
from nlpaudit.workflows.scan.copy_folder import CopyFolder
from nlpaudit.workflows.scan.estimate import estimate_seconds, in_words
from nlpaudit.workflows.scan.exam import set_exam
from nlpaudit.workflows.scan.measure import summarise
from nlpaudit.workflows.scan.plan import Plan, make_plan, with_stronger_thieves
from nlpaudit.workflows.scan.settings import ScanSettings
from nlpaudit.workflows.scan.traffic import Traffic
from nlpaudit.workflows.scan.transfer import check_transfer, measure_transfer
from nlpaudit.workflows.scan.trials import Trials, open_trainers

_HELD_OUT_FOR_VICTIM_RUNS = 500


def scan(
    model: ModelLike,
    data: DataLike | None = None,
    settings: ScanSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> ScanReport:
    """Simulate thieves against a model, and measure how well their copies agree with it."""
    subject, source = as_model(model), as_data(data) if data else None
    asked, notices, space = settings or ScanSettings(), Notices(progress), Workspace.at(workspace)
    if asked.victim_runs and not asked.held_out:
        asked = replace(asked, held_out=_HELD_OUT_FOR_VICTIM_RUNS)
    kept = CopyFolder(Path(asked.keep_copy)) if asked.keep_copy else None
    compute = choose_compute(subject, asked.jobs, asked.ray)
    subject = replace(subject, device=compute.local_device)
    inputs = open_inputs(subject, source, notices)
    victim, task = inputs.loaded.model, inputs.loaded.model.task
    tongue = language(victim, queries_of(inputs.examples), notices)
    plan = make_plan(asked, task, notices, tongue)
    if asked.transfer:
        check_transfer(task, source)
    # Fails now, and not after the labelling, if the model's answers have no such form.
    collect(plan.trials[0], victim, task, task.samples[:1])
    corpus = load_corpus(asked.corpus, notices, tongue)
    others = _other_runs(plan, subject, inputs.loaded)

    oracle = Oracle(victim, Cache.of(space), notices)
    runner = Runner(oracle, compute, [loaded.folder for loaded in (inputs.loaded, *others)])
    plan = with_stronger_thieves(plan, asked, tongue, runner)
    probers = open_trainers(plan, runner)
    public, reserve = corpus.corpus.split()
    real = (source, inputs.examples) if source else None
    exam = set_exam(oracle, real, reserve, plan.settings, notices)
    baseline = None
    if asked.baseline:
        path = Path(asked.baseline).expanduser()
        baseline = verdict.read_baseline(path, plan, exam.source, corpus.fingerprint, notices)
    oracles = [Oracle(other.model, oracle.cache, notices) for other in others]
    for other in oracles:
        other.calibrate(exam.main.queries, "Asking the victim's runs")
    banned = Overlap(exam.queries)
    sources = Sources(task, public, banned, _own_text(plan, task, source, banned, notices))
    traffic = Traffic(oracle, oracles, sources, plan, probers, runner.writer)
    trials = Trials(runner, traffic, exam, kept)
    remember(space, subject, task, source)
    if progress and not (compute.ray or asked.target):
        # Timing varies from run to run, so it stays out of the report's notices.
        duration = in_words(estimate_seconds(traffic, exam))
        thieves = f"{len(plan.trials)} thieves" if len(plan.trials) > 1 else "1 thief"
        progress.notice(
            f"Simulating {thieves} on {runner.context.device.type}: {duration}, less whatever "
            "the workspace already holds. If you stop it, the same command resumes."
        )

    target = None
    if asked.target:
        unaided = trials.public()
        results, target = trials.until(asked.target, unaided)
    else:
        results, unaided = trials.run(plan.trials), trials.public()
    gated = [run for trial, run in results.items() if run.gated and not trial.subset]
    findings = verdict.findings(gated, asked.fail_above, baseline)
    saved = trials.keep_best()
    transfer = None
    if asked.transfer and source and kept:
        transfer = measure_transfer(subject, source, kept.folder, runner.context)
    report = replace(
        summarise(subject.name, traffic, exam, corpus, results),
        findings=findings,
        untrained=trials.untrained() if task.kind.per_token else [],
        kept_copy=str(kept.folder) if kept else None,
        transfer=transfer,
        public=unaided,
        gain=trials.gain(results, unaided),
        target=target,
        language=tongue,
        from_preset=[
            name for name, value in vars(asked).items() if value != vars(plan.settings)[name]
        ],
    )
    if saved and standing(saved) < standing(report.best):
        notices.notice(
            f"The best copy has no form as a model folder, so one on {saved.student} was kept."
        )
    report = verdict.in_words(report, task, notices)
    space.save_report("scan", report.to_json())
    return report


def _other_runs(plan: Plan, subject: ModelSettings, victim: Loaded) -> list[Loaded]:
    task = victim.model.task
    others: list[Loaded] = []
    for name in plan.settings.victim_runs:
        same = replace(subject, source=name, task=task.name, no_answer=task.refusal is not None)
        other = load_model(same, None, Progress())
        if other.model.task.identity != task.identity:
            raise InputError(f"{name} has other labels than the victim. Give runs of one model.")
        if other.model.fingerprint in [known.model.fingerprint for known in (victim, *others)]:
            raise InputError(f"{name} repeats a model already given. Name each other run once.")
        others.append(other)
    return others


def _own_text(
    plan: Plan, task: Task[Any], data: DataSettings | None, banned: Overlap, progress: Progress
) -> list[Query]:
    """The in-domain thief's queries, without any that the copies are scored on."""
    given = plan.settings.thief_data
    if given is None:
        return []
    try:
        held = read_queries(as_data(given), task, progress)
    except InputError:
        if isinstance(given, DataSettings) or data is None:
            raise
        held = read_queries(replace(data, path=given, label_column=None), task, progress)
    apart = [query for query in held if query not in banned]
    if not apart:
        raise InputError(
            "Every row of --thief-data is also an evaluation row, which no thief may train on. "
            "Give it other text than --data."
        )
    if len(apart) < len(held):
        progress.notice(f"Kept {len(held) - len(apart):,} evaluation row(s) from the thief's text.")
    return list(distinct(apart))
