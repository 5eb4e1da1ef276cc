"""Converts a graph to int8 or fp16."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from nlpaudit.data.corpus import everyday_sentences
from nlpaudit.model import first_position, libraries
from nlpaudit.model.engine import pad
from nlpaudit.model.outliers import spare_outliers
from nlpaudit.model.own_graph import load_whole
from nlpaudit.model.session import open_session
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.types import Query

_SAMPLES = 24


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


def _loudness(source: Path, names: Sequence[str], tokenizer: Tokenizer) -> dict[str, Floats]:
    """The loud channels are the same for any text, so built-in sentences find them."""
    model = onnx.load(source, load_external_data=False)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    # Beside the source, whose weights file it shares.
    with tempfile.NamedTemporaryFile(dir=source.parent, prefix=".draft-", delete=False) as file:
        file.write(model.SerializeToString())
    try:
        session = open_session(Path(file.name), "cpu", None, False)
    finally:
        Path(file.name).unlink()
    sentences = everyday_sentences()
    rows = [tokenizer.truncated(Query(text)) for text in sentences[:: len(sentences) // _SAMPLES]]
    arrays = pad(rows, tokenizer.pad_id).named()
    found = session.run(
        list(names), {item.name: arrays[item.name] for item in session.get_inputs()}
    )
    return {name: np.abs(own).max(axis=(0, 1)) for name, own in zip(names, found, strict=True)}
