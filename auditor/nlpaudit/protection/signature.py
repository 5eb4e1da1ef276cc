"""Makes the semantic signature for a model, and picks its strength."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import AuditError, InputError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.encoders import embed, public_views
from nlpaudit.extraction.overlap import distinct
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import PUBLIC_ENCODERS, Training
from nlpaudit.guarding.signer import vocabulary
from nlpaudit.model.inputs import queries_to_score
from nlpaudit.model.runner import Model, Output
from nlpaudit.protection.probes import everyday_queries, make_probes
from nlpaudit.settings import PathLike
from nlpaudit.storage.detector_files import StoredDetector
from nlpaudit.storage.signature_files import SemanticSignature
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.kinds import Capability, kind_of
from nlpaudit.types import Query
from nlpaudit_attacks.corpus import Corpus
from nlpaudit_attacks.probe import fit_ridge
from nlpaudit_detectors import words
from nlpaudit_detectors.detector import Detector
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic import features, geometry, signing
from nlpaudit_watermark.semantic.scales import SCALES, Direction, Numbers, Scale
from nlpaudit_watermark.semantic.signer import SignerSettings
from nlpaudit_watermark.semantic.spec import SemanticSpec

REAL_ROWS = 1000
_OTHER_KEYS = 12


def can_sign(model: Model) -> bool:
    task = model.task
    if not task.can(Capability.SIGNATURE):
        return False
    if not task.kind.per_token:
        return True
    # A tagger with no tag for "no entity" has nothing that a signature can move.
    return task.kind.score_rows(model(task.samples[:1])[0], task.head.signed_columns) is not None


def checked(task: Task[Any], spec: SemanticSpec) -> SemanticSpec:
    named = task.can(Capability.VECTORS) or set(spec.labels) == set(task.head.signed_columns)
    alike = named and spec.scale.name == task.head.scale
    if not (alike and len(spec.texts[0]) == len(task.samples[0].texts)):
        raise InputError(
            "The workspace's signature was made for other labels or another task. Give that "
            "model, or another --workspace."
        )
    return spec


def real_sample(
    task: Task[Any], queries: Sequence[Query], detector: StoredDetector | None
) -> list[Query]:
    """Without those that the detector was trained on, as it is kind to them."""
    real = distinct(queries)
    unlearnt = filterfalse(detector.has_learnt, real) if detector else real
    return queries_to_score(task, list(unlearnt), REAL_ROWS)


def suspicion(
    detector: Detector | None, queries: Sequence[Query], outputs: Sequence[Output]
) -> Numbers | None:
    if detector is None:
        return None
    logits, pooled = [o.first_logits for o in outputs], [o.features for o in outputs]
    read, per_token = [words.read(q.texts) for q in queries], kind_of(outputs[0].answer).per_token
    rows = detector.rows(read, logits, pooled, per_token)
    return detector.membership(rows) - detector.membership.threshold


@dataclass(frozen=True)
class Draft:
    """A signature that lacks only its strength. Nothing in it depends on a key."""

    signature: SemanticSignature
    real: signing.Answers
    probes: signing.Answers
    by_text: tuple[signing.Answers, signing.Answers] | None
    """Those two as a guard sees them that has only the text."""

    def tuned(self, key: Key, max_changed: float, max_shift: float) -> SemanticSignature:
        signer = self.signature.signer
        others = (Key(hashlib.sha256(b"tuning %d" % n).digest()) for n in range(_OTHER_KEYS))
        keys = [signing.directions(each, *signer.shape) for each in (key, *others)]
        limits = max_changed, max_shift
        strength = replace(signer.strength, reach=max_shift)
        if signer.axes is None:
            strength = signing.choose_strength(signer.scale, self.real, self.probes, keys, *limits)
            if self.by_text:
                by_text = signing.choose_strength(signer.scale, *self.by_text, keys, *limits)
                signer = replace(signer, text_strength=by_text)
        signer = replace(signer, strength=strength, max_changed=max_changed, max_shift=max_shift)
        return replace(self.signature, signer=signer)


@dataclass(frozen=True)
class SignatureMaker:
    oracle: Oracle
    """Of a model that was opened with its features."""
    runner: Runner
    detector: StoredDetector | None
    corpus: Corpus | PathLike | None = None
    encoders: Sequence[str] = PUBLIC_ENCODERS
    public: Sequence[Query] = ()
    """Text from the owner's domain that may be stored, and sent to a suspect."""

    def draft(self, real: Sequence[Query], spec: SemanticSpec | None) -> Draft:
        """An existing `spec` is kept, or earlier copies could no longer be tested."""
        model, progress = self.oracle.model, self.oracle.progress
        if not can_sign(model):
            raise InputError(
                "The signature does not cover question answering, or a tagger without the tag O. "
                "For this model, leave out --signature."
            )
        if not real:
            progress.caution(
                "With no --data, the signature's cost was set on built-in everyday sentences. "
                "`audit protect` sets it on your own traffic."
            )
            real = everyday_queries(
                model.task, load_corpus("builtin", progress).corpus, random.Random(0)
            )
        spec = checked(model.task, spec) if spec else self._new_spec(real)
        probes = [Query(*texts) for texts in spec.texts]
        layer = self._layer(self.oracle.outputs(probes, "Answering the signature's probes"))
        embeds = layer is not None and model.task.can(Capability.VECTORS)
        signer = SignerSettings(
            labels=model.task.head.signed_columns if embeds else spec.labels,
            scale=spec.scale,
            model=model.fingerprint,
            vocabulary=vocabulary(model),
            projection=None
            if layer is None
            else features.Projection.fit(layer, spec.features, spec.ranked),
            table=features.TokenTable.fit([*map(model.token_ids, probes)], spec.features),
            words=features.TokenTable.fit([words.word_ids(p.texts) for p in probes], spec.features)
            if model.tokenizer and not embeds
            else None,
            strength=signing.Strength(0.0, 0.0, 0.0, 0.0, (0.0, 1.0)),
            max_changed=0.0,
            max_shift=1.0,
        )
        if layer is not None and embeds:
            if signer.projection is None:
                raise InputError(
                    "The workspace's signature was made for an embedding model that is too unlike "
                    "this one. Give another --workspace."
                )
            axes = geometry.axes(spec.features, layer.astype(float))
            signer = replace(signer, axes=axes.astype(np.float32))
        if signer.projection is None:
            progress.caution(
                "The model gives no last layer that tells texts apart, so the signature works from "
                "token ids. A thief who knows the method can remove that more easily."
            )
        # As it will be read back, so that the strength is chosen on what the guard will compute.
        signer = SignerSettings.from_json(signer.to_json())
        stored = self.detector

        def answers(own: SignerSettings, detector: Detector | None) -> Any:
            return tuple(self._answers(q, own, detector) for q in (real, _few(probes, model)))

        bare = replace(signer, projection=None)
        by_text = (
            answers(bare, stored.by_text) if stored and stored.by_text and not embeds else None
        )
        usual, unlike = answers(signer, stored.detector if stored else None)
        return Draft(SemanticSignature(spec, signer), usual, unlike, by_text)

    def _new_spec(self, real: Sequence[Query]) -> SemanticSpec:
        oracle, task, encoders = self.oracle, self.oracle.model.task, self._available()
        given = self.corpus
        corpus = given if isinstance(given, Corpus) else load_corpus(given, oracle.progress).corpus
        reserve = corpus.split()[1]
        probes = make_probes(oracle.model, reserve, self.public, oracle.cache)
        outputs = oracle.outputs(probes, "Answering the signature's probes")
        layer, views = self._layer(outputs), public_views(self.runner, encoders, probes)
        if layer is None and not views:
            raise InputError(
                "The signature needs the model's last layer or a public encoder, and has neither. "
                "Give the PyTorch weights, or --student the folder of any text encoder."
            )
        ranks = task.can(Capability.RANKING)
        if ranks and layer is not None and views:
            shared = features.ranker_features(layer, views)
        else:
            shared = features.shared_features(layer, views)
        if layer is not None and views and not features.Projection.fit(layer, shared, ranks):
            own = task.can(Capability.VECTORS)
            shared = features.shared_features(layer if own else None, [] if own else views)
        answered = oracle.outputs(real, "Labelling real queries")
        labels, scale = task.head.signed_columns, SCALES[task.head.scale]()
        if task.kind.fixed_classes:
            scale = scale.fitted(np.vstack(self._rows(answered, labels)))
        reference, usual = self._read(probes, outputs, scale), self._read(real, answered, scale)
        copies = [_copy(view, reference, view) for view in views]
        if views:
            copies.append(_copy(embed(self.runner, encoders[0], real), usual, views[0]))
        if task.kind.per_token:
            copies.append(self._read(probes, outputs, scale, labels_only=True))
        if task.can(Capability.VECTORS):
            # Only this much of a vector takes part in the test.
            copies = [geometry.unit_rows(np.asarray(copy, float)) for copy in copies]
            reference, *copies = (v @ geometry.axes(shared, v).T for v in (reference, *copies))
            labels = tuple(map(str, range(shared.shape[1])))
        spec = SemanticSpec(
            answers=task.kind.name,
            ranked=ranks,
            labels=labels,
            scale=scale,
            texts=[probe.texts for probe in probes],
            features=shared,
            reference=reference.astype(np.float32),
            copies=np.array(copies, np.float32).reshape(len(copies), *reference.shape),
            gains=features.gains(shared, _copy(views[0], shared, views[0]) if views else shared),
        )
        return SemanticSpec.from_json(spec.to_json())

    def _available(self) -> list[str]:
        """A machine that is offline can still sign."""
        found = []
        for name in self.encoders:
            try:
                self.runner.trainer(Training("probe", name))
                found.append(name)
            except AuditError:
                if name not in PUBLIC_ENCODERS:
                    raise
                self.oracle.progress.caution(
                    f"{name} could not be used, so copies will learn the signature less well."
                )
        return found

    def _answers(
        self, queries: Sequence[Query], signer: SignerSettings, detector: Detector | None
    ) -> signing.Answers:
        outputs = self.oracle.outputs(queries, "Labelling real queries")
        if signer.projection and (layer := self._layer(outputs)) is not None:
            found = signer.projection(layer)
        else:
            found = signer.table([*map(self.oracle.model.token_ids, queries)])
        rows, doubt = self._rows(outputs, signer.labels), suspicion(detector, queries, outputs)
        owners = np.repeat(np.arange(len(rows)), [*map(len, rows)])
        return signing.Answers(
            signer.scale.vectors(np.vstack(rows)),
            found[owners],
            None if doubt is None else doubt[owners],
            self.oracle.model.task.kind.harm([output.answer for output in outputs]),
        )

    def _rows(self, outputs: Sequence[Output], labels: Sequence[str]) -> list[Numbers]:
        rows = (self.oracle.model.task.kind.score_rows(o.answer, labels) for o in outputs)
        return [np.array(own, float).reshape(-1, len(labels)) for own in rows]

    def _read(
        self,
        queries: Sequence[Query],
        outputs: Sequence[Output],
        scale: Scale,
        labels_only: bool = False,
    ) -> Any:
        """A vector for each query, as the test will make one of a suspect's reply."""
        task = self.oracle.model.task
        if not task.kind.per_token:
            vectors = scale.vectors(np.vstack(self._rows(outputs, task.head.signed_columns)))
            return geometry.unit_rows(vectors) if task.can(Capability.VECTORS) else vectors
        parsed = (task.kind.parse_reply(output.answer) for output in outputs)
        pairs = zip(parsed, queries, strict=True)
        return np.array([[*task.kind.summary(p, q.texts, labels_only).values()] for p, q in pairs])

    def _layer(self, outputs: Sequence[Output]) -> Floats | None:
        """What the features are made from. An embedding is signed from itself alone."""
        if self.oracle.model.task.can(Capability.VECTORS):
            return np.asarray(self._read((), outputs, Direction()), np.float32)
        rows = [output.features for output in outputs if output.features is not None]
        return np.stack(rows) if rows else None


def _few(probes: Sequence[Query], model: Model) -> Sequence[Query]:
    """A tagger's answer has a row for each token."""
    return probes[: len(probes) // 8] if model.task.kind.per_token else probes


def _copy(seen: Floats, vectors: Numbers | Floats, probes: Floats) -> Any:
    """What a linear copy that was never given a signed answer makes of the probes."""
    weights = np.ones(len(seen), np.float32)
    return fit_ridge(seen, vectors.astype(np.float32), weights, np.asarray).logits(probes)
