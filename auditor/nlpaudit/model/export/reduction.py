"""Converts a graph to a lower precision."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.model import libraries
from nlpaudit.model.export import first_position
from nlpaudit.model.export.outliers import spare_outliers
from nlpaudit.model.export.own_graph import load_whole
from nlpaudit.model.export.standard_graph import to_standard
from nlpaudit.model.export.static_int8 import quantise
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.session import open_session
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.types import Query

_SAMPLES, _CALIBRATION_ROWS = 24, 256


def to_fp16(source: Path, target: Path) -> None:
    libraries.onnxruntime()
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(load_whole(source, target.parent))
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(target), use_external_data_format=True)


def to_int8(source: Path, target: Path, tokenizer: Tokenizer | None) -> None:
    """With a tokenizer, the graph is our own export, and its loud channels are spared."""
    libraries.onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    model = load_whole(source, target.parent)
    names = [node.name for node in model.graph.node]
    # What runs on one position costs next to nothing in fp32.
    trimmed = [n for n, name in enumerate(names) if name.startswith(f"{first_position.PREFIX}/")]
    kept = names[min(trimmed, default=len(names)) :]
    if tokenizer:
        kept += spare_outliers(model.graph, lambda own: _loudness(source, own, tokenizer), kept)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        onnx.save(model, Path(scratch, target.name), save_as_external_data=True)
        del model
        quantize_dynamic(
            Path(scratch, target.name),
            target,
            op_types_to_quantize=["MatMul", "Attention"],
            nodes_to_exclude=kept,
            per_channel=True,
            # Without VNNI, full-range weights overflow the CPU's 16-bit sums.
            reduce_range=True,
            use_external_data_format=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


def to_standard_graph(source: Path, target: Path, fused: bool, tokenizer: Tokenizer | None) -> None:
    """For OpenVINO. With a tokenizer, in static int8."""
    model = load_whole(source, target.parent)
    if fused:
        to_standard(model.graph)
    if tokenizer:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            plain = Path(scratch, target.name)
            _save(copy.deepcopy(model), plain)
            texts = builtin_sample(_CALIBRATION_ROWS)
            quantise(model.graph, lambda names: _ranges(plain, names, tokenizer, texts))
    _save(model, target)


def _save(model: Any, target: Path) -> None:
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")


def _loudness(source: Path, names: Sequence[str], tokenizer: Tokenizer) -> dict[str, Floats]:
    found = _ranges(source, names, tokenizer, builtin_sample(_SAMPLES))
    return {name: np.maximum(-low, high) for name, (low, high) in found.items()}


def _ranges(
    source: Path, names: Sequence[str], tokenizer: Tokenizer, texts: Sequence[str]
) -> dict[str, tuple[Floats, Floats]]:
    """The loud channels are much the same for any text, so built-in sentences find them."""
    model = onnx.load(source, load_external_data=False)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    # Beside the source, whose weights file it shares.
    with tempfile.NamedTemporaryFile(dir=source.parent, prefix=".draft-", delete=False) as file:
        file.write(model.SerializeToString())
    try:
        session = open_session(Path(file.name), None)
    finally:
        Path(file.name).unlink()
    ranges: dict[str, tuple[Floats, Floats]] = {}
    for number, text in enumerate(texts):
        # Some are pairs, and a few of those are long.
        others = texts[max(0, number - (8 if number % 32 == 0 else number % 4 == 0)) : number]
        row = tokenizer.truncated(Query(text, " ".join(others) or None))
        arrays = pad([row], tokenizer.pad_id).named()
        feed = {item.name: arrays[item.name] for item in session.get_inputs()}
        for name, values in zip(names, session.run(list(names), feed), strict=True):
            seen = np.vstack([values.reshape(-1, values.shape[-1]), *ranges.get(name, ())])
            ranges[name] = seen.min(axis=0), seen.max(axis=0)
    return ranges
