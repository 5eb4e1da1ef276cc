import numpy as np
import pytest
import torch

import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query
from nlpaudit.model import libraries
from nlpaudit.model.export import tracing as export
from nlpaudit.model.loader import load_model

QUERIES = [
    Query("a good film"),
    Query("the old town was dull and the river was late", "it was not a great place"),
    Query("what", "the king had a lovely ship at the island for the people"),
    Query("warm " * 20),
]


def load(folder, progress=None, features=True, **settings):
    return load_model(ModelSettings(folder, **settings), None, progress or Progress(), features)


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_each_architecture_matches_torch_in_a_padded_batch(kind, tmp_path):
    network = tiny.build(tmp_path, kind, labels="abc")
    model = load(tmp_path).model
    assert model.runtime.startswith("ONNX")
    assert model.tokenizer.max_tokens == 64
    for query, output in zip(QUERIES, model.run(QUERIES), strict=True):
        expected = tiny.torch_logits(network, tmp_path, *query.texts)
        np.testing.assert_allclose(output.logits[0], expected, atol=1e-3)
        assert output.answer.label == "abc"[expected.argmax()]
        assert output.features.shape == (64,)
    assert len(model([Query("the film " * 500, "was good " * 500)])) == 1


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_attention_is_fused_and_answers_alone_skip_the_features(kind, tmp_path):
    tiny.build(tmp_path, kind, labels="abc", num_hidden_layers=2)
    full, lean = load(tmp_path), load(tmp_path, features=False)
    assert full.fused
    for ours, theirs in zip(lean.model.run(QUERIES), full.model.run(QUERIES), strict=True):
        assert ours.features is None
        np.testing.assert_allclose(ours.logits[0], theirs.logits[0], atol=1e-4)


def test_features_are_the_first_position_and_the_masked_mean(tmp_path):
    network = tiny.build(tmp_path, labels="abc")
    model = load(tmp_path).model
    ids = torch.tensor([model.tokenizer.truncated(QUERIES[0]).ids])
    states = network.bert(ids)[0][0].detach().numpy()
    expected = np.concatenate([states[0], states.mean(axis=0)])
    np.testing.assert_allclose(model.run(QUERIES)[0].features, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["distilbert", "roberta", "albert"])
def test_span_models_point_into_the_passage(kind, tmp_path):
    tiny.build(tmp_path, kind, head="QuestionAnswering")
    passage = " ".join(tiny.sentences(40))
    queries = [Query("who was good?", passage), Query("why " * 900, passage), Query("what", "a")]
    for query, span in zip(queries, load(tmp_path).model(queries), strict=True):
        assert span.answer
        assert query.pair[span.start : span.end] == span.answer


def test_a_model_that_will_not_export_runs_on_torch(tmp_path, monkeypatch, heard):
    def refuse(*_, **__):
        raise RuntimeError("unsupported operator")

    network = tiny.build(tmp_path, seed=11)
    monkeypatch.setattr(torch.onnx, "export", refuse)
    model = load(tmp_path, heard).model
    assert model.runtime.startswith("torch")
    assert "unsupported operator" in heard.text
    expected = tiny.torch_logits(network, tmp_path, "a good film")
    np.testing.assert_allclose(model.run(QUERIES)[0].logits[0], expected, atol=1e-4)


def test_an_export_that_loses_the_mask_is_not_used(tmp_path, monkeypatch, heard):
    class Unmasked(export.WithFeatures):
        def forward(self, ids, mask, types):
            return super().forward(ids, mask * 0 + 1, types)

    tiny.build(tmp_path, seed=12)
    monkeypatch.setattr(export, "WithFeatures", Unmasked)
    assert load(tmp_path, heard).model.runtime.startswith("torch")
    assert "does not give torch's answers" in heard.text


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_reduced_precision_is_close_and_reports_its_flips(precision, victim, reviews, audit):
    full = audit("predict", victim, reviews).lines
    result = audit("predict", victim, reviews, "--precision", precision)
    gaps = [
        abs(a["scores"]["good"] - b["scores"]["good"])
        for a, b in zip(full, result.lines, strict=True)
    ]
    assert 0 < max(gaps) < 0.1
    assert f"{precision} changes 0.0%" in result.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_never_silently_the_cpu(victim):
    with pytest.raises(InputError, match="No NVIDIA GPU"):
        load(victim, device="cuda")


@pytest.mark.gpu
def test_cuda_gives_the_cpus_answers(victim):
    on_gpu, on_cpu = (load(victim, device=device).model for device in ("cuda", "cpu"))
    assert on_gpu.runtime.endswith("cuda")
    for ours, theirs in zip(on_gpu.run(QUERIES), on_cpu.run(QUERIES), strict=True):
        np.testing.assert_allclose(ours.logits[0], theirs.logits[0], atol=1e-3)


def test_a_runtime_that_fuses_no_attention_says_so(tmp_path, monkeypatch, heard):
    runtime = libraries.onnxruntime()
    from onnxruntime.transformers.optimizer import BertOnnxModel

    monkeypatch.setattr(BertOnnxModel, "fuse_attention", lambda _: None)
    monkeypatch.setattr(runtime, "__version__", "1.30.0")
    tiny.build(tmp_path, seed=13)
    assert not load(tmp_path, heard).fused
    assert "1.30.0 did not fuse" in heard.text
    assert "Upgrade" in heard.text
