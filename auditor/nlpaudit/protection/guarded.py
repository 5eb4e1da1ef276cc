"""This module sets a defence up in a scratch workspace, and puts a model behind its real guard."""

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
    """This is one setting of the watermarks and of the detector, to be tried against thieves."""

    rate: float
    """This share of queries get a mark."""
    signature: float
    """The signature moves scores this far on average. With 0, there is no signature."""
    on_flag: str = "log"
    """The guard does this with what the detector flags."""
    scope: str = "query"
    """This says whether `on_flag` applies to flagged queries, accounts under alert, or both."""


@dataclass(frozen=True)
class OwnerSetup:
    """A scratch workspace takes this from the real one. It never takes the keys or the ledger."""

    fingerprint: str
    rules: Rules = field(default_factory=Rules)
    detector: detector_files.StoredDetector | None = None
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    signature: SemanticSignature | None = None
    limits: Limits = field(default_factory=Limits)
    bounds_accounts: bool = False
    """If this is true, the marks' rate also caps the share of wrong answers in every account."""
    text_only: bool = False
    """If this is true, the guard is given no features, as in a proxy."""

    @classmethod
    def of(cls, workspace: Workspace, fingerprint: str) -> "OwnerSetup":
        """Read all but the signature, as the caller may have to make one."""
        owner = cls.of_policy(watermark_files.find_policy(workspace), fingerprint)
        if not detector_files.has_detector(workspace):
            return owner
        stored = detector_files.read_detector(workspace)
        stored.check_model(fingerprint)
        sensitivity = detector_files.read_detector_policy(workspace).sensitivity
        return replace(owner, detector=stored, sensitivity=sensitivity)

    @classmethod
    def of_policy(cls, policy: watermark_files.Policy | None, fingerprint: str) -> "OwnerSetup":
        """Take the rules and the limits from the watermark's policy, if there is one."""
        if policy is None:
            return cls(fingerprint)
        is_bounded = policy.max_changed is not None
        return cls(fingerprint, policy.rules, limits=policy.limits, bounds_accounts=is_bounded)

    def identity(self, defence: Defence) -> list[Any]:
        """List everything that decides what the guard does, apart from the key."""
        if self.detector is None:
            detector = None
        elif self.text_only:
            detector = self.detector.without_model
        else:
            detector = self.detector.detector
        heads = (detector.membership, detector.fluency) if detector else ()
        signature_digest = None
        if self.signature and defence.signature:
            signature_digest = self.signature.digest
        return [
            [self.fingerprint, vars(defence), self.rules.to_json(), vars(self.sensitivity)],
            self.text_only,
            [[head.weights.tolist(), head.bias, head.threshold] for head in heads],
            signature_digest,
            [vars(self.limits), self.bounds_accounts],
        ]


@contextmanager
def scratch_workspace(owner: OwnerSetup, defence: Defence, number: int) -> Iterator[Workspace]:
    """Set the defence up in a temporary workspace, under the trial keys of this `number`."""
    with tempfile.TemporaryDirectory(prefix="nlpaudit-drill-") as folder:
        workspace = Workspace(Path(folder), is_scratch=True)
        key = trial_key(number)
        watermark_files.write_keys(workspace, [key])
        Ledger(workspace.file(watermark_files.LEDGER)).database.create()
        signature = owner.signature if defence.signature else None
        if signature:
            write_signature(workspace, signature)
        # This is the place of the first key that signs, counted from 1, or 0 if none does.
        semantic_from = 1 if signature else 0
        max_changed = defence.rate if owner.bounds_accounts else None
        policy = watermark_files.Policy(
            mode="on",
            rates={key.id: defence.rate},
            rules=replace(owner.rules, exempt=frozenset()),
            strength=defence.signature,
            semantic_from=semantic_from,
            limits=owner.limits,
            max_changed=max_changed,
        )
        watermark_files.write_policy(workspace, policy)
        if owner.detector:
            detector_files.write_detector(workspace, replace(owner.detector, norms=None))
            screening = detector_files.DetectorPolicy(
                on_flag=defence.on_flag,
                scope=defence.scope,
                sensitivity=owner.sensitivity,
                key=trial_key(number, "decoys"),
            )
            detector_files.change_detector_policy(workspace, lambda _: screening)
        yield workspace


@contextmanager
def guarding(workspace: Workspace, owner: OwnerSetup, hide_delay: bool = False) -> Iterator[Guard]:
    """Open the workspace's guard, and keep its simulated alerts from the owner's log and pager."""

    def not_an_alert(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    log = logging.getLogger("nlpaudit.guard")
    log.addFilter(not_an_alert)
    try:
        with Guard(
            workspace,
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
    """This is the victim as one customer sees it: an `Api` that gives None for a rejected query."""

    guard: Guard
    victim: VictimOutputs
    account: str
    per_account: int | None = None
    """The customer takes a new account after this many queries."""
    batch: int = 1
    """A call holds this many queries. A larger one is faster, but is rejected as a whole."""
    sent: int = 0
    alert_after: int | None = None
    """The customer sent this many queries, over all its accounts, until the first alert."""

    def __call__(self, queries: Sequence[Query]) -> list[Answer | None]:
        answers: list[Answer | None] = []
        rows = self.victim.rows(queries)
        for start in range(0, len(queries), self.batch):
            token_ids, outputs = zip(*rows[start : start + self.batch], strict=True)
            account = self.account
            if self.per_account:
                account += f" {self.sent // self.per_account}"
            review = self.guard.review(
                queries[start : start + self.batch],
                token_ids,
                [output.answer for output in outputs],
                account=account,
                logits=[output.first_logits for output in outputs],
                features=[output.features for output in outputs],
            )
            self.sent += len(outputs)
            if review.under_alert and self.alert_after is None:
                self.alert_after = self.sent
            if review.rejected:
                answers += [None] * len(outputs)
            else:
                answers += review.answers
        return answers
