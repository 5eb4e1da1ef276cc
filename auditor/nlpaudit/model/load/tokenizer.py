"""Loads a folder's tokenizer, and checks that it belongs to the model."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tokenizers import normalizers

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.architecture import usable_length
from nlpaudit.model.load.folder import ModelFolder, read_config
from nlpaudit.model.load.layouts import USE_A_FUNCTION, python_tokenizer
from nlpaudit.progress import Progress
from nlpaudit.tasks.embedding.answer import STACK
from nlpaudit.tasks.encoding import Tokenizer

_FIX = "Give --tokenizer the folder or Hugging Face id that the model was trained with."
_LOADS_MORE = ("auto_map", "vocab", "merges", "init_inputs")
_FEWEST_TOKENS = 30
_SPECIAL_TOKENS = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
}


def load_pretrained(folder: ModelFolder, progress: Progress, any_kind: bool = False) -> Any:
    """The transformers tokenizer. `any_kind` admits one, like Marian's, that is all Python."""
    if not (any_kind or (folder.tokenizer / "tokenizer.json").exists()) and needs_python(folder):
        raise python_tokenizer(folder.path, stated_class(folder))
    try:
        loaded = _from_definition(folder)
        loaded = _from_class(folder, progress) if loaded is None else loaded
        if not (any_kind or _is_portable(loaded)):
            raise python_tokenizer(folder.path, type(loaded).__name__)
        size = max((loaded if any_kind else loaded.backend_tokenizer).get_vocab().values()) + 1
    except InputError:
        raise
    except Exception as error:  # The Rust library raises plain Exception.
        raise InputError(
            f"The tokenizer in {folder.tokenizer} does not load ({first_line(error)}). Restore its "
            f"files, or give --tokenizer another copy. If your own code loads it: {USE_A_FUNCTION}"
        ) from error
    _check_size(folder, size, loaded.pad_token_id, progress)
    return _lower_cased(loaded, folder)


def from_pretrained(
    loaded: Any, folder: ModelFolder, longest: int | None = None, reference: Any = None
) -> Tokenizer:
    """`reference` is what `load_reference` gave. It decides what tokenizer.json does not hold."""
    pad_id = folder.config.get("pad_token_id")
    limit, settings = usable_length(folder), _settings(folder)
    side = settings.get("truncation_side") if reference is None else reference.truncation_side
    typed = "type_vocab_size" in folder.config or not folder.weights
    return Tokenizer(
        loaded.backend_tokenizer.to_str(),
        min(limit, longest or limit),
        pad_id if isinstance(pad_id, int) and pad_id >= 0 else loaded.pad_token_id or 0,
        side == "left",
        typed if reference is None else "token_type_ids" in reference.model_input_names,
    )


def load_reference(folder: ModelFolder) -> Any:
    """What `AutoTokenizer` makes of the folder, or None if it cannot load it."""
    try:
        return _lower_cased(_from_class(folder, Progress()), folder)
    except Exception:  # As in `load_pretrained`.
        return None


def stated_class(folder: ModelFolder) -> str | None:
    own = read_config(folder.tokenizer / "config.json")
    name = _settings(folder).get("tokenizer_class") or own.get("tokenizer_class")
    return str(name) if name else None


def needs_python(folder: ModelFolder) -> bool:
    """Whether the class that the folder names is not one that a tokenizer.json can stand for."""
    transformers, name = libraries.transformers(), stated_class(folder)
    if name is None:
        return False
    kind = getattr(transformers, name, None) or getattr(
        transformers, name.removesuffix("Fast"), None
    )
    if not isinstance(kind, type):
        return "auto_map" in _settings(folder)
    return not issubclass(kind, transformers.PreTrainedTokenizerFast)


def _lower_cased(loaded: Any, folder: ModelFolder) -> Any:
    """sentence-transformers can do that ahead of a cased tokenizer."""
    if folder.config.get(STACK, {}).get("do_lower_case"):
        backend = loaded.backend_tokenizer
        own = [backend.normalizer] if backend.normalizer else []
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return loaded


