"""This module tells whether a running model is the one that a workspace was set up for.

A fingerprint cannot tell that of another precision, or of a model behind someone else's server. So
the workspace keeps the model's outputs on a few fixed queries, as a reference to compare with.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from nlpaudit.model.run.runner import IDENTITY_DIGITS, Model, Output
from nlpaudit.settings import PRECISIONS
from nlpaudit.storage.files import Format, digest, reporting_damage, validated, write_file
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.embedding.answer import to_unit_length
from nlpaudit.types import Query, answer_from_json
from nlpaudit_watermark.signature.arrays import packed, unpacked

References = dict[str, list[Output]]
"""This holds each model's reference outputs by its fingerprint, oldest first."""

_FORMAT = Format("a file of reference answers", 1, fix="Delete it, and run `audit protect`.")
_FILE = "models.json"
_MOST_ERROR = 0.3
"""Outputs may be off by this share of how much they differ from one query to another.

It is a judgement: less could refuse the same model in int8, and more could accept another model.
"""
_MODELS_KEPT = 4
"""Only the latest few models are kept, which bounds the size of the file."""
_LARGEST_LOGIT = 9.0
"""A server that rounds its scores hides any logit beyond this, where a score is about 0.0001."""
_SPREAD_FLOOR = 0.01
"""This share of the outputs' size is added to their spread, as that is 0 for a constant model."""
_OPENINGS = (
    "I loved every minute.",
    "What a dreadful waste.",
    "Where is my card?",
    "It was fine.",
    "Maria Lopez flew to Berlin.",
    "Nobody said so, and yet",
    "In 1962 the river froze.",
)
"""The stored outputs are answers to these texts, so they must not change."""


def reference_queries(task: Task[Any]) -> list[Query]:
    """Return the fixed queries on which models of this task are compared."""
    sample = task.samples[0]
    queries = [sample]
    for index, opening in enumerate(_OPENINGS):
        text = opening
        if index % 2 == 1:
            text = f"{opening} {sample.text}"
        queries.append(Query(text, sample.pair))
    return queries


def keep_reference(workspace: Workspace, model: Model) -> None:
    """Store the model's reference outputs. A predict function has no logits, and is skipped."""
    outputs = model.run(reference_queries(model.task))
    if not outputs[0].logits:
        return
    stored_outputs = [_output_to_json(output) for output in outputs]
    with workspace.changing():
        models = _read_stored(workspace)
        # Removing the model first makes it the newest.
        models.pop(model.fingerprint, None)
        models[model.fingerprint] = stored_outputs
        latest_models = dict(list(models.items())[-_MODELS_KEPT:])
        document = {"schema_version": _FORMAT.version, "models": latest_models}
        write_file(workspace.file(_FILE), json.dumps(document).encode())


def references(workspace: Workspace) -> References:
    """Read the reference outputs of each model that the workspace was set up for."""
    stored = _read_stored(workspace)
    with reporting_damage(workspace.root / _FILE, _FORMAT.fix):
        return {
            fingerprint: [_output_from_json(fields) for fields in outputs]
            for fingerprint, outputs in stored.items()
        }


def has_same_weights(first: str, second: str) -> bool:
    """Say whether two fingerprints are one model's, where one may be at a lower precision."""
    if first[:IDENTITY_DIGITS] == second[:IDENTITY_DIGITS]:
        return True
    return _is_reduced_from(first, second) or _is_reduced_from(second, first)


def _is_reduced_from(fingerprint: str, fp32_fingerprint: str) -> bool:
    return any(fingerprint == digest([fp32_fingerprint, precision]) for precision in PRECISIONS)


def same_layer(reference: Sequence[Output], outputs: Sequence[Output]) -> bool:
    """Say whether two models have nearly the same features.

    If so, a detector or a signature that was made for the one can read the other.
    """
    if reference[0].features is None or outputs[0].features is None:
        return False
    expected = np.array([output.features for output in reference])
    actual = np.array([output.features for output in outputs])
    return _relative_error(expected, actual) <= _MOST_ERROR


def same_answers(task: Task[Any], reference: Sequence[Output], outputs: Sequence[Output]) -> bool:
    """Say whether two models give nearly the same answers to the reference queries."""
    if task.kind.per_token:
        agreements = [
            task.kind.agreement(expected.answer, actual.answer)
            for expected, actual in zip(reference, outputs, strict=True)
        ]
        return bool(np.mean(agreements) >= 1 - _MOST_ERROR)
    error = _relative_error(_visible_logits(task, reference), _visible_logits(task, outputs))
    return error <= _MOST_ERROR


def _visible_logits(task: Task[Any], outputs: Sequence[Output]) -> Any:
    """Return the logits with only as much in them as a server's replies would show."""
    logits = np.array([output.logits[0] for output in outputs])
    if task.can(Capability.VECTORS):
        return to_unit_length(logits)
    if task.head.function == "softmax":
        logits = logits - logits.max(axis=1, keepdims=True)
    return logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)


def _relative_error(expected: Floats, actual: Floats) -> float:
    """Return the distance between two arrays, as a share of how much the expected rows vary."""
    if expected.shape != actual.shape:
        return np.inf
    variation = np.linalg.norm(expected - expected.mean(axis=0))
    spread = variation + _SPREAD_FLOOR * np.linalg.norm(expected)
    return float(np.linalg.norm(actual - expected) / (spread + 1e-9))


def _read_stored(workspace: Workspace) -> dict[str, Any]:
    path = workspace.root / _FILE
    if not path.exists():
        return {}
    saved = _FORMAT.read(path)
    with reporting_damage(path, _FORMAT.fix):
        return validated(dict[str, list[Any]], saved["models"])


def _output_to_json(output: Output) -> dict[str, Any]:
    features = None
    if output.features is not None:
        features = packed(output.features, "float32")
    logits = packed(output.logits[0], "float32")
    return {"answer": asdict(output.answer), "logits": logits, "features": features}


def _output_from_json(fields: dict[str, Any]) -> Output:
    features = unpacked(fields["features"]) if fields["features"] else None
    return Output(answer_from_json(fields["answer"]), [unpacked(fields["logits"])], features)
