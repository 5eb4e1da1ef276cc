"""This module stores arrays inside JSON, as base64 of little-endian floats.

The same array always gives the same text, on any machine, so the text can be hashed.
"""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMPY_TYPES = {"float16": "<f2", "float32": "<f4"}


def packed(array: NDArray[Any], float_type: str) -> dict[str, Any]:
    """Return an array as JSON fields, rounded to the `float_type` "float16" or "float32"."""
    data = base64.b64encode(array.astype(_NUMPY_TYPES[float_type]).tobytes()).decode()
    return {"type": float_type, "shape": list(array.shape), "data": data}


def unpacked(fields: Mapping[str, Any]) -> NDArray[np.float32]:
    """Return the array that `packed` stored. Raise `ValueError` unless all of it is finite."""
    data = base64.b64decode(fields["data"], validate=True)
    flat = np.frombuffer(data, _NUMPY_TYPES[fields["type"]])
    if not np.isfinite(flat).all():
        raise ValueError("an array holds something other than numbers")
    return flat.reshape(fields["shape"]).astype(np.float32)
