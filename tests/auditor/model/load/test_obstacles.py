"""What a folder says about its answers is followed or refused, with advice that works."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, MultiVectorEncoder
from sentence_transformers.sentence_transformer import modules

import nlpaudit
import simulation
import tiny
from nlpaudit import InputError, ModelSettings
from nlpaudit.model.load.folder import survey
from nlpaudit.model.load.generator import load_generator
from nlpaudit.model.loader import load_model
from nlpaudit.progress import Progress

TEXTS = tiny.sentences(3)
PAIRS = [("a good film", text) for text in TEXTS]
MODEL = Path("model")


def save_cross_encoder(labels=1, **settings):
    words = {"model_max_length": 64}
    tiny.build_any(Path("base"), "bert", words=words, num_labels=labels, **tiny.SMALL)
    CrossEncoder("base", **settings).save("model", create_model_card=False)


def library_scores():
    return CrossEncoder("model").predict(PAIRS, activation_fn=torch.nn.Identity())


def pair_rows():
    rows = [{"query": query, "document": document} for query, document in PAIRS]
    return tiny.write_rows(Path("pairs.jsonl"), rows)


def text_rows():
    return tiny.write_rows(Path("texts.jsonl"), [{"text": text} for text in TEXTS])


def raw_scores(model):
    return [answer.raw_score for answer in nlpaudit.predict(model, pair_rows())]


def refusal(model="model"):
    with pytest.raises(InputError) as caught:
        nlpaudit.predict(model, text_rows())
    return str(caught.value)


def advised_function(message):
    """Write the line that an error prints to a file, and return the settings that it names."""
    Path("advised.py").write_text(re.search("`(.+)`", message)[1])
    return ModelSettings("advised.py:predict", task=re.search(r"--task (\w+)", message)[1])


def test_a_cross_encoder_with_several_labels_reads_pairs():
    save_cross_encoder(labels=3)
    assert nlpaudit.inspect("model").task == "pair"


def test_a_setting_that_we_do_not_apply_is_refused_with_a_function_that_applies_it():
    save_cross_encoder()
    processing = {"text": {"max_length": 6}}
    tiny.edit_json(MODEL / "sentence_bert_config.json", processing_kwargs=processing)
    message = refusal()
    assert "processing_kwargs.text.max_length" in message
    assert raw_scores(advised_function(message)) == pytest.approx(library_scores(), abs=2e-4)


def test_a_proxy_takes_a_model_whose_settings_the_upstream_applies():
    save_cross_encoder()
    tiny.edit_json(MODEL / "sentence_bert_config.json", query_length=5)
    loaded = load_model(ModelSettings("model"), None, Progress(), runs=False)
    assert loaded.model.task.name == "rerank"


@pytest.mark.parametrize(
    ("labels", "activation", "advice"),
    [(1, torch.nn.Tanh(), "Tanh.*torch.nn.Identity"), (3, torch.nn.Sigmoid(), "problem_type")],
)
def test_an_activation_that_we_do_not_apply_is_refused(labels, activation, advice):
    save_cross_encoder(labels, activation_fn=activation)
    assert re.search(advice, refusal())


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ({"processing_kwargs": {"text": {"max_length": 5}}}, "processing_kwargs.text.max_length"),
        ({"config_args": {"is_decoder": True}}, "config_args.is_decoder"),
        ({"query_length": 5}, "query_length"),
        ({"modality_config": {"message": {}}}, "chat template"),
        ({"modality_config": {"text": {"method_output_name": "pooler_output"}}}, "modality_config"),
    ],
)
def test_an_embedders_setting_that_we_do_not_apply_is_named(setting, name):
    tiny.build_embedder(MODEL)
    tiny.edit_json(MODEL / "sentence_bert_config.json", **setting)
    assert name in refusal()


def test_normalising_the_tokens_is_not_taken_for_normalising_the_vector():
    tiny.build_embedder(MODEL, more=[modules.Normalize("token_embeddings")])
    assert "Normalize on something other than the pooled vector" in refusal()


def test_an_embedder_with_its_own_class_gets_a_function_that_runs_it(monkeypatch, tmp_path):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    stock_vectors = tiny.build_embedder(MODEL).encode(TEXTS)
    (MODEL / "negated.py").write_text(
        "import transformers\n"
        "class Negated(transformers.BertModel):\n"
        "    def forward(self, **inputs):\n"
        "        output = super().forward(**inputs)\n"
        "        output.last_hidden_state = -output.last_hidden_state\n"
        "        return output\n"
    )
    tiny.edit_json(MODEL / "config.json", auto_map={"AutoModel": "negated.Negated"})
    message = refusal()
    assert "negated.Negated, under auto_map" in message
    answers = nlpaudit.predict(advised_function(message), text_rows())
    vectors = np.array([answer.embedding for answer in answers])
    assert vectors == pytest.approx(-stock_vectors, abs=2e-4)


@pytest.mark.parametrize(
    "auto_map",
    [
        {"AutoModelForSequenceClassification": "code.Classifier"},
        {"AutoModel": "code.BertForSequenceClassification"},
    ],
)
def test_a_classifier_with_its_own_class_is_not_run_but_can_be_compared(auto_map, victim, audit):
    shutil.copytree(victim, MODEL)
    tiny.edit_json(MODEL / "config.json", auto_map=auto_map)
    assert "auto_map" in refusal()
    assert audit("compare", victim, "model").code == 1


def test_a_suspect_with_its_own_class_gets_no_verdict_and_no_advice_to_run_it(victim, audit):
    simulation.start()
    simulation.serve(range(1000, 1800), "thief")
    shutil.copytree(victim, MODEL)
    auto_map = {"AutoModelForSequenceClassification": "code.Classifier"}
    tiny.edit_json(MODEL / "config.json", auto_map=auto_map)
    result = audit("watermark", "verify", "model")
    assert result.code == 2
    assert "--answers-file" in result.err
    assert "trust_remote_code" not in result.err


def test_code_for_another_head_changes_no_answer(victim):
    shutil.copytree(victim, MODEL)
    auto_map = {"AutoConfig": "code.Config", "AutoModelForMaskedLM": "code.Filler"}
    tiny.edit_json(MODEL / "config.json", auto_map=auto_map)
    assert nlpaudit.predict("model", text_rows()) == nlpaudit.predict(victim, text_rows())


def test_a_text_writer_with_its_own_class_is_refused():
    sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    tiny.build_any(MODEL, "t5", "Seq2SeqLM", **sizes)
    tiny.edit_json(MODEL / "config.json", auto_map={"AutoModelForSeq2SeqLM": "code.Writer"})
    with pytest.raises(InputError, match="auto_map"):
        load_generator(survey(MODEL), from_text=True, progress=Progress())


def test_a_colbert_model_is_refused_as_one():
    tiny.build_any(Path("base"), "bert", "MaskedLM", **tiny.SMALL)
    MultiVectorEncoder("base").save("model", create_model_card=False)
    message = refusal()
    assert "ColBERT model, with a vector for each token" in message
    assert "--task embedding" not in message
