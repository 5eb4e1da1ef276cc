"""A scratch workspace with one defence on, and a model behind its real guard."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nlpaudit.detector import files as detector_files
from nlpaudit.guard import Guard
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.victim import VictimOutputs
from nlpaudit.types import Answer, Query
from nlpaudit.watermark import files as watermark_files
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.signature.files import SemanticSignature, write_signature
from nlpaudit.watermark.signature.terms import trial_key
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits


@dataclass(frozen=True)
class Defence:
    rate: float
    signature: float
    on_flag: str = "log"
    scope: str = "query"


@dataclass(frozen=True)
class OwnerSetup:
    """What a scratch workspace takes from the real one. Never its keys or its ledger."""

    fingerprint: str
    rules: Rules = field(default_factory=Rules)
    detector: detector_files.StoredDetector | None = None
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    signature: SemanticSignature | None = None
    limits: Limits = field(default_factory=Limits)
    bounds_accounts: bool = False
    """Whether the marks' rate is also the most of any account's answers to be wrong."""
    text_only: bool = False
    """Whether the guard is given no features, as in a proxy."""

    @classmethod
    def of(cls, space: Workspace, fingerprint: str) -> "OwnerSetup":
        """Read all but the signature, as the caller may have to make one."""
        owner = cls.of_policy(watermark_files.find_policy(space), fingerprint)
        if not detector_files.has_detector(space):
            return owner
        stored = detector_files.read_detector(space)
        stored.check_model(fingerprint)
        sensitivity = detector_files.read_detector_policy(space).sensitivity
        return replace(owner, detector=stored, sensitivity=sensitivity)

    @classmethod
    def of_policy(cls, policy: watermark_files.Policy | None, fingerprint: str) -> "OwnerSetup":
        if policy is None:
            return cls(fingerprint)
        is_bounded = policy.max_changed is not None
        return cls(fingerprint, policy.rules, limits=policy.limits, bounds_accounts=is_bounded)

    def identity(self, defence: Defence) -> list[Any]:
        """All that, beside the key, decides what the guard does."""
        stored = self.detector
        detector = stored and (stored.without_model if self.text_only else stored.detector)
        heads = (detector.membership, detector.fluency) if detector else ()
        return [
            [self.fingerprint, vars(defence), self.rules.to_json(), vars(self.sensitivity)],
            self.text_only,
            [[head.weights.tolist(), head.bias, head.threshold] for head in heads],
            self.signature.digest if self.signature and defence.signature else None,
            [vars(self.limits), self.bounds_accounts],
        ]


@contextmanager
def scratch_workspace(owner: OwnerSetup, defence: Defence, number: int) -> Iterator[Workspace]:
    """Set the defence up in a temporary workspace, under the trial keys of this `number`."""
    with tempfile.TemporaryDirectory(prefix="nlpaudit-drill-") as folder:
        space, marking = Workspace(Path(folder), is_scratch=True), trial_key(number)
        watermark_files.write_keys(space, [marking])
        Ledger(space.file(watermark_files.LEDGER)).database.create()
        signature = owner.signature if defence.signature else None
        if signature:
            write_signature(space, signature)
        policy = watermark_files.Policy(
            mode="on",
            rates={marking.id: defence.rate},
            rules=replace(owner.rules, exempt=frozenset()),
            strength=defence.signature,
            semantic_from=int(signature is not None),
            limits=owner.limits,
            max_changed=defence.rate if owner.bounds_accounts else None,
        )
        watermark_files.write_policy(space, policy)
        if owner.detector:
            detector_files.write_detector(space, replace(owner.detector, norms=None))
            screening = detector_files.DetectorPolicy(
                on_flag=defence.on_flag,
                scope=defence.scope,
                sensitivity=owner.sensitivity,
                key=trial_key(number, "decoys"),
            )
            detector_files.change_detector_policy(space, lambda _: screening)
        yield space


@contextmanager
def guarding(space: Workspace, owner: OwnerSetup, hide_delay: bool = False) -> Iterator[Guard]:
    """Its alerts are results here, and must not reach the owner's log or pager."""

    def not_an_alert(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    log = logging.getLogger("nlpaudit.guard")
    log.addFilter(not_an_alert)
    try:
        with Guard(
            space,
            model=owner.fingerprint,
            hide_delay=hide_delay,
            text_only=owner.text_only,
            webhook=False,
        ) as guard:
            yield guard
    finally:
        log.removeFilter(not_an_alert)


@dataclass
class GuardedModel:
    """The victim as one customer sees it: an `Api` that gives None for a rejected query."""

    guard: Guard
    victim: VictimOutputs
    account: str
    per_account: int | None = None
    """The customer takes a new account after this many queries."""
    batch: int = 1
    """Queries in a call. Larger calls are faster, but are rejected or alerted on as a whole."""
    sent: int = 0
    alert_after: int | None = None
    """The queries, over all its accounts, until the first alert."""

    def __call__(self, queries: Sequence[Query]) -> list[Answer | None]:
        answers: list[Answer | None] = []
        rows = self.victim.rows(queries)
        for start in range(0, len(queries), self.batch):
            token_ids, outputs = zip(*rows[start : start + self.batch], strict=True)
            number = f" {self.sent // self.per_account}" if self.per_account else ""
            review = self.guard.review(
                queries[start : start + self.batch],
                token_ids,
                [output.answer for output in outputs],
                account=self.account + number,
                logits=[output.first_logits for output in outputs],
                features=[output.features for output in outputs],
            )
            self.sent += len(outputs)
            if review.under_alert and self.alert_after is None:
                self.alert_after = self.sent
            answers += [None] * len(outputs) if review.rejected else review.answers
        return answers
