"""This module quantises a graph's products with weights, at scales that sample text fixes once.

A row's answer then does not depend on its batch. The products that would lose most in 8 bits can
be kept in a wider format.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from nlpaudit.model.export.first_position import trimmed_part_start
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.model.export.int8_noise import Channels, Plan, best_plan, weight_steps
from nlpaudit.model.load.recipe import Mix
from nlpaudit.tasks.base import Floats

SampleValues = Callable[[Sequence[str]], Iterable[Sequence[Floats]]]
"""This takes tensors' names. For each sample text, it yields those tensors' values."""
Products = Mapping[str, Mapping[str, Floats]]
"""These are the weights of each product, by its input's name and then its output's."""
_NO_NEURONS: Mapping[str, str] = {}


def quantise(
    graph: Any, sample_values: SampleValues, mix: Mix, neurons: Mapping[str, str] = _NO_NEURONS
) -> None:
    """Rewrite the graph in place, so that both sides of each product with weights are in 8 bits.

    `neurons` maps the name of each activation's output to that of the product before it. Only these
    tensors get copies of channels, as a wider product makes them with no operator of their own.
    """
    plans = _plans(_products_by_input(graph), sample_values, mix, neurons)
    _copy_neurons(graph, {neurons[name]: plans[name] for name in plans if name in neurons})
    products = _products_by_input(graph)
    biases = _take_biases(graph, {output for name in plans for output in products[name]})
    builder = Builder("int8")
    # Several products can read one tensor, which is quantised only once.
    levels_by_input: dict[str, str] = {}
    for node in graph.node:
        name = node.input[0] if node.op_type == "MatMul" else None
        if name not in plans or node.output[0] not in products[name]:
            builder.nodes.append(node)
            continue
        if name not in levels_by_input:
            levels_by_input[name] = _add_levels(builder, name, plans[name])
        [output] = node.output
        weights = products[name][output]
        product, offsets = _add_product(builder, levels_by_input[name], weights, plans[name])
        builder.op("Add", product, offsets + biases.get(output, 0), output=output)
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


def _plans(
    products: Products, sample_values: SampleValues, mix: Mix, can_copy: Container[str]
) -> dict[str, Plan]:
    """Plan each tensor that is to be quantised. One that stays wide gets no plan."""
    if not products:
        return {}
    weights = {name: np.hstack(list(matrices.values())) for name, matrices in products.items()}
    channels = {name: Channels(len(matrix)) for name, matrix in weights.items()}
    for tensors in sample_values(list(products)):
        for name, tensor in zip(products, tensors, strict=True):
            channels[name].add(tensor.reshape(-1, tensor.shape[-1]))

    plans = {name: best_plan(channels[name], weights[name], name in can_copy) for name in products}
    noisiest_first = sorted(plans, key=lambda name: -plans[name].noise)
    for name in noisiest_first[: round(mix.wide_share * len(plans))]:
        del plans[name]
    return plans


def _copy_neurons(graph: Any, plan_by_product: Mapping[str, Plan]) -> None:
    """Widen each named product and its bias, so that they give the copies that its plan has."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    builder = Builder("copies")
    for node in graph.node:
        # The product gives the named tensor, and the sum with its bias takes it.
        for name in plan_by_product.keys() & {*node.output, *node.input}:
            columns = numpy_helper.to_array(weights[node.input[1]])
            node.input[1] = builder.constant(columns[..., plan_by_product[name].sources])
    builder.replace_nodes(graph, list(graph.node))
    # These hold the tensors' old widths.
    graph.ClearField("value_info")


def _take_biases(graph: Any, product_outputs: Container[str]) -> dict[str, Floats]:
    """Take out the bias that follows each of these products, and return them by its output.

    A product in int8 needs a bias of its own, so one sum can then add both.
    """
    vectors = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 1}
    reader_counts = Counter(name for node in graph.node for name in node.input)
    reader_counts.update(output.name for output in graph.output)
    biases = {}
    for node in graph.node:
        if node.op_type != "Add":
            continue
        product, bias = sorted(node.input, key=lambda name: name in vectors)
        if product in product_outputs and bias in vectors and reader_counts[product] == 1:
            biases[product] = numpy_helper.to_array(vectors[bias])
            node.op_type = "Identity"
            node.input.remove(bias)
    return biases


def _add_levels(builder: Builder, name: str, plan: Plan) -> str:
    """Add the nodes that round a tensor to 8 bits, and return the name of its levels."""
    op = builder.op
    in_steps = op("Mul", op("Add", name, -plan.column_bottoms), 1 / plan.steps[plan.sources])
    unit = np.array(1, np.float32)
    zero = np.array(0, np.uint8)
    return op("DequantizeLinear", op("QuantizeLinear", in_steps, unit, zero), unit, zero)


def _add_product(builder: Builder, levels: str, weights: Floats, plan: Plan) -> tuple[str, Floats]:
    """Add the product of some levels with weights in int8, which have a scale for each column.

    Return its name, and the offsets that must be added to it.
    """
    op = builder.op
    weights_a_level = weights * plan.steps[:, None]
    scales = weight_steps(weights_a_level[plan.sources])
    rounded = np.round(weights_a_level / scales).astype(np.int8)
    zero_points = np.zeros(len(scales), np.int8)
    matrix = op("DequantizeLinear", rounded[plan.sources], scales, zero_points, axis=1)
    # The offsets make the result exact for the mean input, however the weights were rounded.
    mean_levels = (plan.mean.astype(float) - plan.bottoms) / plan.steps
    offsets = plan.mean @ weights - (mean_levels @ rounded) * scales
    return op("MatMul", levels, matrix), offsets.astype(np.float32)
