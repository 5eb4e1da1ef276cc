"""Plays a scan's thieves, and keeps the best copy if that was asked for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.scanning.copy_folder import CopyFolder
from nlpaudit.scanning.evaluation import Exam
from nlpaudit.scanning.measure import gain, measure, measure_public
from nlpaudit.scanning.plan import Plan, Trial
from nlpaudit.scanning.result import Gain, Public, Run, Target, standing
from nlpaudit.scanning.victim_runs import OtherRuns
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.simulation import Attempt, Played, Simulation
from nlpaudit.thieves.theft import collect
from nlpaudit.thieves.thief import Training

_HINTS = 200
"""A public model's labels are matched to the victim's on this many answers."""


def check_trainers(plan: Plan, runner: Runner) -> None:
    """Refuse a bad student or writer before any work is done."""
    for trial in plan.trials:
        runner.trainer(trial.training, trial.budget)
        runner.writer(trial)
        if trial.source == "active":
            runner.trainer(Training("probe", trial.training.student), trial.pool)


class Trials:
    def __init__(
        self,
        simulation: Simulation,
        plan: Plan,
        exam: Exam,
        other_runs: OtherRuns,
        folder: CopyFolder | None,
    ) -> None:
        self._simulation, self._plan, self._exam = simulation, plan, exam
        self._other_runs, self._folder = other_runs, folder
        self.runs: dict[Trial, Run] = {}
        self._fits: dict[Trial | str, list[float]] = {}
        """Each copy's and each public model's agreement on each row."""
        self._best: tuple[tuple[Any, ...], Played, Run] | None = None
        if folder and not any(self._can_keep(t) for t in plan.trials if not t.is_costly):
            raise InputError(
                "This probe has no form as a Hugging Face model, so it cannot be kept. "
                "Add --method finetune to --keep-copy."
            )

    def play(self, trials: Sequence[Trial]) -> None:
        self.runs |= self._measured(trials)

    def untrained(self) -> list[Run]:
        """Measure what each student scores before it has seen an answer."""
        plain = [trial for trial in self.runs if trial.training.method != "adapt"]
        first = {trial.training: trial for trial in reversed(plain)}
        runs = self._measured([replace(trial, budget=0) for trial in reversed(first.values())])
        return [replace(run, attack="none", collapsed=False) for run in runs.values()]

    def public(self) -> list[Public]:
        """Measure what each student does with no query, and give the best first."""
        simulation, exam = self._simulation, self._exam.main
        task = simulation.task
        trials = [trial for trial in self.runs if trial.training.method in ("adapt", "probe")]
        trials.sort(key=lambda trial: (trial.training.method != "adapt", trial.budget))
        found: dict[str, Public] = {}
        for trial in trials:
            trainer = simulation.runner.trainer(trial.training)
            name = trainer.students[-1].name
            if name in found:
                continue
            hints = []
            if trial.training.method == "adapt":
                source = trial.source if trial.source == "in-domain" else "wiki"
                asked = simulation.sources.queries(source, min(_HINTS, trial.budget), trial.seed)
                ask = partial(simulation.quick.ask, title="Labelling")
                hints = list(collect(trial, ask, task, asked))
            if api := trainer.unaided(hints):
                given = api(exam.queries)
                self._fits[name] = task.comparison.agreement(exam.answers, given)
                found[name] = measure_public(name, given, self._exam, task)
        return sorted(found.values(), key=lambda own: -own.agreement.value)

    def gain(self, public: Sequence[Public]) -> Gain | None:
        plain = [trial for trial in self.runs if not trial.subset]
        best = max(plain, key=lambda trial: standing(self.runs[trial]))
        return gain(self._fits[best], self._fits[public[0].model]) if public else None

    def cheapest_to_reach(self, target: float) -> Target:
        """Give the cheapest theft so far whose copy works and has that agreement."""
        for own in self.public():
            if own.agreement.value >= target and own.quality.works:
                return Target(target, True, 0, 0.0, own.model)
        enough = [r for r in self.runs.values() if r.agreement.value >= target and r.quality.works]
        if run := min(enough, key=lambda r: (r.cost_usd, -r.agreement.value), default=None):
            return Target(target, True, run.queries, run.cost_usd, run.student)
        return Target(target, False)

    def keep_best(self) -> Run | None:
        """Write the best of the copies that have a form as a model folder."""
        if not (self._folder and self._best):
            return None
        _, played, run = self._best
        if not self._folder.holds(played.key):
            if not played.files:
                # Copies are never cached, so the best of an earlier scan has to be made again.
                played = self._simulation.play_one(played.attempt, reuse=False)
            self._folder.keep(played.key, run, played.files)
        return run

    def _measured(self, trials: Sequence[Trial]) -> dict[Trial, Run]:
        simulation, exam = self._simulation, self._exam
        runs: dict[Trial, Run] = {}
        for played in simulation.play(map(self._attempt, trials)):
            trial = played.attempt.thief
            assert isinstance(trial, Trial)
            given = simulation.quick.ask(played.sent, "Labelling")
            run = measure(trial, played, given, exam, simulation.task, self._plan.settings)
            runs[trial] = run
            main = played.answers[: len(exam.main.answers)]
            self._fits[trial] = simulation.task.comparison.agreement(exam.main.answers, main)
            if trial.budget:
                simulation.progress.result(_in_a_line(run))
            # Of equal copies the first planned wins, in whatever order they finish.
            rank = standing(run), -len(self.runs) - trials.index(trial)
            if played.attempt.save and (self._best is None or rank > self._best[0]):
                self._best = rank, played, run
        return {trial: runs[trial] for trial in trials}

    def _attempt(self, trial: Trial) -> Attempt:
        return Attempt(
            trial,
            queries=self._other_runs.subset(trial) if trial.subset else None,
            wanted_answers=self._exam.queries,
            save=self._folder is not None and self._can_keep(trial),
        )

    def _can_keep(self, trial: Trial) -> bool:
        can_save = self._simulation.runner.trainer(trial.training).can_save
        return trial.budget > 0 and not trial.subset and can_save


def _in_a_line(run: Run) -> str:
    verdict = "works" if run.quality.works else "does not work"
    student = run.student.rpartition("/")[2] or run.student
    return f"{run.queries:>6,} queries: {run.quality}, {verdict}: {run.approach} ({student})"
