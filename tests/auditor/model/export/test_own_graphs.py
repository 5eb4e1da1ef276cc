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
    folder,
    name="model.onnx",
    names=NAMES,
    dtype=torch.long,
    dynamic=True,
    keep_weights=False,
    end=lambda x: x,
):
    network = tiny.build(folder)

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *inputs):
            given = dict(zip(NAMES, (x.long() for x in inputs), strict=False))
            return end(self.network(**given).logits)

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


ENDS = {
    "softmax": lambda x: x.softmax(-1),
    "log softmax": lambda x: x.log_softmax(-1),
    "sigmoid": lambda x: x.sigmoid().double(),
}


@pytest.mark.parametrize(("name", "keep_weights"), [*((n, False) for n in ENDS), ("softmax", True)])
def test_a_graphs_own_probabilities_are_not_squashed_again(name, keep_weights, tmp_path, audit):
    folder = tmp_path / "model"
    network = export(folder, end=ENDS[name], keep_weights=keep_weights)
    logits = torch.from_numpy(tiny.torch_logits(network, folder, "a good film"))
    expected = logits.sigmoid() if name == "sigmoid" else logits.softmax(-1)
    own = load(folder, graph="model.onnx")
    assert audit("export", folder, "--graph", "model.onnx", "--out", "out").code == 0
    for model in own, load("out"):
        np.testing.assert_allclose([*model(QUERIES)[0].scores.values()], expected, atol=1e-4)


@pytest.mark.parametrize(
    "end",
    [
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        lambda x: x.softmax(-1)[:, 1],
        lambda x: x.argmax(-1),
    ],
    ids=["softmax by hand", "one probability", "label"],
)
def test_a_graph_whose_logits_cannot_be_had_is_refused(end, tmp_path):
    export(tmp_path, end=end)
    with pytest.raises(InputError, match="no logits"):
        load(tmp_path)


def test_a_graph_that_is_shorter_than_its_model_is_a_problem(tmp_path):
    export(tmp_path, dynamic=False)
    data = tiny.write_rows(tmp_path / "rows.jsonl", [{"text": "good " * n} for n in (3, 40)])
    short, cut = nlpaudit.inspect(tmp_path, data).problems
    assert "only 32 tokens where the model takes 64" in short
    assert "1 of 2 rows tried were cut" in cut


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_sidecar_weights_behind_links_convert(precision, tmp_path):
    folder, blobs = tmp_path / "snapshot", tmp_path / "blobs"
    export(blobs)
    graph = blobs / "model.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="model.onnx_data")
    folder.mkdir()
    for file in blobs.iterdir():
        (folder / file.name).symlink_to(file)
    full, reduced = (load(folder, precision=p)(QUERIES)[0].score for p in ("fp32", precision))
    assert 0 < abs(full - reduced) < 0.1
