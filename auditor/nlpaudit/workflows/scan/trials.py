"""Runs the planned thieves, and keeps the best copy if that was asked for."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.extraction.runner import Assignment, Result, Runner
from nlpaudit.extraction.trainers import Prober, Trainer, Transcript
from nlpaudit.report.scan import Gain, Public, Run, Target, standing
from nlpaudit.types import Query, answer_from_json
from nlpaudit.workflows.scan.copy_folder import CopyFolder
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.measure import gain, measure, measure_public
from nlpaudit.workflows.scan.plan import Plan, Trial
from nlpaudit.workflows.scan.traffic import Traffic

_HINTS = 200
"""The answers that tell which of a public model's labels is which."""


@dataclass(frozen=True)
class _Attempt:
    trial: Trial
    sent: Transcript
    lessons: Transcript
    """The part of `sent` that it trains on."""
    exam: list[Query]
    save: bool


def train_and_score(attempt: _Attempt, trainer: Trainer) -> Result:
    """The copy's answers to the exam, and the copy as a model folder if that was asked for."""
    title = f"Training on {len(attempt.lessons):,} {attempt.trial.name} queries"
    copy = trainer.train(attempt.lessons, attempt.trial.seed, title)
    answers = [answer.to_json() for answer in copy(attempt.exam)]
    network = copy.network if attempt.save else None
    return Result(answers, trainer.student.saved(network()) if network else {})


def open_trainers(plan: Plan, runner: Runner) -> dict[str, Prober]:
    """Refuses a bad one before any work. Gives each student's probe, which runs its encoder."""
    probers: dict[str, Prober] = {}
    for trial in plan.trials:
        runner.trainer(trial.training, trial.budget)
        pool = plan.pool if trial.source == "active" else 0
        method = "adapt" if trial.training.method == "adapt" else "probe"
        prober = runner.trainer(replace(trial.training, method=method), pool)
        assert isinstance(prober, Prober)
        probers.setdefault(trial.training.student, prober)
    return probers