def _is_portable(loaded: Any) -> bool:
    try:
        return bool(loaded.backend_tokenizer.to_str())
    except Exception:  # It has no Rust part, or like RoFormer's, calls Python from there.
        return False


def _check_size(folder: ModelFolder, size: int, pad_id: int | None, progress: Progress) -> None:
    rows = folder.config.get("vocab_size")
    if not isinstance(rows, int):
        return
    sizes = f"has {size:,} tokens and the model has {rows:,} embeddings"
    apart = f"The tokenizer in {folder.tokenizer} {sizes}, so they do not belong together. {_FIX}"
    if size > rows:
        raise InputError(
            f"{apart} If tokens were added to it, call `resize_token_embeddings({size})` on the "
            "model and save that."
        )
    # Embedding tables are often padded a little past the vocabulary.
    if rows - size <= max(0.05 * rows, min(256, size)):
        return
    if size < _FEWEST_TOKENS:
        raise InputError(apart)
    if pad_id is not None and folder.config.get("pad_token_id") not in (None, pad_id):
        raise InputError(f'{apart} If it is this one, set "pad_token_id": {pad_id} in config.json.')
    progress.caution(
        f"The tokenizer {sizes}. Spare embeddings do no harm, but with another model's tokenizer "
        "every answer is wrong. Check the accuracy on labelled rows."
    )


def _settings(folder: ModelFolder) -> dict[str, Any]:
    return read_config(folder.tokenizer / "tokenizer_config.json")


def _from_definition(folder: ModelFolder) -> Any:
    """`AutoTokenizer` rebuilds the normaliser from its class's defaults, and so lower-cases a
    cased vocabulary. tokenizer.json says what the model was trained with."""
    definition = folder.tokenizer / "tokenizer.json"
    if not definition.exists():
        return None
    loaded = libraries.transformers().PreTrainedTokenizerFast(
        tokenizer_file=str(definition),
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )
    find = loaded.backend_tokenizer.token_to_id
    for role, spellings in _SPECIAL_TOKENS.items():
        setattr(loaded, role, next((s for s in spellings if find(s) is not None), None))
    added = read_config(folder.tokenizer / "added_tokens.json")
    stale = any(find(token) is None for token in added)
    return None if stale or _overrides(_settings(folder), read_config(definition)) else loaded


def _from_class(folder: ModelFolder, progress: Progress) -> Any:
    settings, own = _settings(folder), read_config(folder.tokenizer / "config.json")
    if "do_lower_case" not in settings and _is_cased(folder.tokenizer / "vocab.txt"):
        progress.notice("vocab.txt has capitals and no tokenizer config, so case is kept.")
        settings["do_lower_case"] = False
    if name := stated_class(folder):
        settings["tokenizer_class"] = name
    # Only known files are copied, so that a config cannot send the loader to other paths or code.
    with tempfile.TemporaryDirectory() as scratch:
        for file in (*folder.tokenizer_files, *folder.tokenizer.glob("bpe.codes")):
            shutil.copyfile(file, Path(scratch, file.name))
        safe = {k: v for k, v in settings.items() if "file" not in k and k not in _LOADS_MORE}
        Path(scratch, "tokenizer_config.json").write_text(json.dumps(safe))
        kind = own.get("model_type") or folder.config.get("model_type", "bert")
        Path(scratch, "config.json").write_text(json.dumps({"model_type": kind}))
        auto = libraries.transformers().AutoTokenizer
        return auto.from_pretrained(scratch, trust_remote_code=False)


def _overrides(settings: dict[str, Any], definition: dict[str, Any]) -> bool:
    """Whether transformers would overrule tokenizer.json, as it did in training.

    It follows the config where the two differ, and adds the special tokens if the file does not.
    """
    normaliser = definition.get("normalizer") or {}
    splitter = definition.get("pre_tokenizer") or {}
    strips = normaliser.get("strip_accents")
    stated = [
        (settings.get("do_lower_case"), normaliser.get("lowercase")),
        (settings.get("tokenize_chinese_chars"), normaliser.get("handle_chinese_chars")),
        (settings.get("strip_accents"), normaliser.get("lowercase") if strips is None else strips),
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
