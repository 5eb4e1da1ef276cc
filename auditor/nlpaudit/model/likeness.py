"""Whether a running model is the one that a workspace was set up for.

A fingerprint cannot say so of another precision, or of a model behind someone else's server. Its
outputs on a few fixed queries can.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from nlpaudit.model.run.runner import Model, Output
from nlpaudit.settings import PRECISIONS
from nlpaudit.storage.files import Format, damage, digest, typed, write_file
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.embedding.answer import unit
from nlpaudit.types import Query, answer_from_json
from nlpaudit_watermark.signature.arrays import packed, unpacked

References = dict[str, list[Output]]
"""By fingerprint, oldest first."""

_FORMAT = Format("a file of reference answers", 1, fix="Delete it, and run `audit protect`.")
REFERENCES = "models.json"
MOST_ERROR = 0.3
"""Against how much the outputs differ from one query to another."""
_KEPT_MODELS = 4
_LARGEST_LOGIT = 9.0
"""A server that rounds its scores shows none beyond."""
_OPENINGS = (
    *("I loved every minute.", "What a dreadful waste.", "Where is my card?", "It was fine."),
    *("Maria Lopez flew to Berlin.", "Nobody said so, and yet", "In 1962 the river froze."),
)
"""Part of the stored format."""


def reference_queries(task: Task[Any]) -> list[Query]:
    first = task.samples[0]
    others = [
        Query(f"{opening} {first.text}" if n % 2 else opening, first.pair)
        for n, opening in enumerate(_OPENINGS)
    ]
    return [first, *others]


def keep_reference(workspace: Workspace, model: Model) -> None:
    outputs = model.run(reference_queries(model.task))
    if not outputs[0].logits:
        return
    own = [
        {
            "answer": asdict(output.answer),
            "logits": packed(output.logits[0], "float32"),
            "features": None if output.features is None else packed(output.features, "float32"),
        }
        for output in outputs
    ]
    with workspace.changing():
        models = {k: v for k, v in _stored(workspace).items() if k != model.fingerprint}
        kept = dict([*models.items(), (model.fingerprint, own)][-_KEPT_MODELS:])
        document = {"schema_version": _FORMAT.version, "models": kept}
        write_file(workspace.file(REFERENCES), json.dumps(document).encode())


def references(workspace: Workspace) -> References:
    """Read the reference outputs of each model that the workspace was set up for."""
    stored = _stored(workspace)
    with damage(workspace.root / REFERENCES, _FORMAT.fix):
        return {model: [_output(fields) for fields in outputs] for model, outputs in stored.items()}


def has_same_weights(one: str, other: str) -> bool:
    """Say whether two fingerprints are one model's. A lower precision has one of its own."""
    pairs = (one, other), (other, one)
    return one == other or any(a == digest([b, own]) for a, b in pairs for own in PRECISIONS)


def same_layer(reference: Sequence[Output], outputs: Sequence[Output]) -> bool:
    """Then a detector and a signature that read one can read the other."""
    one, other = ([o.features for o in own] for own in (reference, outputs))
    given = one[0] is not None and other[0] is not None
    return given and error(np.array(one), np.array(other)) <= MOST_ERROR


def same_answers(task: Task[Any], reference: Sequence[Output], outputs: Sequence[Output]) -> bool:
    if task.kind.per_token:
        pairs = zip(reference, outputs, strict=True)
        agreed = np.mean([task.kind.agreement(a.answer, b.answer) for a, b in pairs])
        return bool(agreed >= 1 - MOST_ERROR)

    def table(own: Sequence[Output]) -> Any:
        logits = np.array([output.logits[0] for output in own])
        if task.can(Capability.VECTORS):
            return unit(logits)
        if task.head.function == "softmax":
            logits = logits - logits.max(axis=1, keepdims=True)
        return logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)

    return error(table(reference), table(outputs)) <= MOST_ERROR


def error(reference: Any, found: Any) -> float:
    if reference.shape != found.shape:
        return np.inf
    spread = np.linalg.norm(reference - reference.mean(axis=0)) + 0.01 * np.linalg.norm(reference)
    return float(np.linalg.norm(found - reference) / (spread + 1e-9))


def _stored(workspace: Workspace) -> dict[str, Any]:
    path = workspace.root / REFERENCES
    if not path.exists():
        return {}
    saved = _FORMAT.read(path)
    with damage(path, _FORMAT.fix):
        return typed(dict[str, list[Any]], saved["models"])


def _output(fields: dict[str, Any]) -> Output:
    features = fields["features"] and unpacked(fields["features"])
    return Output(answer_from_json(fields["answer"]), [unpacked(fields["logits"])], features)
