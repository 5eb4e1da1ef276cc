"""Makes the semantic signature for a model, and picks its strength."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import AuditError, InputError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.encoders import embed, public_views
from nlpaudit.extraction.overlap import distinct
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import PUBLIC_ENCODERS, Training
from nlpaudit.guarding.signer import vocabulary
from nlpaudit.model.inputs import fixed_sample
from nlpaudit.model.runner import Model, Output
from nlpaudit.protection.probes import everyday_queries, make_probes
from nlpaudit.settings import PathLike
from nlpaudit.storage.detector_files import StoredDetector
from nlpaudit.storage.signature_files import SemanticSignature
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query
from nlpaudit_attacks.probe import fit_ridge
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic import features, signing
from nlpaudit_watermark.semantic.scales import SCALES, Numbers
from nlpaudit_watermark.semantic.signer import SignerSettings
from nlpaudit_watermark.semantic.spec import SemanticSpec

REAL_ROWS = 1000
_OTHER_KEYS = 12


def can_sign(model: Model) -> bool:
    return model.task.can(Capability.SIGNATURE) and model.tokenizer is not None


def real_sample(queries: Sequence[Query], detector: StoredDetector | None) -> list[Query]:
    """Without those that the detector was trained on, as it is kind to them."""
    real = distinct(queries)
    return fixed_sample(
        [*filterfalse(detector.has_learnt, real)] if detector else [*real], REAL_ROWS
    )


def suspicion(detector: StoredDetector | None, outputs: Sequence[Output]) -> Numbers | None:
    if detector is None:
        return None
    own, logits = detector.detector, [output.logits[0] for output in outputs]
    vectors = own.vectors(len(outputs), logits, [output.features for output in outputs], False)
    return own.membership(vectors) - own.membership.threshold


@dataclass(frozen=True)
class Draft:
    """A signature that lacks only its strength. Nothing in it depends on a key."""

    signature: SemanticSignature
    real: signing.Answers
    probes: signing.Answers

    def tuned(self, key: Key, max_changed: float, max_shift: float) -> SemanticSignature:
        signer = self.signature.signer
        others = (Key(hashlib.sha256(b"tuning %d" % n).digest()) for n in range(_OTHER_KEYS))
        keys = [signing.directions(each, *signer.shape) for each in (key, *others)]
        limits = max_changed, max_shift
        strength = signing.choose_strength(signer.scale, self.real, self.probes, keys, *limits)
        signer = replace(signer, strength=strength, max_changed=max_changed, max_shift=max_shift)
        return replace(self.signature, signer=signer)


@dataclass(frozen=True)
class SignatureMaker:
    oracle: Oracle
    """Of a model that was opened with its features."""
    runner: Runner
    detector: StoredDetector | None
    corpus: PathLike | None = None
    encoders: Sequence[str] = PUBLIC_ENCODERS
    public: Sequence[Query] = ()
    """Text from the owner's domain that may be stored, and sent to a suspect."""

    def draft(self, real: Sequence[Query], spec: SemanticSpec | None) -> Draft:
        """An existing `spec` is kept, or earlier copies could no longer be tested."""
        model, progress = self.oracle.model, self.oracle.progress
        if not can_sign(model):
            raise InputError(
                "The signature shifts the scores of a classifier or a regression model, given as a "
                "folder. For this model, leave out --signature."
            )
        if not real:
            progress.caution(
                "With no --data, the signature's cost was set on built-in everyday sentences. "
                "`audit protect` sets it on your own traffic."
            )
            real = everyday_queries(
                model.task, load_corpus("builtin", progress).corpus, random.Random(0)
            )
        spec = self._checked(spec) if spec else self._new_spec(real)
        probes = [Query(*texts) for texts in spec.texts]
        layer = _last_layer(self.oracle.outputs(probes, "Answering the signature's probes"))
        signer = SignerSettings(
            labels=spec.labels,
            scale=spec.scale,
            model=model.fingerprint,
            vocabulary=vocabulary(model),
            projection=None if layer is None else features.Projection.fit(layer, spec.features),
            table=features.TokenTable.fit([*map(model.token_ids, probes)], spec.features),
            strength=signing.Strength(0.0, 0.0, 0.0, 0.0, (0.0, 1.0)),
            max_changed=0.0,
            max_shift=1.0,
        )
        if signer.projection is None:
            progress.caution(
                "The model gives no last layer that tells texts apart, so the signature works from "
                "token ids. A thief who knows the method can remove that more easily."
            )
        # As it will be read back, so that the strength is chosen on what the guard will compute.
        signer = SignerSettings.from_json(signer.to_json())
        answers = self._answers(real, signer), self._answers(probes, signer)
        return Draft(SemanticSignature(spec, signer), *answers)

    def _checked(self, spec: SemanticSpec) -> SemanticSpec:
        task = self.oracle.model.task
        alike = set(spec.labels) == set(task.labels) and spec.scale.name == task.head.function
        if not (alike and len(spec.texts[0]) == len(task.samples[0].texts)):
            raise InputError(
                "The workspace's signature was made for other labels or another task. Give that "
                "model, or another --workspace."
            )
        return spec

    def _new_spec(self, real: Sequence[Query]) -> SemanticSpec:
        oracle, task, encoders = self.oracle, self.oracle.model.task, self._available()
        reserve = load_corpus(self.corpus, oracle.progress).corpus.split()[1]
        probes = make_probes(oracle.model, reserve, self.public, oracle.cache)
        outputs = oracle.outputs(probes, "Answering the signature's probes")
        layer, views = _last_layer(outputs), public_views(self.runner, encoders, probes)
        if layer is None and not views:
            raise InputError(
                "The signature needs the model's last layer or a public encoder, and has neither. "
                "Give the PyTorch weights, or --student the folder of any text encoder."
            )
        usual = self._scores(oracle.outputs(real, "Labelling real queries"), task.labels)
        scale = SCALES[task.head.function].fitted(usual)
        reference = scale.vectors(self._scores(outputs, task.labels))
        copies = [_copy(view, reference, view) for view in views]
        if views:
            seen = embed(self.runner, encoders[0], real)
            copies.append(_copy(seen, scale.vectors(usual), views[0]))
        shared = features.shared_features(layer, views)
        if layer is not None and views and not features.Projection.fit(layer, shared):
            shared = features.shared_features(None, views)
        spec = SemanticSpec(
            labels=task.labels,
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

    def _answers(self, queries: Sequence[Query], signer: SignerSettings) -> signing.Answers:
        outputs = self.oracle.outputs(queries, "Labelling real queries")
        if signer.projection and (layer := _last_layer(outputs)) is not None:
            found = signer.projection(layer)
        else:
            found = signer.table([*map(self.oracle.model.token_ids, queries)])
        vectors = signer.scale.vectors(self._scores(outputs, signer.labels))
        return signing.Answers(vectors, found, suspicion(self.detector, outputs))

    def _scores(self, outputs: Sequence[Output], labels: Sequence[str]) -> Numbers:
        kind = self.oracle.model.task.kind
        return np.array([kind.score_vector(output.answer, labels) for output in outputs], float)


def _last_layer(outputs: Sequence[Output]) -> Floats | None:
    rows = [output.features for output in outputs if output.features is not None]
    return np.stack(rows) if rows else None


def _copy(seen: Floats, vectors: Numbers | Floats, probes: Floats) -> Floats:
    """What a linear copy that was never given a signed answer makes of the probes."""
    weights = np.ones(len(seen), np.float32)
    return fit_ridge(seen, vectors.astype(np.float32), weights, np.asarray).logits(probes)
