"""This module reads and writes the binary tensor data extension of KServe's protocol.

A body is JSON, and then the bytes of each tensor that has `binary_data_size`, in the JSON's order.
Numbers are little-endian. Each element of a BYTES tensor is a 32-bit length and that many bytes.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import RawReply

LENGTH_HEADER = "Inference-Header-Content-Length"
"""This header gives the length of the JSON with which a body starts."""

_LENGTH_BYTES = 4
_MOST_DIGITS = 18
"""No body's length has more digits, and `int` fails on a few thousand."""
_NUMBER_TYPES = {
    "BOOL": "u1",
    "UINT8": "u1",
    "UINT16": "<u2",
    "UINT32": "<u4",
    "UINT64": "<u8",
    "INT8": "i1",
    "INT16": "<i2",
    "INT32": "<i4",
    "INT64": "<i8",
    "FP16": "<f2",
    "FP32": "<f4",
    "FP64": "<f8",
}


def split_body(content: bytes, headers: Mapping[str, str]) -> tuple[bytes, bytes]:
    """Return a body's JSON, and the bytes of tensors that follow it."""
    declared = headers.get(LENGTH_HEADER)
    if declared is None:
        return content, b""
    is_number = declared.isdecimal() and len(declared) <= _MOST_DIGITS
    if not (is_number and 0 < int(declared) <= len(content)):
        raise Refusal(
            "malformed", f"{LENGTH_HEADER} must be the length of the JSON that starts the body."
        )
    return content[: int(declared)], content[int(declared) :]


def read_elements(content: bytes, datatype: str) -> list[Any]:
    """Read one tensor's texts or numbers. Only the bytes decide how much memory that takes."""
    if datatype == "BYTES":
        return _read_texts(content)
    if datatype not in _NUMBER_TYPES:
        raise Refusal("malformed", f'"datatype" must be BYTES, {", ".join(_NUMBER_TYPES)}.')
    number_type = np.dtype(_NUMBER_TYPES[datatype])
    if len(content) % number_type.itemsize:
        raise Refusal("malformed", f'"binary_data_size" is no whole number of {datatype} values.')
    return list(np.frombuffer(content, number_type).tolist())


def _read_texts(content: bytes) -> list[str]:
    texts = []
    end = 0
    while end < len(content):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(content[end:start], "little")
        if end > len(content):
            raise Refusal("malformed", 'A text runs past the "binary_data_size" of its tensor.')
        try:
            texts.append(content[start:end].decode())
        except UnicodeDecodeError:
            raise Refusal("malformed", "A BYTES tensor must hold text in UTF-8.") from None
    return texts


def binary_reply(document: Mapping[str, Any], tensor_bytes: bytes) -> RawReply:
    """Write a reply whose JSON is followed by its output's bytes."""
    header = json.dumps(document).encode()
    return RawReply(header + tensor_bytes, {LENGTH_HEADER: str(len(header))})
