"""This module does the slow part of loading a model, which `cache` runs only once for each.

It reads the weights and the tokenizer, checks both against transformers, exports the network to
ONNX and compares the export with torch. If the owner supplies a graph, that is checked instead.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.export import owner_graph, reference
from nlpaudit.model.export.fp16 import check_fp16, to_fp16
from nlpaudit.model.export.pooled_graph import add_pooling
from nlpaudit.model.export.reduction import to_int8, to_standard_graph, to_static_int8
from nlpaudit.model.export.tracing import (
    ExportError,
    attempt,
    export,
    has_length_dependent_positions,
)
from nlpaudit.model.load import static
from nlpaudit.model.load.architecture import GIVE_A_KNOWN_HEAD, usable_length
from nlpaudit.model.load.folder import SCORER, ModelFolder
from nlpaudit.model.load.layouts import USE_A_FUNCTION, architecture
from nlpaudit.model.load.prepared import GRAPH, TOKENIZER, Manifest, read_tokenizer, reduced_name
from nlpaudit.model.load.recipe import Recipe
from nlpaudit.model.load.scorers import is_causal
from nlpaudit.model.load.static_folder import is_static
from nlpaudit.model.load.tokenizer import (
    from_pretrained,
    load_pretrained,
    load_reference,
    load_template,
)
from nlpaudit.model.load.weights import load_network
from nlpaudit.model.run import parity
from nlpaudit.model.run.engine import Engine, pad
from nlpaudit.model.run.onnx_engine import DYNAMIC_AXES, OnnxEngine
from nlpaudit.model.run.torch_engine import TorchEngine, torch_device
from nlpaudit.progress import Notices
from nlpaudit.settings import STATIC_INT8
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.classification.heads import Regression, SingleLabel
from nlpaudit.tasks.embedding.answer import STACK
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.tasks.heads import head_named
from nlpaudit.tasks.spans.answer import SpanHead
from nlpaudit_attacks.networks import PLAIN_ENCODERS

_LONGEST_DECODER_ROW = 8192
"""A graph's attention needs 4 GB for this many tokens and 16 heads, and 100 GB at Qwen3's limit."""
_FIRST_RELEASE_THAT_FUSES = (1, 31)
"""Earlier releases of ONNX Runtime do not recognise the attention mask of transformers 5."""


def prepare(draft: Path, folder: ModelFolder, threads: int | None) -> Manifest:
    """Check a model, write its tokenizer and graphs into `draft`, and return their manifest.

    Notices and cautions go into the manifest, so that every later load can show them again.
    """
    notices = Notices(None)
    network = load_network(folder, attention="eager") if folder.weights else None
    if is_static(folder):
        # transformers has no tokenizer of its own for such a model, to compare ours with.
        pretrained = auto_tokenizer = None
        comparable_queries = []
        definition, plain_tokenizer = static.load_tokenizer(folder)
    else:
        pretrained = load_pretrained(folder, notices)
        auto_tokenizer = load_reference(folder)
        definition = pretrained.backend_tokenizer.to_str()
        plain_tokenizer = from_pretrained(pretrained, folder, reference=auto_tokenizer)
        comparable_queries = reference.check_tokens(
            plain_tokenizer, auto_tokenizer, folder, notices
        )
    (draft / TOKENIZER).write_text(definition, encoding="utf-8")
    template = load_template(folder, auto_tokenizer)
    manifest = replace(_manifest_for(plain_tokenizer), template=template)
    tokenizer = read_tokenizer(draft / TOKENIZER, manifest) if template else plain_tokenizer

    engine = None
    if network is None:
        manifest = replace(manifest, one_row=_reads_last_token(folder, pretrained, auto_tokenizer))
    else:
        engine = TorchEngine(network, torch_device("cpu", threads), tokenizer.token_types)
        head, columns = _find_head(engine, engine.head, tokenizer, folder)
        reference.check_scores(engine, plain_tokenizer, auto_tokenizer, comparable_queries, folder)
        if folder.config.get(SCORER, {}).get("given"):
            reference.check_label_words(engine, tokenizer, pretrained, notices)
        expected = parity.Parity(engine, tokenizer, head, paired=head.kind.per_token)
        if has_length_dependent_positions(network) or not expected.holds_in_batches(engine):
            engine.token_budget = 1
        one_row = engine.token_budget == 1
        manifest = replace(
            manifest, outputs=columns, architecture=head.architecture, one_row=one_row
        )
        if not folder.graph:
            manifest = _try_export(draft, manifest, engine, expected, tokenizer, threads, notices)

    if folder.graph:
        manifest = _prepare_owner_graph(draft, manifest, folder, engine, threads, notices)
    if manifest.one_row:
        notices.notice("This model cannot take padded batches, so it gets one row at a time.")
    plain_notices = [message for message in notices.messages if message not in notices.cautions]
    return replace(manifest, notices=plain_notices, cautions=notices.cautions)


def _manifest_for(tokenizer: Tokenizer) -> Manifest:
    """Start a manifest with what the tokenizer decides. Later steps fill in the rest."""
    return Manifest(
        outputs=None,
        max_tokens=tokenizer.max_tokens,
        pad_id=tokenizer.pad_id,
        keep_end=tokenizer.keep_end,
        exported=False,
        fused=False,
        notices=[],
        token_types=tokenizer.token_types,
        splits_special_tokens=tokenizer.splits_special_tokens,
    )


def _reads_last_token(folder: ModelFolder, pretrained: Any, auto_tokenizer: Any) -> bool:
    """Guess from its tokenizer whether a model reads the last token, which padding would replace.

    This is for a folder that has no weights on which to try a padded batch.
    """
    pads_left = getattr(auto_tokenizer, "padding_side", None) == "left"
    is_gpt2 = folder.config.get("model_type") == "gpt2"
    return pads_left or (is_gpt2 and pretrained.pad_token_id is None)


def _try_export(
    draft: Path,
    manifest: Manifest,
    engine: TorchEngine,
    expected: parity.Parity,
    tokenizer: Tokenizer,
    threads: int | None,
    notices: Notices,
) -> Manifest:
    """Export the network into `draft`. If that fails, leave the model to run on torch."""
    try:
        fused = export(engine, expected, tokenizer, draft, threads)
    except ExportError as error:
        for file in draft.glob(f"{GRAPH}*"):
            file.unlink()
        notices.notice(f"The model does not export to ONNX ({error}), so it runs on torch.")
        return manifest
    if not fused and engine.network().config.model_type in PLAIN_ENCODERS:
        notices.notice(_not_fused_message())
    if is_causal(engine.network()) and tokenizer.max_tokens > _LONGEST_DECODER_ROW:
        manifest = replace(manifest, longest_row=_LONGEST_DECODER_ROW)
    return replace(manifest, exported=True, fused=fused)


def _not_fused_message() -> str:
    version = libraries.onnxruntime().__version__
    message = (
        f"ONNX Runtime {version} did not fuse this model's attention, so it runs slower, with "
        "the same answers."
    )
    release = tuple(int(part) for part in version.split(".")[:2])
    if release < _FIRST_RELEASE_THAT_FUSES:
        major, minor = _FIRST_RELEASE_THAT_FUSES
        message += f" Upgrade to {major}.{minor} or later."
    return message


def _prepare_owner_graph(
    draft: Path,
    manifest: Manifest,
    folder: ModelFolder,
    torch_engine: TorchEngine | None,
    threads: int | None,
    notices: Notices,
) -> Manifest:
    """Check the graph that the owner supplied. `torch_engine` is None if there are no weights."""
    graph = folder.graph
    assert graph is not None
    is_embedder = STACK in folder.config
    if is_embedder and add_pooling(graph, folder, draft / GRAPH):
        manifest = replace(manifest, exported=True)
    whole_graph = draft / GRAPH if manifest.exported else graph
    engine = OnnxEngine(whole_graph, threads, manifest.pad_id, one_row=manifest.one_row)
    # A regression model's sigmoid is part of its answer, so it must stay.
    needs_logits = folder.config.get("problem_type") != Regression.name and not is_embedder
    if needs_logits:
        problem_type = owner_graph.expose_logits(graph, engine.logits, draft / GRAPH)
        if problem_type:
            manifest = replace(manifest, exported=True, problem_type=problem_type)
            engine = OnnxEngine(draft / GRAPH, threads, manifest.pad_id, one_row=manifest.one_row)

    length = engine.fixed_length
    if length and length < manifest.max_tokens:
        notices.caution(
            f"The graph takes only {length} tokens where the model takes {usable_length(folder)}, "
            f"so longer rows are cut or split, and get different scores. {DYNAMIC_AXES}"
        )
        manifest = replace(manifest, max_tokens=length, short_graph=True)
    sees_padding = manifest.one_row or not engine.takes_mask
    if length and sees_padding and torch_engine is None:
        notices.caution(
            f"The graph takes exactly {length} tokens, and the padding that fills a shorter row "
            f"may change its scores. {DYNAMIC_AXES}"
        )

    tokenizer = read_tokenizer(draft / TOKENIZER, manifest)
    head_of_weights = torch_engine.head if torch_engine else None
    head, columns = _find_head(engine, head_of_weights, tokenizer, folder)
    if needs_logits and not manifest.problem_type:
        owner_graph.refuse_probabilities(graph, engine, tokenizer)
    owner_graph.check(graph, engine, torch_engine or engine, head, tokenizer, notices)
    return replace(manifest, outputs=columns, architecture=head.architecture)


def prepare_reduced(
    draft: Path, home: Path, source: Path, recipe: Recipe, manifest: Manifest
) -> None:
    """Write the graph `source` into `draft` at a lower precision.

    `home` is the folder that `prepare` filled.
    """
    tokenizer = read_tokenizer(home / TOKENIZER, manifest)
    target = draft / reduced_name(source)
    precision = recipe.precision
    if recipe.mix.calibration and not recipe.mix.rows:
        raise InputError("The cache has lost a graph that was calibrated on your rows.")
    try:
        with attempt():
            if precision == "int8" and manifest.fused:
                to_int8(source, target, tokenizer)
            elif precision == "int8":
                to_int8(source, target, tokenizer=None)
            elif precision == "fp16":
                to_fp16(source, target)
                check_fp16(source, target, tokenizer, manifest)
            elif precision == STATIC_INT8:
                to_static_int8(source, target, manifest.fused, tokenizer, recipe.mix)
            else:
                # OpenVINO itself converts this graph to bf16 as it loads it.
                to_standard_graph(source, target, manifest.fused)
    except ExportError as error:
        raise InputError(
            f"The graph does not convert to {precision} ({error}). Use --precision fp32."
        ) from error


def _find_head(
    engine: Engine, head_of_weights: type[Head] | None, tokenizer: Tokenizer, folder: ModelFolder
) -> tuple[type[Head], int]:
    """Run the model, and return its kind of head and the number of columns in its logits.

    The head that the weights or config.json name comes first. Only if that does not fit the logits
    is the head guessed from their shape.
    """
    rows = parity.trial_rows(tokenizer)
    short_pair = rows[1]
    long_pair = rows[-1]
    try:
        logits = engine.run(pad([short_pair], tokenizer.pad_id)).logits
        engine.run(pad([long_pair], tokenizer.pad_id))
    except Exception as error:  # torch and the ONNX runtime share no other base class.
        other_fix = DYNAMIC_AXES if folder.graph else USE_A_FUNCTION
        raise InputError(
            f"{folder.path} fails on ordinary text of up to {tokenizer.max_tokens} tokens "
            f"({first_line(error)}). Check its tokenizer, and model_max_length in "
            f"tokenizer_config.json. Or: {other_fix}"
        ) from error
    if not np.isfinite(logits).all():
        raise InputError(f"{folder.path} gives NaN scores: its training diverged. Train it again.")
    stated_head = head_of_weights or head_named(architecture(folder.config))
    for head in (stated_head, SingleLabel, SpanHead):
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
