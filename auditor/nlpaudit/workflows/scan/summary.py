"""Puts a scan's results together as its report."""

import os

from nlpaudit.data.corpus import NamedCorpus
from nlpaudit.model.health import score
from nlpaudit.model.runner import Model
from nlpaudit.report.base import Skip, as_json
from nlpaudit.report.rate import Rate
from nlpaudit.report.scan import Run, ScanReport, Source, Victim, VictimRuns
from nlpaudit.workflows.scan import verdict
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.measure import spread
from nlpaudit.workflows.scan.plan import Plan, Trial
from nlpaudit.workflows.scan.traffic import Traffic


def summarise(
    name: str, traffic: Traffic, exam: Exam, corpus: NamedCorpus, results: dict[Trial, Run]
) -> ScanReport:
    plan = traffic.plan
    order = list(dict.fromkeys(trial.name for trial in plan.trials))
    ordered = sorted(results, key=lambda trial: (order.index(trial.name), trial.budget))
    runs = [results[trial] for trial in ordered if not trial.subset]
    described = _describe_victim(name, traffic.oracle.model, exam)
    return ScanReport(
        headline=verdict.headline(runs, described, exam.source),
        next_steps=verdict.next_steps(runs, described, exam.source, plan),
        inconclusive=all(run.collapsed for run in runs),
        settings=as_json(plan.settings),
        victim=described,
        corpus=Source(corpus.name, corpus.fingerprint, len(corpus.corpus.blocks)),
        evaluation=exam.source,
        runs=runs,
        spread=spread(runs),
        victim_runs=_victim_runs(plan, traffic, exam, {t: results[t] for t in ordered}),
        skips=_skips(exam, described),
    )


def _describe_victim(name: str, model: Model, exam: Exam) -> Victim:
    task, answers = model.task, exam.main.answers
    return Victim(
        name=name,
        fingerprint=model.fingerprint,
        task=task.name,
        metric=task.metric,
        labels=list(task.labels),
        runtime=model.runtime,
        majority_baseline=Rate.of(task.baseline(answers)),
        constant=exam.health.constant,
        **vars(score(task, answers, exam.health.truths)),
    )


def _victim_runs(
    plan: Plan, traffic: Traffic, exam: Exam, results: dict[Trial, Run]
) -> VictimRuns | None:
    if not traffic.other_runs:
        return None
    parts = {"real" if exam.source.real_traffic else "corpus": exam.main, **exam.held_out}
    agreement = {
        name: Rate.of(traffic.consensus(part.queries, "Asking the victim's runs"))
        for name, part in parts.items()
    }
    subsets = [run for trial, run in results.items() if trial.subset]
    return VictimRuns([os.fspath(name) for name in plan.settings.victim_runs], agreement, subsets)


def _skips(exam: Exam, victim: Victim) -> list[Skip]:
    if victim.accuracy:
        return []
    return [Skip(victim.metric, exam.health.withheld or "The evaluation rows have no labels.")]
