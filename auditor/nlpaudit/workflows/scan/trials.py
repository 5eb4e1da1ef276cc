"""Runs the planned thieves, and keeps the best copy if that was asked for."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.extraction.runner import Assignment, Result, Runner
from nlpaudit.extraction.trainers import Prober, Trainer, Transcript
from nlpaudit.report.scan import Run
from nlpaudit.types import Query, answer_from_json
from nlpaudit.workflows.scan.copy_folder import CopyFolder
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.measure import measure
from nlpaudit.workflows.scan.plan import Plan, Trial
from nlpaudit.workflows.scan.traffic import Traffic
from nlpaudit.workflows.scan.verdict import standing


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
    probers = {}
    for trial in plan.trials:
        runner.trainer(trial.training, trial.budget)
        pool = plan.pool if trial.source == "active" else 0
        prober = runner.trainer(replace(trial.training, method="probe"), pool)
        assert isinstance(prober, Prober)
        probers[trial.training.student] = prober
    return probers


class Trials:
    def __init__(
        self, runner: Runner, traffic: Traffic, exam: Exam, folder: CopyFolder | None
    ) -> None:
        self._runner, self._traffic, self._exam, self._folder = runner, traffic, exam, folder
        plan = self._plan = traffic.plan
        if folder and not any(self._can_keep(trial) for trial in plan.trials):
            raise InputError(
                "This probe has no form as a Hugging Face model, so it cannot be kept. "
                "Add --method finetune to --keep-copy."
            )

    def untrained(self) -> list[Run]:
        """What each student scores before it has seen an answer."""
        first = {trial.training: trial for trial in reversed(self._plan.trials)}
        runs = self.run([replace(trial, budget=0) for trial in reversed(first.values())])
        return [replace(run, attack="none", collapsed=False) for run in runs.values()]

    def run(self, trials: list[Trial]) -> dict[Trial, Run]:
        runs: dict[Trial, Run] = {}
        best: tuple[Any, Assignment[_Attempt], Result] | None = None
        task, settings = self._runner.context.task, self._plan.settings
        for assignment, result in self._runner.run(self._assignments(trials)):
            attempt, answers = assignment.argument, list(map(answer_from_json, result.value))
            trial = attempt.trial
            runs[trial] = measure(trial, attempt.sent, answers, self._exam, task, settings)
            # Of equal copies the first planned wins, in whatever order they finish.
            rank = standing(runs[trial]), -trials.index(trial)
            if attempt.save and (best is None or rank > best[0]):
                best = rank, assignment, result
        if self._folder and best and not self._folder.holds(key := self._runner.key(best[1])):
            _, assignment, result = best
            if not result.files:
                # Copies are never cached, so the best of an earlier scan has to be made again.
                [(_, result)] = self._runner.run([assignment], reuse=False)
            self._folder.keep(key, runs[assignment.argument.trial], result.files)
        return {trial: runs[trial] for trial in trials}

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
