"""Runs the bouts side by side, and keeps each result so that a drill resumes."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from joblib import Parallel, delayed

from nlpaudit.memo import Memo
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.student import Student
from nlpaudit.model.torch_engine import torch_device
from nlpaudit.progress import Progress
from nlpaudit.report.drill import Cell, HonestCost
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ModelSettings
from nlpaudit.storage import digest
from nlpaudit.workflows.drill.bout import Bout, fight

VERSION = 1
"""Raise it when a thief or the guard changes, so that kept results are not reused."""
_MOST_JOBS = 4

Result = tuple[list[Cell], HonestCost]


def run_bouts(
    bouts: Sequence[Bout], student: Student, runtime: ModelSettings, memo: Memo, progress: Progress
) -> list[Result]:
    keys = [_key(bout, student) for bout in bouts]
    done = memo.get(keys)
    due = {key: bout for key, bout in zip(keys, bouts, strict=True) if key not in done}
    threads = thread_count(runtime.threads)
    # A small student cannot use several cores, so each gets its own.
    on_cpu = torch_device(runtime.device, threads).type == "cpu"
    jobs = max(1, min(threads, _MOST_JOBS, len(due))) if on_cpu else 1
    work = (
        delayed(_fought)(key, bout, runtime.device, threads // jobs) for key, bout in due.items()
    )
    with progress.stage("Training and testing copies", len(due)) as advance:
        for key, result in Parallel(jobs, return_as="generator_unordered", batch_size=1)(work):
            memo.put({key: result})
            done[key] = result
            advance(1)
    return [_result(done[key], bout) for key, bout in zip(keys, bouts, strict=True)]


def _fought(key: str, bout: Bout, device: str, threads: int) -> tuple[str, bytes]:
    cells, paid = fight(bout, device, threads)
    return key, json.dumps([[asdict(cell) for cell in cells], asdict(paid)]).encode()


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
