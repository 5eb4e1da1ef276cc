"""This module makes the signature of a model that gives scores.

Its features come from a query's words, through a table that is fitted to public encoders. The spec
stores the probes' features, the model's own answers to them, and the answers of unsigned copies.
The test uses those answers to reduce its noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.inputs import queries_to_score
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.heads import score_rows
from nlpaudit.thieves.encoders import embed, whole_words, word_table
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.thief import PUBLIC_ENCODERS
from nlpaudit.types import Query
from nlpaudit.watermark.signature import probes as probe_texts
from nlpaudit.watermark.signature.files import SemanticSignature
from nlpaudit.watermark.signature.materials import Materials, unsigned_copy
from nlpaudit_detectors.words import pieces, word_ids
from nlpaudit_watermark.signature.features import TokenTable, shared_features
from nlpaudit_watermark.signature.scales import SCALES, Numbers, Scale
from nlpaudit_watermark.signature.signer import ScoreSettings
from nlpaudit_watermark.signature.spec import SemanticSpec, WordSpec
from nlpaudit_watermark.stored_specs import spec_from_json

_REAL_ROWS_FOR_EACH_PROBE = 0.6
"""This limits the real queries that are used.

More would fit the traffic better, and take longer.
"""
_LOOK_ALIKE_SHARE = 0.3
"""Look-alikes make up this share of the probes. It was chosen on the benchmarks' design text."""
_MOST_WORDS = 30_000
"""The table of features has at most this many words. A larger one makes a larger file to load."""


def make(
    materials: Materials, real: Sequence[Query], earlier: SemanticSpec | None
) -> SemanticSignature:
    """Make a new spec and its settings. Neither holds any of the `real` queries.

    The new spec holds the `earlier` one, so that copies of that can still be tested.
    """
    task = materials.oracle.model.task
    encoders = materials.encoders(PUBLIC_ENCODERS)
    real = _sample(materials, real)

    public_words = _public_words(materials, encoders)
    traffic_words = probe_texts.shared_words(real)
    usable_words = set(traffic_words).intersection(public_words)
    look_alikes, public = _draw_probes(materials, real, usable_words)
    probes = [*look_alikes, *public]

    if encoders:
        vocabulary = list(dict.fromkeys([*traffic_words, *public_words]))[:_MOST_WORDS]
        words = word_table(materials.runner, encoders, [*real, *public], vocabulary)
    else:
        words = _words_from_last_layer(materials, probes)
    # The round trip gives the spec the very features that a guard will load and sign with.
    words = TokenTable.from_json(words.to_json())
    scale = SCALES[task.head.scale].fitted(_scores(materials, real))
    reference = _vectors(_with_stand_in(materials), probes, scale)
    copies = _unsigned_copies(materials, encoders, scale, real, public, probes)
    spec = WordSpec(
        answers=task.kind.name,
        ranked=task.can(Capability.RANKING),
        labels=task.head.signed_columns,
        scale=scale,
        texts=[probe.texts for probe in probes],
        features=words([word_ids(probe.texts) for probe in probes]).astype(np.float32),
        reference=reference.astype(np.float32),
        copies=np.array(copies, np.float32).reshape(len(copies), *reference.shape),
        look_alikes=len(look_alikes),
        earlier=earlier,
    )
    return fit_settings(materials, real, spec_from_json(spec.to_json()), words)


def _public_words(materials: Materials, encoders: Sequence[str]) -> list[str]:
    """List the words of the public corpus and of the first encoder's vocabulary, in lower case."""
    words = [word for text in materials.held_out_corpus.top_words for word in pieces(text)]
    if encoders:
        words += whole_words(materials.runner, encoders[0])
    return list(dict.fromkeys(word.casefold() for word in words))


def _draw_probes(
    materials: Materials, real: Sequence[Query], usable_words: set[str]
) -> tuple[list[Query], list[Query]]:
    """Return the probes that imitate the `real` queries, and those made from public text."""
    model = materials.oracle.model
    count = probe_texts.probe_count(model.task)
    rng = probe_texts.secret_rng(materials.oracle.cache)
    look_alike_count = int(_LOOK_ALIKE_SHARE * count)
    look_alikes = probe_texts.look_alikes(model.task, real, usable_words, look_alike_count, rng)
    public_count = count - len(look_alikes)
    public = probe_texts.public_probes(
        model, materials.held_out_corpus, materials.public, public_count, rng
    )
    return look_alikes, list(distinct(public, Overlap(look_alikes)))


