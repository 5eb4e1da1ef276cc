"""Compares several training runs of the victim, as in section 5.1 of the paper."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.loader import Loaded, load_model
from nlpaudit.progress import Progress
from nlpaudit.report.rate import Rate
from nlpaudit.scanning.evaluation import Exam
from nlpaudit.scanning.plan import Trial
from nlpaudit.scanning.result import Run, VictimRuns
from nlpaudit.settings import ModelSettings, PathLike
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.types import Query

_TITLE = "Asking the victim's runs"


def load_other_runs(
    names: Sequence[PathLike], subject: ModelSettings, victim: Loaded
) -> list[Loaded]:
    task = victim.model.task
    others: list[Loaded] = []
    for name in names:
        same = replace(subject, source=name, task=task.name, no_answer=task.head.no_answer)
        other = load_model(same, None, Progress())
        if other.model.task.identity != task.identity:
            raise InputError(f"{name} has other labels than the victim. Give runs of one model.")
        if other.model.fingerprint in [known.model.fingerprint for known in (victim, *others)]:
            raise InputError(f"{name} repeats a model already given. Name each other run once.")
        others.append(other)
    return others


class OtherRuns:
    def __init__(self, simulation: Simulation, others: Sequence[Loaded]) -> None:
        self._simulation = simulation
        self._others: list[Oracle] = [replace(simulation.oracle, model=o.model) for o in others]
        for oracle in self._others:
            oracle.calibrate(simulation.queries, _TITLE)

    def consensus(self, queries: Sequence[Query]) -> list[float]:
        """For each query, give the mean agreement between every two runs."""
        oracles = self._simulation.oracle, *self._others
        answers = [oracle.ask(queries, _TITLE) for oracle in oracles]
        pairs = [
            self._simulation.task.comparison.per_query(*pair) for pair in combinations(answers, 2)
        ]
        return [float(mean) for mean in np.mean(pairs, axis=0)]

    def subset(self, trial: Trial) -> list[Query]:
        """Give the part of a pool on which the runs agree most, or least, or a random part."""
        stream = self._simulation.sources.stream(trial.source, trial.seed, trial.recipe)
        if trial.subset == "random":
            return list(islice(stream, trial.budget))
        pool = list(islice(stream, trial.pool))
        scores = dict(zip(pool, self.consensus(pool), strict=True))
        return sorted(pool, key=scores.__getitem__, reverse=trial.subset == "high")[: trial.budget]

    def summary(
        self, names: Sequence[PathLike], exam: Exam, runs: Mapping[Trial, Run]
    ) -> VictimRuns | None:
        if not self._others:
            return None
        parts = {"real" if exam.source.real_traffic else "corpus": exam.main, **exam.held_out}
        agreement = {name: Rate.of(self.consensus(part.queries)) for name, part in parts.items()}
        subsets = [run for trial, run in runs.items() if trial.subset]
        return VictimRuns([os.fspath(name) for name in names], agreement, subsets)
