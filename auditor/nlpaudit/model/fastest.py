"""`--precision fastest`: times what this machine offers, and checks its answers against fp32's."""

import json
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate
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
from nlpaudit.storage.files import cache_folder, digest, typed, write_json
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Query

SCHEMA_VERSION = 1
MOST_CHANGED = 0.005
ROWS, FEWEST_ROWS = 1000, 200
"""With fewer, one changed answer is over the limit, and none says little."""
_TOKENS, _TIMED_TOKENS, _TURNS = 60_000, 5_000, 3
_LEAST_GAIN = 1.1
"""Less than this is not worth any changed answer, and may be the clock's noise."""


@dataclass(frozen=True)
class Choice:
    precision: str
    gain: float
    changed: float
    rows: int
    own_rows: bool
    """Whether they were the owner's, and not built-in text."""

    def __str__(self) -> str:
        rows = f"{self.rows:,} {'of your' if self.own_rows else 'built-in'} rows"
        if self.precision == "fp32":
            return f"fp32: nothing else was faster with under 0.5% of answers changed, on {rows}"
        return (
            f"{self.precision}: {self.gain:.1f} times as fast as fp32, with {self.changed:.2%} of "
            f"answers changed on {rows}"
        )


def offered(on_gpu: bool) -> tuple[str, ...]:
    """Besides fp32."""
    if on_gpu:
        return GPU_PRECISIONS[1:]
    if not libraries.version("openvino"):
        return "bf16", "int8"
    return *["bf16"] * multiplies_bf16(), "int8", STATIC_INT8


def changed(task: Task[Any], reference: Sequence[Answer], answers: Sequence[Answer]) -> Rate:
    same = task.comparison.exact(reference, answers)
    return Rate.of(
        [1 - agreed for agreed in same] if same else task.comparison.changed(reference, answers)
    )


def fastest(
    settings: ModelSettings,
    full: Model,
    load: Callable[[str], Model],
    queries: Sequence[Query],
    progress: Progress,
) -> str:
    """`full` is the model in fp32. A choice on built-in text holds until there are `queries`."""
    versions = [*map(libraries.version, ("onnxruntime", "onnxruntime-gpu", "openvino", "torch"))]
    machine = processor(), str(gpu.find_card()), libraries.thread_count(settings.threads)
    key = digest(
        [SCHEMA_VERSION, full.fingerprint, full.task.name, full.runtime, machine, versions]
    )
    path, own = cache_folder("fastest") / f"{key}.json", len(queries) >= FEWEST_ROWS
    with suppress(OSError, ValueError, KeyError, TypeError):
        choice = typed(Choice, json.loads(path.read_bytes())["choice"])
        if choice.own_rows or not own:
            progress.notice(f"--precision fastest is {choice}, as measured before.")
            return choice.precision
    with progress.stage("Timing each precision (first use only)"):
        choice = _measure(full, load, queries if own else _builtin(full.task), own)
    write_json(path, {"schema_version": SCHEMA_VERSION, "choice": asdict(choice)})
    advice = " To check on your own, give `audit predict` 200 or more." * (not own)
    progress.notice(f"--precision fastest is {choice}.{advice}")
    return choice.precision


def processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        fields = {k.strip(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        return f"{fields.get('model name', platform.machine())}, model {fields.get('model')}"
    return platform.processor()


def rates(models: Sequence[Model], queries: Sequence[Query]) -> list[float]:
    """Queries a second, at best. They take turns, so that a busy machine hits them alike."""
    seconds = np.zeros((_TURNS, len(models)))
    for place in np.ndindex(seconds.shape):
        start = time.perf_counter()
        models[place[1]](queries)
        seconds[place] = time.perf_counter() - start
    return [len(queries) / float(least) for least in seconds.min(axis=0)]


def _measure(
    full: Model, load: Callable[[str], Model], queries: Sequence[Query], own_rows: bool
) -> Choice:
    totals = list(accumulate(len(full.token_ids(query)) for query in queries))
    sample = queries[: max(FEWEST_ROWS, int(np.searchsorted(totals, _TOKENS)))]
    models = {}
    for precision in offered(on_gpu=not full.runtime.endswith("cpu")):
        with suppress(AuditError):
            model = load(precision)
            model(sample[:2])
            models[precision] = model
    timed = sample[: 1 + int(np.searchsorted(totals, _TIMED_TOKENS))]
    base, *others = rates([full, *models.values()], timed)
    reference = full(sample)
    for rate, precision in sorted(zip(others, models, strict=True), reverse=True):
        if rate >= _LEAST_GAIN * base:
            share = changed(full.task, reference, models[precision](sample)).value
            if share < MOST_CHANGED:
                return Choice(precision, rate / base, share, len(sample), own_rows)
    return Choice("fp32", 1.0, 0.0, len(sample), own_rows)


def _builtin(task: Task[Any]) -> list[Query]:
    texts = builtin_sample(ROWS)
    if task.samples[0].pair is None:
        return [*map(Query, texts)]
    return [Query(texts[n - n % 10], " ".join(texts[n + 1 : n + 3])) for n in range(len(texts) - 1)]
