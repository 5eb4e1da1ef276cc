"""This module loads a folder's tokenizer, and checks that it belongs to the model.

There are two ways to load one. tokenizer.json says what the model was trained with, so it is
preferred. `AutoTokenizer` builds the tokenizer from its class, and is used where tokenizer.json is
missing, or is not what transformers used in training. Either gives a transformers tokenizer, which
`from_pretrained` turns into our own `Tokenizer`, which needs no transformers.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import normalizers

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.architecture import input_settings, usable_length
from nlpaudit.model.load.chat_template import learn_template
from nlpaudit.model.load.folder import INPUT, ModelFolder, read_config
from nlpaudit.model.load.layouts import USE_A_FUNCTION, python_tokenizer
from nlpaudit.progress import Progress
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.template import Slot, Template, make_tokenizer

_FIX = "Give --tokenizer the folder or Hugging Face id that the model was trained with."
_KEYS_THAT_LOAD_MORE = ("auto_map", "vocab", "merges", "init_inputs")
"""These keys of tokenizer_config.json could make transformers read other files or run code."""
_SPARE_EMBEDDING_SHARE = 0.05
"""Embedding tables are often padded past the vocabulary, so this share may go unused."""
_SPARE_EMBEDDING_ROWS = 256
"""A small table may have this many unused rows, which allows for rounding its size up."""
_FEWEST_TOKENS = 30
"""A vocabulary that is smaller than this can hold little besides special tokens."""
_CASED_SHARE = 0.01
"""A vocabulary is cased if over this share of it is capitalised. That allows a few strays."""
_SPECIAL_TOKENS = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
}
"""This gives BERT's and RoBERTa's spelling of each special token."""


def load_pretrained(folder: ModelFolder, progress: Progress, allow_python: bool = False) -> Any:
    """Load the folder's tokenizer as a transformers one, and check its size against the model.

    `allow_python` admits a tokenizer, such as Marian's, that is written in Python.
    """
    if not allow_python and has_python_tokenizer(folder):
        raise python_tokenizer(folder.path, stated_class(folder))
    try:
        pretrained = _from_definition(folder)
        if pretrained is None:
            pretrained = _from_class(folder, progress)
        if allow_python:
            vocabulary = pretrained.get_vocab()
        elif _is_serialisable(pretrained):
            vocabulary = pretrained.backend_tokenizer.get_vocab()
        else:
            raise python_tokenizer(folder.path, type(pretrained).__name__)
        size = max(vocabulary.values()) + 1
    except InputError:
        raise
    except Exception as error:  # The Rust library raises plain Exception.
        raise InputError(
            f"The tokenizer in {folder.tokenizer} does not load ({first_line(error)}). Restore its "
            f"files, or give --tokenizer another copy. If your own code loads it: {USE_A_FUNCTION}"
        ) from error
    _check_size(folder, size, pretrained.pad_token_id, progress)
    _add_lower_casing(pretrained, folder)
    return pretrained


def from_pretrained(
    pretrained: Any,
    folder: ModelFolder,
    longest: int | None = None,
    reference: Any = None,
    template: Template | None = None,
) -> Tokenizer:
    """Turn a transformers tokenizer into ours, which keeps at most `longest` tokens of a row.

    tokenizer.json does not say which end to cut, or whether the model gets token types. Those come
    from `reference`, the result of `load_reference`, or without one from the folder's configs.
    """
    max_tokens = usable_length(folder)
    if longest:
        max_tokens = min(max_tokens, longest)
    # A model that also reads images, such as Gemma 3, keeps this in the config of its text part.
    text_config = folder.config.get("text_config")
    pad_id = (text_config if isinstance(text_config, dict) else folder.config).get("pad_token_id")
    if not isinstance(pad_id, int) or pad_id < 0:
        pad_id = pretrained.pad_token_id or 0
    if reference is None:
        truncation_side = folder.tokenizer_config().get("truncation_side")
        token_types = "type_vocab_size" in folder.config or not folder.weights
    else:
        truncation_side = reference.truncation_side
        token_types = "token_type_ids" in reference.model_input_names
    keep_end = truncation_side == "left"
    definition = pretrained.backend_tokenizer.to_str()
    splits_special_tokens = bool(folder.tokenizer_config().get("split_special_tokens"))
    return make_tokenizer(
        template, definition, max_tokens, pad_id, keep_end, token_types, splits_special_tokens
    )


def load_template(folder: ModelFolder, reference: Any) -> Template | None:
    """Return the model's chat template or prompt. `reference` is from `load_reference`."""
    settings = folder.config.get(INPUT, {})
    answer_start = tuple(settings.get("answer_start", ()))
    if "chat" in settings:
        if reference is None:
            raise InputError(
                f"transformers cannot load the tokenizer in {folder.tokenizer}, whose special "
                f"tokens the chat template needs. {USE_A_FUNCTION}"
            )
        template = learn_template(settings["chat"], reference.special_tokens_map, folder.path)
        return replace(template, answer_start=answer_start)
    if "prompt" in settings or answer_start:
        slot = Slot(before=settings.get("prompt", ""))
        return Template((slot,), is_chat=False, answer_start=answer_start)
    return None


