"""The slow, once-only part of loading: read the weights, check them, export and compare."""

from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import parity
from nlpaudit.model.architecture import GIVE_A_KNOWN_HEAD, architecture
from nlpaudit.model.engine import Engine, pad
from nlpaudit.model.export import ExportError, attempt, export
from nlpaudit.model.folder import ModelFolder
from nlpaudit.model.onnx_engine import OnnxEngine
from nlpaudit.model.prepared import GRAPH, TOKENIZER, Manifest, read_tokenizer
from nlpaudit.model.reduction import to_fp16, to_int8
from nlpaudit.model.tokenizer import from_pretrained, load_pretrained
from nlpaudit.model.torch_engine import TorchEngine, torch_device
from nlpaudit.model.weights import load_network
from nlpaudit.progress import Notices
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.kinds import Head, head_named
from nlpaudit.tasks.kinds.label_heads import SingleLabel
from nlpaudit.tasks.kinds.span import SpanHead


def prepare(draft: Path, folder: ModelFolder, threads: int | None) -> Manifest:
    notices = Notices(None)
    network = load_network(folder, attention="eager") if folder.weights else None
    loaded = load_pretrained(folder, notices)
    (draft / TOKENIZER).write_text(loaded.backend_tokenizer.to_str(), encoding="utf-8")
    tokenizer = from_pretrained(loaded, folder)
    reference = None if network is None else TorchEngine(network, torch_device("cpu", threads))

    exported = fused = False
    if folder.graph:
        engine = OnnxEngine(folder.graph, "cpu", threads, tokenizer.pad_id)
        tokenizer = from_pretrained(loaded, folder, engine.fixed_length)
        head, columns = _try_head(engine, reference.head if reference else None, tokenizer, folder)
        _check_own_graph(folder.graph, engine, reference or engine, head, tokenizer, notices)
    else:
        assert reference is not None
        head, columns = _try_head(reference, reference.head, tokenizer, folder)
        try:
            fused, exported = export(network, tokenizer, draft, threads), True
        except ExportError as error:
            for file in draft.glob(f"{GRAPH}*"):
                file.unlink()
            notices.notice(f"The model does not export to ONNX ({error}), so it runs on torch.")
    limits = tokenizer.max_tokens, tokenizer.pad_id, tokenizer.keep_end
    return Manifest(columns, *limits, exported, fused, notices.messages, head.architecture)


def prepare_reduced(draft: Path, source: Path, precision: str, manifest: Manifest) -> None:
    tokenizer = read_tokenizer(source.with_name(TOKENIZER), manifest) if manifest.fused else None
    try:
        with attempt():
            if precision == "int8":
                to_int8(source, draft / GRAPH, tokenizer)
            else:
                to_fp16(source, draft / GRAPH)
    except ExportError as error:
        raise InputError(
            f"The graph does not convert to {precision} ({error}). Use --precision fp32."
        ) from error


def _try_head(
    engine: Engine, known: type[Head] | None, tokenizer: Tokenizer, folder: ModelFolder
) -> tuple[type[Head], int]:
    """The head and its number of columns. Only a graph that states no head is judged by shape."""
    rows = parity.trial_rows(tokenizer)
    try:
        logits, _ = (engine.run(pad([row], tokenizer.pad_id)).logits for row in (rows[1], rows[-1]))
    except Exception as error:  # torch and the ONNX runtime share no other base class.
        raise InputError(
            f"{folder.path} fails on ordinary text of up to {tokenizer.max_tokens} tokens "
            f"({first_line(error)}). Check its tokenizer, and model_max_length in "
            "tokenizer_config.json."
        ) from error
    if not np.isfinite(logits).all():
        raise InputError(f"{folder.path} gives NaN scores: its training diverged. Train it again.")
    for head in (known or head_named(architecture(folder.config)), SingleLabel, SpanHead):
        if head and head.gives(logits.shape[1:]):
            return head, int(logits.shape[-1])
    raise InputError(
        f"{folder.path} scores every token, like an NER or masked language model. "
        + GIVE_A_KNOWN_HEAD
    )


def _check_own_graph(
    graph: Path,
    engine: OnnxEngine,
    reference: Engine,
    head: type[Head],
    tokenizer: Tokenizer,
    notices: Notices,
) -> None:
    """Against torch if the folder has weights, and otherwise against itself without padding."""
    reduced = _is_reduced(graph)
    if reduced:
        notices.notice(f"{graph.name} is quantised or fp16: scores can vary with the batch.")
    tolerance = parity.REDUCED_TOLERANCE if reduced else parity.FP32_TOLERANCE
    expected = parity.Parity(reference, tokenizer, head)
    if expected.gap(engine) > tolerance:
        against = "its own answers without padding" if reference is engine else "the weights"
        fault = f"disagrees with {against} on padded pairs"
    elif expected.reads_only_second_texts():
        fault = "ignores the first text"
    else:
        return
    raise InputError(
        f"{graph} {fault}: its inputs may be swapped, or its attention mask lost. "
        "Export it again, or give the PyTorch weights without --graph."
    )


def _is_reduced(graph: Path) -> bool:
    import onnx

    small = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16)
    model: Any = onnx.load(graph, load_external_data=False)
    return any(tensor.data_type in small for tensor in model.graph.initializer)
