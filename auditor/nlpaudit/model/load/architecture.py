"""This module reads what a model's config.json says about its head and its longest input."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.adapter_folder import named_base
from nlpaudit.model.load.embedder_folder import saved_as_cross_encoder
from nlpaudit.model.load.folder import INPUT, SCORER, ModelFolder
from nlpaudit.model.load.layouts import architecture
from nlpaudit.tasks.embedding.answer import STACK
from nlpaudit.tasks.heads import ARCHITECTURES, head_named

GIVE_A_KNOWN_HEAD = f"Give {' or '.join(head.description for head in ARCHITECTURES.values())}."
_DEFAULT_TOKENS = 512
"""This is BERT's limit, which is assumed for a model that states none."""
_LARGEST_REAL_LIMIT = 1e6
"""A tokenizer that knows no limit says 1e30, so a limit this large is taken to mean none."""

_TYPES_WITH_OFFSET_POSITIONS = {
    "roberta",
    "xlm-roberta",
    "xlm-roberta-xl",
    "roberta-prelayernorm",
    "camembert",
    "data2vec-text",
    "longformer",
    "mpnet",
    "ibert",
    "luke",
    "xmod",
}
"""These count positions from just after the padding id, so 514 positions hold 512 tokens."""
_POSITION_LIMIT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
_CROSS_ENCODER_KEYS = {"sbert_ce_default_activation_function", "sentence_transformers"}
_CROSS_ENCODER_NAME = re.compile(r"cross[-_ ]?encoder|rerank", re.IGNORECASE)
_SEQ2SEQ_ENDINGS = ("ConditionalGeneration", "MTModel", "T5WithLMHeadModel")
_OTHER_HEADS = {
    ("ColBERT",): "a ColBERT model, with a vector for each token and no pooling",
    ("MultipleChoice",): "a multiple-choice model",
    _SEQ2SEQ_ENDINGS: "a sequence-to-sequence model, which only `audit robustness` takes",
}
"""This describes each kind of model that no task fits, by the endings of its class's name."""


def writes_text(config: Mapping[str, Any]) -> bool:
    """Say whether the config is that of a sequence-to-sequence model."""
    class_name = architecture(config)
    if class_name:
        return class_name.endswith(_SEQ2SEQ_ENDINGS)
    return bool(config.get("is_encoder_decoder"))


def writes_next_token(config: Mapping[str, Any]) -> bool:
    """Say whether the config is that of a causal language model."""
    return architecture(config).endswith(("CausalLM", "LMHeadModel")) and not writes_text(config)


def is_cross_encoder(folder: ModelFolder | None, name: str, columns: int | None) -> bool:
    """Say whether a model with this many columns of logits is a cross-encoder.

    sentence-transformers marks one in a file of its own. Its older releases marked config.json,
    which a classifier that was tuned from a reranker inherits, so that mark counts only with one
    column, and so do the marks of an adapter's base. Of any other model, only the name tells.
    """
    if folder and saved_as_cross_encoder(folder.path):
        return True
    if columns != 1:
        return False
    config = folder.config if folder else {}
    if config.keys() & _CROSS_ENCODER_KEYS:
        return True
    short_name = "/".join(PurePath(name).parts[-2:])
    original_name = config.get("_name_or_path")
    if folder and folder.adapter:
        if saved_as_cross_encoder(folder.adapter.base):
            return True
        base_parts = PurePath(named_base(folder.path) or "").parts
        original_name = f"{original_name} {'/'.join(base_parts[-2:])}"
    return _CROSS_ENCODER_NAME.search(f"{short_name} {original_name}") is not None


def refuse_other_heads(folder: ModelFolder) -> None:
    """Raise an error that says what the model is, if it is of a kind that no task fits."""
    class_name = architecture(folder.config)
    if writes_next_token(folder.config) and SCORER not in folder.config:
        raise InputError(
            f"{folder.path} is a text generator: {class_name}. If it is a guard or a reranker, "
            "name the words that it answers with, as in --label-words safe,unsafe, or --task "
            "rerank --label-words no,yes."
        )
    for endings, description in _OTHER_HEADS.items():
        if class_name.endswith(endings) and not head_named(class_name):
            raise InputError(f"{folder.path} is {description}: {class_name}. {GIVE_A_KNOWN_HEAD}")


def usable_length(folder: ModelFolder) -> int:
    """Return the most tokens that both the model's positions and its tokenizer allow."""
    limits = [_position_limit(folder.config), _declared_limit(folder)]
    return min((limit for limit in limits if limit is not None), default=_DEFAULT_TOKENS)


def input_settings(folder: ModelFolder) -> Mapping[str, Any]:
    """Return what an embedding model or a cross-encoder says about how its input is tokenized."""
    return {**folder.config.get(STACK, {}), **folder.config.get(INPUT, {})}


def _position_limit(config: Mapping[str, Any]) -> int | None:
    """Return how many tokens the position embeddings cover, if the config says."""
    positions = next((config[key] for key in _POSITION_LIMIT_KEYS if key in config), None)
    if not isinstance(positions, int) or positions <= 0:
        return None
    if config.get("model_type") not in _TYPES_WITH_OFFSET_POSITIONS:
        return positions
    pad_id = config.get("pad_token_id")
    if not isinstance(pad_id, int):
        pad_id = 1
    return positions - (pad_id + 1)


def _declared_limit(folder: ModelFolder) -> int | None:
    """Return the limit that sentence-transformers saved, or else the tokenizer's, if any."""
    tokenizer_limit = folder.tokenizer_config().get("model_max_length")
    limit = input_settings(folder).get("max_seq_length") or tokenizer_limit
    if isinstance(limit, int | float) and 0 < limit < _LARGEST_REAL_LIMIT:
        return int(limit)
    return None
