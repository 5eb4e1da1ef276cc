"""The search of `--precision fastest`, and the ways in which it keeps a low precision accurate."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import serving
import tiny
from nlpaudit import Embedding, ModelSettings, Progress, Query
from nlpaudit.model import fastest, precision_search
from nlpaudit.model.export import reduction
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.model.export.static_int8 import quantise
from nlpaudit.model.load.recipe import Mix, Recheck, Recipe
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.engine import Forward, pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.rechecking import RecheckingEngine
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.tasks.embedding.scoring import NeighbourComparison
from nlpaudit_attacks.networks import layers_of

QUERIES = [Query(text) for text in tiny.sentences(300)]


def load(folder, sample=(), features=True, progress=None, **settings):
    model = ModelSettings(folder, **settings)
    return load_model(model, None, progress or Progress(), features, sample=sample)


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """int8 is timed as the fastest, and then bf16."""
    monkeypatch.setattr(fastest, "cache_folder", lambda _: tmp_path)
    monkeypatch.setattr(precision_search, "offered", lambda on_gpu: ("int8", "bf16"))
    monkeypatch.setattr(precision_search, "rates", timed := mock.Mock(return_value=[1.0, 4.0, 2.0]))
    return timed


def spoilt(model, spoil):
    """Give the model with `spoil` applied to its logits."""
    engine = mock.Mock(wraps=model.engine, token_budget=512, description="on cpu")
    engine.lanes = lambda tokens: (engine, 1)
    engine.run = lambda batch: Forward(spoil(model.engine.run(batch).logits), None)
    return NetworkModel(model.task, model.tokenizer, engine)


def choose(full, spoilers, progress, sample=QUERIES, other_loaders=()):
    def at(precision):
        return spoilt(full, spoilers[precision]) if precision in spoilers else full

    def load_recipe(recipe):
        model = at(recipe.precision)
        if not recipe.recheck:
            return model
        engine = RecheckingEngine(
            model.engine,
            at(recipe.recheck.precision).engine,
            lambda window, logits: full.task.lead(window, logits) <= recipe.recheck.up_to_lead,
            pad_id=0,
        )
        return NetworkModel(full.task, full.tokenizer, engine)

    return fastest.fastest(full, [load_recipe, *other_loaders], sample, progress)


@pytest.mark.parametrize(
    ("wrong", "chosen"), [((), "int8"), (("int8",), "bf16"), (("bf16", "int8"), "fp32")]
)
def test_fastest_takes_the_best_that_keeps_the_answers(victim, clock, heard, wrong, chosen):
    assert choose(load(victim).model, dict.fromkeys(wrong, np.negative), heard) == Recipe(chosen)
    assert f"fastest is {chosen}" in heard.text


def test_a_precision_must_keep_the_answers_on_the_graph_that_is_not_timed_too(victim, clock, heard):
    full = load(victim).model

    def load_other(recipe):
        return spoilt(full, np.negative) if recipe.precision == "int8" else full

    assert choose(full, {}, heard, other_loaders=[load_other]) == Recipe("bf16")


def test_the_servers_graph_is_checked_and_the_choice_outlives_a_change_of_threads(
    victim, clock, heard, monkeypatch
):
    checked = []
    check = precision_search.Search._check

    def noting_check(search, model):
        checked.append(model.run(QUERIES[:1])[0].features is not None)
        return check(search, model)

    monkeypatch.setattr(precision_search.Search, "_check", noting_check)
    load(victim, QUERIES, features=False, precision="fastest", threads=1)
    assert checked[:2] == [False, True]
    load(victim, progress=heard, precision="fastest", threads=2)
    assert "as measured before" in heard.text


def test_a_precision_that_errs_only_on_close_calls_has_those_run_again(victim, clock, heard):
    full = load(victim).model
    leads = [np.ptp(output.logits[0]) for output in full.run(QUERIES)]
    close = np.quantile(leads, 0.05)

    def flip_close_calls(logits):
        return np.where(np.ptp(logits, axis=1, keepdims=True) < close, -logits, logits)

    recipe = choose(full, {"int8": flip_close_calls}, heard)
    assert (recipe.precision, recipe.recheck.precision) == ("int8", "bf16")
    assert recipe.recheck.up_to_lead == pytest.approx(close, rel=0.2)
    assert "close calls run again in bf16" in heard.text


def test_fastest_is_remembered_until_there_are_real_rows(victim, clock, heard):
    full = load(victim).model
    wrong = {"int8": np.negative}
    assert [choose(full, {}, heard, ()), choose(full, wrong, heard, ())] == [Recipe("int8")] * 2
    assert (clock.call_count, "built-in rows" in heard.text) == (1, True)
    assert [choose(full, wrong, heard), choose(full, {}, heard, ())] == [Recipe("bf16")] * 2


def test_a_small_gain_is_not_worth_leaving_fp32(victim, clock):
    clock.return_value = [1.0, 1.05, 0.5]
    assert load(victim, sample=QUERIES, precision="fastest").precision == "fp32"


def test_a_calibration_outlives_the_owners_rows_which_are_not_stored(
    victim, clock, heard, monkeypatch, tmp_path
):
    monkeypatch.setattr(precision_search, "offered", lambda on_gpu: ("static-int8",))
    clock.return_value = [1.0, 4.0]
    chosen = load(victim, QUERIES, features=False, precision="fastest")
    served = load(victim, progress=heard, precision="fastest")
    assert "as measured before" in heard.text
    assert served.model.fingerprint == chosen.model.fingerprint
    assert served.model.fingerprint != load(victim, precision="static-int8").model.fingerprint
    [choice] = tmp_path.glob("*.json")
    assert "rows" not in json.loads(choice.read_text())["choice"]["finding"]["recipe"]["mix"]


def test_an_export_runs_its_close_calls_again(qa_victim, audit, monkeypatch):
    every_row = Recipe("int8", recheck=Recheck("fp32", up_to_lead=1e9))
    monkeypatch.setattr("nlpaudit.model.loader.fastest", lambda *_: every_row)
    with serving.exporting_in_this_process():
        assert audit("export", qa_victim, "--precision", "fastest", "--out", "out").code == 0
    queries = [Query(row["question"], row["context"]) for row in tiny.qa_rows(20)]

    def scores(folder, **settings):
        return [span.score for span in load(folder, **settings).model(queries)]

    assert scores("out") == pytest.approx(scores(qa_victim), abs=1e-5)
    assert scores("out") != pytest.approx(scores(qa_victim, precision="int8"), abs=1e-5)


def error_of_two_products(values, weights, mix):
    """Quantise a graph with a product for each of the two `values`, and give each one's error."""
    builder = Builder("products")
    for name in "ab":
        builder.op("MatMul", name, weights, output=name.upper())
    ports = [onnx.helper.make_tensor_value_info(name, 1, [None, None]) for name in "abAB"]
    graph = onnx.helper.make_graph(builder.nodes, "two", ports[:2], ports[2:], builder.constants)
    quantise(graph, lambda names: [values], mix)
    opsets = [onnx.helper.make_opsetid("", 19)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), "two.onnx")
    # The reference runtime gives the same numbers on any CPU.
    results = ReferenceEvaluator("two.onnx").run(None, dict(zip("ab", values, strict=True)))
    exact = [matrix @ weights for matrix in values]
    return [
        np.std(got - want) / want.std(axis=0).mean()
        for got, want in zip(results, exact, strict=True)
    ]