def fit_settings(
    materials: Materials, real: Sequence[Query], spec: SemanticSpec, words: TokenTable
) -> SemanticSignature:
    """Fit the signer's settings to this version of the model, for a spec that exists already."""
    settings = ScoreSettings.measured(
        _scores(materials, _sample(materials, real), spec.labels),
        labels=spec.labels,
        scale=spec.scale,
        model=materials.oracle.model.fingerprint,
        spec_digest=spec.digest,
        words=words,
    )
    return SemanticSignature(spec, settings)


def estimated_words(spec: SemanticSpec) -> TokenTable:
    """Estimate a lost table from the spec.

    It has only the probes' words, so it signs more weakly.
    """
    return TokenTable.fit([word_ids(texts) for texts in spec.texts], spec.features)


def _with_stand_in(materials: Materials) -> Materials:
    """Swap the model for its quicker form, if there is one.

    The probes' true answers only reduce the test's noise, so they need not be exact.
    """
    return replace(materials, oracle=materials.stand_in or materials.oracle)


def _sample(materials: Materials, real: Sequence[Query]) -> list[Query]:
    """Choose as many distinct real queries as the fit needs."""
    task = materials.oracle.model.task
    most = int(_REAL_ROWS_FOR_EACH_PROBE * probe_texts.probe_count(task))
    return queries_to_score(task, list(distinct(real)), most)


def _words_from_last_layer(materials: Materials, probes: Sequence[Query]) -> TokenTable:
    """Make the features with no public encoder, on a machine that is offline."""
    outputs = materials.oracle.outputs(probes, "Answering the signature's probes")
    layer = [output.features for output in outputs if output.features is not None]
    if not layer:
        raise InputError(
            "The signature needs the model's last layer or a public encoder, and has neither. "
            "Give the PyTorch weights, or --student the folder of any text encoder."
        )
    features = shared_features(np.stack(layer), [])
    return TokenTable.fit([word_ids(probe.texts) for probe in probes], features)


def _unsigned_copies(
    materials: Materials,
    encoders: Sequence[str],
    scale: Scale,
    real: Sequence[Query],
    public: Sequence[Query],
    probes: Sequence[Query],
) -> list[Numbers | Floats]:
    """Answer the probes with copies that were trained on each kind of thief's text, unsigned."""
    real_vectors = _vectors(materials, real, scale)
    public_vectors = _vectors(_with_stand_in(materials), public, scale)
    probe_vectors = _vectors(_with_stand_in(materials), probes, scale)
    training_sets = [
        (real, real_vectors),
        (public, public_vectors),
        ([*real, *probes], np.vstack([real_vectors, probe_vectors])),
    ]
    copies = []
    for encoder in encoders:
        probe_inputs = embed(materials.runner, encoder, probes)
        for queries, vectors in training_sets:
            inputs = embed(materials.runner, encoder, queries)
            copies.append(unsigned_copy(inputs, vectors, probe_inputs))
    if materials.oracle.model.task.kind.per_token:
        copies.append(_vectors(materials, probes, scale, labels_only=True))
    return copies


def _scores(materials: Materials, queries: Sequence[Query], labels: Sequence[str] = ()) -> Numbers:
    """Stack the rows of scores that the model gives these queries."""
    task = materials.oracle.model.task
    labels = labels or task.head.signed_columns
    answers = materials.oracle.ask(queries, "Labelling text for the signature")
    rows_by_answer = (score_rows(answer, labels) for answer in answers)
    return np.vstack([np.array(rows, float).reshape(-1, len(labels)) for rows in rows_by_answer])


def _vectors(
    materials: Materials, queries: Sequence[Query], scale: Scale, labels_only: bool = False
) -> Any:
    """Return a vector for each query's answer, as the test makes one from a suspect's reply."""
    kind = materials.oracle.model.task.kind
    if not (kind.per_token and kind.signing):
        return scale.vectors(_scores(materials, queries))
    answers = materials.oracle.ask(queries, "Labelling text for the signature")
    summaries = (
        kind.signing.summary(kind.parse_reply(answer), query.texts, labels_only)
        for query, answer in zip(queries, answers, strict=True)
    )
    return np.array([list(summary.values()) for summary in summaries])
