"""The judge of fluency and finder of names, on a tiny GPT-2."""

import pytest
import torch
import transformers

import tiny
from nlpaudit import Progress
from nlpaudit.model.language_model import LanguageModel

NAMES = ["Ann", "Bob", "Eve"]


@pytest.fixture
def network(tmp_path):
    """Save a GPT-2 in which "Ann" is nearest to "Eve", and give its network."""
    # "Town" comes after "town", so it is an ordinary word. "Al" is too short for a name.
    tokens = tiny.vocabulary([*NAMES, "Town", "Al"])
    token_ids = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=token_ids, do_lower_case=False).save_pretrained(tmp_path)
    config = transformers.GPT2Config(
        vocab_size=len(tokens),
        n_embd=32,
        n_layer=1,
        n_head=2,
        n_positions=64,
        initializer_range=0.3,
        bos_token_id=token_ids["[CLS]"],
        eos_token_id=token_ids["[SEP]"],
    )
    torch.manual_seed(0)
    network = transformers.GPT2LMHeadModel(config).eval()
    embeddings = network.get_input_embeddings().weight.data
    embeddings[token_ids["Eve"]] = 1.1 * embeddings[token_ids["Ann"]]
    network.save_pretrained(tmp_path)
    return network


@pytest.fixture
def model(network, tmp_path):
    return LanguageModel(str(tmp_path), torch.device("cpu"), Progress())


def test_surprise_in_a_padded_batch_is_transformers_own_loss(model, network, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    texts = ["the old bridge was lovely.", "Ann was late."]
    losses = []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        without_end_token = ids[:, :-1]
        losses.append(network(without_end_token, labels=without_end_token).loss.item())

    assert model.surprise([*texts, ""]) == pytest.approx([*losses, 0], abs=1e-4)


def test_only_a_name_has_neighbours_and_the_nearest_comes_first(model):
    assert model.neighbours("Ann") == ["Eve", "Bob"]
    for word in ("town", "Town", "Al", "Zebedee"):
        assert model.neighbours(word) == [], word
