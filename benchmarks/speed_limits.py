"""How fast this machine multiplies matrices, which bounds what any engine can reach."""

import time

import onnx
import torch

from nlpaudit.model import libraries
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.model.export.static_int8 import quantise
from nlpaudit.model.load.recipe import PLAIN_MIX
from nlpaudit.model.run.openvino_session import OpenVinoSession, multiplies_bf16
from nlpaudit.model.run.session import open_session
from speed_material import Material


def limits(material: Material) -> None:
    """The best rate that any library at hand reaches on one feed-forward product."""
    device = material.device
    rows = 16_384 if device.type == "cuda" else 2048
    states, weight = torch.randn(rows, 768, device=device), torch.randn(768, 3072, device=device)
    products = {
        (name, "torch"): lambda a=states.to(kind), b=weight.to(kind): float((a @ b)[0, 0])  # noqa: B008
        for name, kind in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    }
    if device.type == "cpu":
        states, weight = states.numpy(), weight.numpy()
        products["fp32", "NumPy"] = lambda: states @ weight
        if not multiplies_bf16():
            del products["bf16", "torch"]
        for precision in ("bf16", "int8")[not multiplies_bf16() :]:
            graph = _product(states, weight, precision == "int8", material.scratch)
            sessions = {"OpenVINO": OpenVinoSession(graph, libraries.thread_count(None), 1)}
            sessions |= {"ONNX Runtime": open_session(graph, None)} if precision == "int8" else {}
            for name, session in sessions.items():
                products[precision, name] = lambda s=session: s.run(["y"], {"x": states})
    best = dict.fromkeys(sorted(products), 0.0)
    for name, product in [*products.items()] * 30:
        start = time.perf_counter()
        product()
        best[name] = max(best[name], 2 * rows * 768 * 3072 / (time.perf_counter() - start))
    for (precision, library), rate in best.items():
        print(f"  {precision}, {library}: {rate / 1e9:.0f} billion operations a second")


def _product(states, weight, int8: bool, scratch):
    builder = Builder("product")
    builder.op("MatMul", "x", weight, output="y")
    ports = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [len(states), width])]
        for name, width in zip("xy", weight.shape, strict=True)
    ]
    graph = onnx.helper.make_graph(builder.nodes, "product", *ports, builder.constants)
    if int8:
        quantise(graph, lambda names: [[states]], PLAIN_MIX)
    opsets = [onnx.helper.make_opsetid("", 17)]
    path = scratch / f"product{int8}.onnx"
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path
