"""This module rewrites ONNX Runtime's fused operators as standard ones, which any runtime reads.

Every product with a weight then stands alone, as a MatMul, and can be quantised.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from nlpaudit.model.export import unpadding
from nlpaudit.model.export.graph_builder import (
    PADDING_PENALTY,
    Builder,
    attention_scale,
    attributes_of,
)

_WIDEST_HEAD = 16
"""A matrix with at most this many columns is a head. A wider one would be slow as a sum."""


def to_standard(graph: Any) -> None:
    """Replace the graph's fused operators in place.

    This is only for our own exports, in which every position attends to all of its row's text.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    writer = _StandardWriter(weights)
    for node in graph.node:
        writer.add(node)
    writer.replace_nodes(graph, writer.nodes)


class _StandardWriter(Builder):
    """This takes a graph's nodes in order, and collects standard nodes that do the same."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__("standard")
        self._weights = weights
        self._padding_penalties: str | None = None

    def add(self, node: Any) -> None:
        if node.op_type == "Attention":
            self._add_attention(node)
        elif node.op_type == "MultiHeadAttention" and node.name.startswith(unpadding.PREFIX):
            self._add_unpadded_attention(node)
        elif node.op_type == "MatMul" and self._is_head(node.input[1]):
            self._add_head(node)
        elif node.op_type == "BiasGelu":
            self._add_gelu(self.op("Add", *node.input), node.output[0])
        elif node.op_type == "Gelu" and node.domain:
            self._add_gelu(node.input[0], node.output[0])
        else:
            self.nodes.append(node)

    def _add_attention(self, node: Any) -> None:
        """Replace an Attention node, which projects its input to queries, keys and values."""
        states, weights_name, bias_name = node.input[:3]
        projections = []
        for weights, bias in zip(self._thirds(weights_name), self._thirds(bias_name), strict=True):
            projections.append(self.op("Add", self.op("MatMul", states, weights), bias))
        width = self._weights[bias_name].dims[0] // 3
        self._attend(node, projections, width)

    def _add_unpadded_attention(self, node: Any) -> None:
        """Replace a node that `unpadding` made. Its inputs are projected, but lack their bias."""
        biases = self._thirds(node.input[3])
        projections = [
            self.op("Add", product, bias)
            for product, bias in zip(node.input[:3], biases, strict=True)
        ]
        self._attend(node, projections, width=len(biases[0]))

    def _thirds(self, name: str) -> list[Any]:
        """Split a fused weight or bias into the query's part, the key's and the value's."""
        fused = numpy_helper.to_array(self._weights[name])
        return [np.ascontiguousarray(part) for part in np.split(fused, 3, axis=-1)]

    def _attend(self, node: Any, projections: list[str], width: int) -> None:
        """Add scaled dot-product attention over the query, key and value in `projections`."""
        op = self.op
        attributes = attributes_of(node)
        heads = attributes["num_heads"]
        # Every layer shares one tensor of penalties.
        if self._padding_penalties is None:
            mask = op("Cast", "attention_mask", to=TensorProto.FLOAT)
            mask = op("Unsqueeze", mask, [1, 2])
            self._padding_penalties = op("Mul", op("Sub", 1.0, mask), -PADDING_PENALTY)

        def split_heads(tensor: str, axis_order: list[int]) -> str:
            by_head = op("Reshape", tensor, [0, 0, heads, width // heads])
            return op("Transpose", by_head, perm=axis_order)

        query = split_heads(projections[0], [0, 2, 1, 3])
        transposed_key = split_heads(projections[1], [0, 2, 3, 1])
        value = split_heads(projections[2], [0, 2, 1, 3])
        scores = op("Mul", op("MatMul", query, transposed_key), attention_scale(attributes, width))
        probabilities = op("Softmax", op("Add", scores, self._padding_penalties), axis=-1)
        attended = op("Transpose", op("MatMul", probabilities, value), perm=[0, 2, 1, 3])
        op("Reshape", attended, [0, 0, width], output=node.output[0])

    def _is_head(self, name: str) -> bool:
        if name not in self._weights:
            return False
        dims = self._weights[name].dims
        return len(dims) == 2 and dims[1] <= _WIDEST_HEAD

    def _add_head(self, node: Any) -> None:
        """Write the last product as a sum, since OpenVINO gives any MatMul's result in bf16.

        In bf16, logits near 10 are 0.06 apart, which turns many a close call into a tie.
        """
        states, weights = node.input
        by_column = self.op("Transpose", weights, perm=[1, 0])
        terms = self.op("Mul", self.op("Unsqueeze", states, [-2]), by_column)
        self.op("ReduceSum", terms, [-1], keepdims=0, output=node.output[0])

    def _add_gelu(self, x: str, output: str) -> None:
        """Add the exact GELU, x * (erf(x / sqrt(2)) + 1) / 2."""
        op = self.op
        gate = op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0)
        op("Mul", op("Mul", x, gate), 0.5, output=output)
