"""This module turns the copies' answers into the figures of a scan's report."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from nlpaudit.data.corpus import NamedCorpus
from nlpaudit.model.health import score
from nlpaudit.model.run.runner import Model
from nlpaudit.report.base import Skip, as_json
from nlpaudit.report.rate import Rate
from nlpaudit.report.scores import Scores
from nlpaudit.scanning.evaluation import EvaluationSet
from nlpaudit.scanning.plan import Plan, Trial
from nlpaudit.scanning.result import Disputes, Gain, Public, Run, ScanReport, Source, Spread, Victim
from nlpaudit.scanning.settings import ScanSettings
from nlpaudit.tasks.base import NO_ANSWER, Task
from nlpaudit.thieves.copies import text_needed
from nlpaudit.thieves.judging import agreement_by_class, judge, macro_f1
from nlpaudit.thieves.outcome import MACRO_F1, Quality
from nlpaudit.thieves.simulation import Played, Simulation
from nlpaudit.types import Answer, Query

_OUTCOMES_LISTED = 20


def bill(sent: Sequence[Query], settings: ScanSettings) -> float:
    """Return what the queries cost, in dollars.

    A query costs one unit for each `unit_chars` characters begun, as in the paper's appendix A.2.
    """
    units = len(sent)
    if settings.unit_chars:
        lengths = [sum(map(len, query.texts)) for query in sent]
        units = sum(math.ceil(length / settings.unit_chars) for length in lengths)
    return round(units * settings.price / 1000, 4)


def measure(
    trial: Trial,
    played: Played,
    answers_to_thief: Sequence[Answer],
    evaluation: EvaluationSet,
    task: Task[Any],
    settings: ScanSettings,
) -> Run:
    """Measure a copy. `answers_to_thief` are the victim's answers to the queries that it sent."""
    comparison = task.comparison
    truths = evaluation.health.truths
    sent = played.sent
    reference = evaluation.main.answers
    answers = list(played.answers[: len(reference)])
    held_out = _held_out_agreement(task, evaluation, played.answers[len(reference) :])
    copy_scores = score(task, answers, truths)
    victim_scores = score(task, reference, truths)
    exact = comparison.exact(reference, answers)
    kappa = comparison.kappa(reference, answers)
    agreement = Rate.of(comparison.agreement(reference, answers))
    measures = comparison.measures(reference, answers)
    learnt_nothing = _learnt_nothing(task, answers, played.quality, agreement, kappa)

    outcomes = [task.outcome(answer) for answer in answers_to_thief]
    commonest_outcomes = Counter(outcomes).most_common(_OUTCOMES_LISTED)
    refused = None
    if task.head.no_answer and sent:
        refused = Rate.of([float(outcome == NO_ANSWER) for outcome in outcomes])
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
        majority_baseline=statistics.fmean(comparison.baseline(reference)),
        share_of_victim_accuracy=_share_of_accuracy(copy_scores, victim_scores),
        collapsed=learnt_nothing and not (played.quality.works or evaluation.health.constant),
        answer_shares={outcome: count / len(sent) for outcome, count in commonest_outcomes},
        refused=refused,
        held_out_agreement=held_out,
        macro_f1=_macro_f1(task, reference, answers),
        agreement_by_class=agreement_by_class(task, reference, answers),
        measures={name: Rate.of(values) for name, values in measures.items()},
        disputes=_disputes(task, reference, answers, truths),
        labels_only=not trial.scores,
        needs=text_needed(trial.source),
        quality=played.quality,
        **vars(copy_scores),
    )


def measure_public(
    name: str, answers: Sequence[Answer], evaluation: EvaluationSet, task: Task[Any]
) -> Public:
    """Measure a public model by its answers to the evaluation rows."""
    reference = evaluation.main.answers
    return Public(
        model=name,
        agreement=Rate.of(task.comparison.agreement(reference, answers)),
        macro_f1=_macro_f1(task, reference, answers),
        quality=judge(task, reference, answers),
        **vars(score(task, answers, evaluation.health.truths)),
    )


def gain(copy: Sequence[float], public: Sequence[float]) -> Gain:
    """Return how far a copy beats a public model, given each one's agreement on the same rows.

    The interval is the normal one for paired differences. Its deviation counts two made-up rows,
    one won by each model, so that it does not shrink to nothing when the two never differ.
    """
    differences = [
        copy_agreement - public_agreement
        for copy_agreement, public_agreement in zip(copy, public, strict=True)
    ]
    mean = statistics.fmean(differences)
    standard_error = statistics.stdev([*differences, 1, -1]) / math.sqrt(len(differences))
    margin = statistics.NormalDist().inv_cdf(0.975) * standard_error
    return Gain(
        value=mean, low=max(-1.0, mean - margin), high=min(1.0, mean + margin), n=len(differences)
    )


