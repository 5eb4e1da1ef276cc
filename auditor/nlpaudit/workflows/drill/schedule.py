"""Runs the bouts side by side, and keeps each result so that a drill resumes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from nlpaudit.extraction.dispatch import run_jobs
from nlpaudit.extraction.jobs import Compute, Job, Place
from nlpaudit.model.student import Student
from nlpaudit.progress import Progress
from nlpaudit.report.drill import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import digest
from nlpaudit.workflows.drill.bout import Bout, fight

VERSION = 2
"""Raise it when a thief or the guard changes, so that kept results are not reused."""

Result = tuple[list[Cell], HonestCost]


def run_bouts(
    bouts: Sequence[Bout], student: Student, compute: Compute, memo: Cache, progress: Progress
) -> list[Result]:
    keys = [_key(bout, student) for bout in bouts]
    done = memo.get(keys)
    due = {k: Job(bout, student) for k, bout in zip(keys, bouts, strict=True) if k not in done}
    for key, result in run_jobs(_fought, due, compute, progress):
        memo.put({key: result})
        done[key] = result
    return [_result(done[key], bout) for key, bout in zip(keys, bouts, strict=True)]


def _fought(bout: Bout, place: Place) -> bytes:
    cells, paid = fight(bout, place)
    return json.dumps([[asdict(cell) for cell in cells], asdict(paid)]).encode()


def _result(kept: bytes, bout: Bout) -> Result:
    cells, paid = json.loads(kept)
    found = [Cell(**cell | {"agreement": Rate(**cell["agreement"])}) for cell in cells]
    named = [replace(cell, defence=bout.defence[0]) for cell in found]
    return named, HonestCost(**paid | {"wrong": Rate(**paid["wrong"])})


def _key(bout: Bout, student: Student) -> str:
    owner, settings, defence = bout.owner, bout.settings, bout.defence[1]
    detector: Any = owner.detector and [
        [head.weights.tolist(), head.bias, head.threshold]
        for head in (owner.detector.detector.membership, owner.detector.detector.fluency)
    ]
    queries = [row.query for row in (*bout.honest, *bout.sent)], dict(bout.own_data), bout.fresh
    return digest(
        [
            ["drill", VERSION, bout.thief, vars(defence), bout.task.identity],
            [owner.fingerprint, owner.rules.to_json(), vars(owner.sensitivity), detector],
            owner.design.digest if owner.design and defence.signature else None,
            [student.fingerprint, settings.epochs, settings.seed],
            [[query.texts for query in part] for part in queries],
        ]
    )
