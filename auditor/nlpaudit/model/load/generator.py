"""Loads networks that write text. They are no `Task`: only `audit robustness` uses them."""

from dataclasses import dataclass
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.folder import ModelFolder, read_config
from nlpaudit.model.load.tokenizer import load_pretrained
from nlpaudit.model.load.weights import build, read_configuration, read_state
from nlpaudit.progress import Progress
from nlpaudit.storage.files import digest


@dataclass(frozen=True)
class Generator:
    network: Any
    tokenizer: Any
    fingerprint: str


def load_generator(folder: ModelFolder, from_text: bool, progress: Progress) -> Generator:
    """`from_text` asks for a sequence-to-sequence model, and otherwise it is a language model."""
    transformers, config = libraries.transformers(), read_configuration(folder)
    classes, wanted = (
        (transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, "a T5, BART or Marian model")
        if from_text
        else (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, "a GPT-style model")
    )
    if type(config) not in classes or not folder.weights:
        raise InputError(f"{folder.path} cannot be used here. Give {wanted} with PyTorch weights.")
    network, report = build(classes[type(config)], config, read_state(folder), folder)
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{folder.path} lacks {len(missing)} weights, such as {missing[0]}, so what it writes "
            f"would be random. Give {wanted}, saved with save_pretrained()."
        )
    # Older folders keep these in config.json.
    known = transformers.GenerationConfig().to_dict().keys() - {"transformers_version"}
    given = read_config(folder.path / "generation_config.json") or folder.config
    settings = {key: value for key, value in given.items() if key in known and key[0] != "_"}
    try:
        network.generation_config.update(**settings)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The generation settings of {folder.path} are not valid ({first_line(error)}). "
            "Correct its generation_config.json."
        ) from error
    tokenizer = load_pretrained(folder, progress, any_kind=True)
    return Generator(network.eval(), tokenizer, digest([folder.fingerprint, settings]))
