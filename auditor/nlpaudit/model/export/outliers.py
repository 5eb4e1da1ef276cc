"""This module rewrites a graph's feed-forward blocks so that they lose little in int8.

A few channels, the outliers, reach values tens of times larger than the rest. With one int8 scale
for a whole tensor, the rest would be left a handful of levels. So the neurons with the largest
values become a small network that stays in fp32, and the inputs with the largest values are each
split over several channels (Zhao et al., 2019). Neither change alters the answers in fp32.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import numpy_helper

from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.tasks.base import Floats

_EXTRA_INPUTS = 32
"""Each block gains this many input channels. More would lose less in int8, and run slower."""
_FP32_NEURONS = 32
"""This many neurons of each block stay in fp32. More would lose less in int8, and run slower."""

MeasurePeaks = Callable[[Sequence[str]], Mapping[str, Floats]]
"""This takes tensors' names, and gives each channel's largest absolute value on sample text."""


@dataclass(frozen=True)
class Block:
    """These are the three nodes of a feed-forward block: a MatMul, a BiasGelu and a MatMul."""

    widen: Any
    activate: Any
    narrow: Any


def spare_outliers(graph: Any, measure_peaks: MeasurePeaks, skipped: Sequence[str]) -> list[str]:
    """Rewrite the graph in place, and return the names of the new nodes that must stay in fp32.

    A block is left as it is if its first node is named in `skipped`.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    blocks = [block for block in find_blocks(graph) if block.widen.name not in skipped]
    if not blocks:
        return []
    tensor_names = []
    for block in blocks:
        tensor_names += [block.widen.input[0], block.activate.output[0]]
    peaks = measure_peaks(tensor_names)

    builder = Builder("outliers")
    fp32_nodes = []
    replacements: dict[str, list[Any]] = {}
    for block in blocks:
        start = len(builder.nodes)
        fp32_nodes += _rewrite_block(block, weights, peaks, builder)
        replacements[block.widen.name] = []
        replacements[block.activate.name] = []
        replacements[block.narrow.name] = builder.nodes[start:]

    nodes = []
    for node in graph.node:
        nodes += replacements.get(node.name, [node])
    builder.replace_nodes(graph, nodes)
    return fp32_nodes


def find_blocks(graph: Any) -> list[Block]:
    """List the feed-forward blocks of a fused graph."""
    weights = {tensor.name for tensor in graph.initializer}
    products = [
        node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights
    ]
    product_by_output = {node.output[0]: node for node in products}
    product_by_input = {node.input[0]: node for node in products}
    blocks = []
    for node in graph.node:
        if node.op_type != "BiasGelu" or node.input[1] not in weights:
            continue
        widen = product_by_output.get(node.input[0])
        narrow = product_by_input.get(node.output[0])
        if widen is not None and narrow is not None:
            blocks.append(Block(widen, node, narrow))
    return blocks


def _rewrite_block(
    block: Block, weights: Mapping[str, Any], peaks: Mapping[str, Floats], builder: Builder
) -> list[str]:
    """Add the nodes that replace one block, and return the names of those that stay in fp32."""
    op = builder.op
    states = block.widen.input[0]
    widen_weights = numpy_helper.to_array(weights[block.widen.input[1]])
    bias = numpy_helper.to_array(weights[block.activate.input[1]])
    narrow_weights = numpy_helper.to_array(weights[block.narrow.input[1]])
    width = len(widen_weights)

    def feed_forward(inputs: str, first_weights: Floats, neurons: Any) -> str:
        """Add the three nodes that run the block for only these neurons."""
        hidden = op("MatMul", inputs, np.ascontiguousarray(first_weights[:, neurons]))
        activated = op("BiasGelu", hidden, bias[neurons], domain=block.activate.domain)
        return op("MatMul", activated, narrow_weights[neurons])

    # The neurons with the largest values become a small network of their own, in fp32.
    neurons_by_peak = np.argsort(peaks[block.activate.output[0]])
    outlier_count = min(_FP32_NEURONS, len(neurons_by_peak) // 2)
    outlier_output = feed_forward(states, widen_weights, neurons_by_peak[-outlier_count:])
    fp32_nodes = [node.name for node in builder.nodes[-3:]]

    # An input with large values is divided equally among several channels with the same weights.
    copy_counts = _copy_counts(peaks[states], width)
    copied_channels = np.repeat(np.arange(width), copy_counts.astype(int) - 1)
    divided = op("Mul", states, 1 / copy_counts)
    # A product picks the channels out several times faster than Gather does.
    copies = op("MatMul", divided, np.eye(width, dtype=np.float32)[:, copied_channels])
    fp32_nodes.append(builder.nodes[-1].name)
    split_inputs = op("Concat", divided, copies, axis=-1)
    split_weights = np.vstack([widen_weights, widen_weights[copied_channels]])

    other_neurons = np.sort(neurons_by_peak[:-outlier_count])
    other_output = feed_forward(split_inputs, split_weights, other_neurons)
    op("Add", other_output, outlier_output, output=block.narrow.output[0])
    return fp32_nodes


def _copy_counts(input_peaks: Floats, width: int) -> Floats:
    """Return how many channels carry each input. Each extra one goes where the peak is highest."""
    counts = np.ones(width, np.float32)
    for _ in range(_EXTRA_INPUTS):
        counts[np.argmax(input_peaks / counts)] += 1
    return counts
