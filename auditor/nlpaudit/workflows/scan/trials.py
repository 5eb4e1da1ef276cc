"""Runs the planned thieves, reusing whatever the workspace holds."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.extraction.dispatch import run_jobs
from nlpaudit.extraction.jobs import Compute, Job
from nlpaudit.extraction.trainers import Bench, Thief, Transcript, make_prober, make_thief
from nlpaudit.model.student import Student
from nlpaudit.report.scan import Run
from nlpaudit.storage.files import digest
from nlpaudit.types import answer_from_json
from nlpaudit.workflows.scan.assignment import Assignment, Outcome, carry_out, sit
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.keeper import Keeper
from nlpaudit.workflows.scan.measure import measure
from nlpaudit.workflows.scan.plan import Trial
from nlpaudit.workflows.scan.traffic import Traffic
from nlpaudit.workflows.scan.verdict import standing

TRAINING_VERSION = 2
"""Raise it when a change to a thief alters its copies, so that kept results are not reused."""


@dataclass(frozen=True)
class _Entry:
    trial: Trial
    key: str
    """Of all that decides the copy's answers."""
    sent: Transcript
    assignment: Assignment


class Trials:
    def __init__(
        self,
        students: Mapping[str, Student],
        bench: Bench,
        traffic: Traffic,
        exam: Exam,
        keeper: Keeper | None,
        compute: Compute,
    ) -> None:
        self._bench, self._traffic, self._exam, self._keeper = bench, traffic, exam, keeper
        plan = self._plan = traffic.plan
        held = [t.budget for t in plan.trials if t.method == "probe"]
        held += [plan.pool for trial in plan.trials if trial.attack.kind == "active"]
        self.probers = {n: make_prober(s, bench, max(held, default=0)) for n, s in students.items()}
        self._exam_key = digest([query.texts for query in exam.queries])
        self._compute = compute
        self._runs: dict[Trial, Run] = {}
        self._best: tuple[_Entry, tuple[Any, int]] | None = None
        self._best_files: dict[str, bytes] = {}
        if keeper and not any(self._can_keep(trial) for trial in plan.trials):
            raise InputError(
                "This probe has no form as a Hugging Face model, so it cannot be kept. "
                "Add --method finetune to --keep-copy."
            )

    def run_all(self) -> dict[Trial, Run]:
        runs = self._run(self._plan.trials)
        if self._keeper and self._best and not self._keeper.holds(self._best[0].key):
            best = self._best[0]
            if not self._best_files:
                # Copies are never cached, so the best of an earlier scan has to be made again.
                self._train([best])
            self._keeper.keep(best.key, runs[best.trial], self._best_files)
        return runs

    def untrained(self) -> list[Run]:
        """What each student scores before it has seen an answer."""
        first = {(trial.student, trial.method): trial for trial in reversed(self._plan.trials)}
        runs = self._run([replace(trial, budget=0) for trial in reversed(first.values())])
        return [replace(run, attack="none", collapsed=False) for run in runs.values()]

    def _run(self, trials: Sequence[Trial]) -> dict[Trial, Run]:
        """Probes on this machine go first and in turn, since they share the encoder's work."""
        later, previous = [], None
        for trial in trials:
            if previous and replace(previous, budget=trial.budget) != trial:
                self.probers[previous.student].forget(keep=self._exam.queries)
            entry, previous = self._entry(trial), trial
            if kept := self._bench.memo.get([entry.key]):
                self._record(entry, Outcome(kept[entry.key], {}))
            elif self._stays_here(trial):
                self._train([entry])
            else:
                later.append(entry)
        self._train(later)
        return {trial: self._runs[trial] for trial in trials}

    def _train(self, entries: Sequence[_Entry]) -> None:
        jobs = {}
        for entry in entries:
            thief, assignment = self._thief(entry.trial), entry.assignment
            if self._stays_here(entry.trial):
                self._record(entry, sit(assignment, thief), fresh=True)
            else:
                config = thief.student.config
                size = len(assignment.lessons) * config.num_hidden_layers * config.hidden_size**2
                jobs[entry.key] = Job(assignment, thief.student, size)
        for key, outcome in run_jobs(carry_out, jobs, self._compute, self._bench.progress):
            for entry in (entry for entry in entries if entry.key == key):
                self._record(entry, outcome, fresh=True)

    def _record(self, entry: _Entry, outcome: Outcome, fresh: bool = False) -> None:
        trial, bench, keeper = entry.trial, self._bench, self._keeper
        answers = [answer_from_json(fields) for fields in json.loads(outcome.answers)]
        run = measure(trial, entry.sent, answers, self._exam, bench.task, self._plan.settings)
        self._runs[trial] = run
        if keeper and self._can_keep(trial):
            # Of equal copies the first planned wins, in whatever order they finish.
            rank = standing(run), -self._plan.trials.index(trial)
            if self._best is None or rank >= self._best[1] or self._best[0] is entry:
                self._best, self._best_files = (entry, rank), outcome.files
        if fresh:
            bench.memo.put({entry.key: outcome.answers})

    def _entry(self, trial: Trial) -> _Entry:
        sent, task = self._sent(trial) if trial.budget else [], self._bench.task
        lessons = self._usable(sent, trial.seed)
        taught = [[query.texts, answer.to_json()] for query, answer in lessons]
        thief = self._thief(trial).identity
        key = digest([[TRAINING_VERSION, task.identity, thief, trial.seed, taught], self._exam_key])
        assignment = Assignment(
            method=trial.method,
            task=task,
            settings=self._plan.settings,
            lessons=lessons,
            seed=trial.seed,
            title=f"Training on {len(lessons):,} {trial.attack.name} queries",
            exam=self._exam.queries,
            save=self._keeper is not None and self._can_keep(trial),
        )
        return _Entry(trial, key, sent, assignment)

    def _stays_here(self, trial: Trial) -> bool:
        return trial.method == "probe" and not self._compute.ray

    def _thief(self, trial: Trial) -> Thief:
        prober = self.probers[trial.student]
        is_probe = trial.method == "probe"
        return prober if is_probe else make_thief(trial.method, prober.student, self._bench)

    def _can_keep(self, trial: Trial) -> bool:
        return trial.budget > 0 and not trial.attack.subset and self._thief(trial).can_save

    def _sent(self, trial: Trial) -> Transcript:
        scout = self.probers[trial.student] if trial.attack.kind == "active" else None
        sent = self._traffic.transcript(trial.attack, trial.seed, trial.budget, scout)
        if not sent:
            raise TooLittleDataError(
                f"Every {trial.attack.name} query is also an evaluation row. "
                "Give --corpus and --data different text."
            )
        return sent

    def _usable(self, sent: Transcript, seed: int) -> Transcript:
        """A thief can drop refusals, or thin them to SQuAD 2.0's third of the training set."""
        task, policy = self._bench.task, self._plan.settings.refused
        if policy == "keep":
            return sent
        refused = [i for i, (_, answer) in enumerate(sent) if task.outcome(answer) == task.refusal]
        allowed = min(len(refused), (len(sent) - len(refused)) // 2) if policy == "thin" else 0
        dropped = set(random.Random(seed).sample(refused, len(refused) - allowed))
        return [pair for index, pair in enumerate(sent) if index not in dropped]
