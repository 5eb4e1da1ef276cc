"""Loads a folder's tokenizer, and checks that it belongs to the model."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.architecture import usable_length
from nlpaudit.model.folder import ModelFolder, read_config
from nlpaudit.progress import Progress
from nlpaudit.tasks.encoding import Tokenizer

_FIX = "Give --tokenizer the folder or Hugging Face id that the model was trained with."
_LOADS_MORE = ("auto_map", "vocab", "merges", "init_inputs")
_SPECIAL_TOKENS = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
}


def load_pretrained(folder: ModelFolder, progress: Progress, any_kind: bool = False) -> Any:
    """The transformers tokenizer. `any_kind` admits one, like Marian's, that is all Python."""
    try:
        loaded = _load(folder, progress)
        size = max((loaded if any_kind else loaded.backend_tokenizer).get_vocab().values()) + 1
    except InputError:
        raise
    except Exception as error:  # The Rust library raises plain Exception.
        raise InputError(
            f"The tokenizer in {folder.tokenizer} does not load ({first_line(error)}). {_FIX}"
        ) from error
    rows = folder.config.get("vocab_size", size)
    # Embedding tables are often padded a little past the vocabulary.
    if size > rows or rows - size > max(0.05 * rows, min(256, size)):
        raise InputError(
            f"The tokenizer in {folder.tokenizer} has {size:,} tokens and the model has "
            f"{rows:,} embeddings, so they do not belong together. {_FIX}"
        )
    return loaded


def from_pretrained(loaded: Any, folder: ModelFolder, longest: int | None = None) -> Tokenizer:
    pad_id = folder.config.get("pad_token_id")
    limit = usable_length(folder)
    return Tokenizer(
        loaded.backend_tokenizer.to_str(),
        min(limit, longest or limit),
        pad_id if isinstance(pad_id, int) else loaded.pad_token_id or 0,
        read_config(folder.tokenizer / "tokenizer_config.json").get("truncation_side") == "left",
    )


def _load(folder: ModelFolder, progress: Progress) -> Any:
    transformers = libraries.transformers()
    settings = read_config(folder.tokenizer / "tokenizer_config.json")
    definition = folder.tokenizer / "tokenizer.json"
    if definition.exists():
        # AutoTokenizer rebuilds the normaliser from its class's defaults, and so lower-cases
        # a cased vocabulary. The file says what the model was trained with.
        loaded = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(definition),
            model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        )
        for role, spellings in _SPECIAL_TOKENS.items():
            known = (s for s in spellings if loaded.backend_tokenizer.token_to_id(s) is not None)
            setattr(loaded, role, next(known, None))
        if not _overrides(settings, read_config(definition)):
            return loaded
    if "do_lower_case" not in settings and _is_cased(folder.tokenizer / "vocab.txt"):
        progress.notice("vocab.txt has capitals and no tokenizer config, so case is kept.")
        settings["do_lower_case"] = False
    # Only known files are copied, so that a config cannot send the loader to other paths or code.
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.tokenizer_files:
            shutil.copyfile(file, Path(scratch, file.name))
        safe = {k: v for k, v in settings.items() if "file" not in k and k not in _LOADS_MORE}
        Path(scratch, "tokenizer_config.json").write_text(json.dumps(safe))
        own = read_config(folder.tokenizer / "config.json")
        kind = own.get("model_type") or folder.config.get("model_type", "bert")
        Path(scratch, "config.json").write_text(json.dumps({"model_type": kind}))
        return transformers.AutoTokenizer.from_pretrained(scratch, trust_remote_code=False)


def _overrides(settings: dict[str, Any], definition: dict[str, Any]) -> bool:
    """Whether transformers would overrule tokenizer.json, as it did in training.

    It follows the config where the two differ, and adds the special tokens if the file does not.
    """
    normaliser = definition.get("normalizer") or {}
    splitter = definition.get("pre_tokenizer") or {}
    stated = [
        (settings.get("do_lower_case"), normaliser.get("lowercase")),
        (settings.get("add_prefix_space"), splitter.get("add_prefix_space")),
    ]
    differs = any(None not in values and values[0] != values[1] for values in stated)
    return differs or definition.get("post_processor") is None


def _is_cased(vocabulary: Path) -> bool:
    if not vocabulary.exists():
        return False
    tokens = vocabulary.read_text(encoding="utf-8", errors="replace").split("\n")
    capitalised = sum(token[:1].isupper() for token in tokens)
    return capitalised > 0.01 * len(tokens)
