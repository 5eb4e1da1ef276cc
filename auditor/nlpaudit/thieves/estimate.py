"""This module estimates how long thefts will take, by timing the models on a few real rows."""

import timeit
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, takewhile

from nlpaudit.thieves.simulation import Simulation
from nlpaudit.thieves.tables import TRAINING_METHODS
from nlpaudit.thieves.thief import Thief, Training
from nlpaudit.thieves.trainers.base import Prober
from nlpaudit.types import Query

_WRITING_PASSES = 20
"""The default writer takes as long to write a query as the plain encoder takes to read so many."""
_TIMED_CHARACTERS = 2000
"""The timing runs on about this much text. More would be steadier, and delay the start."""
_MOST_CHARACTERS_READ = 2500
"""A model stops reading at about this many characters."""


class Pace:
    """This measures the seconds that one query takes in the victim, and in each student."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        queries = simulation.queries
        running_sizes = accumulate(map(_size, queries))
        fitting = list(takewhile(lambda size: size < _TIMED_CHARACTERS, running_sizes))
        self._timed = queries[: max(2, len(fitting))]
        mean_size = sum(map(_size, queries)) / len(queries)
        self._queries_timed = sum(map(_size, self._timed)) / mean_size
        """The timed queries hold as much text as this many average ones."""
        self._students: dict[str, float] = {}
        self.model = self._seconds(simulation.quick.model)
        """The victim takes this many seconds for one query."""

    def student(self, training: Training) -> float:
        """Return the seconds that the student's encoder takes for one query."""
        if training.student not in self._students:
            method = "adapt" if training.method == "adapt" else "probe"
            prober = self._simulation.runner.trainer(Training(method, training.student))
            assert isinstance(prober, Prober)
            self._students[training.student] = self._seconds(prober.rehearse)
        return self._students[training.student]

    def of(self, thieves: Iterable[Thief], also_answered: int = 0) -> float:
        """Estimate the seconds for thieves who share what they can, in an empty workspace.

        Each copy answers the evaluation rows, and `also_answered` more queries.
        """
        scored = len(self._simulation.queries) + also_answered
        shared: dict[object, float] = {}
        seconds = 0.0

        def share(work: object, cost: float) -> None:
            """Count work that several thieves share only once, at its largest."""
            shared[work] = max(cost, shared.get(work, 0.0))

        for thief in thieves:
            training = thief.training
            text = thief.source, thief.recipe, thief.seed
            one_pass = self.student(training)
            share(text, thief.budget * self.model)
            if thief.source == "written":
                share("writing", thief.budget * _WRITING_PASSES / 2 * one_pass)
            step_passes = TRAINING_METHODS[training.method].passes
            if step_passes is None:
                share((text, training.student), max(thief.budget, thief.pool) * one_pass)
                share(training.student, scored * one_pass)
            else:
                passes = step_passes * training.epochs
                seconds += (passes * thief.budget + scored) * one_pass
        return seconds + sum(shared.values())

    def _seconds(self, run: Callable[[Sequence[Query]], object]) -> float:
        # The first run also pays for warming up.
        quickest = min(timeit.repeat(lambda: run(self._timed), number=1, repeat=2))
        return quickest / self._queries_timed


def _size(query: Query) -> int:
    return min(_MOST_CHARACTERS_READ, sum(map(len, query.texts)))
