"""The folders that users bring: each either gives the clean model's answers, or is refused."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
from safetensors.torch import load_file, save_file

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query
from nlpaudit.model import libraries
from nlpaudit.model.export import preparation
from nlpaudit.model.loader import load_model

QUERIES = [Query("A Good film"), Query("the old town was dull " * 4, "it was not a great place")]


def load(folder, progress=None, **settings):
    return load_model(ModelSettings(folder, **settings), None, progress or Progress()).model


def logits(folder, **settings):
    return np.array([output.logits[0] for output in load(folder, **settings).run(QUERIES)])


@pytest.fixture
def folder(victim, tmp_path):
    return Path(shutil.copytree(victim, tmp_path / "model"))


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def as_pickle(folder, change=lambda state: state):
    torch.save(change(load_file(folder / "model.safetensors")), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def only_vocabulary(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(tiny.vocabulary()) + "\n")


def saved_truncation(folder):
    saved = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    saved.enable_truncation(4)
    saved.enable_padding(length=40)
    saved.save(str(folder / "tokenizer.json"))


def sharded(folder):
    network = libraries.transformers().AutoModelForSequenceClassification.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    network.save_pretrained(folder, max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 1


def prefixed(prefix):
    return lambda folder: rewrite(folder, lambda state: {prefix + k: v for k, v in state.items()})


SAME_MODEL = {
    "vocab.txt only": only_vocabulary,
    "no special tokens": lambda f: tiny.edit_json(f / "tokenizer.json", post_processor=None),
    "no id2label": lambda f: tiny.edit_json(f / "config.json", id2label=None, label2id=None),
    "no architectures": lambda f: tiny.edit_json(f / "config.json", architectures=None),
    "saved truncation and padding": saved_truncation,
    "module prefix": prefixed("module."),
    "compiled and wrapped": prefixed("_orig_mod.model."),
    "pytorch_model.bin": as_pickle,
    "sharded": sharded,
    "no length limit": lambda f: tiny.edit_json(f / "tokenizer_config.json", model_max_length=1e30),
}


@pytest.mark.parametrize("change", SAME_MODEL.values(), ids=SAME_MODEL)
def test_other_forms_give_the_same_answers(change, folder, victim):
    change(folder)
    np.testing.assert_allclose(logits(folder), logits(victim), atol=1e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_weights_load(dtype, folder, victim):
    rewrite(folder, lambda state: {k: v.to(getattr(torch, dtype)) for k, v in state.items()})
    tiny.edit_json(folder / "config.json", dtype=dtype)
    np.testing.assert_allclose(logits(folder), logits(victim), atol=0.1)


def replace_weights(name, content=b"x"):
    def change(folder):
        (folder / "model.safetensors").unlink()
        (folder / name).write_bytes(content)

    return change


def cut(path):
    path.write_bytes(path.read_bytes()[:-2000])


def checkpoints(folder):
    for step in (500, 1000):
        shutil.copytree(folder, folder.parent / f"checkpoint-{step}")
    shutil.rmtree(folder)
    folder.mkdir()
    for step in (500, 1000):
        (folder.parent / f"checkpoint-{step}").rename(folder / f"checkpoint-{step}")


def configured(**changes):
    return lambda folder: tiny.edit_json(folder / "config.json", **changes)


def with_weights(**extra):
    return lambda folder: rewrite(folder, lambda state: state | extra)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
REFUSED = {
    "no tokenizer": (lambda f: (f / "tokenizer.json").unlink(), "--tokenizer"),
    "another tokenizer": (
        lambda f: tiny.backend("bpe").save(str(f / "tokenizer.json")),
        "do not belong",
    ),
    "tiny tokenizer": (
        lambda f: [
            only_vocabulary(f),
            (f / "vocab.txt").write_text("\n".join(tiny.vocabulary()[:5])),
        ],
        "do not belong",
    ),
    "broken tokenizer": (lambda f: (f / "tokenizer.json").write_text("{}"), "does not load"),
    "base": (lambda f: tiny.build(f, head=""), "base encoder"),
    "masked LM": (lambda f: tiny.build(f, head="MaskedLM"), "masked language model"),
    "a missing key": (
        lambda f: rewrite(f, lambda s: {k: v for k, v in s.items() if "query.weight" not in k}),
        "lacks 1 weights",
    ),
    "extra head layer": (with_weights(**{"extra.weight": torch.ones(2, 2)}), "would ignore"),
    "custom class": (configured(architectures=["MyClassifier"]), "FILE.py:FUNCTION"),
    "remote code": (configured(model_type="mine", auto_map={"AutoConfig": "a.B"}), "never run"),
    "wrong label count": (configured(id2label=dict(enumerate("abc")), label2id=None), "shape"),
    "repeated label": (configured(id2label=dict(enumerate("aa")), label2id=None), "id2label"),
    "NaN": (with_weights(**{"classifier.bias": torch.full([2], torch.nan)}), "NaN"),
    "LFS pointer": (lambda f: (f / "model.safetensors").write_bytes(LFS), "git lfs pull"),
    "cut off": (lambda f: cut(f / "model.safetensors"), "cut off"),
    "cut-off pickle": (lambda f: [as_pickle(f), cut(f / "pytorch_model.bin")], "cut off"),
    "missing shard": (lambda f: [sharded(f), min(f.glob("*.safetensors")).unlink()], "is missing"),
    "TensorFlow": (replace_weights("tf_model.h5"), "TensorFlow"),
    "model.pt": (replace_weights("model.pt"), "pickle"),
    "whole model": (lambda f: as_pickle(f, lambda _: torch.nn.Linear(1, 1)), "pickled whole model"),
    "LoRA beside base": (
        lambda f: (f / "adapter_config.json").write_text("{}"),
        "remove adapter_config.json",
    ),
    "LoRA alone": (replace_weights("adapter_config.json", b"{}"), "no adapter_model"),
    "LoRA inside": (with_weights(**{"q.lora_A.weight": torch.ones(1)}), "not merged"),
    "checkpoints": (checkpoints, "checkpoint-500, checkpoint-1000"),
    "no config": (lambda f: (f / "config.json").unlink(), "no config.json"),
    "broken config": (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
    "gone": (shutil.rmtree, "There is no folder"),
}


@pytest.mark.parametrize(("change", "message"), REFUSED.values(), ids=REFUSED)
def test_faults_are_refused_in_one_line(change, message, folder, audit):
    change(folder)
    result = audit("inspect", folder)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert result.err.count("\n") == 1


def test_a_tokenizer_can_come_from_elsewhere(folder, victim):
    (folder / "tokenizer.json").unlink()
    np.testing.assert_allclose(logits(folder, tokenizer=str(victim)), logits(victim), atol=1e-5)


@pytest.mark.parametrize("form", ["tokenizer.json", "vocab.txt"])
def test_a_cased_tokenizer_without_a_config_keeps_case(form, tmp_path):
    tiny.build(tmp_path, cased=True)
    tokens = tiny.vocabulary([word.title() for word in tiny.WORDS])
    if form == "vocab.txt":
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / form).write_text("\n".join(tokens) + "\n")
    assert load(tmp_path).tokenizer.pieces("Good good") == [
        tokens.index("Good"),
        tokens.index("good"),
    ]


def test_labels_without_names_are_counted_from_the_weights(tmp_path):
    tiny.build(tmp_path, labels="abc")
    tiny.edit_json(tmp_path / "config.json", id2label=None, label2id=None)
    assert load(tmp_path).task.labels == ("LABEL_0", "LABEL_1", "LABEL_2")


def test_unknown_tokens_are_reported(victim, tmp_path):
    data = tiny.write_rows(tmp_path / "greek.jsonl", [{"text": "καλή ταινία"}])
    assert "does not know 100%" in nlpaudit.inspect(victim, data).problems[0]


@pytest.mark.parametrize(
    ("problem_type", "activation"),
    [("multi_label_classification", lambda x: 1 / (1 + np.exp(-x))), ("regression", lambda x: x)],
)
def test_problem_type_decides_the_scores(problem_type, activation, tmp_path):
    network = tiny.build(tmp_path, labels="abc", problem_type=problem_type)
    expected = activation(tiny.torch_logits(network, tmp_path, "A Good film"))
    np.testing.assert_allclose([*load(tmp_path)(QUERIES)[0].scores.values()], expected, atol=1e-4)


def test_the_fingerprint_follows_content_and_not_place(folder, victim):
    assert load(folder).fingerprint == load(victim).fingerprint
    with_weights(**{"classifier.bias": torch.ones(2)})(folder)
    assert load(folder).fingerprint != load(victim).fingerprint


def test_the_export_is_cached_and_a_damaged_one_is_made_again(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDIT_CACHE", str(tmp_path / "cache"))
    calls, prepare = [], preparation.prepare
    monkeypatch.setattr(preparation, "prepare", lambda *a: calls.append(a) or prepare(*a))
    expected = logits(folder)
    load(folder)
    assert len(calls) == 1
    cut(next(tmp_path.glob("cache/models/*/model.onnx")))
    np.testing.assert_array_equal(logits(folder), expected)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("failure", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 3)]
)
def test_an_interrupted_export_leaves_nothing(failure, code, folder, tmp_path, monkeypatch, audit):
    def write_half(_module, _inputs, target, **_):
        Path(target).write_bytes(b"half")
        raise failure

    monkeypatch.setenv("AUDIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.onnx, "export", write_half)
    assert audit("inspect", folder).code == code
    assert [path for path in tmp_path.glob("cache/models/*") if path.suffix != ".lock"] == []


def test_two_runtimes_installed_get_the_repair(victim, monkeypatch):
    real = libraries.version
    monkeypatch.setattr(libraries, "version", lambda n: real(n) or ("1" if "onnx" in n else None))
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in nlpaudit.inspect(victim).problems[0]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_affinity(monkeypatch):
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert libraries.thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("name", ["https://example.com/model", "HTTP://localhost:1/f.py:predict"])
def test_a_url_is_never_a_model(name):
    with pytest.raises(InputError, match="never on a running service"):
        load(name)


def test_the_wrong_task_is_refused(victim, qa_victim):
    with pytest.raises(InputError, match="is a sequence classifier, so it cannot do"):
        load(victim, task="qa")
    with pytest.raises(InputError, match="Use --task qa"):
        load(qa_victim, task="pair")


def test_a_shard_outside_the_folder_is_refused(folder):
    sharded(folder)
    index = folder / "model.safetensors.index.json"
    names = json.loads(index.read_text())["weight_map"]
    tiny.edit_json(index, weight_map=dict.fromkeys(names, "../other.safetensors"))
    with pytest.raises(InputError, match="outside itself"):
        load(folder)


def test_a_sentencepiece_model_alone_is_a_tokenizer(tmp_path):
    tiny.build(tmp_path, "albert", vocab_size=70)
    (tmp_path / "tokenizer.json").unlink()
    with (tmp_path / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tiny.sentences(300)),
            model_writer=file,
            vocab_size=70,
            minloglevel=2,
            control_symbols=["[CLS]", "[SEP]", "[MASK]"],
            **{"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1},
        )
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model")).encode(
        "a good film"
    )
    assert load(tmp_path).tokenizer.truncated(Query("a good film")).ids == [2, *expected, 3]
