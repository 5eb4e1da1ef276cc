"""The conversion to fp16, run on the CPU with every rounding that a GPU would make."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tiny
from nlpaudit import InputError, ModelSettings, Progress
from nlpaudit.model.export import fp16
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.session import open_session


def load(folder, **settings):
    return load_model(ModelSettings(folder, device="cpu", **settings), None, Progress(), True)


def run_in_fp16(graph, folder, feed):
    fp16.to_fp16(graph, folder / "fp16.onnx")
    fp16.write_with_every_rounding(folder / "fp16.onnx", folder / "rounding.onnx")
    return open_session(folder / "rounding.onnx", 1).run(None, feed)


def test_rotary_angles_stay_exact(tmp_path):
    tiny.build(tmp_path / "model", "modernbert", max_position_embeddings=600)
    graph = load(tmp_path / "model", precision="fp16").prepared.graph
    converted = onnx.load(graph, load_external_data=False).graph
    types = {info.name: info.type.tensor_type.elem_type for info in converted.value_info}
    writers = {name: node for node in converted.node for name in node.output}
    tensors = [node.input[0] for node in converted.node if node.op_type in ("Sin", "Cos")]
    assert tensors
    for tensor in tensors:
        assert types.get(tensor) != TensorProto.FLOAT16
        if tensor in writers and writers[tensor].op_type != "Shape":
            tensors += writers[tensor].input
    products = [node for node in converted.node if node.op_type == "MatMul"]
    assert sum(types[node.output[0]] == TensorProto.FLOAT16 for node in products) >= 12


def test_a_long_mean_is_kept_from_overflowing_and_the_check_would_see_it(tmp_path, monkeypatch):
    """The sum overflows only beyond 1,300 tokens, and only in the last layer's features."""
    network = tiny.build(tmp_path, max_position_embeddings=1500)
    network.bert.encoder.layer[0].output.LayerNorm.bias.data[0] = 50
    network.save_pretrained(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(fp16, "nodes_to_keep_in_fp32", lambda _: [])
        with pytest.raises(InputError, match=r"overflow on rows of up to 1,500 tokens.*fp32"):
            load(tmp_path, precision="fp16")
    assert load(tmp_path, precision="fp16").precision == "fp16"


def test_a_decoder_converts_though_its_pooling_holds_a_branch(tmp_path):
    sizes = {"num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 64}
    tiny.build_any(tmp_path, "qwen3", **tiny.SMALL, **sizes)
    assert load(tmp_path, precision="fp16").precision == "fp16"


def test_a_norm_of_unnamed_nodes_takes_large_values(tmp_path):
    nodes = [
        helper.make_node("Pow", ["x", "two"], ["squares"]),
        helper.make_node("ReduceMean", ["squares"], ["mean"]),
        helper.make_node("Sqrt", ["mean"], ["root"]),
        helper.make_node("Div", ["x", "root"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    two = helper.make_tensor("two", TensorProto.FLOAT, [], [2])
    graph = helper.make_graph(nodes, "norm", [x], [y], [two])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, tmp_path / "norm.onnx")
    [result] = run_in_fp16(tmp_path / "norm.onnx", tmp_path, {"x": np.float32([3000, -3000])})
    np.testing.assert_allclose(result, [1, -1], atol=1e-3)
