"""Runs the planned thieves one by one, reusing whatever the workspace holds."""

import json
import random
from collections.abc import Mapping
from dataclasses import replace

from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.student import Student
from nlpaudit.report.scan import Run
from nlpaudit.storage import digest
from nlpaudit.types import answer_from_json
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.keeper import Keeper
from nlpaudit.workflows.scan.measure import measure
from nlpaudit.workflows.scan.plan import Trial
from nlpaudit.workflows.scan.thieves import Bench, FineTuner, Thief, Transcript, make_prober
from nlpaudit.workflows.scan.traffic import Traffic
from nlpaudit.workflows.scan.verdict import standing

TRAINING_VERSION = 1
"""Raise it when a change to a thief alters its copies, so that kept results are not reused."""


class Trials:
    def __init__(
        self,
        students: Mapping[str, Student],
        bench: Bench,
        traffic: Traffic,
        exam: Exam,
        keeper: Keeper | None,
    ) -> None:
        self._bench, self._traffic, self._exam, self._keeper = bench, traffic, exam, keeper
        plan = self._plan = traffic.plan
        held = [t.budget for t in plan.trials if t.method == "probe"]
        held += [plan.pool for trial in plan.trials if trial.attack.kind == "active"]
        self.probers = {n: make_prober(s, bench, max(held, default=0)) for n, s in students.items()}
        self._exam_key = digest([query.texts for query in exam.queries])
        self._best: tuple[Trial, Run] | None = None
        if keeper and not any(self._can_keep(trial) for trial in plan.trials):
            raise InputError(
                "This probe has no form as a Hugging Face model, so it cannot be kept. "
                "Add --method finetune to --keep-copy."
            )

    def run_all(self) -> dict[Trial, Run]:
        runs, previous = {}, None
        for trial in self._plan.trials:
            if previous and replace(previous, budget=trial.budget) != trial:
                self.probers[previous.student].forget(keep=self._exam.queries)
            runs[trial], previous = self._run(trial), trial
        if self._best:
            # Copies are never cached, so the best of an earlier scan may have to be made again.
            self._run(self._best[0], keep=True)
        return runs

    def untrained(self) -> list[Run]:
        """What each student scores before it has seen an answer."""
        first = {(trial.student, trial.method): trial for trial in reversed(self._plan.trials)}
        runs = [self._run(replace(trial, budget=0)) for trial in reversed(first.values())]
        return [replace(run, attack="none", collapsed=False) for run in runs]

    def _thief(self, trial: Trial) -> Thief:
        prober = self.probers[trial.student]
        return prober if trial.method == "probe" else FineTuner(prober.student, self._bench)

    def _can_keep(self, trial: Trial) -> bool:
        return trial.budget > 0 and not trial.attack.subset and self._thief(trial).can_save

    def _run(self, trial: Trial, keep: bool = False) -> Run:
        thief, bench, keeper = self._thief(trial), self._bench, self._keeper
        sent = self._sent(trial) if trial.budget else []
        lessons = self._usable(sent, trial.seed)
        taught = [[query.texts, answer.to_json()] for query, answer in lessons]
        made_from = [TRAINING_VERSION, bench.task.identity, thief.identity, trial.seed, taught]
        key = digest([made_from, self._exam_key])

        copy, kept = None, bench.memo.get([key]).get(key)
        if kept is None or (keep and keeper and not keeper.holds(key)):
            title = f"Training on {len(lessons):,} {trial.attack.name} queries"
            copy = thief.train(lessons, trial.seed, title)
        if kept is None:
            assert copy is not None
            kept = json.dumps([a.to_json() for a in copy.answer(self._exam.queries)]).encode()
        answers = [answer_from_json(fields) for fields in json.loads(kept)]
        run = measure(trial, sent, answers, self._exam, bench.task, self._plan.settings)

        if keeper and self._can_keep(trial):
            better = self._best is None or standing(run) > standing(self._best[1])
            if better:
                self._best = trial, run
            if (better or keep) and copy and copy.network:
                keeper.keep(key, run, thief.student, copy.network())
        if copy:
            bench.memo.put({key: kept})
        return run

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
