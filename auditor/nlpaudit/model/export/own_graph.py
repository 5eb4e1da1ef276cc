"""Checks an ONNX graph that someone else exported, and gets at its logits."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import sidecars
from nlpaudit.model.run import parity
from nlpaudit.model.run.engine import Engine, pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.progress import Progress
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.classification.heads import MultiLabel, SingleLabel
from nlpaudit.tasks.encoding import Tokenizer

_PROBLEM_TYPES = {
    "Softmax": SingleLabel.name,
    "LogSoftmax": SingleLabel.name,
    "Sigmoid": MultiLabel.name,
}
_RESHAPING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_PICKING = {"Gather", "Slice", "Split", "ReduceMax", "TopK"}


def load_whole(graph: Path, scratch: Path) -> Any:
    """onnx refuses weights behind a link, which is how the Hub's client keeps every file."""
    with tempfile.TemporaryDirectory(dir=scratch) as copies:
        for file in (graph, *sidecars(graph)):
            copy = Path(copies, file.relative_to(graph.parent))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return onnx.load(Path(copies, graph.name))


def expose_logits(graph: Path, outputs: Sequence[str], target: Path) -> str | None:
    """If the graph ends in a softmax or a sigmoid, writes it without. Gives that problem_type."""
    if not _activations(onnx.load(graph, load_external_data=False), outputs, graph):
        return None
    model = load_whole(graph, target.parent)
    for node in _activations(model, outputs, graph):
        problem_type, node.op_type = _PROBLEM_TYPES[node.op_type], "Identity"
        node.ClearField("attribute")
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")
    return problem_type


def _activations(model: Any, outputs: Sequence[str], graph: Path) -> list[Any]:
    makers, found = {name: node for node in model.graph.node for name in node.output}, []
    for name in outputs:
        node, picked = makers.get(name), False
        while node is not None and node.op_type in _RESHAPING | _PICKING:
            picked |= node.op_type in _PICKING
            node = makers.get(node.input[0])
        if node is not None and node.op_type in _PROBLEM_TYPES:
            if picked and node.op_type != "Sigmoid":
                raise _no_logits(graph)
            found.append(node)
    return list({id(node): node for node in found}.values())


def refuse_probabilities(graph: Path, engine: OnnxEngine, tokenizer: Tokenizer) -> None:
    """For a softmax or a sigmoid that is spelt out in other operators."""
    rows = parity.trial_rows(tokenizer)[:4]
    found = [engine.run(pad([row], tokenizer.pad_id)).logits[0] for row in rows]
    shares = all(((own >= 0) & (own <= 1)).all() for own in found)
    whole = all(np.abs(own.sum(axis=0) - 1).max() < 0.005 for own in found)
    if shares and (whole or re.search("prob|confidence", engine.logits[0], re.IGNORECASE)):
        raise _no_logits(graph)


def _no_logits(graph: Path) -> InputError:
    return InputError(
        f"{graph} gives probabilities and no logits. Export it again without its last softmax or "
        "sigmoid, or give the PyTorch weights."
    )


def check(
    graph: Path,
    engine: OnnxEngine,
    reference: Engine,
    head: type[Head],
    tokenizer: Tokenizer,
    progress: Progress,
) -> None:
    """Against torch if the folder has weights, and otherwise against itself without padding."""
    reduced = _is_reduced(graph)
    if reduced:
        progress.notice(f"{graph.name} is quantised or fp16: scores can vary with the batch.")
    tolerance = parity.REDUCED_TOLERANCE if reduced else parity.FP32_TOLERANCE
    expected = parity.Parity(reference, tokenizer, head)
    if expected.gap(engine) > tolerance:
        against = "its own answers without padding" if reference is engine else "the weights"
        fault = f"disagrees with {against} on padded pairs"
    elif expected.reads_only_second_texts():
        fault = "ignores the first text"
    else:
        return
    raise InputError(
        f"{graph} {fault}: its inputs may be swapped, or its attention mask lost. "
        "Export it again, or give the PyTorch weights without --graph."
    )


def _is_reduced(graph: Path) -> bool:
    small = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16)
    model: Any = onnx.load(graph, load_external_data=False)
    return any(tensor.data_type in small for tensor in model.graph.initializer)
