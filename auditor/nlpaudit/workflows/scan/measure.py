"""From the copies' answers to the figures in the report."""

import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from nlpaudit.data.corpus import NamedCorpus
from nlpaudit.extraction.trainers import Transcript
from nlpaudit.model.health import score
from nlpaudit.model.runner import Model
from nlpaudit.report.base import Skip, as_json
from nlpaudit.report.rate import Rate
from nlpaudit.report.scan import (
    Disputes,
    Gain,
    Public,
    Run,
    ScanReport,
    Source,
    Spread,
    Victim,
    VictimRuns,
)
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.plan import Trial
from nlpaudit.workflows.scan.settings import ScanSettings
from nlpaudit.workflows.scan.traffic import Traffic


def bill(sent: Transcript, settings: ScanSettings) -> float:
    """A query costs one unit for each `unit_chars` characters begun (appendix A.2)."""
    lengths = (sum(map(len, query.texts)) for query, _ in sent)
    size = settings.unit_chars
    units = sum(math.ceil(length / size) if size else 1 for length in lengths)
    return round(units * settings.price / 1000, 4)


def measure(
    trial: Trial,
    sent: Transcript,
    answers: Sequence[Answer],
    exam: Exam,
    task: Task[Any],
    settings: ScanSettings,
) -> Run:
    """`answers` are the copy's, to `exam.queries`."""
    reference, remaining = exam.main.answers, iter(answers)
    main = [next(remaining) for _ in reference]
    held_out = {
        name: Rate.of(task.unit_agreement(part.answers, [next(remaining) for _ in part.answers]))
        for name, part in exam.held_out.items()
    }
    ours, theirs = (score(task, given, exam.health.truths) for given in (main, reference))
    share = None
    if ours.accuracy and theirs.accuracy and theirs.accuracy.value:
        share = ours.accuracy.value / theirs.accuracy.value
    exact, kappa = task.exact_agreement(reference, main), task.kappa(reference, main)
    agreement = Rate.of(task.unit_agreement(reference, main))
    learnt_nothing = task.is_constant(main) or _is_chance(agreement, kappa)
    outcomes = [task.outcome(answer) for _, answer in sent]
    refusals = [float(outcome == task.refusal) for outcome in outcomes]
    macro_f1, by_class = _by_class(task, reference, main)
    return Run(
        attack=trial.name,
        budget=trial.budget,
        student=trial.training.student,
        method=trial.training.method,
        seed=trial.seed,
        queries=len(sent),
        cost_usd=bill(sent, settings),
        agreement=agreement,
        agreement_exact=Rate.of(exact) if exact else None,
        kappa=kappa,
        majority_baseline=statistics.fmean(task.by_unit(reference, task.baseline(reference))),
        share_of_victim_accuracy=share,
        collapsed=learnt_nothing and not exam.health.constant,
        answer_shares={name: n / len(sent) for name, n in Counter(outcomes).most_common(20)},
        refused=Rate.of(refusals) if task.refusal and sent else None,
        held_out_agreement=held_out,
        macro_f1=macro_f1,
        agreement_by_class=by_class,
        measures={name: Rate.of(own) for name, own in task.measures(reference, main).items()},
        disputes=_disputes(task, reference, main, exam.health.truths),
        gated=not trial.added or settings.gate == "all",
        **vars(ours),
    )


def measure_public(name: str, answers: Sequence[Answer], exam: Exam, task: Task[Any]) -> Public:
    reference = exam.main.answers
    return Public(
        model=name,
        agreement=Rate.of(task.unit_agreement(reference, answers)),
        macro_f1=_by_class(task, reference, answers)[0],
        **vars(score(task, answers, exam.health.truths)),
    )


def gain(copy: Sequence[float], public: Sequence[float]) -> Gain:
    """Both are scored on the same rows. Two made-up rows keep the interval from vanishing."""
    steps = [one - other for one, other in zip(copy, public, strict=True)]
    error = statistics.stdev([*steps, 1, -1]) / math.sqrt(len(steps))
    mean, reach = statistics.fmean(steps), statistics.NormalDist().inv_cdf(0.975) * error
    return Gain(mean, max(-1.0, mean - reach), min(1.0, mean + reach), len(steps))


