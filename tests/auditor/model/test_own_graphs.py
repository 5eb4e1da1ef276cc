"""Folders that hold an ONNX graph that someone else exported."""

import warnings

import numpy as np
import onnx
import pytest
import torch

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query
from nlpaudit.model.loader import load_model

NAMES = ["input_ids", "attention_mask", "token_type_ids"]
QUERIES = [Query("a good film"), Query("the old town was dull " * 4, "it was not a great place")]


def export(
    folder, name="model.onnx", names=NAMES, dtype=torch.long, dynamic=True, keep_weights=False
):
    network = tiny.build(folder)

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *inputs):
            return self.network(**dict(zip(NAMES, (x.long() for x in inputs), strict=False))).logits

    ids = torch.full((2, 32), 9, dtype=dtype)
    mask = (torch.arange(32) < torch.tensor([[32], [5]])).to(dtype)
    (folder / name).parent.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Logits().eval(),
            (ids, mask, ids * 0)[: len(names)],
            str(folder / name),
            dynamo=False,
            input_names=names,
            output_names=["logits"],
            dynamic_axes={n: {0: "b", 1: "t"} for n in names} if dynamic else None,
        )
    if not keep_weights:
        (folder / "model.safetensors").unlink()
    return network


def load(folder, progress=None, **settings):
    return load_model(ModelSettings(folder, **settings), None, progress or Progress()).model


@pytest.mark.parametrize(
    "form", [{}, {"name": "onnx/model.onnx"}, {"dtype": torch.int32}, {"dynamic": False}], ids=str
)
def test_a_graph_alone_works_and_is_named(form, tmp_path, heard):
    network = export(tmp_path, **form)
    for query, output in zip(QUERIES, load(tmp_path, heard).run(QUERIES), strict=True):
        expected = tiny.torch_logits(network, tmp_path, *query.texts)
        np.testing.assert_allclose(output.logits[0], expected, atol=1e-4)
    assert form.get("name", "model.onnx") in heard.text
    assert not nlpaudit.inspect(tmp_path).features


@pytest.mark.parametrize("names", [NAMES[:1], NAMES[:2]])
def test_a_graph_gets_only_the_inputs_that_it_has(names, tmp_path):
    network = export(tmp_path, names=names)
    expected = tiny.torch_logits(network, tmp_path, "a good film")
    np.testing.assert_allclose(load(tmp_path).run(QUERIES)[0].logits[0], expected, atol=1e-4)


def test_several_graphs_need_a_choice(tmp_path):
    export(tmp_path, "a.onnx")
    export(tmp_path, "b.onnx")
    with pytest.raises(InputError, match=r"--graph.*a\.onnx, b\.onnx"):
        load(tmp_path)
    assert load(tmp_path, graph="b.onnx").task.labels == ("bad", "good")


def test_the_fingerprint_covers_sidecar_weights(tmp_path):
    export(tmp_path)
    graph, sidecar = tmp_path / "model.onnx", tmp_path / "weights.data"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location=sidecar.name)
    before = load(tmp_path).fingerprint
    sidecar.write_bytes(b"\0\0\0\0" + sidecar.read_bytes()[4:-4] + b"\0\0\0\0")
    assert load(tmp_path).fingerprint != before
    sidecar.unlink()
    with pytest.raises(InputError, match=r"weights\.data is missing"):
        load(tmp_path)


@pytest.mark.parametrize("keep_weights", [False, True])
def test_swapped_inputs_are_caught(keep_weights, tmp_path):
    export(tmp_path, names=[NAMES[0], NAMES[2], NAMES[1]], keep_weights=keep_weights)
    with pytest.raises(InputError, match="inputs may be swapped"):
        load(tmp_path, graph="model.onnx")
