"""Reduced precisions, the choice among them, and what is said when a GPU cannot be used."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query
from nlpaudit.model import libraries
from nlpaudit.model.loader import load_model
from nlpaudit.model.run import engines, gpu

QUERIES = [Query(text) for text in tiny.sentences(300)]
CARD = gpu.Card("Test card", 13_000, 2**34)


def load(folder, progress=None, sample=(), **settings):
    return load_model(
        ModelSettings(folder, **settings), None, progress or Progress(), True, sample=sample
    )


def assert_close(reduced, full):
    ours, true = reduced.run(QUERIES), full.run(QUERIES)
    for part in (lambda output: output.logits[0], lambda output: output.features):
        found, exact = (np.array([*map(part, outputs)]) for outputs in (ours, true))
        assert np.std(found - exact) < 0.1 * np.std(exact)
    assert reduced.fingerprint != full.fingerprint


@pytest.mark.parametrize("precision", ["bf16", "static-int8"])
def test_openvino_gives_nearly_fp32s_scores_and_features(victim, precision, monkeypatch):
    pytest.importorskip("openvino")
    monkeypatch.setattr(engines, "multiplies_bf16", lambda: True)
    reduced = load(victim, precision=precision).model
    assert "openvino" in reduced.runtime.lower()
    assert_close(reduced, load(victim).model)


def test_a_graph_with_nothing_to_quantise_runs_as_it_is(victim, reviews, audit):
    """The victim has one layer, of which only the first position is needed."""
    result = audit("predict", victim, reviews, "--precision", "static-int8")
    assert "static-int8 changes 0.0%" in result.err


def test_without_openvino_bf16_runs_on_torch_and_static_int8_on_onnx_runtime(
    victim, heard, monkeypatch
):
    version = libraries.version
    monkeypatch.setattr(libraries, "version", lambda n: None if n == "openvino" else version(n))
    reduced = load(victim, heard, precision="bf16").model
    assert ("torch" in reduced.runtime, "[openvino]" in heard.text) == (True, True)
    assert_close(reduced, load(victim).model)
    static = load(victim, precision="static-int8").model
    assert "onnx" in static.runtime.lower()
    assert_close(static, load(victim).model)


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(gpu, "find_card", lambda: CARD)
    runtime = libraries.onnxruntime()
    monkeypatch.setattr(runtime, "get_available_providers", lambda: [gpu.CUDA, engines.CPU])
    monkeypatch.setattr(runtime, "preload_dlls", lambda: None)


@pytest.mark.parametrize(
    ("cuda", "missing", "fix"),
    [
        (12_040, "", "driver to 580"),
        (13_000, "cublas", "onnxruntime-gpu[cuda,cudnn]"),
        (13_000, "nvinfer", "tensorrt-cu13<11"),
    ],
)
def test_each_obstacle_comes_with_its_fix(card, monkeypatch, cuda, missing, fix):
    monkeypatch.setattr(gpu, "_unloadable", lambda name: "absent" if missing in name else None)
    assert fix in gpu.obstacle(gpu.Card("Test card", cuda, 2**34), tensorrt=True)


def test_a_card_without_kernels_is_found_out_before_it_is_chosen(victim, card, heard, monkeypatch):
    real, broken = engines.OnnxEngine, mock.Mock()
    broken.run.side_effect = RuntimeError("no kernel image is available")
    monkeypatch.setattr(gpu, "_unloadable", lambda _: None)
    monkeypatch.setattr(engines, "OnnxEngine", lambda *a: broken if gpu.CUDA in a else real(*a))
    assert load(victim, heard).model.runtime.endswith("cpu")
    assert "no kernel image" in heard.text
    with pytest.raises(InputError, match=r"no kernel image.*V100"):
        load(victim, device="cuda")


def test_int8_is_never_reported_as_running_on_a_gpu(victim, card, heard):
    assert load(victim, heard, precision="int8").model.runtime.endswith("cpu")
    assert "Running on the CPU" in heard.text
    with pytest.raises(InputError, match="--precision fp16"):
        load(victim, precision="int8", device="cuda")


def test_the_doctor_needs_no_download_and_reports_what_fails(audit, monkeypatch):
    from nlpaudit.model.commands import doctor

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(gpu, "find_card", lambda: None)
    monkeypatch.setattr(doctor, "ROWS", 16)
    monkeypatch.setattr(doctor, "offered", lambda on_gpu: ("int8", "bf16"))
    monkeypatch.setattr(engines.libraries, "openvino", lambda: None)
    result = audit("doctor", "--json")
    full, int8, bf16 = result.json["trials"]
    assert (full["error"], full["problem"], int8["problem"]) == (0, None, None)
    assert int8["error"] > 0
    assert (result.code, bf16["error"] is None) == (1, bool(libraries.version("openvino")))
    assert not any(Path().iterdir())
