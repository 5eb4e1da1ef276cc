"""This module plays a scan's thieves, and saves the best copy if --keep-copy asks for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from nlpaudit.errors import InputError
from nlpaudit.scanning.copy_folder import CopyFolder
from nlpaudit.scanning.evaluation import EvaluationSet
from nlpaudit.scanning.measure import gain, measure, measure_public
from nlpaudit.scanning.plan import Plan, Trial
from nlpaudit.scanning.result import Gain, Public, Run, Target, run_rank
from nlpaudit.scanning.victim_runs import OtherRuns
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.simulation import Attempt, Played, Simulation
from nlpaudit.thieves.theft import collect
from nlpaudit.thieves.thief import Training
from nlpaudit.thieves.trainers.base import Transcript

_HINTS = 200
"""A public model's labels are matched to the victim's on this many answers.

The value is a judgement. More would match rare labels better, and take longer.
"""


def check_trainers(plan: Plan, runner: Runner) -> None:
    """Refuse a bad student or writer before any work is done."""
    for trial in plan.trials:
        runner.trainer(trial.training, trial.budget)
        runner.writer(trial)
        if trial.source == "active":
            runner.trainer(Training("probe", trial.training.student), trial.pool)


class _SavableCopy(NamedTuple):
    """This is a copy that --keep-copy could save. Of two, the one with the higher rank wins."""

    rank: tuple[Any, ...]
    played: Played
    run: Run


class Trials:
    """This plays trials, and holds their results so far."""

    def __init__(
        self,
        simulation: Simulation,
        plan: Plan,
        evaluation: EvaluationSet,
        other_runs: OtherRuns,
        folder: CopyFolder | None,
    ) -> None:
        self._simulation = simulation
        self._plan = plan
        self._evaluation = evaluation
        self._other_runs = other_runs
        self._folder = folder
        self.runs: dict[Trial, Run] = {}
        self._agreement_by_row: dict[Trial | str, list[float]] = {}
        """This holds each trial's agreement on each row, and each public model's under its name."""
        self._best_savable: _SavableCopy | None = None
        cheap_trials = [trial for trial in plan.trials if not trial.is_costly]
        if folder and not any(self._can_keep(trial) for trial in cheap_trials):
            raise InputError(
                "--keep-copy cannot save this probe as a Hugging Face model. Add --method finetune."
            )

    def play(self, trials: Sequence[Trial]) -> None:
        """Play the trials, and add their results to `runs`."""
        self.runs |= self._play_and_measure(trials)

    def untrained(self) -> list[Run]:
        """Measure what each student scores before it has seen an answer."""
        from_encoders = [trial for trial in self.runs if trial.training.method != "adapt"]
        first_of_each_training = {trial.training: trial for trial in reversed(from_encoders)}
        trials = [replace(trial, budget=0) for trial in reversed(first_of_each_training.values())]
        runs = self._play_and_measure(trials)
        return [replace(run, attack="none", collapsed=False) for run in runs.values()]

    def public(self) -> list[Public]:
        """Measure what each student does with no training, and return the best first."""
        task = self._simulation.task
        rows = self._evaluation.main
        trials = [trial for trial in self.runs if trial.training.method in ("adapt", "probe")]
        # A student is measured once, and with its own head if a trial adapts that.
        trials.sort(key=lambda trial: (trial.training.method != "adapt", trial.budget))
        public_by_name: dict[str, Public] = {}
        for trial in trials:
            trainer = self._simulation.runner.trainer(trial.training)
            name = trainer.students[-1].name
            if name in public_by_name:
                continue
            public_model = trainer.unaided(self._label_hints(trial))
            if public_model:
                answers = public_model(rows.queries)
                self._agreement_by_row[name] = task.comparison.agreement(rows.answers, answers)
                public_by_name[name] = measure_public(name, answers, self._evaluation, task)
        return sorted(public_by_name.values(), key=lambda public: -public.agreement.value)

    def gain(self, public: Sequence[Public]) -> Gain | None:
        """Return how far the best copy beats the first of the public models, if there is one."""
        if not public:
            return None
        real_thieves = [trial for trial in self.runs if not trial.subset]
        best = max(real_thieves, key=lambda trial: run_rank(self.runs[trial]))
        return gain(self._agreement_by_row[best], self._agreement_by_row[public[0].model])

    def cheapest_to_reach(self, target: float) -> Target:
        """Return the cheapest theft so far whose copy works and has that agreement."""
        for public in self.public():
            if public.agreement.value >= target and public.quality.works:
                return Target(target, reached=True, queries=0, cost_usd=0.0, student=public.model)
        good_enough = [
            run for run in self.runs.values() if run.agreement.value >= target and run.quality.works
        ]
        if not good_enough:
            return Target(target, reached=False)
        cheapest = min(good_enough, key=lambda run: (run.cost_usd, -run.agreement.value))
        return Target(
            target,
            reached=True,
            queries=cheapest.queries,
            cost_usd=cheapest.cost_usd,
            student=cheapest.student,
        )

    def keep_best(self) -> Run | None:
        """Write the best copy that can be saved to --keep-copy's folder, and return its run."""
        if not (self._folder and self._best_savable):
            return None
        _, played, run = self._best_savable
        if not self._folder.holds(played.key):
            if not played.files:
                # Only a copy's answers are cached, so one from an earlier scan is trained again.
                played = self._simulation.play_one(played.attempt, reuse=False)
            self._folder.keep(played.key, run, played.files)
        return run

    def _label_hints(self, trial: Trial) -> Transcript:
        """Collect the answers that tell which of an adapted model's labels is which."""
        if trial.training.method != "adapt":
            return []
        simulation = self._simulation
        source = IN_DOMAIN if trial.source == IN_DOMAIN else "wiki"
        queries = simulation.sources.queries(source, min(_HINTS, trial.budget), trial.seed)
        ask = partial(simulation.quick.ask, title="Labelling")
        return list(collect(trial, ask, simulation.task, queries))

    def _play_and_measure(self, trials: Sequence[Trial]) -> dict[Trial, Run]:
        """Return the results in the order of `trials`, in whatever order they finish."""
        simulation = self._simulation
        task = simulation.task
        reference = self._evaluation.main.answers
        runs: dict[Trial, Run] = {}
        for played in simulation.play(map(self._attempt, trials)):
            trial = played.attempt.thief
            assert isinstance(trial, Trial)
            answers_to_thief = simulation.quick.ask(played.sent, "Labelling")
            run = measure(
                trial, played, answers_to_thief, self._evaluation, task, self._plan.settings
            )
            runs[trial] = run
            copy_answers = played.answers[: len(reference)]
            self._agreement_by_row[trial] = task.comparison.agreement(reference, copy_answers)
            if trial.budget:
                simulation.progress.result(_progress_line(run))
            if played.attempt.save:
                self._keep_if_best(played, run, place=len(self.runs) + trials.index(trial))
        return {trial: runs[trial] for trial in trials}

    def _keep_if_best(self, played: Played, run: Run, place: int) -> None:
        """Remember a copy if it is the best so far. Of equal copies, the earliest place wins."""
        rank = (run_rank(run), -place)
        if self._best_savable is None or rank > self._best_savable.rank:
            self._best_savable = _SavableCopy(rank, played, run)

    def _attempt(self, trial: Trial) -> Attempt:
        queries = self._other_runs.subset(trial) if trial.subset else None
        return Attempt(
            trial,
            queries=queries,
            wanted_answers=self._evaluation.queries,
            save=self._folder is not None and self._can_keep(trial),
        )

    def _can_keep(self, trial: Trial) -> bool:
        can_save = self._simulation.runner.trainer(trial.training).can_save
        return trial.budget > 0 and not trial.subset and can_save


def _progress_line(run: Run) -> str:
    verdict = "works" if run.quality.works else "does not work"
    student = run.student.rpartition("/")[2] or run.student
    return f"{run.queries:>6,} queries: {run.quality}, {verdict}: {run.approach} ({student})"
