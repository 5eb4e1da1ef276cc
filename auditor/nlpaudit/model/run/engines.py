"""Chooses the runtime and the device for a prepared model, and says why when it is not the GPU."""

from pathlib import Path

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.prepared import GRAPH, UNPADDED_GRAPH, Prepared
from nlpaudit.model.run import gpu
from nlpaudit.model.run.engine import Engine, pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.openvino_session import INSTALL, OPENVINO
from nlpaudit.model.run.parity import trial_rows
from nlpaudit.model.run.session import CPU
from nlpaudit.progress import Progress
from nlpaudit.settings import STATIC_INT8, ModelSettings
from nlpaudit.tasks.encoding import Tokenizer

GPU_PRECISIONS = ("fp32", "fp16")
OPENVINO_PRECISIONS = ("bf16", STATIC_INT8)
_SHAPE_OPERATORS = {
    *("Shape", "Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Cast", "Equal"),
    *("Where", "Add", "Sub", "Mul", "Div"),
}
"""The runtime keeps these on the CPU on purpose, where they only work out a tensor's shape."""


def open_engine(
    prepared: Prepared,
    folder: ModelFolder | None,
    settings: ModelSettings,
    tokenizer: Tokenizer,
    progress: Progress,
) -> Engine:
    engine: Engine
    if prepared.graph is None:
        assert folder is not None
        engine = _on_torch(prepared, folder, settings)
    else:
        asked = prepared, prepared.graph, settings
        engine = _on_gpu(*asked, tokenizer, progress) or _on_cpu(*asked)
    if prepared.precision not in engine.precisions and prepared.precision != "fp32":
        progress.notice(
            f"{prepared.precision} gains nothing with {engine.description} here. "
            "--precision fastest finds what does."
        )
    return engine


def _on_torch(prepared: Prepared, folder: ModelFolder, settings: ModelSettings) -> Engine:
    from nlpaudit.model.load.weights import load_network
    from nlpaudit.model.run.torch_engine import TorchEngine, torch_device

    manifest, device = prepared.manifest, torch_device(settings.device, settings.threads)
    bf16 = prepared.precision == "bf16"
    return TorchEngine(load_network(folder), device, manifest.token_types, manifest.one_row, bf16)


def _on_cpu(prepared: Prepared, graph: Path, settings: ModelSettings) -> Engine:
    manifest, provider = prepared.manifest, CPU
    if prepared.precision in OPENVINO_PRECISIONS:
        if libraries.openvino() is None:
            raise InputError(f"This graph runs in {prepared.precision} on OpenVINO. {INSTALL}")
        provider = OPENVINO
    unpadded = graph.with_name(UNPADDED_GRAPH)
    ragged = manifest.exported and graph.name in (GRAPH, UNPADDED_GRAPH) and unpadded.exists()
    graph = unpadded if ragged else graph
    engine = OnnxEngine(graph, settings.threads, manifest.pad_id, provider, manifest.one_row)
    engine.padding_cost = 0.1 if ragged else 1.0
    return engine


def _on_gpu(
    prepared: Prepared,
    graph: Path,
    settings: ModelSettings,
    tokenizer: Tokenizer,
    progress: Progress,
) -> Engine | None:
    asked = "--tensorrt" if settings.tensorrt else "--device cuda" * (settings.device == "cuda")
    card = None if settings.device == "cpu" else gpu.find_card()
    if card is None and not asked:
        return None
    if prepared.precision not in GPU_PRECISIONS:
        problem = f"{prepared.precision} is multiplied on the CPU. For a GPU, use --precision fp16."
    elif not (problem := gpu.obstacle(card, settings.tensorrt) or ""):
        manifest, provider = prepared.manifest, gpu.TENSORRT if settings.tensorrt else gpu.CUDA
        try:
            engine = OnnxEngine(
                graph, settings.threads, manifest.pad_id, provider, manifest.one_row
            )
            # A session opens even on a card that it has no kernels for.
            engine.run(pad(trial_rows(tokenizer, paired=True)[:1], manifest.pad_id))
        except Exception as error:  # The runtime's errors share no other base class.
            problem = f"A trial batch failed on the {card} ({first_line(error)}). {gpu.CARDS}"
        else:
            left = engine.left_on_the_cpu()
            if slow := [f"{left[kind]} {kind}" for kind in sorted(left.keys() - _SHAPE_OPERATORS)]:
                progress.notice(f"The GPU leaves these operators to the CPU: {', '.join(slow)}.")
            return engine
    if asked:
        raise InputError(f"{asked} was asked for, and cannot be used. {problem} Or leave it out.")
    progress.notice(f"Running on the CPU, and not on the GPU. {problem}")
    return None
