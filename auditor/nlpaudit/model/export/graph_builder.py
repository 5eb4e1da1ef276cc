"""This module holds the tools that the rewrites of an ONNX graph share."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nlpaudit.model.load.folder import sidecars

PADDING_PENALTY = 1e4
"""This is subtracted from the attention score of padding, so that the softmax gives it nothing.

ONNX Runtime's fused attention does the same: its `mask_filter_value` is -10000 by default.
"""


class Builder:
    """This collects new nodes and constants, so that a graph can be written as expressions.

    Each is named by the prefix and by its number, so the order of the calls decides the names.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, op_type: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add an operator, and return the name of its result.

        An input that is a string names a tensor. Any other input becomes a constant.
        """
        input_names = []
        for value in inputs:
            if isinstance(value, str):
                input_names.append(value)
            else:
                input_names.append(self.constant(value))
        numbered_name = f"{self._prefix}/{len(self.nodes)}"
        output = output or numbered_name
        node = helper.make_node(op_type, input_names, [output], f"{numbered_name}/op", **attributes)
        self.nodes.append(node)
        return output

    def constant(self, value: Any) -> str:
        """Add a constant, and return its name. Only a NumPy array keeps its own type."""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray):
            dtype = np.float32 if array.dtype.kind == "f" else np.int64
            array = array.astype(dtype)
        name = f"{self._prefix}/constant {len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def replace_nodes(self, graph: Any, nodes: Sequence[Any]) -> None:
        """Give the graph these nodes and the new constants, and drop the weights left unused."""
        used_names = {name for node in nodes for name in node.input}
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in used_names:
                del graph.initializer[index]
        graph.ClearField("node")
        graph.node.extend(nodes)
        graph.initializer.extend(self.constants)


def attributes_of(node: Any) -> dict[str, Any]:
    """Return a node's attributes as Python values, by name."""
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def attention_scale(attributes: Mapping[str, Any], width: int) -> float:
    """Return the factor on a fused attention's scores, which by default is 1 / sqrt(head size)."""
    head_size = width / attributes["num_heads"]
    return float(attributes.get("scale") or head_size**-0.5)


def load_with_weights(graph: Path, scratch: Path) -> Any:
    """Load a graph with its external weights, from a temporary copy under `scratch`.

    The onnx library refuses weights behind a link, which is how the Hub's client keeps every file.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as copies:
        for file in (graph, *sidecars(graph)):
            copy = Path(copies, file.relative_to(graph.parent))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return onnx.load(Path(copies, graph.name))


def save_with_weights(model: Any, target: Path) -> None:
    """Save a graph, with its weights in a second file beside it."""
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")
