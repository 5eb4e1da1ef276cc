"""This module chooses the runtime and the device for a prepared model.

If the machine has a GPU that cannot be used, the user is told why.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.prepared import GRAPH, UNPADDED_GRAPH, Prepared
from nlpaudit.model.run import gpu
from nlpaudit.model.run.buckets import BucketedEngine, Buckets, NetworkSize, Shape, padded_to
from nlpaudit.model.run.engine import Engine, pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.openvino_session import INSTALL_OPENVINO, OPENVINO, multiplies_bf16
from nlpaudit.model.run.parity import trial_rows
from nlpaudit.model.run.rechecking import RecheckingEngine
from nlpaudit.model.run.session import CPU, ShapeRange
from nlpaudit.progress import Progress
from nlpaudit.settings import STATIC_INT8, ModelSettings
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.types import Query

GPU_PRECISIONS = ("fp32", "fp16")
_SHAPE_OPERATORS = {
    "Shape",
    "Gather",
    "Slice",
    "Concat",
    "Unsqueeze",
    "Squeeze",
    "Reshape",
    "Cast",
    "Equal",
    "Where",
    "Add",
    "Sub",
    "Mul",
    "Div",
}
"""The runtime keeps these on the CPU on purpose, where they only work out a tensor's shape."""
_UNPADDED_PADDING_COST = 0.1
"""In the unpadded graph only the attention sees padding. This estimates its share of the work."""


def open_engine(
    prepared: Prepared,
    folder: ModelFolder | None,
    settings: ModelSettings,
    tokenizer: Tokenizer,
    progress: Progress,
) -> Engine:
    """Open the best engine for the model. `folder` is needed only if the model has no graph."""
    if prepared.graph is None:
        assert folder is not None
        engine = _on_torch(prepared, folder, settings, progress)
    else:
        gpu_engine = _on_gpu(prepared, prepared.graph, settings, tokenizer, progress)
        engine = gpu_engine or _on_cpu(prepared, prepared.graph, settings)
    if prepared.precision not in engine.precisions and prepared.precision != "fp32":
        progress.notice(
            f"{prepared.precision} gains nothing with {engine.description} here. "
            "Use --precision fastest to find a precision that does."
        )
    return engine


def with_recheck(
    engine: Engine,
    prepared: Prepared,
    task: Task[Any],
    settings: ModelSettings,
    tokenizer: Tokenizer,
) -> Engine:
    """Have the engine's close calls run again on the model's second graph, if it has one."""
    recheck = prepared.recheck
    if recheck is None:
        return engine

    def is_close(window: Window, logits: Floats) -> bool:
        return task.lead(window, logits) <= recheck.up_to_lead

    wider = replace(prepared, graph=prepared.recheck_graph, precision=recheck.precision)
    exact_engine = open_engine(wider, None, settings, tokenizer, Progress())
    return RecheckingEngine(engine, exact_engine, is_close, tokenizer.pad_id)


def _on_torch(
    prepared: Prepared, folder: ModelFolder, settings: ModelSettings, progress: Progress
) -> Engine:
    from nlpaudit.model.load.weights import load_network
    from nlpaudit.model.run.torch_engine import TorchEngine, torch_device

    device = torch_device(settings.device, settings.threads)
    engine = TorchEngine(
        load_network(folder),
        device,
        token_types=prepared.manifest.token_types,
        one_row=prepared.manifest.one_row,
        precision=prepared.precision,
    )
    card = gpu.find_card() if device.type == "cuda" else None
    # Flash attention makes no plans, and its memory grows only with the number of tokens.
    if card is None or engine.skips_padding:
        return engine
    buckets = _plan_buckets(card, engine.weight_bytes, prepared, progress)
    return _in_buckets(engine, buckets, prepared)


def _plan_buckets(
    card: gpu.Card,
    weight_bytes: int,
    prepared: Prepared,
    progress: Progress,
    tensorrt: bool = False,
) -> Buckets:
    """Choose the shapes of the model's batches on this card, and say if the longest may not fit."""
    longest = prepared.manifest.longest_row or prepared.manifest.max_tokens
    size = NetworkSize.from_config(prepared.config)
    spare_bytes = card.memory - weight_bytes
    buckets = Buckets.for_card(spare_bytes, size, prepared.precision, longest, tensorrt)
    too_long = [length for length, most_rows in buckets.most_rows.items() if not most_rows]
    if too_long:
        progress.notice(
            f"A row of {too_long[0]:,} tokens may not fit in the GPU's {card.memory / 2**30:.0f} "
            "GB, and would then fail. fp16 needs half of fp32's memory. To have long rows cut, "
            "lower model_max_length in tokenizer_config.json."
        )
    return buckets


def _in_buckets(engine: Engine, buckets: Buckets, prepared: Prepared) -> Engine:
    """Have the engine's batches padded to the buckets, unless it must run each row as it is."""
    if engine.token_budget == 1:
        return engine
    return BucketedEngine(engine, buckets, prepared.manifest.pad_id)