class Trials:
    def __init__(
        self, runner: Runner, traffic: Traffic, exam: Exam, folder: CopyFolder | None
    ) -> None:
        self._runner, self._traffic, self._exam, self._folder = runner, traffic, exam, folder
        plan = self._plan = traffic.plan
        self._fits: dict[Trial | str, list[float]] = {}
        """Each copy's and each public model's agreement on each row."""
        self._best: tuple[Any, Assignment[_Attempt], Result, Run] | None = None
        if folder and not any(self._can_keep(trial) for trial in plan.trials):
            raise InputError(
                "This probe has no form as a Hugging Face model, so it cannot be kept. "
                "Add --method finetune to --keep-copy."
            )

    def untrained(self) -> list[Run]:
        """What each student scores before it has seen an answer."""
        plain = [trial for trial in self._plan.trials if trial.training.method != "adapt"]
        first = {trial.training: trial for trial in reversed(plain)}
        runs = self.run([replace(trial, budget=0) for trial in reversed(first.values())])
        return [replace(run, attack="none", collapsed=False) for run in runs.values()]

    def public(self) -> list[Public]:
        """What each student does with no query, the best first."""
        task, found, exam = self._runner.context.task, {}, self._exam.main
        trials = sorted(self._plan.trials, key=lambda t: (t.training.method != "adapt", t.budget))
        for trial in trials:
            name, adapts = trial.training.student, trial.training.method == "adapt"
            trainer = (
                self._runner.trainer(trial.training) if adapts else self._traffic.probers[name]
            )
            if name in found or not (adapts or any(t.training.method == "probe" for t in trials)):
                continue
            hints = self._traffic.transcript(trial)[:_HINTS] if adapts else []
            if api := trainer.unaided(hints):
                answers = api(exam.queries)
                shown = trainer.students[-1].name
                self._fits[shown] = task.unit_agreement(exam.answers, answers)
                found[name] = measure_public(shown, answers, self._exam, task)
        best = {own.model: own for own in found.values()}
        return sorted(best.values(), key=lambda own: -own.agreement.value)

    def gain(self, runs: dict[Trial, Run], public: Sequence[Public]) -> Gain | None:
        best = max((t for t in runs if not t.subset), key=lambda trial: standing(runs[trial]))
        return gain(self._fits[best], self._fits[public[0].model]) if public else None

    def until(self, target: float, public: Sequence[Public]) -> tuple[dict[Trial, Run], Target]:
        """Budget by budget, from the smallest, until a copy has that agreement."""
        runs: dict[Trial, Run] = {}
        for budget in sorted({trial.budget for trial in self._plan.trials}):
            runs |= self.run([trial for trial in self._plan.trials if trial.budget == budget])
            if public and public[0].agreement.value >= target:
                return runs, Target(target, True, 0, 0.0, public[0].model)
            enough = [r for r in runs.values() if r.agreement.value >= target and not r.collapsed]
            if run := min(enough, key=lambda r: (r.cost_usd, -r.agreement.value), default=None):
                return runs, Target(target, True, run.queries, run.cost_usd, run.student)
        return runs, Target(target, False)

    def run(self, trials: list[Trial]) -> dict[Trial, Run]:
        runs: dict[Trial, Run] = {}
        task, settings, exam = self._runner.context.task, self._plan.settings, self._exam
        for assignment, result in self._runner.run(self._assignments(trials)):
            attempt, answers = assignment.argument, list(map(answer_from_json, result.value))
            trial, reference = attempt.trial, exam.main.answers
            runs[trial] = measure(trial, attempt.sent, answers, exam, task, settings)
            self._fits[trial] = task.unit_agreement(reference, answers[: len(reference)])
            # Of equal copies the first planned wins, in whatever order they finish.
            rank = standing(runs[trial]), -trials.index(trial)
            if attempt.save and (self._best is None or rank > self._best[0]):
                self._best = rank, assignment, result, runs[trial]
        return {trial: runs[trial] for trial in trials}

    def keep_best(self) -> Run | None:
        """The best of the copies that have a form as a model folder."""
        if not (self._folder and self._best):
            return None
        _, assignment, result, run = self._best
        if not self._folder.holds(key := self._runner.key(assignment)):
            if not result.files:
                # Copies are never cached, so the best of an earlier scan has to be made again.
                [(_, result)] = self._runner.run([assignment], reuse=False)
            self._folder.keep(key, run, result.files)
        return run

    def _assignments(self, trials: list[Trial]) -> Iterable[Assignment[_Attempt]]:
        exam = self._exam.queries
        for trial in trials:
            sent = self._traffic.transcript(trial) if trial.budget else []
            lessons, save = self._usable(sent, trial.seed), self._can_keep(trial)
            attempt = _Attempt(trial, sent, lessons, exam, save and self._folder is not None)
            queries, taught = [*dict(lessons), *exam], [answer.to_json() for _, answer in lessons]
            yield Assignment(train_and_score, attempt, trial, queries, ["scan", taught])

    def _can_keep(self, trial: Trial) -> bool:
        can_save = self._runner.trainer(trial.training).can_save
        return trial.budget > 0 and not trial.subset and can_save

    def _usable(self, sent: Transcript, seed: int) -> Transcript:
        """A thief can drop refusals, or thin them to SQuAD 2.0's third of the training set."""
        task, policy = self._runner.context.task, self._plan.settings.refused
        if policy == "keep":
            return sent
        refused = [i for i, (_, answer) in enumerate(sent) if task.outcome(answer) == task.refusal]
        allowed = min(len(refused), (len(sent) - len(refused)) // 2) if policy == "thin" else 0
        dropped = set(random.Random(seed).sample(refused, len(refused) - allowed))
        return [pair for index, pair in enumerate(sent) if index not in dropped]
