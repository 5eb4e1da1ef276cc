"""This module quantises a graph's products with weights, at scales that sample text fixes once.

A row's answer then does not depend on its batch. A few channels reach values tens of times larger
than the rest, and would leave the rest few levels. So each input channel is first divided by a
factor, and its weights are multiplied by the same factor (SmoothQuant: Xiao et al., 2022).
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from nlpaudit.model.export.first_position import trimmed_part_start
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.tasks.base import Floats

_SMOOTHING = 0.85
"""This power of a channel's peak goes into the weights. It was chosen on SST-2's training set."""

MeasureRanges = Callable[[Sequence[str]], Mapping[str, tuple[Floats, Floats]]]
"""This takes tensors' names, and gives each channel's least and greatest value on sample text."""


def quantise(graph: Any, measure_ranges: MeasureRanges) -> None:
    """Rewrite the graph in place, so that both sides of each product with weights are in 8 bits."""
    products = _products_by_input(graph)
    if not products:
        return
    ranges = measure_ranges(list(products))
    builder = Builder("int8")
    # Several products can read one tensor, which is quantised only once.
    quantised_inputs: dict[str, tuple[str, Floats]] = {}
    for node in graph.node:
        if node.op_type != "MatMul" or node.output[0] not in products.get(node.input[0], ()):
            builder.nodes.append(node)
            continue
        name = node.input[0]
        if name not in quantised_inputs:
            low, high = ranges[name]
            all_weights = list(products[name].values())
            quantised_inputs[name] = _quantise_input(builder, name, low, high, all_weights)
        quantised_input, divisors = quantised_inputs[name]
        weights = products[name][node.output[0]]
        quantised_weights = _quantise_weights(builder, weights * divisors[:, None])
        builder.op("MatMul", quantised_input, quantised_weights, output=node.output[0])
    builder.replace_nodes(graph, builder.nodes)


def _products_by_input(graph: Any) -> dict[str, dict[str, Floats]]:
    """Return the weights of each product to quantise, by its input's name and then its output's."""
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    products: dict[str, dict[str, Floats]] = defaultdict(dict)
    # What runs on one position costs next to nothing in fp32, so it is left out.
    for node in graph.node[: trimmed_part_start(graph)]:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            weights = numpy_helper.to_array(matrices[node.input[1]])
            products[node.input[0]][node.output[0]] = weights
    return products


def _quantise_input(
    builder: Builder, name: str, low: Floats, high: Floats, weights: Sequence[Floats]
) -> tuple[str, Floats]:
    """Add the nodes that smooth a tensor and round it to 8 bits.

    Return the result's name, and the number by which each channel was divided.
    """
    input_peaks = np.maximum(-low, high)
    # A channel that stayed small on the sample may well be larger on other text.
    input_peaks = np.maximum(input_peaks, np.median(input_peaks) + 1e-6)
    weight_peaks = np.abs(np.hstack(weights)).max(axis=1) + 1e-6
    divisors = (input_peaks**_SMOOTHING / weight_peaks ** (1 - _SMOOTHING)).astype(np.float32)

    # The range must hold zero, and must not be empty.
    bottom = min(0, (low / divisors).min())
    top = max(1e-6, (high / divisors).max())
    scale = np.array((top - bottom) / 255, np.float32)
    zero_point = np.array(np.round(-bottom / scale), np.uint8)
    smoothed = builder.op("Mul", name, 1 / divisors)
    levels = builder.op("QuantizeLinear", smoothed, scale, zero_point)
    return builder.op("DequantizeLinear", levels, scale, zero_point), divisors


def _quantise_weights(builder: Builder, weights: Floats) -> str:
    """Add a matrix in int8, with a scale for each column, and return the name to multiply by."""
    scales = (np.abs(weights).max(axis=0) / 127 + 1e-12).astype(np.float32)
    levels = np.round(weights / scales).astype(np.int8)
    zero_points = np.zeros(len(scales), np.int8)
    return builder.op("DequantizeLinear", levels, scales, zero_points, axis=1)
