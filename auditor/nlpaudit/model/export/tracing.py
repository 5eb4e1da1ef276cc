"""This module exports a torch network to ONNX, with its attention fused where that is exact.

Every graph is compared with torch before it is kept. A fused graph that disagrees gives way to a
plain one, and if that disagrees too, the model runs on torch.
"""

import contextlib
import errno
import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx
import torch

from nlpaudit.errors import first_line
from nlpaudit.model import libraries
from nlpaudit.model.export.first_position import keep_first_position
from nlpaudit.model.export.graph_builder import Builder, attributes_of
from nlpaudit.model.export.unpadding import remove_padding
from nlpaudit.model.load.prepared import ANSWERS_GRAPH, GRAPH, UNPADDED_GRAPH
from nlpaudit.model.load.scorers import is_causal
from nlpaudit.model.run import parity
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.onnx_engine import OnnxEngine
from nlpaudit.model.run.torch_engine import TorchEngine, WithFeatures
from nlpaudit.tasks.encoding import Tokenizer

_OPSET = 17
"""This is the first set of ONNX operators that has LayerNormalization."""
_DEFAULT_EPSILON = 1e-12
"""ONNX Runtime's SkipLayerNormalization uses this if its node states none."""


class ExportError(Exception):
    """The network has no faithful ONNX form here. It can still run on torch."""


def export(
    reference: TorchEngine,
    expected: parity.Parity,
    tokenizer: Tokenizer,
    folder: Path,
    threads: int | None,
) -> bool:
    """Write graphs that match the reference into `folder`, and say whether attention is fused."""
    if reference.sparse:
        raise ExportError("its sparse attention changes with a row's length")
    network = reference.network()
    if has_length_dependent_positions(network):
        raise ExportError("its position embeddings change with a row's length")
    # The fused attention and both rewrites of it let every position see the whole row.
    may_fuse = not is_causal(network)
    one_row = reference.token_budget == 1
    main_graph = folder / GRAPH

    def check(graph: Path) -> None:
        if expected.gap(OnnxEngine(graph, threads, one_row=one_row)) > parity.FP32_TOLERANCE:
            raise ExportError("its export does not give torch's answers")

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        traced_graph = Path(scratch, GRAPH)
        with attempt():
            _trace(network, tokenizer, one_row, traced_graph)
        try:
            with attempt():
                fused = _optimise(traced_graph, main_graph, network.config, may_fuse)
                check(main_graph)
        except ExportError:
            if not may_fuse:
                raise
            with attempt():
                fused = _optimise(traced_graph, main_graph, network.config, fuse=False)
                check(main_graph)

    if fused:
        _try_rewrite(remove_padding, main_graph, folder / UNPADDED_GRAPH, check)
        if reference.head.pooling == "first":
            _try_rewrite(keep_first_position, main_graph, folder / ANSWERS_GRAPH, check)
    return fused


def has_length_dependent_positions(network: Any) -> bool:
    """Say whether the network uses LongRoPE, as Phi-3 does.

    That switches its frequencies once a batch is thousands of tokens long, which no trial row is.
    """
    return any(getattr(module, "rope_type", None) == "longrope" for module in network.modules())


def _try_rewrite(
    rewrite: Callable[[Path, Path], None],
    source: Path,
    target: Path,
    check: Callable[[Path], None],
) -> None:
    """Write a faster form of the graph, and keep it only if it passes the check."""
    try:
        with attempt():
            rewrite(source, target)
            check(target)
    except ExportError:
        target.unlink(missing_ok=True)


@contextlib.contextmanager
def attempt() -> Iterator[None]:
    """Silence the exporting libraries, and turn their failures into `ExportError`.

    A full disk or a lack of memory is no fault of the model, so those errors pass through.
    """
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if "No space left" in str(error):
            raise OSError(errno.ENOSPC, "No space left on device") from error
        raise ExportError(first_line(error)) from error
    finally:
        logging.disable(previous_level)


def _trace(network: Any, tokenizer: Tokenizer, one_row: bool, target: Path) -> None:
    """Run the network on trial rows, and write what it did as an ONNX graph."""
    module = WithFeatures(network, tokenizer.token_types).eval()
    # The exporter turns on a log that prints the whole graph to standard output if it fails.
    module.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    rows = parity.trial_rows(tokenizer, paired=module.head.kind.per_token)
    # The sample has padding if the model allows it, or the tracer would drop the mask as unused.
    sample_rows = rows[1:2] if one_row else rows[:3]
    arrays = pad(sample_rows, tokenizer.pad_id).named()
    # The runtime's optimiser finds attention only in a TorchScript trace of eager attention.
    torch.onnx.export(
        module,
        tuple(torch.from_numpy(arrays[name]) for name in module.inputs),
        str(target),
        dynamo=False,
        opset_version=_OPSET,
        input_names=module.inputs,
        output_names=["logits", "features"],
        dynamic_axes={name: {0: "rows", 1: "positions"} for name in module.inputs},
    )


def _optimise(source: Path, target: Path, config: Any, fuse: bool) -> bool:
    """Write a traced graph in its final form, and say whether its attention ended up fused."""
    libraries.onnxruntime()
    from onnxruntime.transformers.onnx_model import OnnxModel
    from onnxruntime.transformers.optimizer import optimize_model

    if fuse:
        model = optimize_model(
            str(source),
            model_type="bert",
            num_heads=config.num_attention_heads,
            hidden_size=config.hidden_size,
            opt_level=0,
        )
        _unfuse_layer_norms(model.model.graph)
    else:
        model = OnnxModel(onnx.load(source))
    # Weights go in a file of their own, which all the graphs share and which has no 2 GB limit.
    model.save_model_to_file(str(target), use_external_data_format=True)
    return bool(model.get_nodes_by_op_type("Attention"))


def _unfuse_layer_norms(graph: Any) -> None:
    """Replace each SkipLayerNormalization with additions and a plain LayerNormalization.

    On a CPU the fused operator takes four times as long. On a GPU the runtime fuses them again as
    it loads the graph.
    """
    builder = Builder("norm")
    for node in graph.node:
        # A node that also gives its intermediate results has to stay as it is.
        if node.op_type != "SkipLayerNormalization" or any(node.output[1:]):
            builder.nodes.append(node)
            continue
        # The last two inputs are optional, and ONNX names a missing input "".
        product, residual, scale, shift, bias = [*node.input, "", ""][:5]
        if bias:
            product = builder.op("Add", product, bias)
        inputs = [builder.op("Add", product, residual), scale]
        if shift:
            inputs.append(shift)
        epsilon = attributes_of(node).get("epsilon", _DEFAULT_EPSILON)
        builder.op("LayerNormalization", *inputs, output=node.output[0], epsilon=epsilon)
    builder.replace_nodes(graph, builder.nodes)
