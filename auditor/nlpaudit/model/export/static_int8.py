"""This module quantises a graph's products with weights, at scales that sample text fixes once.

A row's answer then does not depend on its batch. The products that would lose most in 8 bits can
be kept in a wider format.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from nlpaudit.model.export.first_position import trimmed_part_start
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.model.export.int8_noise import Channels, Plan, best_plan
from nlpaudit.model.load.recipe import Mix
from nlpaudit.tasks.base import Floats

SampleValues = Callable[[Sequence[str]], Iterable[Sequence[Floats]]]
"""This takes tensors' names. For each sample text, it yields those tensors' values."""
Products = Mapping[str, Mapping[str, Floats]]
"""These are the weights of each product, by its input's name and then its output's."""


def quantise(graph: Any, sample_values: SampleValues, mix: Mix) -> None:
    """Rewrite the graph in place, so that both sides of each product with weights are in 8 bits."""
    products = _products_by_input(graph)
    if not products:
        return
    plans = _plans(products, sample_values, mix)
    builder = Builder("int8")
    # Several products can read one tensor, which is quantised only once.
    quantised_inputs: dict[str, str] = {}
    for node in graph.node:
        name = node.input[0] if node.op_type == "MatMul" else None
        if name not in plans or node.output[0] not in products[name]:
            builder.nodes.append(node)
            continue
        plan = plans[name]
        if name not in quantised_inputs:
            quantised_inputs[name] = _quantise_input(builder, name, plan)
        weights = products[name][node.output[0]]
        quantised_weights = _quantise_weights(builder, weights * plan.divisors[:, None])
        product = builder.op("MatMul", quantised_inputs[name], quantised_weights)
        builder.op("Add", product, plan.mean @ weights, output=node.output[0])
    builder.replace_nodes(graph, builder.nodes)


def _products_by_input(graph: Any) -> Products:
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    products: dict[str, dict[str, Floats]] = defaultdict(dict)
    # What runs on one position costs next to nothing in fp32, so it is left out.
    for node in graph.node[: trimmed_part_start(graph)]:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            weights = numpy_helper.to_array(matrices[node.input[1]])
            products[node.input[0]][node.output[0]] = weights
    return products


def _plans(products: Products, sample_values: SampleValues, mix: Mix) -> dict[str, Plan]:
    """Plan each tensor that is to be quantised. One that stays wide gets no plan."""
    weights = {name: np.hstack(list(matrices.values())) for name, matrices in products.items()}
    channels = {name: Channels(len(matrix)) for name, matrix in weights.items()}
    for tensors in sample_values(list(products)):
        for name, tensor in zip(products, tensors, strict=True):
            channels[name].add(tensor.reshape(-1, tensor.shape[-1]))

    plans = {name: best_plan(channels[name], weights[name]) for name in products}
    noisiest_first = sorted(plans, key=lambda name: -plans[name].noise)
    for name in noisiest_first[: round(mix.wide_share * len(plans))]:
        del plans[name]
    return plans


def _quantise_input(builder: Builder, name: str, plan: Plan) -> str:
    """Add the nodes that round a tensor to 8 bits, and return the name to multiply."""
    op = builder.op
    step = np.array(plan.step, np.float32)
    zero_point = np.array(plan.zero_point, np.uint8)
    smoothed = op("Mul", op("Add", name, -plan.mean), 1 / plan.divisors)
    levels = op("QuantizeLinear", smoothed, step, zero_point)
    return op("DequantizeLinear", levels, step, zero_point)


def _quantise_weights(builder: Builder, weights: Floats) -> str:
    """Add a matrix in int8, with a scale for each column, and return the name to multiply by."""
    scales = (np.abs(weights).max(axis=0) / 127 + 1e-12).astype(np.float32)
    levels = np.round(weights / scales).astype(np.int8)
    zero_points = np.zeros(len(scales), np.int8)
    return builder.op("DequantizeLinear", levels, scales, zero_points, axis=1)
