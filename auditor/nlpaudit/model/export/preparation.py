"""The slow, once-only part of loading: read the weights, check them, export and compare."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.export import own_graph, reference
from nlpaudit.model.export.reduction import to_fp16, to_int8, to_standard_graph
from nlpaudit.model.export.tracing import ExportError, attempt, export
from nlpaudit.model.load.architecture import GIVE_A_KNOWN_HEAD, architecture, usable_length
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.layouts import USE_A_FUNCTION
from nlpaudit.model.load.prepared import GRAPH, TOKENIZER, Manifest, read_tokenizer, reduced_name
from nlpaudit.model.load.tokenizer import from_pretrained, load_pretrained, load_reference
from nlpaudit.model.load.weights import load_network
from nlpaudit.model.run import parity
from nlpaudit.model.run.engine import Engine, pad
from nlpaudit.model.run.onnx_engine import DYNAMIC_AXES, OnnxEngine
from nlpaudit.model.run.torch_engine import TorchEngine, torch_device
from nlpaudit.progress import Notices
from nlpaudit.settings import STATIC_INT8
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.classification.heads import Regression, SingleLabel
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.heads import head_named
from nlpaudit.tasks.spans.answer import SpanHead
from nlpaudit_attacks.networks import PLAIN_ENCODERS

_FUSES_SINCE = 1, 31
"""Earlier releases of ONNX Runtime do not know the attention mask of transformers 5."""


def prepare(draft: Path, folder: ModelFolder, threads: int | None) -> Manifest:
    notices = Notices(None)
    network = load_network(folder, attention="eager") if folder.weights else None
    loaded, theirs = load_pretrained(folder, notices), load_reference(folder)
    (draft / TOKENIZER).write_text(loaded.backend_tokenizer.to_str(), encoding="utf-8")
    tokenizer = from_pretrained(loaded, folder, reference=theirs)
    comparable = reference.check_tokens(tokenizer, theirs, folder, notices)
    limits = tokenizer.max_tokens, tokenizer.pad_id, tokenizer.keep_end
    manifest = Manifest(None, *limits, False, False, [], tokenizer.token_types)

    engine = None
    if network is not None:
        engine = TorchEngine(network, torch_device("cpu", threads), tokenizer.token_types)
        head, columns = _try_head(engine, engine.head, tokenizer, folder)
        reference.check_scores(engine, tokenizer, theirs, comparable, folder)
        expected = parity.Parity(engine, tokenizer, head, paired=head.kind.per_token)
        if not expected.holds_in_batches(engine):
            engine.token_budget = 1
        manifest = replace(manifest, outputs=columns, architecture=head.architecture)
        manifest = replace(manifest, one_row=engine.token_budget == 1)
        if not folder.graph:
            manifest = _exported(draft, manifest, engine, expected, tokenizer, threads, notices)
    else:
        # With no weights to try it on, these are the signs of a model that reads the last token.
        pads_left = getattr(theirs, "padding_side", None) == "left"
        unpadded = folder.config.get("model_type") == "gpt2" and loaded.pad_token_id is None
        manifest = replace(manifest, one_row=pads_left or unpadded)
    if folder.graph:
        manifest = _with_own_graph(draft, manifest, folder, engine, threads, notices)
    if manifest.one_row:
        notices.notice("This model cannot take padded batches, so it gets one row at a time.")
    plain = [message for message in notices.messages if message not in notices.cautions]
    return replace(manifest, notices=plain, cautions=notices.cautions)


def _exported(
    draft: Path,
    manifest: Manifest,
    engine: TorchEngine,
    expected: parity.Parity,
    tokenizer: Tokenizer,
    threads: int | None,
    notices: Notices,
) -> Manifest:
    try:
        fused = export(engine, expected, tokenizer, draft, threads)
    except ExportError as error:
        for file in draft.glob(f"{GRAPH}*"):
            file.unlink()
        notices.notice(f"The model does not export to ONNX ({error}), so it runs on torch.")
        return manifest
    if not fused and engine.network().config.model_type in PLAIN_ENCODERS:
        version = libraries.onnxruntime().__version__
        old = tuple(map(int, version.split(".")[:2])) < _FUSES_SINCE
        notices.notice(
            f"ONNX Runtime {version} did not fuse this model's attention, so it runs slower, with "
            "the same answers." + f" Upgrade to {'.'.join(map(str, _FUSES_SINCE))} or later." * old
        )
    return replace(manifest, exported=True, fused=fused)


def _with_own_graph(
    draft: Path,
    manifest: Manifest,
    folder: ModelFolder,
    weights: TorchEngine | None,
    threads: int | None,
    notices: Notices,
) -> Manifest:
    graph = folder.graph
    assert graph is not None
    engine = OnnxEngine(graph, threads, manifest.pad_id, one_row=manifest.one_row)
    scored = folder.config.get("problem_type") != Regression.name
    if scored and (found := own_graph.expose_logits(graph, engine.logits, draft / GRAPH)):
        manifest = replace(manifest, exported=True, problem_type=found)
        engine = OnnxEngine(draft / GRAPH, threads, manifest.pad_id, one_row=manifest.one_row)
    if (length := engine.fixed_length) and length < manifest.max_tokens:
        notices.caution(
            f"The graph takes only {length} tokens where the model takes {usable_length(folder)}, "
            f"so longer rows are cut or split, and score otherwise. {DYNAMIC_AXES}"
        )
        manifest = replace(manifest, max_tokens=length, short_graph=True)
    if length and weights is None and (manifest.one_row or not engine.masked):
        notices.caution(
            f"The graph takes exactly {length} tokens, and the padding that fills a shorter row "
            f"may change its scores. {DYNAMIC_AXES}"
        )
    tokenizer = read_tokenizer(draft / TOKENIZER, manifest)
    head, columns = _try_head(engine, weights.head if weights else None, tokenizer, folder)
    if scored and not manifest.problem_type:
        own_graph.refuse_probabilities(graph, engine, tokenizer)
    own_graph.check(graph, engine, weights or engine, head, tokenizer, notices)
    return replace(manifest, outputs=columns, architecture=head.architecture)


def prepare_reduced(
    draft: Path, home: Path, source: Path, precision: str, manifest: Manifest
) -> None:
    tokenizer = read_tokenizer(home / TOKENIZER, manifest)
    try:
        with attempt():
            if precision == "int8":
                to_int8(source, draft / reduced_name(source), tokenizer if manifest.fused else None)
            elif precision == "fp16":
                to_fp16(source, draft / reduced_name(source))
            else:
                calibrated = tokenizer if precision == STATIC_INT8 else None
                to_standard_graph(source, draft / reduced_name(source), manifest.fused, calibrated)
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
            f"tokenizer_config.json. Or: {DYNAMIC_AXES if folder.graph else USE_A_FUNCTION}"
        ) from error
    if not np.isfinite(logits).all():
        raise InputError(f"{folder.path} gives NaN scores: its training diverged. Train it again.")
    for head in (known or head_named(architecture(folder.config)), SingleLabel, SpanHead):
        if head and _has_shape_of(head, logits.shape[1:]):
            return head, int(logits.shape[-1])
    raise InputError(
        f"{folder.path} scores every token, like an NER or masked language model. "
        + GIVE_A_KNOWN_HEAD
    )


def _has_shape_of(head: type[Head], shape: tuple[int, ...]) -> bool:
    """Say whether one row's logits can have this shape, if they come from such a head."""
    axes = 2 if head.kind.per_token else 1
    if len(shape) != axes:
        return False
    return len(head.outputs) == 1 or shape[-1] == len(head.outputs)
