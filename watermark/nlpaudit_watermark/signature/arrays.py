"""Arrays inside JSON, as base64 of little-endian floats. The same array gives the same text."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TYPES = {"float16": "<f2", "float32": "<f4"}


def packed(array: NDArray[Any], kind: str) -> dict[str, Any]:
    data = base64.b64encode(array.astype(_TYPES[kind]).tobytes()).decode()
    return {"type": kind, "shape": list(array.shape), "data": data}


def unpacked(fields: Mapping[str, Any]) -> NDArray[np.float32]:
    flat = np.frombuffer(base64.b64decode(fields["data"], validate=True), _TYPES[fields["type"]])
    if not np.isfinite(flat).all():
        raise ValueError("an array holds something other than numbers")
    return flat.reshape(fields["shape"]).astype(np.float32)
