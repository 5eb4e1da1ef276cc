"""Exports a torch network to ONNX, with attention fused where that is exact."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from nlpaudit.errors import first_line
from nlpaudit.model import libraries
from nlpaudit.model.export.first_position import keep_first_position
from nlpaudit.model.export.graph_builder import unfuse_layer_norms
from nlpaudit.model.export.unpadding import remove_padding
from nlpaudit.model.load.prepared import ANSWERS_GRAPH, GRAPH, UNPADDED_GRAPH
from nlpaudit.model.run import parity
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.torch_engine import TorchEngine, WithFeatures
from nlpaudit.tasks.encoding import Tokenizer


class ExportError(Exception):
    """The network has no faithful ONNX form here. It can still run on torch."""


def export(
    reference: TorchEngine,
    expected: parity.Parity,
    tokenizer: Tokenizer,
    folder: Path,
    threads: int | None,
) -> bool:
    """Writes graphs that match the reference, and returns whether their attention is fused."""
    if reference.sparse:
        raise ExportError("its sparse attention changes with a row's length")
    network, one_row = reference.network(), reference.token_budget == 1

    def check(graph: Path) -> None:
        if expected.gap(OnnxEngine(graph, threads, one_row=one_row)) > parity.FP32_TOLERANCE:
            raise ExportError("its export does not give torch's answers")

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        plain = Path(scratch, GRAPH)
        with attempt():
            _trace(network, tokenizer, one_row, plain)
        try:
            with attempt():
                fused = _optimise(plain, folder / GRAPH, network.config, fuse=True)
                check(folder / GRAPH)
        except ExportError:
            with attempt():
                fused = _optimise(plain, folder / GRAPH, network.config, fuse=False)
                check(folder / GRAPH)
    rewrites = {UNPADDED_GRAPH: remove_padding} if fused else {}
    if fused and reference.head.pooling == "first":
        rewrites[ANSWERS_GRAPH] = keep_first_position
    for name, rewrite in rewrites.items():
        try:
            with attempt():
                rewrite(folder / GRAPH, folder / name)
                check(folder / name)
        except ExportError:
            (folder / name).unlink(missing_ok=True)
    return fused


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Silences the exporters. Any failure but the disk's means only that this way is closed."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if "No space left" in str(error):
            raise OSError(28, "No space left on device") from error
        raise ExportError(first_line(error)) from error
    finally:
        logging.disable(previous)


def _trace(network: Any, tokenizer: Tokenizer, one_row: bool, target: Path) -> None:
    module = WithFeatures(network, tokenizer.token_types).eval()
    # The exporter turns on a log that prints the whole graph to standard output if it fails.
    module.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    rows = parity.trial_rows(tokenizer, module.head.kind.per_token)
    # The sample is padded, or the tracer would drop the mask as unused.
    arrays = pad(rows[1:2] if one_row else rows[:3], tokenizer.pad_id).named()
    # The runtime's optimiser finds attention only in a TorchScript trace of eager attention.
    torch.onnx.export(
        module,
        tuple(torch.from_numpy(arrays[name]) for name in module.inputs),
        str(target),
        dynamo=False,
        opset_version=17,
        input_names=module.inputs,
        output_names=["logits", "features"],
        dynamic_axes={name: {0: "rows", 1: "positions"} for name in module.inputs},
    )


def _optimise(source: Path, target: Path, config: Any, fuse: bool) -> bool:
    import onnx

    libraries.onnxruntime()
    from onnxruntime.transformers.onnx_model import OnnxModel
    from onnxruntime.transformers.optimizer import optimize_model

    if fuse:
        sizes = config.num_attention_heads, config.hidden_size
        model = optimize_model(str(source), "bert", *sizes, opt_level=0)
        unfuse_layer_norms(model.model.graph)
    else:
        model = OnnxModel(onnx.load(source))
    # Weights go in a file of their own, which both graphs share and which has no 2 GB limit.
    model.save_model_to_file(str(target), use_external_data_format=True)
    return bool(model.get_nodes_by_op_type("Attention"))
