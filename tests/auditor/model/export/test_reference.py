"""Scores match those of transformers' own tokenizer and model, one row at a time."""

import numpy as np
import pytest

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query
from nlpaudit.model.loader import load_model
from nlpaudit.model.run import torch_engine

QUERIES = [
    Query("a Good film"),
    Query("the old town was dull and the river was late", "it was not a great place"),
    Query("the café was lovely"),
    Query(" ".join(tiny.sentences(9))),
]
UNTYPED = {"model_input_names": ["input_ids", "attention_mask"]}
GPT2 = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 128}
MODELS = {
    "no token types": ("bert", UNTYPED, tiny.SMALL),
    "sparse attention": (
        "big_bird",
        {},
        tiny.SMALL | {"block_size": 4, "num_random_blocks": 2, "max_position_embeddings": 128},
    ),
    "n_positions": ("gpt2", UNTYPED, GPT2),
    "no padding token": ("gpt2", UNTYPED, GPT2 | {"pad_token_id": None}),
    "reads the last position": (
        "xlnet",
        {"padding_side": "left"},
        {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 64},
    ),
    "mixes padding in": ("convbert", {}, tiny.SMALL | {"embedding_size": 32}),
}


def load(folder, progress=None):
    return load_model(ModelSettings(folder), None, progress or Progress()).model


def assert_matches(model, folder):
    expected = [tiny.transformers_logits(folder, *query.texts) for query in QUERIES]
    np.testing.assert_allclose([o.logits[0] for o in model.run(QUERIES)], expected, atol=1e-3)
    # The server makes batches of its own.
    batch = model.forward([model.tokenizer.truncated(query) for query in QUERIES])
    np.testing.assert_allclose([row.logits for row in batch], expected, atol=1e-3)


@pytest.mark.parametrize(("kind", "words", "settings"), MODELS.values(), ids=MODELS)
def test_scores_are_transformers_own(kind, words, settings, tmp_path, audit):
    folder = tiny.build_any(tmp_path / "model", kind, words=words, **settings)
    model = load(folder)
    assert_matches(model, folder)
    if model.runtime.startswith("ONNX"):
        assert audit("export", folder, "--out", "out").code == 0
        assert_matches(load("out"), folder)


def test_an_ordinary_model_keeps_its_batches_and_gets_no_notice(tmp_path, heard):
    folder = tiny.build_any(tmp_path, "bert", **tiny.SMALL)
    model = load(folder, heard)
    assert (heard.text, model.engine.token_budget > 1) == ("", True)
    ids = model.token_ids(QUERIES[0])
    assert ids == [2, *map(tiny.vocabulary().index, ["a", "good", "film"]), 3]


@pytest.mark.parametrize("change", [{"strip_accents": False}, {"do_lower_case": False}], ids=str)
def test_what_the_tokenizers_config_states_is_followed(change, tmp_path):
    folder = tiny.build_any(tmp_path, "bert", **tiny.SMALL)
    tiny.edit_json(folder / "tokenizer_config.json", **change)
    assert_matches(load(folder), folder)


def test_a_definition_that_its_class_would_overrule_is_a_problem(tmp_path):
    folder = tiny.build_any(tmp_path, "bert", **tiny.SMALL)
    tiny.edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "WhitespaceSplit"})
    [problem] = nlpaudit.inspect(folder).problems
    assert "BertTokenizer splits some text differently" in problem
    tiny.transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    assert not nlpaudit.inspect(folder).problems


def test_an_input_that_we_would_leave_out_is_noticed(tmp_path, monkeypatch):
    folder = tiny.build_any(tmp_path, "bert", **tiny.SMALL | {"intermediate_size": 8})
    monkeypatch.setattr(torch_engine, "input_names", lambda *_: UNTYPED["model_input_names"])
    with pytest.raises(InputError, match="other scores here than in transformers"):
        load(folder)


def test_a_failed_export_prints_nothing_among_the_answers(tmp_path, capfd):
    folder = tiny.build_any(tmp_path, "fnet", **tiny.SMALL)
    model = load(folder)
    assert (model.runtime[:5], capfd.readouterr().out) == ("torch", "")
    assert_matches(model, folder)
