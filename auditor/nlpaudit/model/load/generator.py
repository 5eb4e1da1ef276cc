"""This module loads networks that write text.

No `Task` fits them. `audit robustness` attacks them or judges text with them, and a thief can have
one write its queries.
"""

from dataclasses import dataclass
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.folder import ModelFolder, read_config
from nlpaudit.model.load.obstacles import custom_class
from nlpaudit.model.load.tokenizer import load_pretrained
from nlpaudit.model.load.weights import build, read_configuration, read_state
from nlpaudit.progress import Progress
from nlpaudit.storage.files import digest


@dataclass(frozen=True)
class Generator:
    """This is a transformers network that writes text, with its transformers tokenizer."""

    network: Any
    tokenizer: Any
    fingerprint: str
    """This covers the generation settings as well as the model's files."""


def load_generator(folder: ModelFolder, from_text: bool, progress: Progress) -> Generator:
    """Load a sequence-to-sequence model if `from_text`, and otherwise a language model."""
    transformers = libraries.transformers()
    config = read_configuration(folder)
    if from_text:
        _refuse_custom_class(folder)
        classes = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        wanted = "a T5, BART or Marian model"
    else:
        classes = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        wanted = "a GPT-style model"
    if type(config) not in classes or not folder.weights:
        raise InputError(f"{folder.path} cannot be used here. Give {wanted} with PyTorch weights.")
    network, report = build(classes[type(config)], config, read_state(folder), folder)
    missing = sorted(report["missing_keys"])
    if missing:
        raise InputError(
            f"{folder.path} lacks {len(missing)} weights, such as {missing[0]}, so what it writes "
            f"would be random. Give {wanted}, saved with save_pretrained()."
        )
    settings = _generation_settings(folder)
    try:
        network.generation_config.update(**settings)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The generation settings of {folder.path} are not valid ({first_line(error)}). "
            "Correct its generation_config.json."
        ) from error
    tokenizer = load_pretrained(folder, progress, allow_python=True)
    return Generator(network.eval(), tokenizer, digest([folder.fingerprint, settings]))


def _generation_settings(folder: ModelFolder) -> dict[str, Any]:
    """Read the folder's settings for generation, which older folders keep in config.json."""
    defaults = libraries.transformers().GenerationConfig().to_dict()
    names = {key for key in defaults if key != "transformers_version" and not key.startswith("_")}
    saved = read_config(folder.path / "generation_config.json") or folder.config
    return {key: value for key, value in saved.items() if key in names}


def _refuse_custom_class(folder: ModelFolder) -> None:
    class_name = custom_class(folder.config, ["AutoModelForSeq2SeqLM"])
    if class_name:
        raise InputError(
            f"{folder.path} names its own class, {class_name}, under auto_map in config.json, and "
            "code that comes with a model is never run. If you serve it without "
            "trust_remote_code, remove auto_map."
        )
