"""An adapter gives the answers that peft gives, or is refused by name."""

import re
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings
from nlpaudit.model.load.architecture import is_cross_encoder
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.model.load.weights import load_network, read_state
from nlpaudit.progress import Progress
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.suspect_folder import survey_suspect
from nlpaudit.watermark.weights.run import stamp

IDS = torch.tensor([[2, 9, 30, 12, 41, 3]])
TEXTS = tiny.sentences(3)
CONFIG = Path("lora/adapter_config.json")
HEADS = {
    "SEQ_CLS": "SequenceClassification",
    "TOKEN_CLS": "TokenClassification",
    "QUESTION_ANS": "QuestionAnswering",
    None: "SequenceClassification",
}


def train(kind="bert", task_type="SEQ_CLS", added_tokens=0, **settings):
    """Save a base with no head and an adapter for it, and return peft's own network."""
    tiny.build_any(Path("base"), kind, "CausalLM" if kind == "gpt2" else "MaskedLM", **tiny.SMALL)
    auto_class = getattr(transformers, f"AutoModelFor{HEADS[task_type]}")
    network = auto_class.from_pretrained("base", num_labels=2 if task_type == "QUESTION_ANS" else 3)
    if added_tokens:
        network.resize_token_embeddings(network.config.vocab_size + added_tokens)
    if kind == "bert" and HEADS[task_type] == "SequenceClassification":
        # A masked language model has no pooler.
        settings["modules_to_save"] = ["pooler", "classifier"]
    adapted = peft.get_peft_model(network, peft.LoraConfig(task_type=task_type, r=4, **settings))
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += 0.2 * torch.randn_like(weight)
    adapted.save_pretrained("lora")
    return adapted.eval()


def surveyed(name="lora"):
    return survey_any(Path(name), None, ModelSettings(name), Progress())


def predicted(model="lora"):
    return nlpaudit.predict(model, tiny.write_rows(Path("t.jsonl"), [{"text": t} for t in TEXTS]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings",
    [
        {"task_type": "TOKEN_CLS", "use_rslora": True, "bias": "all"},
        {"task_type": "QUESTION_ANS", "use_dora": True, "target_modules": ["query", "dense"]},
        {"task_type": None, "rank_pattern": {"value": 2}, "alpha_pattern": {"0.*query": 30}},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora", "layers_to_transform": 0},
        {"target_modules": ["word_embeddings", "key"], "added_tokens": 4},
        {"lora_bias": True},
        {"kind": "gpt2"},
    ],
    ids=str,
)
def test_the_merged_network_is_pefts(settings):
    adapted = train(**settings)
    with torch.no_grad():
        expected = adapted(input_ids=IDS)[0]
        np.testing.assert_allclose(load_network(surveyed())(IDS)[0], expected, atol=2e-4)


def test_an_adapter_answers_under_its_own_labels_and_is_stamped_whole():
    adapted = train()
    tiny.edit_json(Path("lora/config.json"), id2label=dict(enumerate("abc")))
    inputs = transformers.AutoTokenizer.from_pretrained("base")(TEXTS[0], return_tensors="pt")
    expected = dict(zip("abc", adapted(**inputs).logits[0].softmax(0).tolist(), strict=True))
    assert predicted()[0].scores == pytest.approx(expected, abs=1e-4)

    stamp(ModelSettings("lora"), "a partner", Path("copy"), Workspace.at(".audit"), Progress())
    with torch.no_grad():
        scores = load_network(surveyed("copy"))(**inputs).logits[0].softmax(0)
    assert scores.tolist() == pytest.approx(list(expected.values()), abs=0.05)

    fingerprint = surveyed().fingerprint
    tiny.edit_json(CONFIG, lora_alpha=3)
    assert surveyed().fingerprint != fingerprint


def test_an_embedders_adapter_keeps_its_pooling():
    model = tiny.build_embedder(Path("whole"), "cls")
    model.add_adapter(peft.LoraConfig(r=4, init_lora_weights=False))
    model.save("lora", create_model_card=False)
    vectors = [answer.embedding for answer in predicted()]
    np.testing.assert_allclose(vectors, model.encode(TEXTS), atol=2e-4)

    Path("lora/modules.json").unlink()
    tiny.edit_json(CONFIG, base_model_name_or_path="whole")
    with pytest.raises(InputError, match="pooling would be left out") as refusal:
        surveyed()
    exec(re.search("`(.+)`", str(refusal.value))[1], {})
    assert surveyed("adapted").config["sentence_embedding"]["modes"] == ["cls"]


def adapt_reranker(base, **saved_settings):
    """Save a cross-encoder, and with peft alone an adapter for it. Return peft's network."""
    tiny.build_any(Path("plain"), "bert", "SequenceClassification", num_labels=1, **tiny.SMALL)
    CrossEncoder("plain", **saved_settings).save(base, create_model_card=False)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=4, init_lora_weights=False)
    adapted = peft.get_peft_model(network, settings)
    with torch.no_grad():
        adapted.classifier.modules_to_save["default"].weight *= 3
    adapted.save_pretrained("lora")
    return adapted.eval()


