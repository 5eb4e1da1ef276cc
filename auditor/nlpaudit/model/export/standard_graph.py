"""This module rewrites ONNX Runtime's fused operators as plain ones, which OpenVINO reads.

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
        op = self.op
        states, weights_name, bias_name = node.input[:3]
        heads, head_size = self._head_shape(node, bias_name)
        by_head = []
        for weights, bias in zip(self._thirds(weights_name), self._thirds(bias_name), strict=True):
            projected = op("Add", op("MatMul", states, weights), bias)
            split = op("Reshape", projected, [0, 0, heads, head_size])
            by_head.append(op("Transpose", split, perm=[0, 2, 1, 3]))
        self._attend(node, by_head, heads * head_size)

    def _add_unpadded_attention(self, node: Any) -> None:
        """Replace a node that `unpadding` made, and the three before it that spread its input.

        One lookup then both pads the packed tokens and sorts them by head, which saves two copies.
        """
        op = self.op
        *self.nodes, squeeze, spread, _split = self.nodes
        token_numbers = op("Unsqueeze", spread.input[1], [1])
        bias_name = node.input[3]
        heads, head_size = self._head_shape(node, bias_name)
        # Each token has a row here for every head of its query, then of its key and its value.
        table = op("Reshape", op("Add", squeeze.input[0], bias_name), [-1, head_size])
        first_rows = op("Mul", token_numbers, 3 * heads)
        by_head = []
        for offsets in np.arange(3 * heads, dtype=np.int64).reshape(3, heads, 1):
            by_head.append(op("Gather", table, op("Add", first_rows, offsets)))
        self._attend(node, by_head, heads * head_size)

    def _head_shape(self, node: Any, bias_name: str) -> tuple[int, int]:
        """Give the number of an attention's heads, and the size of each."""
        heads = attributes_of(node)["num_heads"]
        return heads, self._weights[bias_name].dims[0] // (3 * heads)

    def _thirds(self, name: str) -> list[Any]:
        """Split a fused weight or bias into the query's part, the key's and the value's."""
        fused = numpy_helper.to_array(self._weights[name])
        return [np.ascontiguousarray(part) for part in np.split(fused, 3, axis=-1)]

    def _attend(self, node: Any, by_head: list[str], width: int) -> None:
        """Add scaled dot-product attention over the query, key and value in `by_head`.

        Each of them is shaped (rows, heads, positions, head size).
        """
        op = self.op
        # Every layer shares one tensor of penalties.
        if self._padding_penalties is None:
            mask = op("Cast", "attention_mask", to=TensorProto.FLOAT)
            mask = op("Unsqueeze", mask, [1, 2])
            self._padding_penalties = op("Mul", op("Sub", 1.0, mask), -PADDING_PENALTY)

        query, key, value = by_head
        scale = attention_scale(attributes_of(node), width)
        # This is the one operator that is not standard. It needs no transposed copy of the keys.
        scores = op("FusedMatMul", query, key, alpha=scale, transB=1, domain=node.domain)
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
