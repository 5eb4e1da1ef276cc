"""Bounds what a config.json may ask for, before transformers builds anything from it.

A suspect's folder may be hostile, and a few bytes there can ask for a billion labels.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError

MOST_LABELS = 1_000_000
_MOST_LAYERS, _SHARED_LAYERS, _MOST_HEADS, _WIDEST_WINDOW = 1000, 64, 256, 4096
_LAYERS = re.compile(
    r"_?(num|n)_(\w+_)?(layers?|hidden_groups|blocks|feedforward_networks|hashes)"
    r"|(en|de)coder_layers|inner_group_num|block_(sizes|repeats)|attention_types"
)
_HEADS = re.compile(r"(num|n|encoder|decoder)_(\w+_)?heads?")
_WINDOWS = re.compile(r"attention_window|\w+_chunk_length")
_USERS_OWN = ("label2id", "id2label", "task_specific_params")


def check_counts(config: Mapping[str, Any], shapes: Sequence[Sequence[int]], path: Path) -> None:
    """`shapes` come from the weights' header. ALBERT's layers share weights, so a few are free."""
    widest = max((size for shape in shapes if all(shape) for size in shape), default=0)
    layers = min(_MOST_LAYERS, max(_SHARED_LAYERS, len(shapes)))
    for key, value in _numbers(config):
        if key.lstrip("_") == "num_labels":
            most = min(widest, MOST_LABELS)
        elif _LAYERS.fullmatch(key):
            most = layers
        elif _HEADS.fullmatch(key):
            most = _MOST_HEADS
        elif _WINDOWS.fullmatch(key) or (key, config.get("model_type")) == (
            "block_size",
            "big_bird",
        ):
            most = _WIDEST_WINDOW
        else:
            continue
        if value > most:
            raise too_large(path, f"has {key} {value:,}, and these weights allow {most:,} at most")


def too_large(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path / 'config.json'} {problem}. Use the config.json that was saved with these weights."
    )


def _numbers(config: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """At any depth, each with its nearest key."""
    due = list(config.items())
    while due:
        key, value = due.pop()
        if isinstance(value, dict) and key not in _USERS_OWN:
            due += value.items()
        elif isinstance(value, list):
            due += ((key, item) for item in value)
        elif isinstance(value, int | float):
            yield key, value
