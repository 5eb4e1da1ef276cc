"""This module chooses the precision for `--precision fastest`.

It times each precision that the machine offers, and takes the quickest one that changes almost
none of fp32's answers. The choice is remembered for that model, machine and set of libraries.
"""

import json
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.errors import AuditError
from nlpaudit.model import libraries
from nlpaudit.model.run import gpu
from nlpaudit.model.run.engines import GPU_PRECISIONS
from nlpaudit.model.run.openvino_session import multiplies_bf16
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.report.rate import Rate
from nlpaudit.settings import STATIC_INT8, ModelSettings
from nlpaudit.storage.files import cache_folder, digest, validated, write_json
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Query

SCHEMA_VERSION = 1
_MOST_CHANGED = 0.005
"""A precision must change under this share of answers. It is a judgement: more would be faster.

docs/benchmarks.md shows which precisions it admits for each task.
"""
ROWS = 1000
"""Answers are compared on at most this many rows. More would be surer, and slow the first use."""
_FEWEST_ROWS = 200
"""With fewer rows, one changed answer is over the limit, and no changed answer says little."""
_COMPARED_TOKENS = 60_000
"""Where rows are long, only about this many tokens are compared, which bounds the time taken."""
_TIMED_TOKENS = 5_000
"""Each timing covers about this many tokens. More would be steadier, and slow the first use."""
_TURNS = 3
"""Each model is timed this often, and its best time counts, as other work only ever slows it."""
_LEAST_GAIN = 1.1
"""A smaller speed-up is not worth any changed answer, and may be the clock's noise."""
_LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "openvino", "torch")


@dataclass(frozen=True)
class Choice:
    """This is the precision that was chosen, and the evidence for it, as the cache stores them."""

    precision: str
    gain: float
    """The precision is this many times as fast as fp32."""
    changed: float
    """It changed this share of the answers."""
    rows: int
    own_rows: bool
    """This says whether the rows were the owner's, and not built-in text."""

    def __str__(self) -> str:
        source = "of your" if self.own_rows else "built-in"
        rows = f"{self.rows:,} {source} rows"
        if self.precision == "fp32":
            return (
                f"fp32: nothing else was faster with under {_MOST_CHANGED:.1%} of answers changed, "
                f"on {rows}"
            )
        return (
            f"{self.precision}: {self.gain:.1f} times as fast as fp32, with {self.changed:.2%} of "
            f"answers changed on {rows}"
        )


def offered(on_gpu: bool) -> tuple[str, ...]:
    """Return the precisions besides fp32 that are worth trying on this machine."""
    if on_gpu:
        return tuple(precision for precision in GPU_PRECISIONS if precision != "fp32")
    if not libraries.version("openvino"):
        # bf16 then runs on torch.
        return ("bf16", "int8")
    if multiplies_bf16():
        return ("bf16", "int8", STATIC_INT8)
    return ("int8", STATIC_INT8)


def changed(task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]) -> Rate:
    """Return the share of answers that changed, by exact match if the task has that measure."""
    exact_matches = task.comparison.exact(reference, answers)
    if exact_matches:
        return Rate.of([1 - match for match in exact_matches])
    return Rate.of(task.comparison.changed(reference, answers))


def fastest(
    settings: ModelSettings,
    fp32_model: Model,
    load: Callable[[str], Model],
    queries: Sequence[Query],
    progress: Progress,
) -> str:
    """Return the fastest precision that keeps the model's answers. `load` opens it at a precision.

    With too few `queries`, built-in text is used. Such a choice holds only until there are enough.
    """
    path = _choice_file(settings, fp32_model)
    has_enough_queries = len(queries) >= _FEWEST_ROWS
    earlier = _read_choice(path)
    if earlier and (earlier.own_rows or not has_enough_queries):
        progress.notice(f"--precision fastest is {earlier}, as measured before.")
        return earlier.precision

    with progress.stage("Timing each precision (first use only)"):
        if not has_enough_queries:
            queries = _builtin_queries(fp32_model.task)
        choice = _measure(fp32_model, load, queries, own_rows=has_enough_queries)
    write_json(path, {"schema_version": SCHEMA_VERSION, "choice": asdict(choice)})
    notice = f"--precision fastest is {choice}."
    if not has_enough_queries:
        notice += f" To check on your own, give `audit predict` {_FEWEST_ROWS} or more."
    progress.notice(notice)
    return choice.precision


def _choice_file(settings: ModelSettings, model: Model) -> Path:
    """Return the cache's file for the choice, whose name covers all that the choice depends on."""
    versions = [libraries.version(name) for name in _LIBRARIES]
    machine = (processor(), str(gpu.find_card()), libraries.thread_count(settings.threads))
    key = digest(
        [SCHEMA_VERSION, model.fingerprint, model.task.name, model.runtime, machine, versions]
    )
    return cache_folder("fastest") / f"{key}.json"


def _read_choice(path: Path) -> Choice | None:
    """Read an earlier choice. A missing or damaged file only means that we measure again."""
    try:
        return validated(Choice, json.loads(path.read_bytes())["choice"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def processor() -> str:
    """Describe this machine's CPU. On Linux that includes its model number."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return platform.processor()
    fields = {}
    for line in lines:
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    name = fields.get("model name", platform.machine())
    return f"{name}, model {fields.get('model')}"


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


def _measure(
    fp32_model: Model, load: Callable[[str], Model], queries: Sequence[Query], own_rows: bool
) -> Choice:
    """Time each precision, then check their answers, fastest first, until one is good enough."""
    tokens_so_far = list(accumulate(len(fp32_model.token_ids(query)) for query in queries))
    compared_count = max(_FEWEST_ROWS, int(np.searchsorted(tokens_so_far, _COMPARED_TOKENS)))
    timed_count = 1 + int(np.searchsorted(tokens_so_far, _TIMED_TOKENS))
    sample = queries[:compared_count]

    models = {}
    for precision in offered(on_gpu=not fp32_model.runtime.endswith("cpu")):
        # A precision at which this model does not load or run is left out.
        with suppress(AuditError):
            model = load(precision)
            model(sample[:2])
            models[precision] = model

    fp32_rate, *other_rates = rates([fp32_model, *models.values()], sample[:timed_count])
    reference = fp32_model(sample)
    for rate, precision in sorted(zip(other_rates, models, strict=True), reverse=True):
        if rate < _LEAST_GAIN * fp32_rate:
            break
        answers = models[precision](sample)
        changed_share = changed(fp32_model.task, reference, answers).value
        if changed_share < _MOST_CHANGED:
            return Choice(precision, rate / fp32_rate, changed_share, len(sample), own_rows)
    return Choice("fp32", gain=1.0, changed=0.0, rows=len(sample), own_rows=own_rows)


def _builtin_queries(task: Task[Any]) -> list[Query]:
    """Make queries for the task from built-in text."""
    texts = builtin_sample(ROWS)
    if task.samples[0].pair is None:
        return [Query(text) for text in texts]
    queries = []
    for index in range(len(texts) - 1):
        # Ten pairs share each first text, so that a reranker has candidates to rank.
        first_text = texts[index - index % 10]
        second_text = " ".join(texts[index + 1 : index + 3])
        queries.append(Query(first_text, second_text))
    return queries
