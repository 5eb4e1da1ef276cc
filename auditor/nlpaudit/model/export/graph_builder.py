"""Adds operators to an ONNX graph, as expressions."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper


class Builder:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """The name of the result. An input that is no name becomes a constant."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, names, [output or name], f"{name}/op", **attributes)
        )
        return output or name

    def constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"{self._prefix}/constant {len(self.constants)}"
        if not isinstance(value, np.ndarray):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def replace_nodes(self, graph: Any) -> None:
        """Gives the graph these nodes, and drops the weights that they do not use."""
        used = {name for node in self.nodes for name in node.input}
        for place in reversed(range(len(graph.initializer))):
            if graph.initializer[place].name not in used:
                del graph.initializer[place]
        graph.ClearField("node")
        graph.node.extend(self.nodes)
        graph.initializer.extend(self.constants)


def unfuse_layer_norms(graph: Any) -> None:
    """On a CPU, SkipLayerNormalization takes four times as long as two additions and a plain one.

    On a GPU the runtime fuses them again as it loads the graph.
    """
    builder = Builder("norm")
    for node in graph.node:
        if node.op_type != "SkipLayerNormalization" or any(node.output[1:]):
            builder.nodes.append(node)
            continue
        product, residual, scale, shift, bias = [*node.input, "", ""][:5]
        total = builder.op("Add", builder.op("Add", product, bias) if bias else product, residual)
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        inputs, epsilon = filter(None, (total, scale, shift)), given.get("epsilon", 1e-12)
        builder.op("LayerNormalization", *inputs, output=node.output[0], epsilon=epsilon)
    builder.replace_nodes(graph)
