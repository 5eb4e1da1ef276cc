"""Makes the signature of a model that gives scores. Its features come from a query's words."""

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
_LOOK_ALIKE_SHARE = 0.3
"""Look-alikes make up this share of the probes. It was chosen on the benchmarks' design text."""
_MOST_WORDS = 30_000


def make(
    materials: Materials, real: Sequence[Query], earlier: SemanticSpec | None
) -> SemanticSignature:
    """Make a new spec and its settings. Neither holds any of the `real` queries."""
    model = materials.oracle.model
    task = model.task
    encoders = materials.encoders(PUBLIC_ENCODERS)
    count = probe_texts.probe_count(task)
    real = _sample(materials, real)

    public_words = [word for text in materials.reserve.top_words for word in pieces(text)]
    public_words += whole_words(materials.runner, encoders[0]) if encoders else []
    public_words = list(dict.fromkeys(word.casefold() for word in public_words))
    own_words = probe_texts.shared_words(real)
    rng = probe_texts.secret_rng(materials.oracle.cache)
    usable = set(own_words).intersection(public_words)
    alike = probe_texts.look_alikes(task, real, usable, int(_LOOK_ALIKE_SHARE * count), rng)
    public = probe_texts.public_probes(
        model, materials.reserve, materials.public, count - len(alike), rng
    )
    public = list(distinct(public, Overlap(alike)))
    probes = [*alike, *public]

    if encoders:
        vocabulary = list(dict.fromkeys([*own_words, *public_words]))[:_MOST_WORDS]
        words = word_table(materials.runner, encoders, [*real, *public], vocabulary)
    else:
        words = _words_from_last_layer(materials, probes)
    # As it will be stored, so that the spec has the very features that a guard signs with.
    words = TokenTable.from_json(words.to_json())
    scale = SCALES[task.head.scale].fitted(_scores(materials, real))
    reference = _vectors(_quicker(materials), probes, scale)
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
        look_alikes=len(alike),
        earlier=earlier,
    )
    return measured(materials, real, spec_from_json(spec.to_json()), words)


def measured(
    materials: Materials, real: Sequence[Query], spec: SemanticSpec, words: TokenTable
) -> SemanticSignature:
    """Measure the range and the shifts of this version of the model, for a spec that exists."""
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
    """Stand in for a lost table. It knows only the probes' words, so it signs more weakly."""
    return TokenTable.fit([word_ids(texts) for texts in spec.texts], spec.features)


def _quicker(materials: Materials) -> Materials:
    """The probes' true answers only cut the test's noise, so a stand-in may give them."""
    return replace(materials, oracle=materials.stand_in or materials.oracle)


def _sample(materials: Materials, real: Sequence[Query]) -> list[Query]:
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
    training_texts = real, public, [*real, *probes]
    of_real = _vectors(materials, real, scale)
    of_public, of_probes = (_vectors(_quicker(materials), own, scale) for own in (public, probes))
    true_vectors = of_real, of_public, np.vstack([of_real, of_probes])
    copies = []
    for encoder in encoders:
        asked = embed(materials.runner, encoder, probes)
        for texts, vectors in zip(training_texts, true_vectors, strict=True):
            seen = embed(materials.runner, encoder, texts)
            copies.append(unsigned_copy(seen, vectors, asked))
    if materials.oracle.model.task.kind.per_token:
        copies.append(_vectors(materials, probes, scale, labels_only=True))
    return copies


def _scores(materials: Materials, queries: Sequence[Query], labels: Sequence[str] = ()) -> Numbers:
    """Stack the rows of scores that the model gives these queries."""
    task = materials.oracle.model.task
    labels = labels or task.head.signed_columns
    answers = materials.oracle.ask(queries, "Labelling text for the signature")
    rows = (score_rows(answer, labels) for answer in answers)
    return np.vstack([np.array(own, float).reshape(-1, len(labels)) for own in rows])


def _vectors(
    materials: Materials, queries: Sequence[Query], scale: Scale, labels_only: bool = False
) -> Any:
    """Give a vector for each query, as the test will make one of a suspect's reply."""
    kind = materials.oracle.model.task.kind
    if not (kind.per_token and kind.signing):
        return scale.vectors(_scores(materials, queries))
    answers = materials.oracle.ask(queries, "Labelling text for the signature")
    summaries = (
        kind.signing.summary(kind.parse_reply(answer), query.texts, labels_only)
        for query, answer in zip(queries, answers, strict=True)
    )
    return np.array([list(summary.values()) for summary in summaries])
