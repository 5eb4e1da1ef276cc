"""Runs batches on the model: on all cores when it is quiet, and two at a time when it is busy.

Threads that share a batch wait for each other, so all stall whenever the HTTP side takes one core.
Two batches on half the cores each do not, which is worth a tenth of the throughput on a small host.
"""

import copy
from collections.abc import Sequence

from nlpaudit.model.engine import Forward
from nlpaudit.model.onnx_engine import OnnxEngine
from nlpaudit.model.runner import NetworkModel
from nlpaudit.serve import logs
from nlpaudit.serve.batcher import Batcher, Pacing
from nlpaudit.serve.metrics import Metrics
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Query

QUEUED_BATCHES = 16


def start_batcher(
    model: NetworkModel, threads: int, max_queue_tokens: int | None, metrics: Metrics
) -> Batcher:
    engine = model.engine
    assert isinstance(engine, OnnxEngine)
    lanes = 2 if engine.bind_to is None and threads % 2 == 0 else 1
    half = model
    _warm_up(model)
    if lanes == 2:
        half = copy.copy(model)
        half.engine = engine.with_threads(threads // 2)
        _warm_up(half)

    def run(rows: Sequence[Window], alone: bool) -> list[Forward]:
        metrics.batch(rows)
        try:
            return (model if alone else half).forward(rows)
        except Exception:
            logs.log.exception("The model failed on a batch of %d row(s).", len(rows))
            raise

    pacing = Pacing(
        token_budget=max(1, engine.token_budget // lanes),
        max_tokens=max_queue_tokens or QUEUED_BATCHES * max(engine.token_budget, 512),
        padding_cost=engine.padding_cost,
        lanes=lanes,
    )
    return Batcher(run, pacing, model.task.encode(model.tokenizer, model.task.samples[0])[0])


def _warm_up(model: NetworkModel) -> None:
    """The extreme shapes, so that no customer waits for memory, a kernel or a TensorRT engine."""
    sample = model.task.samples[0]
    longest = Query(*(" ".join([text] * model.tokenizer.max_tokens) for text in sample.texts))
    model.forward([model.tokenizer.truncated(Query(""))])
    for query in (sample, longest):
        row = model.task.encode(model.tokenizer, query)[0]
        model.forward([row] * max(1, model.engine.token_budget // len(row.ids)))
