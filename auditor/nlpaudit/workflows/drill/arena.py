"""A scratch workspace with one defence on, and the traffic through its guard."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlpaudit.guard import Guard
from nlpaudit.report.drill import HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.storage import detector_files, watermark_files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer
from nlpaudit.workflows.drill.defences import Defence
from nlpaudit.workflows.drill.labelling import Labelled
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.ledger import Ledger
from nlpaudit_watermark.rules import Rules
from nlpaudit_watermark.signature_design import WordVoteSpec


@dataclass(frozen=True)
class Owner:
    """What the scratch workspace takes from the real one. Never its keys or its ledger."""

    fingerprint: str
    rules: Rules
    design: WordVoteSpec | None
    detector: detector_files.StoredDetector | None
    sensitivity: Sensitivity


@dataclass(frozen=True)
class Reply:
    answer: Answer | None
    """None if it was rejected."""
    seconds: float
    alert: bool


def set_up(folder: Path, owner: Owner, defence: Defence, seed: int) -> Workspace:
    def key(purpose: str) -> Key:
        return Key(hashlib.sha256(f"drill {purpose} {seed}".encode()).digest())

    space, marking = Workspace(folder), key("watermark")
    watermark_files.write_keys(space, [marking])
    Ledger(space.file(watermark_files.LEDGER)).database.create()
    if owner.design and defence.signature:
        watermark_files.write_design(space, owner.design)
    policy = watermark_files.Policy(
        mode="on",
        rates={marking.id: defence.rate},
        rules=replace(owner.rules, exempt=frozenset()),
        strength=defence.signature,
    )
    watermark_files.write_policy(space, policy)
    if owner.detector:
        detector_files.write_detector(space, owner.detector)
        screening = detector_files.DetectorPolicy(
            on_flag=defence.on_flag,
            scope=defence.scope,
            sensitivity=owner.sensitivity,
            key=key("decoys"),
        )
        detector_files.change_detector_policy(space, lambda _: screening)
    return space


@contextmanager
def guarding(space: Workspace, model: str, hide_delay: bool) -> Iterator[Guard]:
    """Its alerts are results here, and must not reach the owner's log as real ones."""

    def not_an_alert(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    log = logging.getLogger("nlpaudit.guard")
    log.addFilter(not_an_alert)
    try:
        with Guard(space, model=model, hide_delay=hide_delay) as guard:
            yield guard
    finally:
        log.removeFilter(not_an_alert)


def send(guard: Guard, rows: Sequence[Labelled], name: str, per_account: int | None) -> list[Reply]:
    replies = []
    for number, row in enumerate(rows):
        start, output = time.perf_counter(), row.output
        review = guard.review(
            [row.query],
            [row.token_ids],
            [output.answer],
            account=f"{name} {number // per_account}" if per_account else name,
            logits=output.logits,
            features=[output.features],
        )
        answer = None if review.rejected else review.answers[0]
        replies.append(Reply(answer, time.perf_counter() - start, review.under_alert))
    return replies


def first_alert(replies: Sequence[Reply]) -> int | None:
    return next((number for number, reply in enumerate(replies, 1) if reply.alert), None)


def honest_cost(task: Task[Any], rows: Sequence[Labelled], replies: Sequence[Reply]) -> HonestCost:
    pairs = [(row.output.answer, reply.answer) for row, reply in zip(rows, replies, strict=True)]
    wrong = [given is None or task.agreement([true], [given])[0] < 1 for true, given in pairs]
    shifts = [true.score - given.score for true, given in pairs if given]
    return HonestCost(
        wrong=Rate.of(wrong),
        score_shift=sum(shifts) / max(1, len(shifts)),
        alert=any(reply.alert for reply in replies),
    )