def _by_class(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]
) -> tuple[float | None, dict[str, Rate]]:
    """Macro F1 and each class's agreement, over the classes that the victim gives."""
    hits: dict[str, list[bool]] = defaultdict(list)
    given: Counter[str] = Counter()
    for one, other in zip(reference, answers, strict=True):
        theirs = task.classes(other) or ()
        given.update(theirs)
        for label in task.classes(one) or ():
            hits[label].append(label in theirs)
    scores = [2 * sum(own) / (len(own) + given[label]) for label, own in hits.items()]
    by_class = {label: Rate.of(hits[label]) for label in task.labels if label in hits}
    return statistics.fmean(scores) if scores else None, by_class


def _disputes(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer], truths: Sequence[Any]
) -> Disputes | None:
    """Only where a row is right or wrong by itself."""
    if all(truth is None for truth in truths) or not task.rows_stand_alone:
        return None
    leads = [
        task.correctness(one, truth) - task.correctness(other, truth)
        for one, other, truth in zip(reference, answers, truths, strict=True)
        if truth is not None
        and (task.outcome(one) != task.outcome(other) or task.kind.agreement(one, other) < 1)
    ]
    return Disputes(len(leads), sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads))


def _is_chance(agreement: Rate, kappa: float | None) -> bool:
    """Whether the interval reaches the chance agreement that kappa is measured from."""
    if kappa is None or kappa == 1:
        return False
    return agreement.low <= (agreement.value - kappa) / (1 - kappa)


def spread(runs: Sequence[Run]) -> list[Spread]:
    groups: dict[tuple[str, int, str, str], list[float]] = defaultdict(list)
    for run in runs:
        groups[run.attack, run.budget, run.student, run.method].append(run.agreement.value)
    return [
        Spread(*key, len(v), statistics.fmean(v), statistics.stdev(v), min(v), max(v))
        for key, v in groups.items()
        if len(v) > 1
    ]


def summarise(
    name: str, traffic: Traffic, exam: Exam, corpus: NamedCorpus, results: dict[Trial, Run]
) -> ScanReport:
    """Without its words, which `verdict.in_words` adds."""
    plan = traffic.plan
    order = list(dict.fromkeys(trial.name for trial in plan.trials))
    ordered = sorted(
        results, key=lambda trial: (trial.added, order.index(trial.name), trial.budget)
    )
    runs = [results[trial] for trial in ordered if not trial.subset]
    described = _describe_victim(name, traffic.oracle.model, exam)
    revisions = {
        s.name: s.folder.revision for own in traffic.probers.values() for s in own.students
    }
    unlabelled = exam.health.withheld or "The evaluation rows have no labels."
    return ScanReport(
        headline="",
        next_steps=[],
        inconclusive=all(run.collapsed for run in runs),
        settings=as_json(plan.settings),
        victim=described,
        student_revisions={name: found for name, found in revisions.items() if found},
        corpus=Source(corpus.name, corpus.fingerprint, len(corpus.corpus.blocks)),
        evaluation=exam.source,
        runs=runs,
        spread=spread(runs),
        victim_runs=_victim_runs(traffic, exam, {t: results[t] for t in ordered}),
        skips=[] if described.accuracy else [Skip(described.metric, unlabelled)],
    )


def _describe_victim(name: str, model: Model, exam: Exam) -> Victim:
    task, answers = model.task, exam.main.answers
    return Victim(
        name=name,
        fingerprint=model.fingerprint,
        revision=model.revision,
        task=task.name,
        metric=task.metric,
        labels=list(task.labels),
        runtime=model.runtime,
        majority_baseline=Rate.of(task.by_unit(answers, task.baseline(answers))),
        agreement_is=task.agreement_is,
        constant=exam.health.constant,
        **vars(score(task, answers, exam.health.truths)),
    )


def _victim_runs(traffic: Traffic, exam: Exam, results: dict[Trial, Run]) -> VictimRuns | None:
    if not traffic.other_runs:
        return None
    parts = {"real" if exam.source.real_traffic else "corpus": exam.main, **exam.held_out}
    agreement = {
        name: Rate.of(traffic.consensus(part.queries, "Asking the victim's runs"))
        for name, part in parts.items()
    }
    subsets = [run for trial, run in results.items() if trial.subset]
    names = [os.fspath(name) for name in traffic.plan.settings.victim_runs]
    return VictimRuns(names, agreement, subsets)
