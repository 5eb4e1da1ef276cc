"""The shapes and options that a GPU is given. A session on the CPU stands in for the card."""

import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.model import fastest, libraries, precision_search
from nlpaudit.model.loader import load_model
from nlpaudit.model.run import gpu, torch_engine
from nlpaudit.model.run.buckets import Buckets, NetworkSize
from nlpaudit.model.run.engine import Forward
from serving import in_thread

GB = 2**30
QUERIES = [Query(" ".join(tiny.sentences(1 + n % 7, seed=n))) for n in range(45)]


def load(folder, progress=None, **settings):
    return load_model(ModelSettings(folder, **settings), None, progress or Progress(), True).model


def assert_same_outputs(model, reference, queries=QUERIES, tolerance=1e-4):
    for ours, true in zip(model.run(queries), reference.run(queries), strict=True):
        np.testing.assert_allclose(ours.logits[0], true.logits[0], atol=tolerance)
        np.testing.assert_allclose(ours.features, true.features, atol=tolerance)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Records each GPU session's options, and each batch's shape and thread."""
    runtime = libraries.onnxruntime()
    seen = SimpleNamespace(options=[], runs=[], in_parts=False, card=gpu.Card("Test", 13_000, GB))
    real_session = runtime.InferenceSession

    class Binding(dict):
        bind_cpu_input = dict.__setitem__

        def bind_output(self, name, _device):
            self.names = [*getattr(self, "names", ()), name]

        def copy_outputs_to_cpu(self):
            return self.outputs

    class Session(real_session):
        io_binding = Binding

        def get_providers(self):
            return [self.pretended]

        def get_provider_graph_assignment_info(self):
            return []

        def run_with_iobinding(self, binding):
            seen.runs.append((binding["input_ids"].shape, threading.get_ident()))
            binding.outputs = self.run(binding.names, dict(binding))

    def open_session(graph, settings, providers, **more):
        if providers == ["CPUExecutionProvider"]:
            return real_session(graph, settings, providers, **more)
        provider, options = providers[0]
        seen.options.append(options)
        if seen.in_parts and "trt_profile_min_shapes" in options:
            raise RuntimeError("...\nFollowing input(s) has no associated shape profiles provided:")
        session = Session(graph, settings, ["CPUExecutionProvider"], **more)
        session.pretended = provider
        return session

    monkeypatch.setattr(runtime, "InferenceSession", open_session)
    monkeypatch.setattr(gpu, "find_card", lambda: seen.card)
    monkeypatch.setattr(gpu, "obstacle", lambda *_: None)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    return seen


@given(st.integers(1, 9000), st.integers(0, 80), st.booleans(), st.data())
def test_every_batch_gets_a_listed_bucket_that_holds_it(longest, gigabytes, tensorrt, data):
    buckets = Buckets.for_card(gigabytes * GB, NetworkSize(), "fp16", longest, tensorrt)
    rows, length = data.draw(st.integers(1, 5000)), data.draw(st.integers(1, longest))
    shape = buckets.shape_for(rows, length)
    assert length <= shape.length <= min(longest, max(16, 1.5 * length))
    assert 1 <= shape.rows < 2 * rows
    assert shape.rows <= buckets.bounds.rows
    assert (shape in buckets.shapes()) == (buckets.most_rows[shape.length] > 0)


def test_long_rows_are_batched_by_the_cards_memory():
    """Two rows of 8,192 tokens with 16 heads make a matrix of 8.6 GB in fp32."""
    size = NetworkSize.from_config({"num_attention_heads": 16, "hidden_size": 1024})

    def most_rows(gigabytes, precision):
        return Buckets.for_card(gigabytes * GB, size, precision, 8192, False).most_rows

    assert [most_rows(gb, "fp32")[8192] for gb in (14, 38, 78)] == [0, 1, 2]
    assert (most_rows(14, "fp16")[8192], most_rows(14, "fp32")[512]) == (1, 32)
    assert NetworkSize.from_config({"n_heads": 12, "dim": 768}) == NetworkSize(12, 768)


@pytest.mark.parametrize("memory", [GB, 2**22])
def test_buckets_change_no_output(victim, pretend_gpu, memory):
    pretend_gpu.card = replace(pretend_gpu.card, memory=memory)
    on_gpu = load(victim)
    assert on_gpu.runtime.endswith("cuda")
    assert_same_outputs(on_gpu, load(victim, device="cpu"))
    largest_batch = max(rows for (rows, _), _ in pretend_gpu.runs)
    assert (largest_batch == 64) if memory == GB else (1 < largest_batch < 45)


def test_buckets_change_no_span(qa_victim, pretend_gpu):
    queries = [Query(row["question"], row["context"]) for row in tiny.qa_rows(5)]
    assert_same_outputs(load(qa_victim), load(qa_victim, device="cpu"), queries)


def test_a_card_too_small_for_the_longest_row_is_named(victim, pretend_gpu, heard):
    pretend_gpu.card = replace(pretend_gpu.card, memory=1)
    assert len(load(victim, heard)(QUERIES[:3])) == 3
    assert "may not fit" in heard.text


def test_a_server_has_run_each_shape_already_and_on_the_same_thread(victim, pretend_gpu):
    pretend_gpu.card = replace(pretend_gpu.card, memory=2**23)
    with in_thread(ModelSettings(victim, device="cuda")) as server:
        warmed = set(pretend_gpu.runs)
        pretend_gpu.runs.clear()
        for count in (1, 2, 3, 7, 30):
            assert server.ask([query.text for query in QUERIES[count : 2 * count]]).status == 200
    assert len(set(pretend_gpu.runs)) > 3
    assert set(pretend_gpu.runs) <= warmed


@pytest.mark.parametrize("in_parts", [False, True])
def test_tensorrt_knows_every_shape_before_the_first_batch(victim, pretend_gpu, in_parts):
    pretend_gpu.in_parts = in_parts
    model = load(victim, tensorrt=True)
    longest = model.tokenizer.max_tokens
    inputs = ("input_ids", "attention_mask", "token_type_ids")
    options = pretend_gpu.options[0]
    assert options["trt_profile_min_shapes"] == ",".join(f"{name}:1x2" for name in inputs)
    assert options["trt_profile_max_shapes"] == ",".join(f"{name}:32x{longest}" for name in inputs)
    assert options["trt_fp16_enable"] == "False"
    assert ("trt_profile_max_shapes" in pretend_gpu.options[-1]) != in_parts
    assert_same_outputs(model, load(victim, device="cpu"))
    smallest, largest, *later = (shape for shape, _ in pretend_gpu.runs)
    assert (smallest, largest) == ((1, 2), (32, longest))
    assert all(rows <= 32 and 2 <= length <= longest for rows, length in later)


@pytest.mark.parametrize(
    ("torch_rate", "torch_sign", "runtime"), [(9, 1, "torch"), (9, -1, "ONNX"), (2, 1, "ONNX")]
)
def test_fastest_times_torch_too_but_not_for_a_server(
    victim, pretend_gpu, monkeypatch, tmp_path, torch_rate, torch_sign, runtime
):
    """The graph in fp16 is timed at twice fp32's rate. A sign of -1 makes torch's answers wrong."""
    timed = mock.Mock(side_effect=[[1, 2], [1, torch_rate]])
    monkeypatch.setattr(precision_search, "rates", timed)
    monkeypatch.setattr(fastest, "cache_folder", lambda _: tmp_path)
    monkeypatch.setattr(torch_engine, "torch_device", lambda *_: torch.device("cpu"))
    run = torch_engine.TorchEngine.run
    sample = [Query(text) for text in tiny.sentences(200)]

    def choose(**where):
        settings = ModelSettings(victim, precision="fastest")
        loaded = load_model(settings, None, Progress(), True, sample=sample, **where)
        return loaded.precision, loaded.model.runtime.split()[0]

    load(victim)
    monkeypatch.setattr(
        torch_engine.TorchEngine, "run", lambda *a: Forward(torch_sign * run(*a).logits, None)
    )
    assert choose() == ("fp16", runtime)
    assert choose(without_torch=True) == ("fp16", "ONNX")
    assert (choose(), timed.call_count) == (("fp16", runtime), 2)


@pytest.mark.gpu
def test_the_driver_gives_the_memory_that_torch_sees():
    seen_by_torch = torch.cuda.get_device_properties(0).total_memory
    assert gpu.find_card().memory == pytest.approx(seen_by_torch, rel=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("tensorrt", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.05)])
@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_a_card_gives_the_cpus_outputs_at_any_length(
    kind, precision, tolerance, tensorrt, tmp_path
):
    if tensorrt:
        pytest.importorskip("tensorrt_libs")
    tiny.build(tmp_path, kind, max_position_embeddings=4096)
    on_gpu = load(tmp_path, device="cuda", precision=precision, tensorrt=tensorrt)
    queries = [*QUERIES, Query(" ".join(tiny.sentences(900)))]
    assert_same_outputs(on_gpu, load(tmp_path, device="cpu"), queries, tolerance)
