"""This module adds an embedding model's pooling and later layers to the owner's encoder graph.

sentence-transformers' ONNX backend keeps only the encoder in its graph, and so do most exports.
"""

import io
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import TensorProto, compose, helper

from nlpaudit.errors import InputError
from nlpaudit.model.export.graph_builder import load_with_weights, save_with_weights
from nlpaudit.model.export.tracing import ExportError, attempt
from nlpaudit.model.load.embedder import loaded_pooler
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.weights import read_layers
from nlpaudit.model.run.onnx_engine import INPUT_NAMES
from nlpaudit.tasks.embedding.answer import STACK, is_sparse

_STATE_NAMES = ("last_hidden_state", "token_embeddings")
"""transformers and sentence-transformers give these names to an encoder's last layer."""
_PREFIX = "pooling/"
_NEWEST_OPSET = 20
"""torch's tracing exporter goes up to this. Later sets did not change the operators used here."""
_GIVE_WEIGHTS = "Give the model's PyTorch weights without --graph."


def add_pooling(graph: Path, folder: ModelFolder, target: Path) -> bool:
    """Write to `target` a graph that gives the model's vector, unless the owner's does already.

    Return whether it was written.
    """
    stack = folder.config[STACK]
    model = load_with_weights(graph, target.parent)
    outputs = {output.name: output for output in model.graph.output}
    wanted_names = ("logits", "token_embeddings") if is_sparse(stack) else _STATE_NAMES
    states_name = next((name for name in wanted_names if name in outputs), None)
    # A graph's own vector is used if it has no other output, or if the folder names no pooling.
    if STACK in outputs and (states_name is None or not stack):
        return False
    mask_names = [i.name for i in model.graph.input if INPUT_NAMES.get(i.name) == "attention_mask"]
    if states_name is None or not mask_names:
        raise InputError(
            f"{graph} is not an encoder that takes attention_mask and gives {wanted_names[0]}. "
            f"Export it again so. Or: {_GIVE_WEIGHTS}"
        )
    if not stack.get("include_prompt", True) and any(stack["prompts"].values()):
        raise InputError(
            f"{folder.path} leaves its prompt out of the pooling (include_prompt), which is not "
            f"supported with your own graph. {_GIVE_WEIGHTS}"
        )

    pooling = _traced_pooling(model, folder, _width(outputs[states_name], folder), graph)
    for node in model.graph.node:
        # The graph may have a vector of its own, whose name the new one takes.
        for names in (node.input, node.output):
            names[:] = [_PREFIX + name if name == STACK else name for name in names]
    model.graph.node.extend(
        [
            helper.make_node("Cast", [states_name], [_PREFIX + "states"], to=TensorProto.FLOAT),
            helper.make_node("Cast", mask_names[:1], [_PREFIX + "mask"], to=TensorProto.INT64),
            *pooling.node,
            helper.make_node("Identity", [_PREFIX + "vector"], [STACK]),
        ]
    )
    model.graph.initializer.extend(pooling.initializer)
    # Only the last layer is kept beside the vector, as the detector reads it.
    kept_outputs = [outputs[name] for name in _STATE_NAMES[:1] if name in outputs]
    vector = helper.make_tensor_value_info(STACK, TensorProto.FLOAT, ["rows", None])
    model.graph.ClearField("output")
    model.graph.output.extend([vector, *kept_outputs])
    save_with_weights(model, target)
    return True


def _width(states: Any, folder: ModelFolder) -> int:
    """Return how many numbers the graph gives for each token."""
    axes = states.type.tensor_type.shape.dim
    if len(axes) == 3 and axes[2].dim_value:
        return int(axes[2].dim_value)
    keys = ["vocab_size"] if is_sparse(folder.config[STACK]) else ["hidden_size", "dim", "d_model"]
    for key in keys:
        if isinstance(folder.config.get(key), int):
            return int(folder.config[key])
    raise InputError(f"{folder.path} lacks the config.json of its encoder. Restore it.")


def _traced_pooling(model: Any, folder: ModelFolder, width: int, graph: Path) -> Any:
    """Export the stack alone, for the operators that the owner's `model` uses."""
    pooler = loaded_pooler(folder, width, read_layers(folder))
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    sample = (torch.ones(2, 3, width), torch.ones(2, 3, dtype=torch.int64))
    file: Any = io.BytesIO()
    try:
        with attempt():
            torch.onnx.export(
                pooler,
                sample,
                file,
                dynamo=False,
                opset_version=min(opset, _NEWEST_OPSET),
                input_names=["states", "mask"],
                output_names=["vector"],
                dynamic_axes={name: {0: "rows", 1: "positions"} for name in ("states", "mask")},
            )
    except ExportError as error:
        raise InputError(
            f"The pooling cannot be added to {graph} ({error}). Export it with opset 14 or later."
        ) from error
    return compose.add_prefix_graph(onnx.load_from_string(file.getvalue()).graph, _PREFIX)
