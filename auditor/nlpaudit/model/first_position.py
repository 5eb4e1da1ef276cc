"""Trims a fused classifier graph to what its logits need.

Most heads read only the first position. After the last attention, the other positions serve
only the features, and leaving them out saves three quarters of the last layer.
"""

from pathlib import Path

import onnx
from onnx import helper


def keep_first_position(source: Path, target: Path) -> None:
    """The new graph shares the source's weights file. The caller checks that it agrees."""
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    attention = [node for node in graph.node if node.op_type == "Attention"][-1]
    # The layer's input is read again after the attention, as the residual.
    cut = {name: f"{name}/first" for name in (attention.input[0], attention.output[0])}
    bounds = {"first/start": 0, "first/end": 1, "first/axis": 1}
    graph.initializer.extend(
        helper.make_tensor(name, onnx.TensorProto.INT64, [1], [n]) for name, n in bounds.items()
    )
    nodes, passed = [], False
    for node in graph.node:
        if passed:
            node.input[:] = [cut.get(name, name) for name in node.input]
        nodes.append(node)
        if node.name == attention.name:
            nodes += [helper.make_node("Slice", [old, *bounds], [new]) for old, new in cut.items()]
            passed = True

    needed, kept = {"logits"}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    outputs = [output for output in graph.output if output.name == "logits"]
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    graph.CopyFrom(helper.make_graph(kept[::-1], graph.name, graph.input, outputs, weights))
    target.write_bytes(model.SerializeToString())
