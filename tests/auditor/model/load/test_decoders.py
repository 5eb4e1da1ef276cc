"""Decoders, chat templates and heads of modules give the answers of the library that saved them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings, Query
from nlpaudit.model.export import preparation
from nlpaudit.model.load import chat_template
from nlpaudit.model.load.folder import survey
from nlpaudit.model.load.scoring_folder import with_scoring
from nlpaudit.model.loader import load_model
from nlpaudit.progress import Progress

LIMIT = 96
TEXTS = ["good", " A Caf\u00e9, too late! \n", "a film<end>", " ".join(tiny.sentences(30))]
PAIRS = [("a good film", text) for text in TEXTS] + [(TEXTS[-1], "good"), ("", "")]
SIZES = tiny.SMALL | {"num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 16}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content | trim }}\n{% endfor %}"
    "{% if add_generation_prompt %}<start>answer{% endif %}<end>"
)


def save_decoder(kind, head, folder="model", template=None, **settings):
    """Save a decoder with a byte-level tokenizer that pads on the left and adds no tokens."""
    backend = tokenizers.ByteLevelBPETokenizer()
    words = [*tiny.sentences(30), *["yes", "no", "safe", "unsafe", "\n\n"] * 9]
    backend.train_from_iterator(words, special_tokens=["<end>", "<start>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()),
        pad_token="<end>",
        bos_token="<start>",
        padding_side="left",
        model_max_length=LIMIT,
        chat_template=template,
    )
    tokenizer.save_pretrained(folder)
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 0, "vocab_size": len(tokenizer)}
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.3, **SIZES | ids | settings
    )
    torch.manual_seed(0)
    network = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    network.save_pretrained(folder)
    return network, tokenizer


def load(source="model", progress=None, **flags):
    return load_model(ModelSettings(source, **flags), None, progress or Progress(), features=True)


def logits_of(model, queries):
    """Run the queries as one padded batch, as a server does."""
    rows = [model.tokenizer.truncated(query) for query in queries]
    return np.array([row.logits for row in model.forward(rows)])


def assert_reranks_as_the_library(source="model"):
    library = CrossEncoder("model", activation_fn=torch.nn.Identity())
    expected = [library.predict([pair])[0] for pair in PAIRS]
    model = load(source).model
    assert (model.task.name, model.runtime[:4]) == ("rerank", "ONNX")
    actual = logits_of(model, [Query(*pair) for pair in PAIRS])
    np.testing.assert_allclose(actual[:, 0], expected, atol=1e-3)
    return model


@pytest.mark.parametrize(("kind", "pad_id"), [("llama", 0), ("gpt2", None)])
def test_a_decoder_classifier_reads_its_last_token_in_padded_batches(kind, pad_id, heard):
    network, tokenizer = save_decoder(
        kind, "SequenceClassification", template=TEMPLATE, pad_token_id=pad_id
    )
    loaded = load(progress=heard)
    model = loaded.model
    assert (model.runtime[:4], model.engine.token_budget > 1, loaded.fused) == ("ONNX", True, False)
    assert "--chat-template own" in heard.text

    queries = [Query(text) for text in TEXTS]
    outputs = zip(TEXTS, logits_of(model, queries), model.run(queries), strict=True)
    for text, logits, output in outputs:
        ids = tokenizer(text, truncation=True, return_tensors="pt").input_ids
        with torch.no_grad():
            np.testing.assert_allclose(logits, network(ids).logits[0], atol=1e-3)
            last_state = network.base_model(ids)[0][0, -1]
        np.testing.assert_allclose(output.features[: len(last_state)], last_state, atol=1e-3)
    assert np.isfinite(model([Query("")])[0].score)


def test_a_row_that_would_fill_the_memory_is_refused_and_not_cut(monkeypatch):
    monkeypatch.setattr(preparation, "_LONGEST_DECODER_ROW", 50)
    save_decoder("gpt2", "SequenceClassification", num_labels=3)
    with pytest.raises(InputError, match=r'over 50 tokens.*"model_max_length": 50'):
        load().model([Query(TEXTS[-1])])


def test_a_yes_no_reranker_keeps_its_prompt_and_its_tail_in_an_export(audit):
    save_decoder("qwen3", "CausalLM", "base", TEMPLATE, tie_word_embeddings=True)
    prompts = {"prompts": {"search": "the old film"}, "default_prompt_name": "search"}
    CrossEncoder("base", **prompts).save("model", create_model_card=False)
    tokenizer = assert_reranks_as_the_library().tokenizer
    assert audit("export", "model", "--out", "out").code == 0
    assert_reranks_as_the_library("out")

    query = Query("a film", " a good story")
    row, words = tokenizer.whole_words(query)
    assert tokenizer.texts(row.ids) == ["a film", "a good story"]
    assert "good" in [query.pair[start:end] for start, end in words.values()]
    shorter, other_row = tokenizer.other_end(Query("a film", TEXTS[-1]))
    assert TEXTS[-1].endswith(shorter.pair)
    assert (other_row.ids[:9], other_row.ids[-1]) == (row.ids[:9], row.ids[-1])
    with pytest.raises(InputError, match="cannot do --task sentence"):
        load(task="sentence")


def test_a_head_of_modules_follows_the_prompt_the_length_and_the_case():
    tiny.build_any(Path("base"), "bert", words={"do_lower_case": False}, **tiny.SMALL)
    width = tiny.SMALL["hidden_size"]
    layers = [
        modules.Transformer("base"),
        modules.Pooling(width, "cls"),
        modules.Dense(width, width, bias=False, activation_function=torch.nn.GELU()),
        modules.LayerNorm(width),
        modules.Dense(width, 1, activation_function=None, module_output_name="scores"),
    ]
    prompts = {"prompts": {"search": "The Old "}, "default_prompt_name": "search"}
    CrossEncoder(modules=layers, **prompts).save("model", create_model_card=False)
    tiny.edit_json(Path("model/sentence_bert_config.json"), max_seq_length=20, do_lower_case=True)
    tokenizer = assert_reranks_as_the_library().tokenizer
    assert tokenizer.texts(tokenizer.truncated(Query("a film", "good")).ids) == ["a film", "good"]


def test_a_guard_scores_by_the_token_in_which_its_answers_differ(heard):
    network, tokenizer = save_decoder("granite", "CausalLM", template=TEMPLATE, logits_scaling=4.0)
    with pytest.raises(InputError, match="--label-words safe,unsafe"):
        load()
    model = load(progress=heard, label_words=r"\n\nsafe,\n\nunsafe").model
    assert (model.task.name, model.task.labels) == ("sentence", ("safe", "unsafe"))
    assert "never one of --label-words" in heard.text

    *answer_start, safe = tokenizer.encode("\n\nsafe")
    unsafe = tokenizer.encode("\n\nunsafe")[-1]
    actual = logits_of(model, [Query(text) for text in TEXTS[:3]])
    for text, logits in zip(TEXTS, actual, strict=False):
        messages = [{"role": "user", "content": text}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        with torch.no_grad():
            expected = network(torch.tensor([ids + answer_start])).logits[0, -1, [safe, unsafe]]
        np.testing.assert_allclose(logits, expected, atol=1e-3)
    long_row = model.token_ids(Query(TEXTS[-1]))
    assert (len(long_row), long_row[-5:]) == (LIMIT, (ids + answer_start)[-5:])


@pytest.mark.parametrize("words", ["safe", "safe, unsafe", "safe,,no", "safe,safe"])
def test_label_words_that_cannot_be_scored_are_refused(words):
    save_decoder("gpt2", "CausalLM")
    with pytest.raises(InputError, match="--label-words"):
        nlpaudit.inspect(ModelSettings("model", label_words=words))


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{ messages[0].content[:5000] }}", "rewrites a text"),
        ("{{ 'a' * 10**10 }}", "did not finish"),
    ],
)
def test_a_template_that_is_more_than_fixed_text_is_refused(source, problem):
    chat = {"source": source, "roles": ["user"], "system": "", "formats": ["flat"], "variables": {}}
    with pytest.raises(InputError, match=problem):
        chat_template.learn_template(chat, {}, Path("model"))


def test_a_text_generator_that_names_no_pooling_embeds_as_in_sentence_transformers():
    save_decoder("llama", "CausalLM")
    rows = tiny.write_rows(Path("rows.jsonl"), [{"text": text} for text in TEXTS])
    answers = nlpaudit.predict(ModelSettings("model", task="embedding"), rows)
    reference = SentenceTransformer("model")
    for answer, text in zip(answers, TEXTS, strict=True):
        assert answer.embedding == pytest.approx(reference.encode(text), abs=2e-4)


def test_a_tokenizer_that_splits_special_tokens_does_so_in_an_export_and_a_pickle(audit):
    save_decoder("llama", "SequenceClassification")
    tiny.edit_json(Path("model/tokenizer_config.json"), split_special_tokens=True)
    text = "a film<end>"
    expected = transformers.AutoTokenizer.from_pretrained("model")(text).input_ids
    assert 0 not in expected
    assert audit("export", "model", "--out", "out").code == 0
    tokenizer = load("out").model.tokenizer
    for copy in (tokenizer, pickle.loads(pickle.dumps(tokenizer))):
        assert copy.truncated(Query(text)).ids == expected


def test_a_tagger_is_not_advised_to_use_its_chat_template(heard):
    save_decoder("llama", "TokenClassification", template=TEMPLATE)
    folder = survey(Path("model"), None)
    assert with_scoring(folder, ModelSettings("model"), heard) == folder
    assert not heard.text