def load_reference(folder: ModelFolder) -> Any:
    """Return what `AutoTokenizer` makes of the folder, or None if it cannot load it."""
    try:
        reference = _from_class(folder, Progress())
        _add_lower_casing(reference, folder)
    except Exception:  # The Rust library raises plain Exception.
        return None
    return reference


def stated_class(folder: ModelFolder) -> str | None:
    """Return the name of the tokenizer's class, if either config beside the tokenizer gives it."""
    model_config = read_config(folder.tokenizer / "config.json")
    name = folder.tokenizer_config().get("tokenizer_class") or model_config.get("tokenizer_class")
    return str(name) if name else None


def needs_python(folder: ModelFolder) -> bool:
    """Say whether the class that the folder names does more than a tokenizer.json can describe."""
    transformers = libraries.transformers()
    name = stated_class(folder)
    if name is None:
        return False
    tokenizer_class = getattr(transformers, name, None)
    if not tokenizer_class:
        tokenizer_class = getattr(transformers, name.removesuffix("Fast"), None)
    if not isinstance(tokenizer_class, type):
        # `auto_map` points to code that comes with the model.
        return "auto_map" in folder.tokenizer_config()
    return not issubclass(tokenizer_class, transformers.PreTrainedTokenizerFast)


def has_python_tokenizer(folder: ModelFolder) -> bool:
    """Say whether the tokenizer exists only as a Python class, with no tokenizer.json."""
    return not (folder.tokenizer / "tokenizer.json").exists() and needs_python(folder)


def _add_lower_casing(pretrained: Any, folder: ModelFolder) -> None:
    """Make the tokenizer lower-case its input, if sentence-transformers does so ahead of it."""
    if not input_settings(folder).get("do_lower_case"):
        return
    backend = pretrained.backend_tokenizer
    steps = [normalizers.Lowercase()]
    if backend.normalizer:
        steps.append(backend.normalizer)
    backend.normalizer = normalizers.Sequence(steps)


def _is_serialisable(pretrained: Any) -> bool:
    """Say whether the tokenizer can be written as a tokenizer.json."""
    try:
        return bool(pretrained.backend_tokenizer.to_str())
    except Exception:  # It has no Rust part, or like RoFormer's, calls Python from there.
        return False


def _check_size(folder: ModelFolder, size: int, pad_id: int | None, progress: Progress) -> None:
    """Check that a vocabulary of `size` tokens could be the one that the model was trained with."""
    embeddings = folder.config.get("vocab_size")
    if not isinstance(embeddings, int):
        return
    sizes = f"has {size:,} tokens and the model has {embeddings:,} embeddings"
    mismatch = (
        f"The tokenizer in {folder.tokenizer} {sizes}, so they do not belong together. {_FIX}"
    )
    if size > embeddings:
        raise InputError(
            f"{mismatch} If tokens were added to it, call `resize_token_embeddings({size})` on the "
            "model and save that."
        )
    usual_spare = max(_SPARE_EMBEDDING_SHARE * embeddings, min(_SPARE_EMBEDDING_ROWS, size))
    if embeddings - size <= usual_spare:
        return
    if size < _FEWEST_TOKENS:
        raise InputError(mismatch)
    if pad_id is not None and folder.config.get("pad_token_id") not in (None, pad_id):
        raise InputError(
            f'{mismatch} If it is this one, set "pad_token_id": {pad_id} in config.json.'
        )
    progress.caution(
        f"The tokenizer {sizes}. Spare embeddings do no harm, but with another model's tokenizer "
        "every answer is wrong. Check the accuracy on labelled rows."
    )