def _held_out_agreement(
    task: Task[Any], evaluation: EvaluationSet, answers: Sequence[Answer]
) -> dict[str, Rate]:
    """Score a copy on each kind of held-out query. `answers` has one kind's after another's."""
    remaining = iter(answers)
    agreement = {}
    for kind, part in evaluation.held_out.items():
        answers_to_part = list(islice(remaining, len(part.answers)))
        agreement[kind] = Rate.of(task.comparison.agreement(part.answers, answers_to_part))
    return agreement


def _share_of_accuracy(copy: Scores, victim: Scores) -> float | None:
    if copy.accuracy and victim.accuracy and victim.accuracy.value:
        return copy.accuracy.value / victim.accuracy.value
    return None


def _learnt_nothing(
    task: Task[Any],
    answers: Sequence[Answer],
    quality: Quality,
    agreement: Rate,
    kappa: float | None,
) -> bool:
    """Say whether a copy is not clearly better than guessing."""
    if quality.measure == MACRO_F1:
        return quality.score.low <= quality.baseline
    return task.comparison.is_constant(answers) or _is_chance(agreement, kappa)


def _macro_f1(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]
) -> float | None:
    measured = macro_f1(task, reference, answers)
    return measured.value if measured else None


def _disputes(
    task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer], truths: Sequence[Any]
) -> Disputes | None:
    """Count who is right on the labelled rows where the copy and the victim differ.

    Return None if there are no labels, or if a row is not right or wrong by itself.
    """
    if all(truth is None for truth in truths) or not task.comparison.rows_stand_alone:
        return None
    rows = 0
    victim_right = 0
    copy_right = 0
    for victim_answer, copy_answer, truth in zip(reference, answers, truths, strict=True):
        if truth is None or not _differ(task, victim_answer, copy_answer):
            continue
        rows += 1
        victim_correctness = task.grading.correctness(victim_answer, truth)
        copy_correctness = task.grading.correctness(copy_answer, truth)
        if victim_correctness > copy_correctness:
            victim_right += 1
        elif copy_correctness > victim_correctness:
            copy_right += 1
    return Disputes(rows, victim_right, copy_right)


def _differ(task: Task[Any], first: Answer, second: Answer) -> bool:
    return task.outcome(first) != task.outcome(second) or task.kind.agreement(first, second) < 1


def _is_chance(agreement: Rate, kappa: float | None) -> bool:
    """Say whether the agreement's interval reaches down to what chance would give."""
    if kappa is None or kappa == 1:
        return False
    # This is kappa = (agreement - chance) / (1 - chance), solved for chance.
    chance = (agreement.value - kappa) / (1 - kappa)
    return agreement.low <= chance


def spread(runs: Sequence[Run]) -> list[Spread]:
    """Summarise the agreement of each setting that was played with several seeds."""
    agreements_by_setting: dict[tuple[str, int, str, str, bool], list[float]] = defaultdict(list)
    for run in runs:
        setting = run.attack, run.budget, run.student, run.method, run.labels_only
        agreements_by_setting[setting].append(run.agreement.value)
    return [
        Spread(
            attack=attack,
            budget=budget,
            student=student,
            method=method,
            seeds=len(values),
            mean=statistics.fmean(values),
            deviation=statistics.stdev(values),
            least=min(values),
            most=max(values),
            labels_only=labels_only,
        )
        for (attack, budget, student, method, labels_only), values in agreements_by_setting.items()
        if len(values) > 1
    ]


def summarise(
    name: str,
    simulation: Simulation,
    plan: Plan,
    evaluation: EvaluationSet,
    corpus: NamedCorpus,
    results: Mapping[Trial, Run],
) -> ScanReport:
    """Gather the runs into a report, to which `verdict.in_words` later adds the headline."""
    places = {trial: place for place, trial in enumerate(plan.trials)}
    in_planned_order = sorted(results, key=lambda trial: places.get(trial, len(places)))
    # No real thief could choose a subset's queries, so those runs are reported apart.
    runs = [results[trial] for trial in in_planned_order if not trial.subset]
    victim = _describe_victim(name, simulation.oracle.model, evaluation)

    student_revisions = {}
    for trial in results:
        for student in simulation.runner.trainer(trial.training).students:
            if student.folder.revision:
                student_revisions[student.name] = student.folder.revision
    skips = []
    if not victim.accuracy:
        reason = evaluation.health.withheld or "The evaluation rows have no labels."
        skips.append(Skip(victim.metric, reason))
    return ScanReport(
        headline="",
        next_steps=[],
        inconclusive=all(run.collapsed for run in runs),
        settings=as_json(plan.settings),
        victim=victim,
        student_revisions=student_revisions,
        corpus=Source(corpus.name, corpus.fingerprint, len(corpus.corpus.blocks)),
        evaluation=evaluation.summary,
        runs=runs,
        spread=spread(runs),
        victim_runs=None,
        skips=skips,
    )


def _describe_victim(name: str, model: Model, evaluation: EvaluationSet) -> Victim:
    task = model.task
    answers = evaluation.main.answers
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
        constant=evaluation.health.constant,
        **vars(score(task, answers, evaluation.health.truths)),
    )
