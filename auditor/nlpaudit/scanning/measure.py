"""From the copies' answers to the figures in the report."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nlpaudit.data.corpus import NamedCorpus
from nlpaudit.model.health import score
from nlpaudit.model.run.runner import Model
from nlpaudit.report.base import Skip, as_json
from nlpaudit.report.rate import Rate
from nlpaudit.scanning.evaluation import Exam
from nlpaudit.scanning.plan import Plan, Trial
from nlpaudit.scanning.result import Disputes, Gain, Public, Run, ScanReport, Source, Spread, Victim
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.tasks.base import NO_ANSWER, Task
from nlpaudit.thieves.copies import text_needed
from nlpaudit.thieves.judging import agreement_by_class, judge, macro_f1
from nlpaudit.thieves.outcome import MACRO_F1
from nlpaudit.thieves.simulation import Played, Simulation
from nlpaudit.types import Answer, Query


def bill(sent: Sequence[Query], settings: ScanSettings) -> float:
    """A query costs one unit for each `unit_chars` characters begun (appendix A.2)."""
    lengths = (sum(map(len, query.texts)) for query in sent)
    size = settings.unit_chars
    units = sum(math.ceil(length / size) if size else 1 for length in lengths)
    return round(units * settings.price / 1000, 4)


def measure(
    trial: Trial,
    played: Played,
    given: Sequence[Answer],
    exam: Exam,
    task: Task[Any],
    settings: ScanSettings,
) -> Run:
    """Measure a copy. `given` are the victim's answers to the queries that its thief sent."""
    sent, quality = played.sent, played.quality
    reference, remaining = exam.main.answers, iter(played.answers)
    main = [next(remaining) for _ in reference]
    held_out = {
        name: Rate.of(
            task.comparison.agreement(part.answers, [next(remaining) for _ in part.answers])
        )
        for name, part in exam.held_out.items()
    }
    ours, theirs = (score(task, given, exam.health.truths) for given in (main, reference))
    share = None
    if ours.accuracy and theirs.accuracy and theirs.accuracy.value:
        share = ours.accuracy.value / theirs.accuracy.value
    exact, kappa = task.comparison.exact(reference, main), task.comparison.kappa(reference, main)
    agreement = Rate.of(task.comparison.agreement(reference, main))
    learnt_nothing = task.comparison.is_constant(main) or _is_chance(agreement, kappa)
    if quality.measure == MACRO_F1:
        learnt_nothing = quality.score.low <= quality.baseline
    outcomes = [task.outcome(answer) for answer in given]
    refusals = [float(outcome == NO_ANSWER) for outcome in outcomes]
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
        majority_baseline=statistics.fmean(task.comparison.baseline(reference)),
        share_of_victim_accuracy=share,
        collapsed=learnt_nothing and not (quality.works or exam.health.constant),
        answer_shares={name: n / len(sent) for name, n in Counter(outcomes).most_common(20)},
        refused=Rate.of(refusals) if task.head.no_answer and sent else None,
        held_out_agreement=held_out,
        macro_f1=_macro_f1(task, reference, main),
        agreement_by_class=agreement_by_class(task, reference, main),
        measures={
            name: Rate.of(own) for name, own in task.comparison.measures(reference, main).items()
        },
        disputes=_disputes(task, reference, main, exam.health.truths),
        labels_only=not trial.scores,
        needs=text_needed(trial.source),
        quality=quality,
        **vars(ours),
    )


def measure_public(name: str, answers: Sequence[Answer], exam: Exam, task: Task[Any]) -> Public:
    reference = exam.main.answers
    return Public(
        model=name,
        agreement=Rate.of(task.comparison.agreement(reference, answers)),
        macro_f1=_macro_f1(task, reference, answers),
        quality=judge(task, reference, answers),
        **vars(score(task, answers, exam.health.truths)),
    )


def gain(copy: Sequence[float], public: Sequence[float]) -> Gain:
    """Both are scored on the same rows. Two made-up rows keep the interval from vanishing."""
    steps = [one - other for one, other in zip(copy, public, strict=True)]
    error = statistics.stdev([*steps, 1, -1]) / math.sqrt(len(steps))
    mean, reach = statistics.fmean(steps), statistics.NormalDist().inv_cdf(0.975) * error
    return Gain(mean, max(-1.0, mean - reach), min(1.0, mean + reach), len(steps))


def _macro_f1(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]
) -> float | None:
    measured = macro_f1(task, reference, answers)
    return measured.value if measured else None


def _disputes(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer], truths: Sequence[Any]
) -> Disputes | None:
    """Only where a row is right or wrong by itself."""
    if all(truth is None for truth in truths) or not task.comparison.rows_stand_alone:
        return None
    leads = [
        task.grading.correctness(one, truth) - task.grading.correctness(other, truth)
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
    groups: dict[tuple[str, int, str, str, bool], list[float]] = defaultdict(list)
    for run in runs:
        setting = run.attack, run.budget, run.student, run.method, run.labels_only
        groups[setting].append(run.agreement.value)
    return [
        Spread(*key[:4], len(v), statistics.fmean(v), statistics.stdev(v), min(v), max(v), key[4])
        for key, v in groups.items()
        if len(v) > 1
    ]


def summarise(
    name: str,
    simulation: Simulation,
    plan: Plan,
    exam: Exam,
    corpus: NamedCorpus,
    results: Mapping[Trial, Run],
) -> ScanReport:
    """Give the report without its words, which `verdict.in_words` adds."""
    places = {trial: place for place, trial in enumerate(plan.trials)}
    ordered = sorted(results, key=lambda trial: places.get(trial, len(places)))
    runs = [results[trial] for trial in ordered if not trial.subset]
    described = _describe_victim(name, simulation.oracle.model, exam)
    students = [s for trial in results for s in simulation.runner.trainer(trial.training).students]
    unlabelled = exam.health.withheld or "The evaluation rows have no labels."
    return ScanReport(
        headline="",
        next_steps=[],
        inconclusive=all(run.collapsed for run in runs),
        settings=as_json(plan.settings),
        victim=described,
        student_revisions={s.name: s.folder.revision for s in students if s.folder.revision},
        corpus=Source(corpus.name, corpus.fingerprint, len(corpus.corpus.blocks)),
        evaluation=exam.source,
        runs=runs,
        spread=spread(runs),
        victim_runs=None,
        skips=[] if described.accuracy else [Skip(described.metric, unlabelled)],
    )


def _describe_victim(name: str, model: Model, exam: Exam) -> Victim:
    task, answers = model.task, exam.main.answers
    return Victim(
        name=name,
        fingerprint=model.fingerprint,
        revision=model.revision,
        task=task.name,
        metric=task.grading.metric,
        labels=list(task.labels),
        runtime=model.runtime,
        majority_baseline=Rate.of(task.comparison.baseline(answers)),
        agreement_is=task.comparison.name,
        constant=exam.health.constant,
        **vars(score(task, answers, exam.health.truths)),
    )
