"""This module converts an ONNX graph to fp16, and checks the result without a GPU.

fp16 holds about three digits, and nothing above 65,504. That suits a network's products, but not
its positions or its long sums, so the nodes that work those out stay in fp32. They are found by
the graph's structure and not by their names, as the graph may be the owner's.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from nlpaudit.model import libraries
from nlpaudit.model.export.graph_builder import (
    Builder,
    attributes_of,
    load_with_weights,
    save_with_weights,
)
from nlpaudit.model.load.prepared import Manifest
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.parity import FP16_TOLERANCE, Parity
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.heads import ARCHITECTURES

_LARGEST_CONSTANT = float(np.finfo(np.float16).max) / 2
"""A mask's constant is cut to this, which leaves room to add a score or a second mask to it."""
_LONGEST_CHECKED_ROW = 8192
"""A longer row is not checked, as 16 heads of attention need 4 GB for this many tokens already."""
_ATTENTION = {"Softmax", "Attention", "MultiHeadAttention", "GroupQueryAttention"}
_PRODUCTS = {"MatMul", "Gemm"}
_POOLING = {"ReduceSum", "ReduceMax", "ReduceL2"}
_STEPS_OF_A_NORM = {"ReduceMean", "Add", "Sqrt", "Reciprocal", "Div"}


def to_fp16(source: Path, target: Path) -> None:
    """Write the graph in fp16, with its inputs and outputs still in their original types."""
    libraries.onnxruntime()
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(load_with_weights(source, target.parent))
    # The converter knows nodes by their names, which ONNX allows to be missing.
    for index, node in enumerate(model.model.graph.node):
        node.name = node.name or f"unnamed/{index}"
    model.convert_float_to_float16(
        keep_io_types=True,
        node_block_list=nodes_to_keep_in_fp32(model.model.graph),
        max_finite_val=_LARGEST_CONSTANT,
    )
    model.save_model_to_file(str(target), use_external_data_format=True)


def nodes_to_keep_in_fp32(graph: Any) -> list[str]:
    """Name the nodes whose results fp16 would spoil."""
    links = _Links(graph)
    kept = _position_nodes(links) | _pooling_nodes(links) | _norm_nodes(links)
    # The converter cannot keep a node that holds a graph, which reads tensors that are now fp16.
    return sorted(kept - links.of_type({"If", "Loop", "Scan"}))


class _Links:
    """This says which nodes of a graph read which others' values. Nodes are known by name."""

    def __init__(self, graph: Any) -> None:
        self.nodes = {node.name: node for node in graph.node}
        self.parents: dict[str, set[str]] = defaultdict(set)
        self.children: dict[str, set[str]] = defaultdict(set)
        writers = {tensor: node.name for node in graph.node for tensor in node.output if tensor}
        for node in graph.node:
            # A Shape node reads none of its input's values.
            if node.op_type == "Shape":
                continue
            for tensor in writers.keys() & node.input:
                self.parents[node.name].add(writers[tensor])
                self.children[writers[tensor]].add(node.name)

    def of_type(self, op_types: set[str]) -> set[str]:
        return {name for name, node in self.nodes.items() if node.op_type in op_types}


def _reach(
    starts: Iterable[str],
    neighbours: Mapping[str, set[str]],
    may_enter: Callable[[str], bool] = lambda _: True,
) -> set[str]:
    """Return the starting nodes, and every node that can be reached from them."""
    reached = set(starts)
    waiting = list(reached)
    while waiting:
        found = set(filter(may_enter, neighbours[waiting.pop()] - reached))
        reached |= found
        waiting += found
    return reached


def _position_nodes(links: _Links) -> set[str]:
    """Find what works out rotary angles, or the classes of distance that DeBERTa and T5 use.

    An angle of 500 radians would be rounded to a quarter of a radian.
    """
    ends = links.of_type({"Sin", "Cos"})
    for name in links.of_type({"Cast"}):
        if attributes_of(links.nodes[name])["to"] in (TensorProto.INT32, TensorProto.INT64):
            ends.add(name)
    # What follows an attention depends on the text, and would bring the whole network with it.
    after_attention = _reach(links.of_type(_ATTENTION), links.children)
    return _reach(ends - after_attention, links.parents)


def _pooling_nodes(links: _Links) -> set[str]:
    """Find the pooling after the last layer, and all that follows it.

    A channel near 20 overflows when it is summed over 3,300 tokens, and fp16 cannot count the
    tokens exactly beyond 2,048.
    """
    before_attention = _reach(links.of_type(_ATTENTION), links.parents)
    from_pooling_on = _reach(links.of_type(_POOLING) - before_attention, links.children)
    # The weighting of the positions is kept too, back to the last layer's products.
    stops = before_attention | links.of_type(_PRODUCTS)
    return _reach(from_pooling_on, links.parents, may_enter=lambda name: name not in stops)


def _norm_nodes(links: _Links) -> set[str]:
    """Find the norms that are written out step by step. The square of 256 already overflows."""
    means = links.of_type({"ReduceMean"})
    squares = [name for name in links.of_type({"Pow"}) if links.children[name] & means]
    steps = links.of_type(_STEPS_OF_A_NORM)
    return _reach(squares, links.children, may_enter=lambda name: name in steps)


def check_fp16(source: Path, converted: Path, tokenizer: Tokenizer, manifest: Manifest) -> None:
    """Compare the conversion's logits and last layer with fp32's, up to the longest row."""
    head = ARCHITECTURES[manifest.architecture]

    def open_graph(graph: Path) -> OnnxEngine:
        return OnnxEngine(graph, None, manifest.pad_id, one_row=manifest.one_row)

    longest = min(manifest.max_tokens, _LONGEST_CHECKED_ROW)
    expected = Parity(open_graph(source), tokenizer, head, head.kind.per_token, longest)
    with tempfile.TemporaryDirectory(dir=converted.parent) as scratch:
        rounding_graph = Path(scratch, converted.name)
        write_with_every_rounding(converted, rounding_graph)
        gap = expected.gap(open_graph(rounding_graph))
    if gap == np.inf:
        raise ValueError(f"its values overflow on rows of up to {longest:,} tokens")
    if gap > FP16_TOLERANCE:
        raise ValueError(f"its outputs are off by {gap:.0%} on rows of up to {longest:,} tokens")


def write_with_every_rounding(source: Path, target: Path) -> None:
    """Write a form of an fp16 graph that rounds each node's result on a CPU, as a GPU would.

    On a CPU the runtime computes in fp32 from one node to the next, which hides an overflow. It
    cannot do that to a tensor that is put into a sequence and taken out again.
    """
    model = onnx.load(source)
    graph = model.graph
    fp16_tensors = {
        info.name
        for info in graph.value_info
        if info.type.tensor_type.elem_type == TensorProto.FLOAT16
    }
    builder = Builder("rounding")
    for node in graph.node:
        builder.nodes.append(node)
        for index, tensor in enumerate(node.output):
            if tensor in fp16_tensors and node.op_type != "Constant":
                node.output[index] = f"{tensor}/unrounded"
                sequence = builder.op("SequenceConstruct", node.output[index])
                builder.op("SequenceAt", sequence, 0, output=tensor)
    builder.replace_nodes(graph, builder.nodes)
    save_with_weights(model, target)