def _on_cpu(prepared: Prepared, graph: Path, settings: ModelSettings) -> Engine:
    """Open the graph on the CPU, in its unpadded form if it has one."""
    manifest = prepared.manifest
    provider = _cpu_provider(prepared.precision)
    unpadded_graph = graph.with_name(UNPADDED_GRAPH)
    is_our_full_graph = manifest.exported and graph.name in (GRAPH, UNPADDED_GRAPH)
    skips_padding = is_our_full_graph and unpadded_graph.exists()
    if skips_padding:
        graph = unpadded_graph
    engine = OnnxEngine(graph, settings.threads, manifest.pad_id, provider, manifest.one_row)
    if skips_padding:
        engine.padding_cost = _UNPADDED_PADDING_COST
    return engine


def _cpu_provider(precision: str) -> str:
    """Choose between ONNX Runtime and OpenVINO."""
    if precision == "bf16":
        if libraries.openvino() is None:
            raise InputError(f"This graph runs in bf16 on OpenVINO. {INSTALL_OPENVINO}")
        return OPENVINO
    # On a CPU with only AVX2, OpenVINO's int8 has half the speed of ONNX Runtime's.
    if precision == STATIC_INT8 and multiplies_bf16():
        return OPENVINO
    return CPU


class _GpuUnusable(Exception):
    """The GPU cannot run the model. The message gives the cause and the fix."""


def _on_gpu(
    prepared: Prepared,
    graph: Path,
    settings: ModelSettings,
    tokenizer: Tokenizer,
    progress: Progress,
) -> Engine | None:
    """Open the graph on the GPU, or return None if the CPU is to be used.

    If the user insisted on the GPU, a GPU that cannot be used is an error.
    """
    gpu_flag = _flag_that_demands_gpu(settings)
    card = None if settings.device == "cpu" else gpu.find_card()
    if card is None and not gpu_flag:
        return None
    try:
        _check_gpu(card, prepared.precision, settings)
        assert card is not None
        # The weights are in the graph, or in one file beside it that several graphs may share.
        weight_bytes = max(file.stat().st_size for file in (graph, *graph.parent.glob("*.onnx?*")))
        buckets = _plan_buckets(card, weight_bytes, prepared, progress, settings.tensorrt)
        engine = _open_and_try(card, prepared, buckets, settings, tokenizer)
    except _GpuUnusable as problem:
        if gpu_flag:
            raise InputError(
                f"{gpu_flag} was asked for, and cannot be used. {problem} Or leave it out."
            ) from None
        progress.notice(f"Running on the CPU, and not on the GPU. {problem}")
        return None

    cpu_counts = engine.left_on_the_cpu()
    slow_operators = sorted(cpu_counts.keys() - _SHAPE_OPERATORS)
    if slow_operators:
        listed = ", ".join(f"{cpu_counts[name]} {name}" for name in slow_operators)
        progress.notice(f"The GPU leaves these operators to the CPU: {listed}.")
    return engine


def _flag_that_demands_gpu(settings: ModelSettings) -> str | None:
    if settings.tensorrt:
        return "--tensorrt"
    if settings.device == "cuda":
        return "--device cuda"
    return None


def _check_gpu(card: gpu.Card | None, precision: str, settings: ModelSettings) -> None:
    """Check what can be known of the GPU before the graph is opened on it."""
    if precision not in GPU_PRECISIONS:
        raise _GpuUnusable(
            f"{precision} is multiplied on the CPU. For a GPU, use --precision fp16."
        )
    problem = gpu.obstacle(card, settings.tensorrt)
    if problem:
        raise _GpuUnusable(problem)


def _open_and_try(
    card: gpu.Card,
    prepared: Prepared,
    buckets: Buckets,
    settings: ModelSettings,
    tokenizer: Tokenizer,
) -> Engine:
    """Open the graph on the GPU and run one row, since it opens even on an unsupported card."""
    assert prepared.graph is not None
    manifest = prepared.manifest
    try:
        if settings.tensorrt:
            engine = _on_tensorrt(prepared, buckets.bounds, settings, tokenizer)
        else:
            engine = OnnxEngine(
                prepared.graph, settings.threads, manifest.pad_id, gpu.CUDA, manifest.one_row
            )
        bucketed_engine = _in_buckets(engine, buckets, prepared)
        bucketed_engine.run(pad(trial_rows(tokenizer, paired=True)[:1], manifest.pad_id))
    except Exception as error:  # The runtime's errors share no other base class.
        raise _GpuUnusable(
            f"A trial batch failed on the {card} ({first_line(error)}). {gpu.SUPPORTED_CARDS}"
        ) from error
    return bucketed_engine


def _on_tensorrt(
    prepared: Prepared, largest: Shape, settings: ModelSettings, tokenizer: Tokenizer
) -> OnnxEngine:
    """Open the graph on TensorRT, and have it build now for every batch that it will get."""
    assert prepared.graph is not None
    manifest = prepared.manifest
    shortest_row = pad([tokenizer.truncated(Query(""))], manifest.pad_id)
    if manifest.one_row:
        largest = Shape(1, largest.length)
    shapes = ShapeRange(Shape(*shortest_row.ids.shape), largest)
    engine = OnnxEngine(
        prepared.graph,
        settings.threads,
        manifest.pad_id,
        gpu.TENSORRT,
        manifest.one_row,
        shapes=shapes,
    )
    for shape in shapes:
        engine.run(padded_to(shape, shortest_row, manifest.pad_id))
    return engine
