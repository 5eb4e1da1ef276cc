"""What a model's config.json says about its head and its longest input."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import ModelFolder, read_config
from nlpaudit.tasks.embedding.answer import STACK
from nlpaudit.tasks.heads import ARCHITECTURES, head_named

GIVE_A_KNOWN_HEAD = f"Give {' or '.join(head.description for head in ARCHITECTURES.values())}."
DEFAULT_TOKENS = 512

# These count positions from just after the padding id, so 514 positions hold 512 tokens.
_OFFSET_POSITIONS = {
    *("roberta", "xlm-roberta", "xlm-roberta-xl", "roberta-prelayernorm", "camembert"),
    *("data2vec-text", "longformer", "mpnet", "ibert", "luke", "xmod"),
}
_POSITION_LIMITS = ("max_position_embeddings", "n_positions", "max_seq_len")
_CROSS_ENCODER = re.compile(r"cross[-_ ]?encoder|rerank", re.IGNORECASE)
_WRITERS = "ConditionalGeneration|MTModel|T5WithLMHeadModel"
_OTHER_HEADS = {
    "MultipleChoice": "a multiple-choice model",
    _WRITERS: "a sequence-to-sequence model, which only `audit robustness` takes",
    "CausalLM|LMHeadModel": "a text generator",
}


def architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def writes_text(config: Mapping[str, Any]) -> bool:
    name = architecture(config)
    return bool(re.search(f"(?:{_WRITERS})$", name) if name else config.get("is_encoder_decoder"))


def is_cross_encoder(config: Mapping[str, Any], name: str, columns: int | None) -> bool:
    """sentence-transformers marks its own. A reranker from elsewhere has only its name to tell."""
    marked = config.keys() & {"sbert_ce_default_activation_function", "sentence_transformers"}
    names = f"{'/'.join(PurePath(name).parts[-2:])} {config.get('_name_or_path')}"
    return columns == 1 and bool(marked or _CROSS_ENCODER.search(names))


def refuse_other_heads(folder: ModelFolder) -> None:
    name = architecture(folder.config)
    for ending, kind in _OTHER_HEADS.items():
        if re.search(f"(?:{ending})$", name) and not head_named(name):
            raise InputError(f"{folder.path} is {kind}: {name}. {GIVE_A_KNOWN_HEAD}")


def usable_length(folder: ModelFolder) -> int:
    config = folder.config
    limits = []
    positions = next((config[key] for key in _POSITION_LIMITS if key in config), None)
    if isinstance(positions, int) and positions > 0:
        offset = config.get("model_type") in _OFFSET_POSITIONS
        padding = config.get("pad_token_id")
        limits.append(positions - offset * (1 + (padding if isinstance(padding, int) else 1)))
    # A tokenizer that knows no limit says 1e30.
    declared = read_config(folder.tokenizer / "tokenizer_config.json").get("model_max_length")
    declared = config.get(STACK, {}).get("max_seq_length") or declared
    if isinstance(declared, int | float) and 0 < declared < 1e6:
        limits.append(int(declared))
    return min(limits, default=DEFAULT_TOKENS)
