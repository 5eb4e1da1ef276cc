"""This module makes the signature of an embedding model.

Its features come from the model's own vectors. They are the parts of those vectors that public
encoders can express too, so that a copy built on such an encoder can learn the signature.
"""

from collections.abc import Sequence

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.heads import score_rows
from nlpaudit.thieves.encoders import embed, public_views
from nlpaudit.thieves.thief import E5, TINY
from nlpaudit.types import Query
from nlpaudit.watermark.signature.files import SemanticSignature
from nlpaudit.watermark.signature.materials import Materials, unsigned_copy
from nlpaudit.watermark.signature.probes import probe_count, public_probes, secret_rng
from nlpaudit_watermark.signature import features, geometry
from nlpaudit_watermark.signature.scales import Direction, Numbers
from nlpaudit_watermark.signature.signer import EmbeddingSettings
from nlpaudit_watermark.signature.spec import EmbeddingSpec, SemanticSpec
from nlpaudit_watermark.stored_specs import spec_from_json

_ENCODERS = (E5, TINY)


def make(
    materials: Materials, real: Sequence[Query], spec: SemanticSpec | None
) -> SemanticSignature:
    """Fit the model's vectors to the features of `spec`, or of a new one."""
    model = materials.oracle.model
    spec = spec or _new_spec(materials, real)
    vectors = _unit_vectors(materials, [Query(*texts) for texts in spec.texts])
    projection = features.Projection.fit(vectors, spec.features)
    if projection is None:
        raise InputError(
            "The workspace's signature was made for an embedding model that is too unlike this "
            "one. Give another --workspace."
        )
    settings = EmbeddingSettings(
        labels=model.task.head.signed_columns,
        model=model.fingerprint,
        projection=projection,
        axes=geometry.axes(spec.features, vectors.astype(float)).astype(np.float32),
    )
    return SemanticSignature(spec, settings)


def _new_spec(materials: Materials, real: Sequence[Query]) -> SemanticSpec:
    """Draw the probes, and store what the model and some unsigned copies make of them."""
    model = materials.oracle.model
    encoders = materials.encoders(_ENCODERS)
    rng = secret_rng(materials.oracle.cache)
    probes = public_probes(
        model, materials.held_out_corpus, materials.public, probe_count(model.task), rng
    )
    vectors = _unit_vectors(materials, probes)
    # A view is the probes' vectors from one public encoder.
    views = public_views(materials.runner, encoders, probes)
    shared = features.shared_features(vectors, views)
    if views and not features.Projection.fit(vectors, shared):
        # The model's vectors cannot express those features, so use its principal components.
        shared = features.shared_features(vectors, [])

    copies = [unsigned_copy(view, vectors, view) for view in views]
    learnt_features = shared
    if views:
        real_inputs = embed(materials.runner, encoders[0], real)
        copies.append(unsigned_copy(real_inputs, _unit_vectors(materials, real), views[0]))
        learnt_features = unsigned_copy(views[0], shared, views[0])
    reference = _tested_part(vectors, shared)
    copies = [_tested_part(copy, shared) for copy in copies]
    spec = EmbeddingSpec(
        answers=model.task.kind.name,
        labels=[str(column) for column in range(shared.shape[1])],
        scale=Direction(),
        texts=[probe.texts for probe in probes],
        features=shared,
        reference=reference.astype(np.float32),
        copies=np.array(copies, np.float32).reshape(len(copies), *reference.shape),
        gains=features.gains(shared, learnt_features),
    )
    # The round trip gives the spec exactly the numbers that will be stored.
    return spec_from_json(spec.to_json())


def _tested_part(vectors: Floats, shared: Floats) -> Numbers:
    """Project the vectors onto the axes of the `shared` features. The test uses only this part."""
    unit_vectors = geometry.unit_rows(np.asarray(vectors, float))
    return unit_vectors @ geometry.axes(shared, unit_vectors).T


def _unit_vectors(materials: Materials, queries: Sequence[Query]) -> Floats:
    task = materials.oracle.model.task
    answers = materials.oracle.ask(queries, "Embedding text for the signature")
    rows = [score_rows(answer, task.head.signed_columns) for answer in answers]
    return geometry.unit_rows(np.array(rows, float)[:, 0]).astype(np.float32)
