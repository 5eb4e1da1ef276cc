"""The view of `audit keys list`."""

from collections.abc import Sequence
from typing import Any


def keys_view(keys: Sequence[Any]) -> list[Any]:
    return list(keys)
