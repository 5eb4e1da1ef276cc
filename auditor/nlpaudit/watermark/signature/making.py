"""This module makes the semantic signature for a model. Nothing in it depends on a key."""

import random
from collections.abc import Sequence
from typing import Any

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import InputError
from nlpaudit.model.run.runner import Model
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.heads import score_rows
from nlpaudit.types import Query
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.signature import embeddings as embedding_signature
from nlpaudit.watermark.signature import scores as score_signature
from nlpaudit.watermark.signature.files import SemanticSignature, read_signer, stored_semantic
from nlpaudit.watermark.signature.materials import Materials
from nlpaudit.watermark.signature.probes import everyday_queries
from nlpaudit_watermark.signature.features import TokenTable
from nlpaudit_watermark.signature.signer import ScoreSettings
from nlpaudit_watermark.signature.spec import EmbeddingSpec, SemanticSpec, WordSpec

REAL_ROWS = 1000
"""A signature is tried on at most this many real rows. More would be slower and more precise."""


def can_sign(model: Model) -> bool:
    """Say whether the model's answers have scores that a signature can move."""
    task = model.task
    if task.kind.signing is None:
        return False
    if not task.kind.per_token:
        return True
    # A tagger with no tag for "no entity" has nothing that a signature can move.
    sample_answer = model(task.samples[:1])[0]
    return score_rows(sample_answer, task.head.signed_columns) is not None


def stored_spec(workspace: Workspace, task: Task[Any]) -> SemanticSpec | None:
    """Read the workspace's spec, and refuse one that was made for another kind of model."""
    spec = stored_semantic(workspace, find_policy(workspace))
    if spec is None:
        return None
    # An embedding model has no labels to compare.
    same_labels = task.can(Capability.VECTORS) or set(spec.labels) == set(task.head.signed_columns)
    same_scale = spec.scale.name == task.head.scale
    same_text_count = len(spec.texts[0]) == len(task.samples[0].texts)
    if not (same_labels and same_scale and same_text_count):
        raise InputError(
            "The workspace's signature was made for other labels or another task. Give that "
            "model, or another --workspace."
        )
    return spec


def has_fixed_probes(spec: SemanticSpec | None) -> bool:
    """Say whether fitting again keeps this spec's probes.

    It does not for the older kind of spec for scores, which gets a successor with new probes.
    """
    return isinstance(spec, WordSpec | EmbeddingSpec)


def make_signature(
    materials: Materials, real: Sequence[Query], workspace: Workspace
) -> SemanticSignature:
    """Fit a signature to the model and its `real` queries, and write nothing.

    A spec that the workspace already has is kept, so that earlier copies can still be tested.
    """
    model = materials.oracle.model
    progress = materials.oracle.progress
    if not can_sign(model):
        raise InputError(
            "The signature does not cover question answering, or a tagger without the tag O. "
            "For this model, leave out --signature."
        )
    if not real:
        progress.caution(
            "With no --data, the signature was fitted to built-in everyday sentences. "
            "`audit protect` measures it on your own traffic."
        )
        builtin = load_corpus("builtin", progress).corpus
        real = everyday_queries(model.task, builtin, random.Random(0))
    spec = stored_spec(workspace, model.task)
    if model.task.can(Capability.VECTORS):
        return embedding_signature.make(materials, real, spec)
    if not isinstance(spec, WordSpec):
        return score_signature.make(materials, real, earlier=spec)
    words = _stored_words(workspace, spec)
    if words is None:
        progress.caution(
            "signer.json is lost or damaged, so answers will be signed more weakly. Earlier copies "
            "are still found. If you have a backup, stop now and run `audit watermark restore`."
        )
        words = score_signature.estimated_words(spec)
    return score_signature.fit_settings(materials, real, spec, words)


def _stored_words(workspace: Workspace, spec: WordSpec) -> TokenTable | None:
    """Return the stored table of word features, or None if it is lost or is for another spec."""
    try:
        stored = read_signer(workspace)
    except InputError:
        return None
    if isinstance(stored, ScoreSettings) and stored.spec_digest == spec.digest:
        return stored.words
    return None
