"""This module converts an ONNX graph to int8, or to plain operators for OpenVINO.

Both kinds of int8 need to know how large each channel's values get. That is much the same for any
text, so it is measured on built-in sentences, and on any rows of the owner's that are at hand.
"""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.model import libraries
from nlpaudit.model.export.first_position import trimmed_part_start
from nlpaudit.model.export.graph_builder import load_with_weights, save_with_weights
from nlpaudit.model.export.outliers import find_blocks, spare_outliers
from nlpaudit.model.export.standard_graph import to_standard
from nlpaudit.model.export.static_int8 import quantise
from nlpaudit.model.load.recipe import Mix
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.session import open_session
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.types import Query

_OUTLIER_ROWS = 24
"""This many texts find the outlier channels. Only their order matters, so a few are enough."""
_CALIBRATION_ROWS = 256
"""This many texts fix static int8's scales. More would clip fewer values, and take longer."""


def to_int8(source: Path, target: Path, tokenizer: Tokenizer | None) -> None:
    """Write the graph in dynamic int8, which scales each batch by that batch's own values.

    Give a tokenizer only for a fused graph that we exported. Its outlier channels are then spared.
    """
    libraries.onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    model = load_with_weights(source, target.parent)
    # What runs on one position costs next to nothing in fp32.
    fp32_nodes = [node.name for node in model.graph.node[trimmed_part_start(model.graph) :]]
    if tokenizer:
        measure_peaks = partial(_channel_peaks, source, tokenizer)
        fp32_nodes += spare_outliers(model.graph, measure_peaks, skipped=fp32_nodes)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        rewritten = Path(scratch, target.name)
        onnx.save(model, rewritten, save_as_external_data=True)
        # The quantiser loads the weights again, so this copy is freed first.
        del model
        quantize_dynamic(
            rewritten,
            target,
            op_types_to_quantize=["MatMul", "Attention"],
            nodes_to_exclude=fp32_nodes,
            per_channel=True,
            # Without VNNI, full-range weights overflow the CPU's 16-bit sums.
            reduce_range=True,
            use_external_data_format=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


def to_standard_graph(source: Path, target: Path, fused: bool) -> None:
    """Write the graph in standard operators, for OpenVINO."""
    model = load_with_weights(source, target.parent)
    if fused:
        to_standard(model.graph)
    save_with_weights(model, target)


def to_static_int8(source: Path, target: Path, fused: bool, tokenizer: Tokenizer, mix: Mix) -> None:
    """Write the graph in standard operators, with its products in int8 at fixed scales."""
    model = load_with_weights(source, target.parent)
    neurons = {}
    if fused:
        for block in find_blocks(model.graph):
            neurons[block.activate.output[0]] = block.widen.output[0]
        to_standard(model.graph)
    rows = [*_builtin_rows(tokenizer, _CALIBRATION_ROWS), *mix.rows]
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        fp32_graph = Path(scratch, target.name)
        # Saving moves the weights out of the model that is saved, so a copy is saved.
        save_with_weights(copy.deepcopy(model), fp32_graph)
        sample_values = partial(_inner_values, fp32_graph, rows, tokenizer.pad_id)
        quantise(model.graph, sample_values, mix, neurons)
    save_with_weights(model, target)


def _channel_peaks(graph: Path, tokenizer: Tokenizer, names: Sequence[str]) -> dict[str, Floats]:
    """Return the largest absolute value of each channel of the named tensors, on built-in text."""
    rows = _builtin_rows(tokenizer, _OUTLIER_ROWS)
    peaks: dict[str, Floats] = {}
    for tensors in _inner_values(graph, rows, tokenizer.pad_id, names):
        for name, tensor in zip(names, tensors, strict=True):
            row_peaks = np.abs(tensor).reshape(-1, tensor.shape[-1]).max(axis=0)
            peaks[name] = np.maximum(row_peaks, peaks.get(name, 0))
    return peaks


def _inner_values(
    graph: Path, rows: Sequence[Window], pad_id: int, names: Sequence[str]
) -> Iterator[Sequence[Floats]]:
    """Run the rows one by one, and yield the values of the named tensors for each."""
    session = _session_with_outputs(graph, names)
    for row in rows:
        arrays = pad([row], pad_id).named()
        feed = {item.name: arrays[item.name] for item in session.get_inputs()}
        yield session.run(list(names), feed)


def _builtin_rows(tokenizer: Tokenizer, count: int) -> list[Window]:
    texts = builtin_sample(count)
    return [tokenizer.truncated(_sample_query(texts, index)) for index in range(len(texts))]


def _sample_query(texts: Sequence[str], index: int) -> Query:
    """Make a query of one text. Some get earlier texts as a second text, to cover pairs too."""
    if index % 32 == 0:
        joined_count = 8
    elif index % 4 == 0:
        joined_count = 1
    else:
        joined_count = 0
    second_text = " ".join(texts[max(0, index - joined_count) : index])
    return Query(texts[index], second_text or None)


def _session_with_outputs(graph: Path, names: Sequence[str]) -> Any:
    """Open a session in which the named inner tensors of the graph are outputs too."""
    model = onnx.load(graph, load_external_data=False)
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    # The new graph must be in the same folder, to share the weights file.
    with tempfile.NamedTemporaryFile(dir=graph.parent, prefix=".draft-", delete=False) as file:
        file.write(model.SerializeToString())
    try:
        return open_session(Path(file.name), threads=None)
    finally:
        Path(file.name).unlink()
