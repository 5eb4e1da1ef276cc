"""The faster ways must give the plain way's answers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import tiny
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.model.export.reduction import to_int8
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.engine import by_length, pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit_attacks.extraction import shortcuts
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.networks import layers_of, tensors
from nlpaudit_attacks.training_types import TrainingExample

QUERIES = [Query(text) for text in tiny.sentences(600)]


def scores(model):
    return np.array([answer.scores["good"] for answer in model(QUERIES)])


def test_a_lane_for_each_core_gives_the_same_answers_in_order(victim):
    one, two = (
        load_model(ModelSettings(victim, threads=n), None, Progress()).model for n in (1, 2)
    )
    assert two.engine.lanes(5000)[1] == 2
    assert scores(two) == pytest.approx(scores(one), abs=1e-5)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_the_answers_graph_has_no_last_attention_and_no_fused_norm(kind):
    tiny.build(Path("model"), kind, num_hidden_layers=2)
    graph = load_model(ModelSettings("model"), None, Progress()).prepared.graph
    kinds = [node.op_type for node in onnx.load(graph, load_external_data=False).graph.node]
    assert (kinds.count("Attention"), kinds.count("SkipLayerNormalization")) == (1, 0)


def test_sparing_loud_channels_brings_int8_closer_to_fp32():
    network = tiny.build(Path("model"), num_hidden_layers=2, hidden_size=64, intermediate_size=128)
    with torch.no_grad():
        layer = layers_of(network)[0]
        layer.intermediate.dense.bias[5] = 300
        layer.output.dense.weight[:, 5] *= 0.003
    network.save_pretrained("model")
    loaded = load_model(ModelSettings("model"), None, Progress())
    words = loaded.model.tokenizer
    batch = pad([words.truncated(query) for query in QUERIES[:50]], words.pad_id)
    errors = []
    for name, tokenizer in (("plain.onnx", None), ("spared.onnx", words)):
        to_int8(loaded.prepared.graph, Path(name), tokenizer)
        logits = OnnxEngine(Path(name), 1).run(batch).logits
        errors.append(np.std(logits - loaded.model.engine.run(batch).logits))
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "electra"])
def test_the_training_shortcuts_change_no_gradient(kind):
    network = tiny.build(Path("model"), kind, num_hidden_layers=2)
    rows = [tiny.tokenizer(tiny.ARCHITECTURES[kind]).truncated(query) for query in QUERIES[:4]]
    inputs, weight = tensors(network, rows), next(layers_of(network)[0].parameters())

    def gradient():
        return torch.autograd.grad(network(**inputs).logits.square().sum(), weight)[0]

    plain, used = gradient(), (token for row in rows for token in row.ids)
    with shortcuts.only_used_words(network, used), shortcuts.only_first_position(network):
        assert torch.allclose(gradient(), plain, atol=1e-4)


@pytest.mark.parametrize(("frozen", "moved"), [(0.0, [True] * 3), (0.5, [False, False, True])])
def test_training_moves_what_is_not_frozen(frozen, moved):
    network = tiny.build(Path("model"), num_hidden_layers=2)

    def parts():
        modules = network.get_input_embeddings(), *layers_of(network)
        return [next(module.parameters()).clone() for module in modules]

    before, target = parts(), np.array([1, 0], np.float32)
    training_examples = [
        TrainingExample(tiny.tokenizer().truncated(query), target) for query in QUERIES[:16]
    ]
    schedule = Schedule(1, 8, 1e-3, 0, frozen=frozen)
    finetune(network, training_examples, SingleLabel(), schedule, lambda _: None, by_length)
    assert [not torch.equal(*pair) for pair in zip(before, parts(), strict=True)] == moved
    assert all(parameter.requires_grad for parameter in network.parameters())
