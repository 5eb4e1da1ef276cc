"""Trims a fused classifier graph to what its logits need.

Most heads read only the first position. In the last layer the other positions serve only the
features, and leaving them out saves nearly all of it.
"""

from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from nlpaudit.model.export.graph_builder import Builder

PREFIX = "first"


def keep_first_position(source: Path, target: Path) -> None:
    """The new graph shares the source's weights file. The caller checks that it agrees."""
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    attention = [node for node in graph.node if node.op_type == "Attention"][-1]
    size = next(t.dims[0] for t in graph.initializer if t.name == attention.input[1])
    builder = Builder(PREFIX)
    # The layer's input is read again after the attention, as the residual.
    states = attention.input[0]
    first = builder.op("Slice", states, [0], [1], [1])
    cut = {states: first, attention.output[0]: _attend(builder, attention, first, size)}
    graph.initializer.extend(builder.constants)
    place = list(graph.node).index(attention)
    for node in graph.node[place + 1 :]:
        node.input[:] = [cut.get(name, name) for name in node.input]
    nodes = [*graph.node[:place], *builder.nodes, *graph.node[place + 1 :]]

    needed, kept = {"logits"}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    outputs = [output for output in graph.output if output.name == "logits"]
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    graph.CopyFrom(helper.make_graph(kept[::-1], graph.name, graph.input, outputs, weights))
    target.write_bytes(model.SerializeToString())


def _attend(builder: Builder, attention: Any, first: str, size: int) -> str:
    """The attention's output at the first position, (rows, 1, size).

    With one query, no position needs a key or a value of its own. The key's weights go onto the
    query, and the value's weights onto the weighted mean of the inputs. The runtime works out
    everything that depends on weights alone when it loads the graph.
    """
    op, (states, weights, bias) = builder.op, attention.input[:3]
    given = {a.name: helper.get_attribute_value(a) for a in attention.attribute}
    heads = given["num_heads"]
    w_query, w_key, w_value = (
        op("Slice", weights, [n * size], [n * size + size], [1]) for n in range(3)
    )
    b_query, _, b_value = (op("Slice", bias, [n * size], [n * size + size]) for n in range(3))

    def swapped(tensor: str) -> str:
        return op("Transpose", tensor, perm=[1, 0, 2])

    query = op("Reshape", op("Add", op("MatMul", first, w_query), b_query), [0, heads, -1])
    w_key = op("Transpose", op("Reshape", w_key, [size, heads, -1]), perm=[1, 2, 0])
    reach = swapped(op("MatMul", swapped(query), w_key))
    scores = op("MatMul", reach, op("Transpose", states, perm=[0, 2, 1]))
    scores = op("Mul", scores, given.get("scale") or (size / heads) ** -0.5)
    mask = op("Unsqueeze", op("Cast", "attention_mask", to=onnx.TensorProto.FLOAT), [1])
    shares = op("Softmax", op("Add", scores, op("Mul", op("Sub", mask, 1.0), 1e4)), axis=-1)
    w_value = swapped(op("Reshape", w_value, [size, heads, -1]))
    values = swapped(op("MatMul", swapped(op("MatMul", shares, states)), w_value))
    return op("Add", op("Reshape", values, [0, 1, size]), b_value)
