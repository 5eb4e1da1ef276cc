"""This module reads a model's weights as arrays, from safetensors, a checkpoint or ONNX."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nlpaudit.errors import InputError, first_line
from nlpaudit.model.export.graph_builder import load_with_weights
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.weights import read_state
from nlpaudit.tasks.base import Floats

# ONNX Runtime, quanto, bitsandbytes and compressed-tensors each end a weight's name, and the name
# of its scale, in one of these ways.
_WEIGHT_SUFFIXES = ("_quantized", "._data", ".weight", "")
_SCALE_SUFFIXES = ("_scale", "._scale", ".SCB", ".weight_scale")

_LARGEST_WEIGHT = 1e6
"""This is far above any trained weight. A larger one would swamp the comparison."""


class _Quantisation(NamedTuple):
    """This turns 8-bit integers back into weights: subtract `zero_point`, multiply by `scale`."""

    scale: Any = 1
    zero_point: Any = 0
    axis: int = 0
    """If there is a scale for each channel, the channels run along this axis."""


def read_tensors(folder: ModelFolder) -> dict[str, Floats]:
    """Return the model's weights by name, in 32 bits.

    8-bit weights are scaled back. A value that is not finite, or is absurdly large, is read as 0.
    """
    quantisations: dict[str, _Quantisation] = {}
    if folder.weights:
        arrays = _torch_arrays(folder)
    else:
        assert folder.graph is not None
        arrays, quantisations = _onnx_arrays(folder.graph)
    tensors = {}
    for name, array in arrays.items():
        if array.dtype in (np.int8, np.uint8):
            quantisation = quantisations.get(name) or _quantisation_by_name(name, arrays, folder)
            array = _dequantised(array, quantisation)
        if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, copy=False)
            is_plausible = np.abs(array) < _LARGEST_WEIGHT
            if not is_plausible.all():
                array = np.where(is_plausible, array, np.float32(0))
            tensors[name] = array
    return tensors


def _torch_arrays(folder: ModelFolder) -> dict[str, Any]:
    arrays = {}
    for name, tensor in read_state(folder).items():
        if tensor.is_floating_point():
            tensor = tensor.float()
        arrays[name] = tensor.numpy()
    return arrays


def _onnx_arrays(path: Path) -> tuple[dict[str, Any], dict[str, _Quantisation]]:
    """Return a graph's stored arrays, and how the graph itself scales the 8-bit ones back."""
    from onnx import numpy_helper

    try:
        with tempfile.TemporaryDirectory() as scratch:
            graph = load_with_weights(path, Path(scratch)).graph
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    except OSError:
        raise
    except Exception as error:  # onnx and protobuf share no other base class.
        raise InputError(f"{path} is damaged ({first_line(error)}). Copy it again.") from error
    quantisations = {}
    for node in graph.node:
        if node.op_type != "DequantizeLinear":
            continue
        # The zero point is optional, and a suspect's graph may lack any input.
        name, scale, zero_point = [*node.input, "", "", ""][:3]
        # ONNX's default for the axis is 1.
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
        quantisations[name] = _Quantisation(arrays.get(scale, 1), arrays.get(zero_point, 0), axis)
    _undo_input_scaling(graph, arrays, quantisations)
    return arrays, quantisations


def _undo_input_scaling(
    graph: Any, arrays: dict[str, Any], quantisations: Mapping[str, _Quantisation]
) -> None:
    """Restore the matrices in `arrays` from a static int8 export.

    Such an export moves a factor of each input channel into the weights, and multiplies the input
    to make up for it. The input then passes Mul, QuantizeLinear, DequantizeLinear and MatMul.
    """
    producers = {output: node for node in graph.node for output in node.output}
    for node in graph.node:
        if node.op_type != "MatMul":
            continue
        # Any other shape of graph fails one of these look-ups, and its weights stay as they are.
        with suppress(KeyError, IndexError, ValueError):
            dequantise = producers[node.input[0]]
            quantise = producers[dequantise.input[0]]
            scaling = producers[quantise.input[0]]
            name = producers[node.input[1]].input[0]
            factors = arrays[scaling.input[1]]
            if scaling.op_type == "Mul":
                arrays[name] = _dequantised(arrays[name], quantisations[name]) * factors[:, None]


def _quantisation_by_name(
    name: str, arrays: Mapping[str, Any], folder: ModelFolder
) -> _Quantisation:
    """Find the scale that is stored beside an 8-bit weight. Without one, leave it unscaled."""
    # PyTorch has a row for each output channel, and ONNX has a column.
    axis = 0 if folder.weights else 1
    stems = [name.removesuffix(suffix) for suffix in _WEIGHT_SUFFIXES if name.endswith(suffix)]
    for stem in stems:
        for suffix in _SCALE_SUFFIXES:
            if stem + suffix in arrays:
                zero_point = arrays.get(f"{stem}_zero_point", 0)
                return _Quantisation(arrays[stem + suffix], zero_point, axis)
    return _Quantisation()


def _dequantised(array: Any, quantisation: _Quantisation) -> Any:
    channel_axis = quantisation.axis % 2

    def broadcastable(values: Any) -> Any:
        flat = np.asarray(values, np.float32).ravel()
        if array.ndim == 2 and flat.size == array.shape[channel_axis]:
            return np.expand_dims(flat, 1 - channel_axis)
        # The first value serves the whole array. If there is none, this gives 0.
        return flat[:1].sum()

    return (array - broadcastable(quantisation.zero_point)) * broadcastable(quantisation.scale)
