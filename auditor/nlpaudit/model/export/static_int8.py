"""Quantises the products with weights, at scales that sample text fixes once.

A row's answer then does not depend on its batch. A few channels are tens of times louder than the
rest, so most of each channel's size is first moved into the weights (Xiao et al., 2022).
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from nlpaudit.model.export import first_position
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.tasks.base import Floats

_MOVED = 0.85
"""The power of a channel's size that goes into the weights. Chosen on SST-2's training set."""

Ranges = Callable[[Sequence[str]], Mapping[str, tuple[Floats, Floats]]]
"""For each named tensor, the least and the greatest value of each channel on sample text."""


def quantise(graph: Any, ranges: Ranges) -> None:
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    readers: dict[str, dict[str, Floats]] = defaultdict(dict)
    for node in graph.node:
        # What runs on one position costs next to nothing as it is.
        if node.name.startswith(f"{first_position.PREFIX}/"):
            break
        if node.op_type == "MatMul" and node.input[1] in matrices:
            readers[node.input[0]][node.output[0]] = numpy_helper.to_array(matrices[node.input[1]])
    if not readers:
        return
    found, builder = ranges(list(readers)), Builder("int8")
    inputs: dict[str, tuple[str, Floats]] = {}
    for node in graph.node:
        name = node.input[0] if node.op_type == "MatMul" else ""
        if node.output[0] not in readers.get(name, ()):
            builder.nodes.append(node)
            continue
        if name not in inputs:
            inputs[name] = _input(builder, name, *found[name], list(readers[name].values()))
        rounded, sizes = inputs[name]
        weight = _weight(builder, readers[name][node.output[0]] * sizes[:, None])
        builder.op("MatMul", rounded, weight, output=node.output[0])
    builder.replace_nodes(graph)


def _input(
    builder: Builder, name: str, low: Floats, high: Floats, weights: Sequence[Floats]
) -> tuple[str, Floats]:
    """The tensor in 8 bits, and what each of its channels was divided by."""
    loudness = np.maximum(-low, high)
    # A channel that the sample left quiet may well speak on other text.
    loudness = np.maximum(loudness, np.median(loudness) + 1e-6)
    strength = np.abs(np.hstack(weights)).max(axis=1) + 1e-6
    sizes = (loudness**_MOVED / strength ** (1 - _MOVED)).astype(np.float32)
    bottom, top = min(0, (low / sizes).min()), max(1e-6, (high / sizes).max())
    step = np.array((top - bottom) / 255, np.float32)
    scale = step, np.array(np.round(-bottom / step), np.uint8)
    levels = builder.op("QuantizeLinear", builder.op("Mul", name, 1 / sizes), *scale)
    return builder.op("DequantizeLinear", levels, *scale), sizes


def _weight(builder: Builder, weight: Floats) -> str:
    steps = (np.abs(weight).max(axis=0) / 127 + 1e-12).astype(np.float32)
    levels, zeros = np.round(weight / steps).astype(np.int8), np.zeros(len(steps), np.int8)
    return builder.op("DequantizeLinear", levels, steps, zeros, axis=1)
