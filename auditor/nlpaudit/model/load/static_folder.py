"""This module surveys a static embedding model, which is a table with a row for each token.

It has no encoder and no config of transformers', so its config is made here.
"""

from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import INPUT, ModelFolder, check_weights, read_config, weight_files
from nlpaudit.settings import ModelSettings

STATIC_MODES = {"StaticEmbedding": "mean", "SparseStaticEmbedding": "token_weights"}
"""This gives the mode of pooling that each of sentence-transformers' two modules has built in."""
_LONGEST_INPUT = 32_768
"""The library reads any length. A row of this many tokens takes 130 MB at 1,024 dimensions."""


def is_static(folder: ModelFolder) -> bool:
    return "static" in folder.config.get(INPUT, {})


def survey_static(
    path: Path, kind: str, tokenizer: Path | None, settings: ModelSettings
) -> ModelFolder:
    """Find and check the files of a module whose `kind` is in `STATIC_MODES`."""
    if settings.graph:
        raise InputError(f"{path} is a static model, which runs from its table. Leave out --graph.")
    tokenizer = tokenizer or path
    if kind == "SparseStaticEmbedding" and read_config(path / "config.json").get("path"):
        raise InputError(
            f"{path} takes its weights from a JSON file. Load the model with "
            "sentence_transformers.SparseEncoder, and save it again."
        )
    weights = weight_files(path)
    if not weights or not (tokenizer / "tokenizer.json").exists():
        raise InputError(
            f"{path} lacks its model.safetensors or tokenizer.json. Copy or download the whole "
            "model again."
        )
    for file in weights:
        check_weights(file)

    # The dense module cuts a text as tokenizer.json says, and the sparse one as transformers does.
    if kind == "StaticEmbedding":
        truncation: Any = read_config(tokenizer / "tokenizer.json").get("truncation")
        truncation = truncation if isinstance(truncation, dict) else {}
        limit, side = truncation.get("max_length"), truncation.get("direction")
    else:
        saved = read_config(tokenizer / "tokenizer_config.json")
        limit, side = saved.get("model_max_length"), saved.get("truncation_side")
    if not isinstance(limit, int) or not 0 < limit < _LONGEST_INPUT:
        limit = _LONGEST_INPUT
    config = {INPUT: {"static": {"max_tokens": limit, "keep_end": str(side).lower() == "left"}}}
    return ModelFolder(path, config, tokenizer, weights, graph=None)
