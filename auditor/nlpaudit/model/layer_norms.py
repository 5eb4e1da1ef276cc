"""Takes the fused layer norms of a graph apart again.

On a CPU, ONNX Runtime's SkipLayerNormalization takes four times as long as two additions and a
plain layer norm. On a GPU the runtime fuses them again as it loads the graph.
"""

from typing import Any

from onnx import helper

from nlpaudit.model.graph_builder import Builder


def unfuse_layer_norms(graph: Any) -> None:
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
    graph.ClearField("node")
    graph.node.extend(builder.nodes)
