"""Writes a graph's fused operators out in ONNX's standard ones, which any runtime can read.

Every product with a weight then stands alone, as a MatMul, and can be quantised.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from nlpaudit.model.export import unpadding
from nlpaudit.model.export.graph_builder import Builder

_HIDDEN = -1e4
"""Added to the attention that padding would get."""


def to_standard(graph: Any) -> None:
    """For our own exports, whose attention looks at all of a row's text."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    writer = _Writer(weights)
    for node in graph.node:
        writer.add(node)
    writer.replace_nodes(graph)


class _Writer(Builder):
    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__("standard")
        self._weights = weights
        self._mask = ""

    def add(self, node: Any) -> None:
        op, given = self.op, {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Attention":
            states, weight, bias = node.input[:3]
            pairs = zip(self._thirds(weight), self._thirds(bias), strict=True)
            parts = [op("Add", op("MatMul", states, w), b) for w, b in pairs]
            self._attend(parts, self._weights[bias].dims[0] // 3, given, node.output[0])
        elif node.op_type == "MultiHeadAttention" and node.name.startswith(unpadding.PREFIX):
            biases = self._thirds(node.input[3])
            parts = [op("Add", *pair) for pair in zip(node.input, biases, strict=False)]
            self._attend(parts, len(biases[0]), given, node.output[0])
        elif node.op_type == "BiasGelu":
            self._gelu(op("Add", *node.input), node.output[0])
        elif node.op_type == "Gelu" and node.domain:
            self._gelu(node.input[0], node.output[0])
        else:
            self.nodes.append(node)

    def _thirds(self, name: str) -> list[Any]:
        whole = numpy_helper.to_array(self._weights[name])
        return [np.ascontiguousarray(part) for part in np.split(whole, 3, axis=-1)]

    def _attend(self, parts: list[str], width: int, given: Mapping[str, Any], output: str) -> None:
        op, heads = self.op, given["num_heads"]
        if not self._mask:
            real = op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.FLOAT), [1, 2])
            self._mask = op("Mul", op("Sub", 1.0, real), _HIDDEN)
        orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
        query, key, value = (
            op("Transpose", op("Reshape", part, [0, 0, heads, width // heads]), perm=order)
            for part, order in zip(parts, orders, strict=True)
        )
        scores = op("Mul", op("MatMul", query, key), given.get("scale") or (width / heads) ** -0.5)
        shares = op("Softmax", op("Add", scores, self._mask), axis=-1)
        mixed = op("Transpose", op("MatMul", shares, value), perm=[0, 2, 1, 3])
        op("Reshape", mixed, [0, 0, width], output=output)

    def _gelu(self, x: str, output: str) -> None:
        op = self.op
        gate = op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0)
        op("Mul", op("Mul", x, gate), 0.5, output=output)
