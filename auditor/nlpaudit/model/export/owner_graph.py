"""This module checks an ONNX graph that the model's owner exported, and gets at its logits."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nlpaudit.errors import InputError
from nlpaudit.model.export.graph_builder import load_with_weights, save_with_weights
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
"""A graph that ends in one of these activations shows which `problem_type` the model has."""
_RESHAPING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
"""These operators pass on all of their input's values."""
_PICKING = {"Gather", "Slice", "Split", "ReduceMax", "TopK"}
"""These operators pass on only some of their input's values."""
_SUM_TOLERANCE = 0.005
"""Scores that sum to within this of 1 are taken for probabilities. It leaves room for rounding."""


def expose_logits(graph: Path, outputs: Sequence[str], target: Path) -> str | None:
    """Write the graph to `target` without its final softmax or sigmoid, if it has one.

    Return the `problem_type` that the activation shows, or None if there is no such activation.
    """
    if not _final_activations(onnx.load(graph, load_external_data=False), outputs, graph):
        return None
    model = load_with_weights(graph, target.parent)
    for node in _final_activations(model, outputs, graph):
        problem_type = _PROBLEM_TYPES[node.op_type]
        node.op_type = "Identity"
        node.ClearField("attribute")
    save_with_weights(model, target)
    return problem_type


def _final_activations(model: Any, outputs: Sequence[str], graph: Path) -> list[Any]:
    """Return each softmax or sigmoid node from which one of the outputs comes, once."""
    producers = {name: node for node in model.graph.node for name in node.output}
    activations = {}
    for name in outputs:
        node = producers.get(name)
        drops_values = False
        while node is not None and node.op_type in _RESHAPING | _PICKING:
            if node.op_type in _PICKING:
                drops_values = True
            node = producers.get(node.input[0])
        if node is None or node.op_type not in _PROBLEM_TYPES:
            continue
        # A softmax's result depends on every logit, so some of the logits cannot stand for it.
        if drops_values and node.op_type != "Sigmoid":
            raise _no_logits(graph)
        activations[id(node)] = node
    return list(activations.values())


def refuse_probabilities(graph: Path, engine: OnnxEngine, tokenizer: Tokenizer) -> None:
    """Raise an error if the graph's outputs look like probabilities.

    This catches a softmax or a sigmoid that is written out in other operators, which
    `expose_logits` cannot see.
    """
    short_rows = parity.trial_rows(tokenizer)[:-1]
    outputs = [engine.run(pad([row], tokenizer.pad_id)).logits[0] for row in short_rows]
    from_zero_to_one = all(((scores >= 0) & (scores <= 1)).all() for scores in outputs)
    sum_to_one = all(np.abs(scores.sum(axis=0) - 1).max() < _SUM_TOLERANCE for scores in outputs)
    named_as_probabilities = re.search("prob|confidence", engine.logits[0], re.IGNORECASE)
    if from_zero_to_one and (sum_to_one or named_as_probabilities):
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
    """Check that the graph, on padded batches, gives the reference's answers to single rows.

    The reference is torch if the folder has weights, and otherwise it is `engine` itself.
    """
    tolerance = parity.FP32_TOLERANCE
    if _has_reduced_precision(graph):
        progress.notice(f"{graph.name} is quantised or fp16: scores can vary with the batch.")
        tolerance = parity.REDUCED_TOLERANCE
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


def _has_reduced_precision(graph: Path) -> bool:
    reduced_types = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16)
    model: Any = onnx.load(graph, load_external_data=False)
    return any(tensor.data_type in reduced_types for tensor in model.graph.initializer)
