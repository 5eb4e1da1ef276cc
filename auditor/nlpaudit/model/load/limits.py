"""This module bounds what a config.json may ask for, before transformers builds anything from it.

A suspect's folder may be hostile, and a few bytes there can ask for a billion labels. Each limit is
a judgement: it is well above what a real model needs, and well below what would fill the memory.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError

MOST_LABELS = 1_000_000
"""No config may ask for more labels than this, however wide its weights are."""
_MOST_LAYERS = 1000
"""No config may ask for more layers than this, however many tensors its weights hold."""
_SHARED_LAYERS = 64
"""Any config may ask for this many layers, since ALBERT's layers all share a few tensors."""
_MOST_HEADS = 256
"""No config may ask for more attention heads than this."""
_WIDEST_WINDOW = 4096
"""Some models pad every input to a multiple of their attention's window, so that is bounded."""

_LAYER_KEYS = re.compile(
    r"_?(num|n)_(\w+_)?(layers?|hidden_groups|blocks|feedforward_networks|hashes)"
    r"|(en|de)coder_layers|inner_group_num|block_(sizes|repeats)|attention_types"
)
_HEAD_KEYS = re.compile(r"(num|n|encoder|decoder)_(\w+_)?heads?")
_WINDOW_KEYS = re.compile(r"attention_window|\w+_chunk_length")
_FREE_FORM_KEYS = ("label2id", "id2label", "task_specific_params")
"""The user chooses the names under these keys, so a name there is no setting of the network."""


def check_counts(config: Mapping[str, Any], shapes: Sequence[Sequence[int]], path: Path) -> None:
    """Check the config's counts against the `shapes` of the tensors in the weights' header."""
    # An empty tensor takes no space in the file, so it could claim any width.
    sizes = [size for shape in shapes if all(shape) for size in shape]
    most_labels = min(max(sizes, default=0), MOST_LABELS)
    most_layers = min(_MOST_LAYERS, max(_SHARED_LAYERS, len(shapes)))
    is_big_bird = config.get("model_type") == "big_bird"
    for key, value in _numbers(config):
        if key.lstrip("_") == "num_labels":
            limit = most_labels
        elif _LAYER_KEYS.fullmatch(key):
            limit = most_layers
        elif _HEAD_KEYS.fullmatch(key):
            limit = _MOST_HEADS
        elif _WINDOW_KEYS.fullmatch(key) or (is_big_bird and key == "block_size"):
            limit = _WIDEST_WINDOW
        else:
            continue
        if value > limit:
            raise too_large(path, f"has {key} {value:,}, and these weights allow {limit:,} at most")


def too_large(path: Path, problem: str) -> InputError:
    """Build the error for a config that asks for more than the weights beside it can hold."""
    return InputError(
        f"{path / 'config.json'} {problem}. Use the config.json that was saved with these weights."
    )


def _numbers(config: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Yield every number in the config, at any depth, with the key nearest to it."""
    pending = list(config.items())
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict) and key not in _FREE_FORM_KEYS:
            pending.extend(value.items())
        elif isinstance(value, list):
            pending.extend((key, item) for item in value)
        elif isinstance(value, int | float):
            yield key, value
