"""This module searches for the fastest way to run a model that changes almost none of its answers.

It starts from each precision that the machine offers, and always tries the fastest recipe that is
left. If that changes too many answers, slower and more careful forms of it join the queue. So the
first recipe that passes is the fastest of them that does.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from nlpaudit.errors import AuditError
from nlpaudit.model import libraries
from nlpaudit.model.load.recipe import Mix, Recheck, Recipe
from nlpaudit.model.run.engines import GPU_PRECISIONS
from nlpaudit.model.run.openvino_session import multiplies_bf16
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.report.rate import Rate
from nlpaudit.settings import STATIC_INT8
from nlpaudit.storage.files import digest
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Answer, Query

MOST_CHANGED = 0.005
"""A recipe must change under this share of answers. It is a judgement: more would be faster.

docs/benchmarks.md shows which recipes it admits for each task.
"""
FEWEST_ROWS = 200
"""With fewer rows, one changed answer is over the limit, and no changed answer says little."""
_COMPARED_TOKENS = 100_000
"""Where rows are long, only about this many tokens are compared, which bounds the time taken."""
_CALIBRATION_TOKENS = 8_000
"""About this many tokens of the owner's rows help to fix the scales. It is a judgement."""
_TIMED_TOKENS = 5_000
"""Each timing covers about this many tokens. More would be steadier, and slow the first use."""
_TURNS = 3
"""Each model is timed this often, and its best time counts, as other work only ever slows it."""
_LEAST_GAIN = 1.1
"""A smaller speed-up is not worth any changed answer, and may be the clock's noise."""
_CHEAP_RECHECK = 2 / 3
"""A recheck is cheap if it keeps this share of a recipe's speed. It is a judgement."""
_WIDE_SHARES = (0.0, 0.15, 0.4)
"""`static-int8` is tried with these shares of its products kept wide. Each takes a conversion."""

Loader = Callable[[Recipe], Model]
"""This opens one of a model's graphs by a recipe."""


@dataclass(frozen=True)
class Finding:
    """This is the recipe that the search has found, and the evidence for it."""

    recipe: Recipe
    gain: float
    """The recipe is this many times as fast as fp32."""
    changed: float
    """It changed this share of the answers."""
    rows: int


@dataclass(frozen=True)
class _Check:
    """These are one graph's outputs for the compared rows, and how far each answer has changed."""

    outputs: Sequence[Output]
    changes: Sequence[float]


def offered(on_gpu: bool) -> tuple[str, ...]:
    """Return the precisions besides fp32 that are worth trying on this machine."""
    if on_gpu:
        return tuple(precision for precision in GPU_PRECISIONS if precision != "fp32")
    # Without OpenVINO, bf16 runs on torch.
    if multiplies_bf16() or not libraries.version("openvino"):
        return ("bf16", "int8", STATIC_INT8)
    return ("int8", STATIC_INT8)


def runs_on_gpu(model: Model) -> bool:
    return not model.runtime.endswith("cpu")


def changed(task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]) -> Rate:
    """Return the share of fp32's answers that a lower precision has changed."""
    return Rate.of(task.comparison.changed_by_rounding(reference, answers))


def rates(models: Sequence[Model], queries: Sequence[Query]) -> list[float]:
    """Return the most queries a second that each model answers.

    The models take turns, so that a busy machine slows them alike.
    """
    seconds = np.zeros((_TURNS, len(models)))
    for turn in range(_TURNS):
        for index, model in enumerate(models):
            start = time.perf_counter()
            model(queries)
            seconds[turn, index] = time.perf_counter() - start
    return [len(queries) / float(best_time) for best_time in seconds.min(axis=0)]


