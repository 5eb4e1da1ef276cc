"""This module rewrites a fused graph so that padding costs nothing outside the attention itself.

A server cannot sort thousands of queries by length, so its batches mix short and long rows. Here
the real tokens of a batch are packed into one row, and go through the layers in that form. They
are spread out into padded rows again only for an operator that looks across positions.
"""

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from nlpaudit.model.export.graph_builder import Builder

PREFIX = "unpad"
"""The name of each node that this module adds starts with this."""
_PER_TOKEN_OPERATORS = {
    "MatMul",
    "Add",
    "Gelu",
    "BiasGelu",
    "FastGelu",
    "Relu",
    "LayerNormalization",
    "SkipLayerNormalization",
}
"""These treat each token alone, so they can run on packed tokens."""


def remove_padding(source: Path, target: Path) -> None:
    """Write a graph that does the same as `source`, on packed tokens.

    The new graph shares the source's weights file. The caller checks that the two agree.
    """
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    rewriter = _Rewriter(weight_names={tensor.name for tensor in graph.initializer})
    for node in graph.node:
        rewriter.add(node)
    for output in graph.output:
        rewriter.ensure_padded(output.name)
    weights = [*graph.initializer, *rewriter.constants]
    graph.CopyFrom(
        helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, weights)
    )
    target.write_bytes(model.SerializeToString())


class _Rewriter(Builder):
    """This takes a graph's nodes in order, and collects nodes that run on packed tokens.

    A tensor keeps its name in its padded form, (rows, positions, width). Its packed form,
    (1, tokens, width), is named NAME/packed. Each form is made only when some node needs it.
    """

    def __init__(self, weight_names: set[str]) -> None:
        super().__init__(PREFIX)
        self._weight_names = weight_names
        self._has_packed_form: set[str] = set()
        self._lacks_padded_form: set[str] = set()
        flat_mask = self.op("Reshape", "attention_mask", [-1])
        self._real_positions = self.op("Reshape", self.op("NonZero", flat_mask), [-1])
        # This gives each position its index among the packed tokens. Padding gets the index of
        # some real token, whose copy the mask then hides.
        flat_indices = self.op("Sub", self.op("CumSum", flat_mask, 0), 1)
        self._packed_indices = self.op("Reshape", flat_indices, self.op("Shape", "attention_mask"))
        self._mask = self.op("Cast", "attention_mask", to=TensorProto.INT32)

    def add(self, node: Any) -> None:
        # ONNX names a missing optional input or output "".
        inputs = [name for name in node.input if name and name not in self._weight_names]
        inputs_are_packed = bool(inputs) and self._has_packed_form.issuperset(inputs)
        if node.op_type == "Attention":
            self._add_attention(node)
        elif node.op_type in _PER_TOKEN_OPERATORS and inputs_are_packed:
            self._add_on_packed_tokens(node, inputs)
        else:
            for name in inputs:
                self.ensure_padded(name)
            self.nodes.append(node)

    def ensure_padded(self, name: str) -> None:
        """Make the tensor's padded form, if so far it has only a packed one."""
        if name in self._lacks_padded_form:
            self._lacks_padded_form.remove(name)
            self.op("Identity", self._spread(_packed_name(name)), output=name)

    def _ensure_packed(self, name: str) -> str:
        """Make the tensor's packed form if it has none yet, and return that form's name."""
        if name not in self._has_packed_form:
            self._has_packed_form.add(name)
            tokens = self.op("Gather", self.op("Flatten", name, axis=2), self._real_positions)
            self.op("Unsqueeze", tokens, [0], output=_packed_name(name))
        return _packed_name(name)

    def _spread(self, packed: str) -> str:
        """Spread packed tokens out into padded rows."""
        return self.op("Gather", self.op("Squeeze", packed, [0]), self._packed_indices)

    def _add_on_packed_tokens(self, node: Any, inputs: list[str]) -> None:
        """Add a node that now reads the packed forms of `inputs`, and gives packed outputs."""
        for index, name in enumerate(node.input):
            if name in inputs:
                node.input[index] = _packed_name(name)
        for index, name in enumerate(node.output):
            if name:
                node.output[index] = _packed_name(name)
                self._has_packed_form.add(name)
                self._lacks_padded_form.add(name)
        self.nodes.append(node)

    def _add_attention(self, node: Any) -> None:
        """Add the attention with its projection taken out, or it would project the padding too."""
        states, weights, bias = node.input[:3]
        projected = self._spread(self.op("MatMul", self._ensure_packed(states), weights))
        parts = [f"{node.output[0]}/{role}" for role in ("query", "key", "value")]
        self.nodes.append(helper.make_node("Split", [projected], parts, axis=2))
        attention = helper.make_node(
            "MultiHeadAttention",
            inputs=[*parts, bias, self._mask],
            outputs=node.output[:1],
            name=f"{PREFIX}/{node.name}",
            domain=node.domain,
        )
        for attribute in node.attribute:
            if attribute.name in ("num_heads", "scale"):
                attention.attribute.append(attribute)
        self.nodes.append(attention)
        self._ensure_packed(node.output[0])


def _packed_name(name: str) -> str:
    return f"{name}/packed"
