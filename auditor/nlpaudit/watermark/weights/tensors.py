"""A model's weights as plain arrays, from safetensors, from a checkpoint or from an ONNX graph."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError, first_line
from nlpaudit.model.export.own_graph import load_whole
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.weights import read_state
from nlpaudit.tasks.base import Floats

_QUANTISED = ("_quantized", "._data", ".weight", "")
_SCALES = ("_scale", "._scale", ".SCB", ".weight_scale")
_LARGEST = 1e6


def read_tensors(folder: ModelFolder) -> dict[str, Floats]:
    """8-bit weights are scaled back. What is no finite number, or is absurd, is read as 0."""
    if folder.weights:
        state = read_state(folder).items()
        arrays = {k: (t.float() if t.is_floating_point() else t).numpy() for k, t in state}
        scales: dict[str, tuple[Any, Any, int]] = {}
    else:
        assert folder.graph is not None
        arrays, scales = _initializers(folder.graph)
    tensors = {}
    for name, array in arrays.items():
        if array.dtype in (np.int8, np.uint8):
            array = _scaled(array, *(scales.get(name) or _named_scale(name, arrays, folder)))
        if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, copy=False)
            sound = np.abs(array) < _LARGEST
            tensors[name] = array if sound.all() else np.where(sound, array, np.float32(0))
    return tensors


def _initializers(graph: Path) -> tuple[dict[str, Any], dict[str, tuple[Any, Any, int]]]:
    from onnx import numpy_helper

    try:
        with tempfile.TemporaryDirectory() as scratch:
            whole = load_whole(graph, Path(scratch)).graph
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in whole.initializer}
    except OSError:
        raise
    except Exception as error:  # onnx and protobuf share no other base class.
        raise InputError(f"{graph} is damaged ({first_line(error)}). Copy it again.") from error
    scales = {}
    for node in (node for node in whole.node if node.op_type == "DequantizeLinear"):
        name, scale, zero = [*node.input, "", "", ""][:3]
        axis = next((own.i for own in node.attribute if own.name == "axis"), 1)
        scales[name] = arrays.get(scale, 1), arrays.get(zero, 0), axis
    # Static int8 moves a factor of each input channel into the weights.
    makers = {output: node for node in whole.node for output in node.output}
    for node in (node for node in whole.node if node.op_type == "MatMul"):
        with suppress(KeyError, IndexError, ValueError):
            scaling = makers[makers[makers[node.input[0]].input[0]].input[0]]
            name, factors = makers[node.input[1]].input[0], arrays[scaling.input[1]]
            if scaling.op_type == "Mul":
                arrays[name] = _scaled(arrays[name], *scales[name]) * factors[:, None]
    return arrays, scales


def _named_scale(name: str, arrays: Mapping[str, Any], folder: ModelFolder) -> tuple[Any, Any, int]:
    """As ONNX Runtime, quanto, bitsandbytes and compressed-tensors name it."""
    for stem in (name.removesuffix(end) for end in _QUANTISED if name.endswith(end)):
        for scale in (arrays[stem + end] for end in _SCALES if stem + end in arrays):
            return scale, arrays.get(f"{stem}_zero_point", 0), 0 if folder.weights else 1
    return 1, 0, 0


def _scaled(array: Any, scale: Any, zero: Any, axis: int) -> Any:
    def spread(values: Any) -> Any:
        flat = np.asarray(values, np.float32).ravel()
        by_channel = array.ndim == 2 and flat.size == array.shape[axis % 2]
        return np.expand_dims(flat, 1 - axis % 2) if by_channel else flat[:1].sum()

    return (array - spread(zero)) * spread(scale)
