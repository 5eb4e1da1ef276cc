"""Rewrites a fused graph so that padding costs nothing outside the attention itself.

A server cannot sort thousands of queries by length, so its batches are ragged. Here the real tokens
of a batch go through the layers as one row, and are spread out again only for an operator that
looks across positions.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_EACH_TOKEN = {
    *("MatMul", "Add", "Gelu", "BiasGelu", "FastGelu", "Relu"),
    *("LayerNormalization", "SkipLayerNormalization"),
}
_CONSTANTS = {"flat": [-1], "first": [0], "zero": 0, "one": 1}


def remove_padding(source: Path, target: Path) -> None:
    """The new graph shares the source's weights file. The caller checks that it agrees."""
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    rewriter = _Rewriter({tensor.name for tensor in graph.initializer})
    for node in graph.node:
        rewriter.add(node)
    for output in graph.output:
        rewriter.padded(output.name)
    constants = [
        numpy_helper.from_array(np.array(value, np.int64), f"unpad/{name}")
        for name, value in _CONSTANTS.items()
    ]
    weights = [*graph.initializer, *constants]
    graph.CopyFrom(
        helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, weights)
    )
    target.write_bytes(model.SerializeToString())


class _Rewriter:
    """A tensor keeps its name when padded. Packed, as (1, tokens, width), it is NAME/packed."""

    def __init__(self, weights: set[str]) -> None:
        self.nodes: list[Any] = []
        self._weights = weights
        self._packed: set[str] = set()
        self._only_packed: set[str] = set()
        flat = self._op("Reshape", "attention_mask", "unpad/flat")
        self._real = self._op("Reshape", self._op("NonZero", flat), "unpad/flat")
        # Padding takes a copy of some real token, which the mask then hides.
        places = self._op("Sub", self._op("CumSum", flat, "unpad/zero"), "unpad/one")
        self._places = self._op("Reshape", places, self._op("Shape", "attention_mask"))
        self._mask = self._op("Cast", "attention_mask", to=TensorProto.INT32)

    def add(self, node: Any) -> None:
        inputs = [name for name in node.input if name and name not in self._weights]
        if node.op_type == "Attention":
            self._attention(node)
        elif node.op_type in _EACH_TOKEN and inputs and self._packed.issuperset(inputs):
            self._only_packed.update(filter(None, node.output))
            self._packed.update(self._only_packed)
            node.input[:] = [f"{name}/packed" if name in inputs else name for name in node.input]
            node.output[:] = [name and f"{name}/packed" for name in node.output]
            self.nodes.append(node)
        else:
            for name in inputs:
                self.padded(name)
            self.nodes.append(node)

    def padded(self, name: str) -> None:
        if name in self._only_packed:
            self._only_packed.remove(name)
            self.nodes.append(
                helper.make_node("Identity", [self._spread(f"{name}/packed")], [name])
            )

    def _pack(self, name: str) -> str:
        if name not in self._packed:
            self._packed.add(name)
            rows = self._op("Gather", self._op("Flatten", name, axis=2), self._real)
            self.nodes.append(
                helper.make_node("Unsqueeze", [rows, "unpad/first"], [f"{name}/packed"])
            )
        return f"{name}/packed"

    def _spread(self, packed: str) -> str:
        return self._op("Gather", self._op("Squeeze", packed, "unpad/first"), self._places)

    def _attention(self, node: Any) -> None:
        """The fused operator would project the padding too, so that step is taken out of it."""
        states, weights, bias = node.input[:3]
        projected = self._spread(self._op("MatMul", self._pack(states), weights))
        parts = [f"{node.output[0]}/{role}" for role in ("query", "key", "value")]
        self.nodes.append(helper.make_node("Split", [projected], parts, axis=2))
        attend = helper.make_node(
            "MultiHeadAttention", [*parts, bias, self._mask], node.output[:1], domain=node.domain
        )
        attend.attribute.extend(a for a in node.attribute if a.name in ("num_heads", "scale"))
        self.nodes.append(attend)
        self._pack(node.output[0])

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"unpad/{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output
