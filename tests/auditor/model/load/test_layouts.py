"""Models as other libraries save them: each loads, or is refused with a fix that works."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import nlpaudit
import tiny
from nlpaudit import InputError, ModelSettings


@pytest.fixture
def folder(victim):
    return Path(shutil.copytree(victim, "model"))


def scores(model, **settings):
    data = tiny.write_rows(Path("rows.jsonl"), [{"text": "a good film"}])
    return [*nlpaudit.predict(ModelSettings(model, **settings), data)[0].scores.values()]


def refusal(model):
    with pytest.raises(InputError) as caught:
        scores(model)
    return str(caught.value)


def move_tokenizer(folder, target):
    Path(target).mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").rename(Path(target, "tokenizer.json"))


def test_mlflows_layout_loads_from_either_folder(folder, victim):
    move_tokenizer(folder, "components/tokenizer")
    Path("MLmodel").touch()
    assert scores(".") == scores("model") == scores(victim)


def test_mlflows_tokenizer_is_not_followed_through_a_link(folder, victim):
    (folder / "tokenizer.json").unlink()
    Path("MLmodel").touch()
    Path("components").mkdir()
    Path("components/tokenizer").symlink_to(victim)
    assert "no tokenizer files" in refusal("model")


@pytest.mark.parametrize("place", ["run", "run/tokenizer"])
def test_one_message_names_a_checkpoint_and_its_tokenizer(place, folder, victim):
    move_tokenizer(folder, place)
    folder.rename("run/checkpoint-9")
    model, words = re.search(r"Give one: (\S+) with --tokenizer (\S+)\.$", refusal("run")).groups()
    assert scores(model, tokenizer=words) == scores(victim)


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_an_archive_gets_the_command_that_unpacks_it(victim):
    shutil.make_archive("job/my model", "gztar", victim)
    assert "is an archive" in refusal("job")
    command = re.search("`(.+)`", refusal("job/my model.tar.gz"))[1]
    subprocess.run(command, shell=True, check=True)
    assert scores("unpacked") == scores(victim)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("model.pt", "a pickle"),
        ("serve.py", "serve.py:FUNCTION"),
        ("model.gguf", "another runtime"),
    ],
)
def test_a_file_is_named_for_what_it_is(name, cause):
    Path(name).touch()
    assert cause in refusal(name)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("model_head.pkl", "SetFit"), ("head.pt", "apart, in head.pt")],
)
def test_a_head_that_is_saved_apart_is_named(name, cause):
    tiny.build(Path("model"), head="")
    Path("model", name).touch()
    assert cause in refusal("model")
    assert "FILE.py:" in refusal("model")


def test_simpletransformers_multi_label_class_gets_a_sigmoid(folder):
    expected = 1 / (1 + np.exp(-tiny.transformers_logits(folder, "a good film")))
    tiny.edit_json(
        folder / "config.json", architectures=["BertForMultiLabelSequenceClassification"]
    )
    assert '"architectures": ["BertForSequenceClassification"]' in refusal(folder)
    (folder / "model_args.json").write_text("{}")
    np.testing.assert_allclose(scores(folder), expected, atol=1e-4)


def test_a_config_without_a_model_type_is_told_which_to_add(folder):
    tiny.edit_json(folder / "config.json", model_type=None)
    assert 'Add "model_type": "bert"' in refusal(folder)


def test_an_adapters_fix_has_its_own_labels_and_base():
    Path("lora").mkdir()
    tiny.edit_json(
        Path("lora/adapter_config.json"), peft_type="IA3", base_model_name_or_path="org/base"
    )
    head = {"base_model.model.classifier.weight": torch.ones(3, 8)}
    save_file(head, "lora/adapter_model.safetensors")
    assert re.search(r"\('lora', num_labels=3\).*--tokenizer org/base", refusal("lora"))


@pytest.mark.parametrize("named_in", ["tokenizer_config.json", "config.json"])
def test_a_python_only_tokenizer_gets_a_function_that_works(named_in, folder):
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(tiny.vocabulary()) + "\n")
    tiny.edit_json(folder / "tokenizer_config.json", subword_tokenizer_type="character")
    tiny.edit_json(folder / named_in, tokenizer_class="BertJapaneseTokenizer")
    message = refusal(folder)
    assert "Python-only tokenizer, BertJapaneseTokenizer" in message
    Path("own.py").write_text("import transformers\n" + re.search("`(.+)`", message)[1])
    expected = torch.from_numpy(tiny.transformers_logits(folder, "a good film")).softmax(0)
    np.testing.assert_allclose(sorted(scores("own.py:predict")), sorted(expected), atol=1e-4)


def test_spare_embeddings_load_with_a_caution(tmp_path):
    folder = tiny.build_any(tmp_path / "model", "bert", vocab_size=900, **tiny.SMALL)
    expected = torch.from_numpy(tiny.transformers_logits(folder, "a good film")).softmax(0)
    np.testing.assert_allclose(scores(folder), expected, atol=1e-4)
    assert "900 embeddings" in nlpaudit.inspect(folder).cautions[0]
    tiny.edit_json(folder / "config.json", pad_token_id=1)
    assert "do not belong together" in refusal(folder)