def test_large_and_offset_channels_lose_little_and_the_worst_product_is_kept_wide():
    rng = np.random.default_rng(0)
    uneven = rng.normal(size=(2000, 64)).astype("f")
    uneven[:, 0] += 500
    uneven[:, 1] *= 5
    peaky = (rng.normal(size=(2000, 64)) + 40 * (rng.random((2000, 64)) < 0.001)).astype("f")
    weights = rng.normal(size=(64, 16)).astype("f")
    uneven_error, peaky_error = error_of_two_products([uneven, peaky], weights, Mix())
    assert uneven_error < 0.02 < peaky_error
    mixed = error_of_two_products([uneven, peaky], weights, Mix(wide_share=0.5))
    assert mixed == pytest.approx([uneven_error, 0], abs=1e-4)


@pytest.mark.parametrize("width", [1, 63, 64])
def test_no_pair_of_int8_products_overflows_the_16_bits_that_avx2_adds_them_in(width):
    rng = np.random.default_rng(0)
    values = rng.random((200, width)).astype("f")
    weights = (1 + rng.random((width, 16))).astype("f")
    assert max(error_of_two_products([values, values], weights, Mix())) < 0.02
    stored = map(onnx.numpy_helper.to_array, onnx.load("two.onnx").graph.initializer)
    matrices = [matrix.astype(int) for matrix in stored if matrix.ndim == 2]
    pair_sums = [np.add.reduceat(matrix, range(0, width, 2)) for matrix in matrices]
    assert 2**14 < 255 * np.max(pair_sums) < 2**15


@pytest.mark.parametrize("graph", ["model.onnx", "unpadded.onnx"])
def test_copies_of_a_loud_neuron_bring_static_int8_closer_to_fp32(graph, monkeypatch):
    network = tiny.build(Path("model"), num_hidden_layers=2, hidden_size=64, intermediate_size=768)
    with torch.no_grad():
        # As in a trained model, this neuron is silent for most tokens and huge for a few.
        neurons = layers_of(network)[0].intermediate.dense
        neurons.weight[5] *= 1000
        neurons.bias[5] = -2000
    network.save_pretrained("model")
    loaded = load("model")
    tokenizer = loaded.model.tokenizer
    batch = pad([tokenizer.truncated(query) for query in QUERIES[:50]], tokenizer.pad_id)
    exact = loaded.model.engine.run(batch).features

    def error(name):
        source = loaded.prepared.graph.with_name(graph)
        reduction.to_static_int8(source, Path(name), True, tokenizer, Mix(rows=batch.windows))
        return np.std(OnnxEngine(Path(name), threads=1).run(batch).features - exact)

    with_copies = error("copies.onnx")
    monkeypatch.setattr(reduction, "find_blocks", lambda graph: [])
    assert with_copies < 0.75 * error("plain.onnx")


def test_swapping_tied_neighbours_is_no_change_but_a_worse_hit_or_a_turned_vector_is():
    def changes(exact_degrees, rounded_degrees):
        def vectors(degrees):
            return [Embedding((np.cos(angle), np.sin(angle))) for angle in np.radians(degrees)]

        comparison = NeighbourComparison()
        return comparison.changed_by_rounding(vectors(exact_degrees), vectors(rounded_degrees))

    assert changes([0, 40, -40.1, 150], [-1, 40, -40.1, 150]) == [0, 0, 0, 0]
    assert changes([0, 40, -54, 60], [-7.5, 40, -54, 60]) == [1, 0, 0, 0]
    assert changes([0, 40, -54, 150], [0, 40, -54, 160]) == [0, 0, 0, 1]