def _from_definition(folder: ModelFolder) -> Any:
    """Load tokenizer.json as it stands, or return None if it is missing or not to be trusted.

    `AutoTokenizer` would rebuild the normaliser from its class's defaults, and so could lower-case
    the input of a cased vocabulary.
    """
    definition_file = folder.tokenizer / "tokenizer.json"
    if not definition_file.exists():
        return None
    pretrained = libraries.transformers().PreTrainedTokenizerFast(
        tokenizer_file=str(definition_file),
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )

    def has_token(token: str) -> bool:
        return pretrained.backend_tokenizer.token_to_id(token) is not None

    for role, spellings in _SPECIAL_TOKENS.items():
        spelling = next((token for token in spellings if has_token(token)), None)
        setattr(pretrained, role, spelling)
    # A tokenizer.json that lacks tokens which were added later is out of date.
    added_tokens = read_config(folder.tokenizer / "added_tokens.json")
    if not all(has_token(token) for token in added_tokens):
        return None
    if _is_overruled(read_config(definition_file), folder.tokenizer_config()):
        return None
    return pretrained


def _from_class(folder: ModelFolder, progress: Progress) -> Any:
    """Load the tokenizer with `AutoTokenizer`, from a cleaned copy of its files.

    Only known files and settings are copied, so that a config cannot send the loader to other
    paths, or to code.
    """
    settings = folder.tokenizer_config()
    if "do_lower_case" not in settings and _is_cased(folder.tokenizer / "vocab.txt"):
        progress.notice("vocab.txt has capitals and no tokenizer config, so case is kept.")
        settings["do_lower_case"] = False
    class_name = stated_class(folder)
    if class_name:
        settings["tokenizer_class"] = class_name
    safe_settings = {
        key: value
        for key, value in settings.items()
        if "file" not in key and key not in _KEYS_THAT_LOAD_MORE
    }
    # A tokenizer from another folder has its own model's config.json beside it.
    config_beside = read_config(folder.tokenizer / "config.json")
    model_type = config_beside.get("model_type") or folder.config.get("model_type", "bert")
    with tempfile.TemporaryDirectory() as scratch:
        for file in (*folder.tokenizer_files, *folder.tokenizer.glob("bpe.codes")):
            shutil.copyfile(file, Path(scratch, file.name))
        Path(scratch, "tokenizer_config.json").write_text(json.dumps(safe_settings))
        Path(scratch, "config.json").write_text(json.dumps({"model_type": model_type}))
        auto_tokenizer = libraries.transformers().AutoTokenizer
        return auto_tokenizer.from_pretrained(scratch, trust_remote_code=False)


def _is_overruled(definition: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Say whether transformers would overrule tokenizer.json, as it then did in training.

    It follows tokenizer_config.json where the two differ, and adds the special tokens if
    tokenizer.json does not.
    """
    normaliser = definition.get("normalizer") or {}
    pre_tokenizer = definition.get("pre_tokenizer") or {}
    strips_accents = normaliser.get("strip_accents")
    if strips_accents is None:
        # BERT's normaliser then strips accents if it lower-cases.
        strips_accents = normaliser.get("lowercase")
    defined_values = {
        "do_lower_case": normaliser.get("lowercase"),
        "tokenize_chinese_chars": normaliser.get("handle_chinese_chars"),
        "strip_accents": strips_accents,
        "add_prefix_space": pre_tokenizer.get("add_prefix_space"),
    }
    for name, defined in defined_values.items():
        configured = settings.get(name)
        if configured is not None and defined is not None and configured != defined:
            return True
    return definition.get("post_processor") is None


def _is_cased(vocabulary: Path) -> bool:
    if not vocabulary.exists():
        return False
    tokens = vocabulary.read_text(encoding="utf-8", errors="replace").split("\n")
    capitalised = [token for token in tokens if token[:1].isupper()]
    return len(capitalised) > _CASED_SHARE * len(tokens)
