"""--victim-runs compares several training runs of the victim, as in section 5.1 of the paper.

It measures how far the runs agree on each kind of query, and whether the queries on which they
agree make better copies.
"""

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
from nlpaudit.scanning.evaluation import EvaluationSet
from nlpaudit.scanning.plan import Trial
from nlpaudit.scanning.result import Run, VictimRuns
from nlpaudit.settings import ModelSettings, PathLike
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.types import Query

_TITLE = "Asking the victim's runs"


def load_other_runs(
    names: Sequence[PathLike], subject: ModelSettings, victim: Loaded
) -> list[Loaded]:
    """Load the victim's other training runs. Refuse one with other labels, or a repeat."""
    task = victim.model.task
    others: list[Loaded] = []
    for name in names:
        settings = replace(subject, source=name, task=task.name, no_answer=task.head.no_answer)
        other = load_model(settings, None, Progress())
        if other.model.task.identity != task.identity:
            raise InputError(f"{name} has other labels than the victim. Give runs of one model.")
        earlier_fingerprints = [loaded.model.fingerprint for loaded in (victim, *others)]
        if other.model.fingerprint in earlier_fingerprints:
            raise InputError(f"{name} repeats a model already given. Name each other run once.")
        others.append(other)
    return others


class OtherRuns:
    """These are the victim's other training runs. Without --victim-runs there are none."""

    def __init__(self, simulation: Simulation, others: Sequence[Loaded]) -> None:
        self._simulation = simulation
        self._others: list[Oracle] = [
            replace(simulation.oracle, model=other.model) for other in others
        ]
        for oracle in self._others:
            oracle.calibrate(simulation.queries, _TITLE)

    def consensus(self, queries: Sequence[Query]) -> list[float]:
        """Return each query's mean agreement over all pairs of runs, with the victim among them."""
        comparison = self._simulation.task.comparison
        oracles = [self._simulation.oracle, *self._others]
        answers_by_run = [oracle.ask(queries, _TITLE) for oracle in oracles]
        pairs = [
            comparison.per_query(first, second) for first, second in combinations(answers_by_run, 2)
        ]
        return [float(mean) for mean in np.mean(pairs, axis=0)]

    def subset(self, trial: Trial) -> list[Query]:
        """Return the part of a pool on which the runs agree most, or least, or a random part."""
        stream = self._simulation.sources.stream(trial.source, trial.seed, trial.recipe)
        if trial.subset == "random":
            return list(islice(stream, trial.budget))
        pool = list(islice(stream, trial.pool))
        scores = dict(zip(pool, self.consensus(pool), strict=True))
        ranked = sorted(pool, key=lambda query: scores[query], reverse=trial.subset == "high")
        return ranked[: trial.budget]

    def summary(
        self, names: Sequence[PathLike], evaluation: EvaluationSet, runs: Mapping[Trial, Run]
    ) -> VictimRuns | None:
        """Report the runs' agreement on each kind of query, and the copies made from subsets."""
        if not self._others:
            return None
        main_name = "real" if evaluation.summary.real_traffic else "corpus"
        parts = {main_name: evaluation.main, **evaluation.held_out}
        agreement = {name: Rate.of(self.consensus(part.queries)) for name, part in parts.items()}
        subsets = [run for trial, run in runs.items() if trial.subset]
        return VictimRuns([os.fspath(name) for name in names], agreement, subsets)