class Search:
    """A search holds the rows that recipes are tried on, and the speed of each recipe so far."""

    def __init__(
        self,
        fp32_model: Model,
        loaders: Sequence[Loader],
        queries: Sequence[Query],
        calibrates: bool,
    ) -> None:
        """Prepare to time recipes on the first loader's graph, and to check them on every one.

        With `calibrates`, some of the queries fix int8's scales, and those are not compared.
        """
        self._fp32_model = fp32_model
        self._task = fp32_model.task
        self._load, *self._other_loaders = loaders
        spare_count = len(queries) - FEWEST_ROWS if calibrates else 0
        spare_places = range(0, len(queries), 5)[:spare_count]
        calibration = self._first([queries[place] for place in spare_places], _CALIBRATION_TOKENS)
        used_places = spare_places[: len(calibration)]
        others = [query for place, query in enumerate(queries) if place not in used_places]
        self._compared = self._first(others, _COMPARED_TOKENS, at_least=FEWEST_ROWS)
        # A GPU shows its speed only on several full batches.
        timed_tokens = _COMPARED_TOKENS if runs_on_gpu(fp32_model) else _TIMED_TOKENS
        self._timed = self._first(others, timed_tokens)

        rows = [window for query in calibration for window in self._windows(query)]
        rows_digest = digest([list(row.ids) for row in rows]) if rows else ""
        self._mixes = [Mix(share, rows_digest, rows) for share in _WIDE_SHARES]
        self._gains: dict[Recipe, float] = {Recipe(): 1.0}
        self._models: dict[Recipe, Model] = {Recipe(): fp32_model}

    @cached_property
    def _reference(self) -> list[Answer]:
        """These are fp32's answers to the compared rows."""
        return self._fp32_model(self._compared)

    def run(self) -> Finding:
        starts = [
            Recipe(precision, self._mixes[0] if precision == STATIC_INT8 else Mix())
            for precision in offered(runs_on_gpu(self._fp32_model))
        ]
        queue = self._time(starts, beside=Recipe())
        while queue:
            recipe = max(queue, key=lambda recipe: self._gains[recipe])
            queue.remove(recipe)
            if self._gains[recipe] < _LEAST_GAIN:
                break
            try:
                checks = [self._check(self._models.get(recipe) or self._load(recipe))]
                checks += [self._check(load(recipe)) for load in self._other_loaders]
            except AuditError:  # A low precision can overflow on one of these rows.
                continue
            changed_share = max(float(np.mean(check.changes)) for check in checks)
            if changed_share < MOST_CHANGED:
                return Finding(recipe, self._gains[recipe], changed_share, len(self._compared))
            if recipe.recheck is None:
                rechecks = list(self._with_rechecks(recipe, checks))
                queue += rechecks
                # A further mix takes a conversion, and gains little where a recheck is cheap.
                cheap_gain = _CHEAP_RECHECK * self._gains[recipe]
                if not any(self._gains[recheck] > cheap_gain for recheck in rechecks):
                    queue += self._with_next_mix(recipe)
                if recipe.precision != "bf16":
                    del self._models[recipe]
        return Finding(Recipe(), gain=1.0, changed=0.0, rows=len(self._compared))

    def with_torch(self, best: Finding) -> Finding:
        """Return torch in fp16 if it keeps the answers and is faster than `best`, or else `best`.

        sentence-transformers reports that this can beat ONNX on a GPU.
        """
        recipe = Recipe("fp16", on_torch=True)
        self._models = {Recipe(): self._fp32_model}
        try:
            if not self._time([recipe], beside=Recipe()):
                return best
            answers = self._models[recipe](self._compared)
        except (AuditError, RuntimeError):  # fp16 may overflow, and torch may run out of memory.
            return best
        changed_share = changed(self._task, self._reference, answers).value
        if changed_share >= MOST_CHANGED or self._gains[recipe] < _LEAST_GAIN * best.gain:
            return best
        return Finding(recipe, self._gains[recipe], changed_share, len(self._compared))

    def _check(self, model: Model) -> _Check:
        outputs = model.run(self._compared)
        answers = [output.answer for output in outputs]
        return _Check(outputs, self._task.comparison.changed_by_rounding(self._reference, answers))

    def _time(self, recipes: Sequence[Recipe], beside: Recipe) -> list[Recipe]:
        """Load the recipes, and time them beside one whose gain is known. Give those that run."""
        working = []
        for recipe in recipes:
            try:
                model = self._load(recipe)
                model(self._timed[:2])
            except AuditError:
                continue
            self._models[recipe] = model
            working.append(recipe)
        models = [self._models[recipe] for recipe in (beside, *working)]
        known_rate, *new_rates = rates(models, self._timed)
        for recipe, rate in zip(working, new_rates, strict=True):
            self._gains[recipe] = self._gains[beside] * rate / known_rate
        return working

    def _with_next_mix(self, recipe: Recipe) -> list[Recipe]:
        if recipe.precision != STATIC_INT8 or recipe.mix == self._mixes[-1]:
            return []
        next_mix = self._mixes[self._mixes.index(recipe.mix) + 1]
        return self._time([replace(recipe, mix=next_mix)], beside=recipe)

    def _with_rechecks(self, recipe: Recipe, checks: Sequence[_Check]) -> Iterator[Recipe]:
        """Yield the recipe with each wider precision that could run its close calls again.

        The line is drawn at the largest lead that any changed answer had. If rows are alike, a new
        row is then changed and above the line with a chance of at most 1 in the number of rows.
        """
        if not self._task.comparison.rows_stand_alone or not self._runs_a_graph(recipe):
            return
        leads = np.array([list(map(self._lead, self._compared, check.outputs)) for check in checks])
        is_changed = np.array([check.changes for check in checks], bool)
        up_to_lead = float(leads[is_changed].max())
        rechecked_share = float(np.mean(leads <= up_to_lead))
        for wider in (Recipe("bf16"), Recipe()):
            if wider != recipe and self._runs_a_graph(wider) and np.isfinite(up_to_lead):
                careful = replace(recipe, recheck=Recheck(wider.precision, up_to_lead))
                cost = 1 / self._gains[recipe] + rechecked_share / self._gains[wider]
                self._gains[careful] = 1 / cost
                yield careful

    def _runs_a_graph(self, recipe: Recipe) -> bool:
        return recipe in self._models and "torch" not in self._models[recipe].runtime.lower()

    def _lead(self, query: Query, output: Output) -> float:
        return min(map(self._task.lead, self._windows(query), output.logits))

    def _windows(self, query: Query) -> list[Window]:
        assert self._fp32_model.tokenizer is not None
        return self._task.encode(self._fp32_model.tokenizer, query)

    def _first(self, queries: Sequence[Query], tokens: int, at_least: int = 1) -> Sequence[Query]:
        """Give the first queries that come to about this many tokens."""
        lengths = [len(self._fp32_model.token_ids(query)) for query in queries]
        count = int(np.searchsorted(list(accumulate(lengths)), tokens))
        return queries[: max(at_least, count)]
