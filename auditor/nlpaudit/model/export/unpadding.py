"""Rewrites a fused graph so that padding costs nothing outside the attention itself.

A server cannot sort thousands of queries by length, so its batches are ragged. Here the real tokens
of a batch go through the layers as one row, and are spread out again only for an operator that
looks across positions.
"""

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from nlpaudit.model.export.graph_builder import Builder

PREFIX = "unpad"
_EACH_TOKEN = {
    *("MatMul", "Add", "Gelu", "BiasGelu", "FastGelu", "Relu"),
    *("LayerNormalization", "SkipLayerNormalization"),
}


def remove_padding(source: Path, target: Path) -> None:
    """The new graph shares the source's weights file. The caller checks that it agrees."""
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    rewriter = _Rewriter({tensor.name for tensor in graph.initializer})
    for node in graph.node:
        rewriter.add(node)
    for output in graph.output:
        rewriter.padded(output.name)
    weights = [*graph.initializer, *rewriter.constants]
    graph.CopyFrom(
        helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, weights)
    )
    target.write_bytes(model.SerializeToString())


class _Rewriter(Builder):
    """A tensor keeps its name when padded. Packed, as (1, tokens, width), it is NAME/packed."""

    def __init__(self, weights: set[str]) -> None:
        super().__init__(PREFIX)
        self._weights = weights
        self._packed: set[str] = set()
        self._only_packed: set[str] = set()
        flat = self.op("Reshape", "attention_mask", [-1])
        self._real = self.op("Reshape", self.op("NonZero", flat), [-1])
        # Padding takes a copy of some real token, which the mask then hides.
        places = self.op("Sub", self.op("CumSum", flat, 0), 1)
        self._places = self.op("Reshape", places, self.op("Shape", "attention_mask"))
        self._mask = self.op("Cast", "attention_mask", to=TensorProto.INT32)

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
            self.op("Identity", self._spread(f"{name}/packed"), output=name)

    def _pack(self, name: str) -> str:
        if name not in self._packed:
            self._packed.add(name)
            rows = self.op("Gather", self.op("Flatten", name, axis=2), self._real)
            self.op("Unsqueeze", rows, [0], output=f"{name}/packed")
        return f"{name}/packed"

    def _spread(self, packed: str) -> str:
        return self.op("Gather", self.op("Squeeze", packed, [0]), self._places)

    def _attention(self, node: Any) -> None:
        """The fused operator would project the padding too, so that step is taken out of it."""
        states, weights, bias = node.input[:3]
        projected = self._spread(self.op("MatMul", self._pack(states), weights))
        parts = [f"{node.output[0]}/{role}" for role in ("query", "key", "value")]
        self.nodes.append(helper.make_node("Split", [projected], parts, axis=2))
        attend = helper.make_node(
            "MultiHeadAttention",
            [*parts, bias, self._mask],
            node.output[:1],
            f"{PREFIX}/{node.name}",
            domain=node.domain,
        )
        attend.attribute.extend(a for a in node.attribute if a.name in ("num_heads", "scale"))
        self.nodes.append(attend)
        self._pack(node.output[0])
