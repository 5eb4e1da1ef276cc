"""Rewrites a graph's feed-forward blocks so that they lose little in int8.

A few channels are tens of times louder than the rest, and one scale for all would leave the rest
a handful of levels. Both rewrites give the same answers in fp32.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import numpy_helper

from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.tasks.base import Floats

_EXTRA_INPUTS = 32
_NEURONS_APART = 32

Loudness = Callable[[Sequence[str]], Mapping[str, Floats]]
"""For each named tensor, the largest size that each of its channels has on sample text."""


@dataclass(frozen=True)
class _Block:
    widen: Any
    activate: Any
    narrow: Any


def spare_outliers(graph: Any, loudness: Loudness, skipped: Sequence[str]) -> list[str]:
    """Edits the graph, apart from the `skipped` nodes. Gives the new nodes to keep in fp32."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    blocks = [block for block in _blocks(graph, weights) if block.widen.name not in skipped]
    if not blocks:
        return []
    loud = loudness([name for b in blocks for name in (b.widen.input[0], b.activate.output[0])])
    builder, kept = Builder("outliers"), []
    replaced: dict[str, list[Any]] = {}
    for block in blocks:
        start = len(builder.nodes)
        kept += _rewrite(block, weights, loud, builder)
        replaced |= {block.widen.name: [], block.activate.name: []}
        replaced[block.narrow.name] = builder.nodes[start:]
    nodes = [new for node in graph.node for new in replaced.get(node.name, [node])]
    used = {name for node in nodes for name in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(tensor)
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.extend(builder.constants)
    return kept


def _blocks(graph: Any, weights: Mapping[str, Any]) -> list[_Block]:
    products = [n for n in graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    by_output, by_input = {n.output[0]: n for n in products}, {n.input[0]: n for n in products}
    return [
        _Block(by_output[node.input[0]], node, by_input[node.output[0]])
        for node in graph.node
        if node.op_type == "BiasGelu" and node.input[1] in weights
        if node.input[0] in by_output and node.output[0] in by_input
    ]


def _rewrite(
    block: _Block, weights: Mapping[str, Any], loud: Mapping[str, Floats], builder: Builder
) -> list[str]:
    op, states, domain = builder.op, block.widen.input[0], block.activate.domain
    nodes = block.widen, block.activate, block.narrow
    up, bias, down = (numpy_helper.to_array(weights[node.input[1]]) for node in nodes)

    def network(inputs: str, first: Floats, neurons: Any) -> str:
        hidden = op("MatMul", inputs, np.ascontiguousarray(first[:, neurons]))
        return op("MatMul", op("BiasGelu", hidden, bias[neurons], domain=domain), down[neurons])

    # The loudest neurons become a small network of their own, in fp32.
    order = np.argsort(loud[block.activate.output[0]])
    count = min(_NEURONS_APART, len(order) // 2)
    small = network(states, up, order[-count:])
    kept = [node.name for node in builder.nodes[-3:]]

    # A loud input is dealt out over several channels (Zhao et al., 2019).
    copies = np.ones(len(up), np.float32)
    for _ in range(_EXTRA_INPUTS):
        copies[np.argmax(loud[states] / copies)] += 1
    extra = np.repeat(np.arange(len(up)), copies.astype(int) - 1)
    quiet = op("Mul", states, 1 / copies)
    # A product picks them out several times faster than Gather does.
    picked = op("MatMul", quiet, np.eye(len(up), dtype=np.float32)[:, extra])
    kept.append(builder.nodes[-1].name)
    dealt = op("Concat", quiet, picked, axis=-1)
    rest = network(dealt, np.vstack([up, up[extra]]), np.sort(order[:-count]))
    op("Add", rest, small, output=block.narrow.output[0])
    return kept