def test_an_adapter_of_a_reranker_is_a_reranker():
    adapt_reranker("base")
    assert is_cross_encoder(surveyed(), "lora", columns=1)
    assert not is_cross_encoder(surveyed(), "lora", columns=3)

    tiny.edit_json(CONFIG, base_model_name_or_path="plain")
    assert not is_cross_encoder(surveyed(), "lora", columns=1)
    Path("plain").rename("bge-reranker")
    tiny.edit_json(CONFIG, base_model_name_or_path="bge-reranker")
    assert is_cross_encoder(surveyed(), "lora", columns=1)


def test_an_adapter_of_a_reranker_with_a_prompt_gets_a_line_that_keeps_the_prompt():
    network = adapt_reranker("base", prompts={"find": "good "}, default_prompt_name="find")
    with pytest.raises(InputError, match=r"prompt.* would be left out") as refusal:
        surveyed()
    exec(re.search("`(.+)`", str(refusal.value))[1], {})

    query, document = TEXTS[:2]
    rows = tiny.write_rows(Path("t.jsonl"), [{"query": query, "document": document}])
    tokenizer = transformers.AutoTokenizer.from_pretrained("base")
    logit = network(**tokenizer("good " + query, document, return_tensors="pt")).logits.item()
    assert nlpaudit.predict("adapted", rows)[0].raw_score == pytest.approx(logit, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"peft_type": "IA3"}, "peft_type IA3"),
        ({"megatron_config": {"a": 1}, "megatron_core": "evil"}, "megatron_config"),
        ({"layer_replication": [[0, 1], [0, 1]]}, "layer_replication"),
        ({"init_lora_weights": "loftq"}, "loftq"),
        ({"alpha_pattern": {"(.*)*x": 1}}, "alpha_pattern"),
        ({"base_model_name_or_path": "./gone/base"}, "base_model_name_or_path"),
        ({"use_dora": True}, "lora_magnitude_vector"),
    ],
)
def test_what_would_not_be_followed_is_named(change, named):
    train()
    tiny.edit_json(CONFIG, **change)
    with pytest.raises(InputError, match=named):
        read_state(surveyed())


def test_an_adapter_that_lacks_its_head_is_refused():
    train()
    file = "lora/adapter_model.safetensors"
    save_file({name: w for name, w in load_file(file).items() if "pooler" not in name}, file)
    with pytest.raises(InputError, match=r"lacks 2 weights, such as bert\.pooler"):
        load_network(surveyed())


def test_a_suspect_cannot_name_a_folder_of_the_owners_as_its_base():
    train()
    with pytest.raises(InputError, match="outside the suspect's folder"):
        survey_suspect(ModelSettings("lora"), Progress())
    expected = read_state(surveyed())
    shutil.copytree("base", "lora", dirs_exist_ok=True)
    state = read_state(survey_suspect(ModelSettings("lora"), Progress()))
    torch.testing.assert_close(state, expected)
