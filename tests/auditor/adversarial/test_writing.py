import io
import json
from functools import cache
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
from tokenizers import decoders

import tiny
from nlpaudit import Progress
from nlpaudit.model.load.folder import survey
from nlpaudit.model.load.tokenizer import load_pretrained
from nlpaudit_attacks.adversarial.edits import word_edits
from nlpaudit_attacks.adversarial.seq2sick.goals import words

GOOD = "--keywords", "good"
QUICK = "--input-tokens", 30, "--steps", 8, "--language-model", "none", "--json"


def marian_tokenizer(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.sentences(300)),
        model_writer=model,
        vocab_size=150,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *map(pieces.id_to_piece, range(3, len(pieces)))]
    (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
    for name in ("source.spm", "target.spm"):
        (folder / name).write_bytes(model.getvalue())
    return len(tokens)


def build(kind, folder=Path("model"), seed=0, steps=100, **settings):
    folder.mkdir()
    if kind == "marian":
        size = marian_tokenizer(folder)
    else:
        backend = tiny.backend("unigram" if kind == "t5" else "bpe")
        backend.decoder = decoders.Metaspace() if kind == "t5" else decoders.ByteLevel()
        backend.save(str(folder / "tokenizer.json"))
        size = backend.get_vocab_size()
    sizes = {"d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2}
    if kind != "t5":
        layers = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
        sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in layers.items()}
        sizes |= {"max_position_embeddings": 64, "init_std": 0.1, "forced_eos_token_id": 2}
    ids = {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=size, d_model=32, **ids | sizes | settings
    )
    torch.manual_seed(seed)
    network = transformers.AutoModelForSeq2SeqLM.from_config(config)
    network.save_pretrained(folder)
    teach(network, load_pretrained(survey(folder), Progress(), allow_python=True), steps)
    network.save_pretrained(folder)
    return folder


def teach(network, tokenizer, steps):
    """To write a sentence's one word of praise or blame."""
    optimiser = torch.optim.Adam(network.eval().parameters(), 3e-3)
    for step in range(steps):
        batch = tiny.sentences(32, seed=step + 1)
        moods = [next(w for w in words(text) if w in tiny.GOOD + tiny.BAD) for text in batch]
        inputs = tokenizer(batch, padding=True, return_tensors="pt", return_token_type_ids=False)
        labels = tokenizer(text_target=moods, padding=True, return_tensors="pt").input_ids
        network(**inputs, labels=labels.masked_fill(labels == 1, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()


@pytest.fixture(scope="module")
def taught_model(tmp_path_factory):
    """Give the folder of a taught model of some architecture. Each is built only once."""

    @cache
    def folder_of(kind):
        return build(kind, tmp_path_factory.mktemp(kind) / "model")

    return folder_of


@pytest.fixture
def texts():
    Path("texts.txt").write_text("\n".join(tiny.sentences(5)))
    return "--data", "texts.txt"


@pytest.mark.parametrize("kind", ["t5", "bart", "marian"])
def test_every_success_meets_its_goal_within_the_limit(audit, taught_model, kind, texts):
    model = taught_model(kind)
    result = audit("robustness", model, *texts, *QUICK, "--goal", "non-overlap,1", *GOOD)
    assert result.code == 0, result.err
    attacks = result.json["attacks"]
    assert [attack["goal"] for attack in attacks] == ["non-overlap", "1 keyword", "given keywords"]
    fooled = [e for attack in attacks for e in attack["examples"] if e["outcome"] == "fooled"]
    assert fooled
    for example in fooled:
        edits = word_edits(example["original"], example["text"])
        assert 0 < edits <= 0.3 * len(example["original"].split())
        before, after = words(example["before"]), words(example["after"])
        if example["keywords"]:
            assert {keyword.lower() for keyword in example["keywords"]} <= set(after) - set(before)
        else:
            assert all(old != new for old, new in zip(before, after, strict=False))


def test_a_success_on_the_copy_counts_only_if_the_victim_agrees(audit, taught_model, texts):
    victim = taught_model("bart")
    copy = build("bart", Path("copy"), seed=1, steps=60)
    flags = *texts, *QUICK, *GOOD
    (on_copy,) = audit("robustness", copy, *flags).json["attacks"]
    (via,) = audit("robustness", victim, *flags, "--via", copy).json["attacks"]
    assert on_copy["success"]["value"] > 0
    for example in via["examples"]:
        met = "good" in words(example["after"]) and "good" not in words(example["before"])
        assert (example["outcome"] == "fooled") == met


def test_a_model_with_named_tasks_needs_a_prefix(audit, texts):
    folder = build("t5", steps=0, task_specific_params={"summarization": {"prefix": "made: "}})
    refused = audit("robustness", folder, *texts, *QUICK)
    assert (refused.code, "--prefix one of 'made:'" in refused.err) == (2, True)
    Path("texts.txt").write_text("\n".join(f"made: {text}" for text in tiny.sentences(3)))
    examples = audit("robustness", folder, *texts, *QUICK).json["attacks"][0]["examples"]
    assert not any(":" in example["text"] for example in examples)


def test_other_attacks_and_commands_refuse_it_by_name(audit, texts):
    folder = build("t5", steps=0)
    result = audit("robustness", folder, *texts, "--attack", "addsent")
    assert (result.code, "this model is sequence to sequence" in result.err) == (2, True)
    assert "only `audit robustness` takes" in audit("inspect", folder).err


@pytest.mark.hub
def test_a_keyword_of_several_pieces_on_t5_small(audit):
    Path("one.txt").write_text("The council will meet on Monday to discuss the plans for a bridge.")
    flags = "--prefix", "translate English to German:", "--keywords", "Katzen", "--steps", 25
    report = audit("robustness", "google-t5/t5-small", "--data", "one.txt", *flags, "--json").json
    (example,) = report["attacks"][0]["examples"]
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    inputs = tokenizer(f"translate English to German: {example['text']}", return_tensors="pt")
    output = network.generate(**inputs, max_new_tokens=64)[0]
    assert len(tokenizer.tokenize("Katzen")) > 1
    assert "Katzen" in tokenizer.decode(output)
    assert report["attacks"][0]["likeness"]["perplexity_before"] < 200
