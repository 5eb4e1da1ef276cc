"""This module trims a fused classifier graph to what its logits need.

Most heads read only the first position. In the last layer the other positions serve only the
features, so a graph that gives no features can skip nearly all of that layer's work.
"""

from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from nlpaudit.model.export.graph_builder import (
    PADDING_PENALTY,
    Builder,
    attention_scale,
    attributes_of,
)

_PREFIX = "first"


def keep_first_position(source: Path, target: Path) -> None:
    """Write a graph that runs its last layer on the first position alone, and gives only logits.

    The new graph shares the source's weights file. The caller checks that the two agree.
    """
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    attention = [node for node in graph.node if node.op_type == "Attention"][-1]
    weights_name = attention.input[1]
    width = next(tensor.dims[0] for tensor in graph.initializer if tensor.name == weights_name)

    builder = Builder(_PREFIX)
    states = attention.input[0]
    first_state = _slice(builder, states, start=0, end=1, axis=1)
    attended = _attend_from_first(builder, attention, first_state, width)
    graph.initializer.extend(builder.constants)

    # The layer's input is read again after the attention, as the residual.
    replacements = {states: first_state, attention.output[0]: attended}
    attention_index = list(graph.node).index(attention)
    later_nodes = graph.node[attention_index + 1 :]
    for node in later_nodes:
        node.input[:] = [replacements.get(name, name) for name in node.input]
    _keep_only_logits(graph, [*graph.node[:attention_index], *builder.nodes, *later_nodes])
    target.write_bytes(model.SerializeToString())


def trimmed_part_start(graph: Any) -> int:
    """Return the index from which a graph's nodes run on the first position alone.

    For a graph that was not trimmed, this is the number of its nodes.
    """
    for index, node in enumerate(graph.node):
        if node.name.startswith(f"{_PREFIX}/"):
            return index
    return len(graph.node)


def _keep_only_logits(graph: Any, nodes: list[Any]) -> None:
    """Rebuild the graph from those of `nodes`, and those of its weights, that the logits need."""
    needed_tensors = {"logits"}
    needed_nodes = []
    for node in reversed(nodes):
        if needed_tensors.intersection(node.output):
            needed_tensors.update(node.input)
            needed_nodes.append(node)
    needed_nodes.reverse()
    outputs = [output for output in graph.output if output.name == "logits"]
    weights = [tensor for tensor in graph.initializer if tensor.name in needed_tensors]
    graph.CopyFrom(helper.make_graph(needed_nodes, graph.name, graph.input, outputs, weights))


def _attend_from_first(builder: Builder, attention: Any, first_state: str, width: int) -> str:
    """Add the nodes for the attention's output at the first position, shaped (rows, 1, width).

    With one query, no position needs a key or a value of its own. The key's weights are applied to
    the query, and the value's weights to the weighted mean of the inputs. The runtime works out
    everything that depends on weights alone when it loads the graph.
    """
    op = builder.op
    states, weights, bias = attention.input[:3]
    attributes = attributes_of(attention)
    heads = attributes["num_heads"]

    # The fused operator keeps the query's, the key's and the value's parameters side by side.
    starts = (0, width, 2 * width)
    query_weights, key_weights, value_weights = (
        _slice(builder, weights, start, start + width, axis=1) for start in starts
    )
    # The key's bias adds the same to every score, which the softmax ignores.
    query_bias, _key_bias, value_bias = (
        op("Slice", bias, [start], [start + width]) for start in starts
    )

    def multiply_by_head(tensor: str, matrices: str) -> str:
        """Multiply each head of a (rows, heads, size) tensor by that head's matrix."""
        heads_first = op("Transpose", tensor, perm=[1, 0, 2])
        return op("Transpose", op("MatMul", heads_first, matrices), perm=[1, 0, 2])

    query = op("Add", op("MatMul", first_state, query_weights), query_bias)
    query = op("Reshape", query, [0, heads, -1])
    key_weights = op("Reshape", key_weights, [width, heads, -1])
    key_weights = op("Transpose", key_weights, perm=[1, 2, 0])
    query_for_states = multiply_by_head(query, key_weights)
    scores = op("MatMul", query_for_states, op("Transpose", states, perm=[0, 2, 1]))
    scores = op("Mul", scores, attention_scale(attributes, width))

    mask = op("Cast", "attention_mask", to=onnx.TensorProto.FLOAT)
    mask = op("Unsqueeze", mask, [1])
    penalties = op("Mul", op("Sub", mask, 1.0), PADDING_PENALTY)
    probabilities = op("Softmax", op("Add", scores, penalties), axis=-1)

    value_weights = op("Reshape", value_weights, [width, heads, -1])
    value_weights = op("Transpose", value_weights, perm=[1, 0, 2])
    mean_states = op("MatMul", probabilities, states)
    values = multiply_by_head(mean_states, value_weights)
    return op("Add", op("Reshape", values, [0, 1, width]), value_bias)


def _slice(builder: Builder, tensor: str, start: int, end: int, axis: int) -> str:
    return builder.op("Slice", tensor, [start], [end], [axis])
