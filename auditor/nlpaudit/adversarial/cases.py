"""The rows to attack, each with what counts as its right answer."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.adversarial.session import Session
from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.health import examine
from nlpaudit.model.inputs import Inputs, queries_of
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Query

_VERSION_ID = re.compile(r"(.+?)-high-conf.*")


@dataclass(frozen=True)
class Case:
    place: str
    query: Query
    truth: Any
    """A label, or the accepted answers."""
    answer: Answer
    """The victim's, before any attack."""
    versions: Sequence[str]
    """The adversarial passages that the file has for this question."""

    @property
    def text(self) -> str:
        """The text that attacks change."""
        return self.query.texts[-1]

    def with_text(self, text: str) -> Query:
        return Query(text) if self.query.pair is None else Query(self.query.text, text)


def originals(inputs: Inputs, progress: Progress) -> tuple[list[Example], dict[Query, list[str]]]:
    """The different rows, and any versions of them in a published adversarial SQuAD file."""
    assert inputs.table is not None
    column = inputs.table.find(["id"])
    ids = ["" if column is None else str(row.cells[column]) for row in inputs.table.rows]
    queries = {name: example.query for name, example in zip(ids, inputs.examples, strict=True)}
    rows, versions = dict[Query, Example](), defaultdict[Query, list[str]](list)
    plain = orphans = 0
    for name, example in zip(ids, inputs.examples, strict=True):
        version = _VERSION_ID.fullmatch(name)
        if example.query and version and (original := queries.get(version[1])):
            versions[original].append(example.query.texts[-1])
        elif example.query:
            rows.setdefault(example.query, example)
            plain, orphans = plain + 1, orphans + bool(version)
    if orphans:
        progress.notice(
            f"{orphans:,} adversarial row(s) have no original here, and count as clean."
        )
    if plain > len(rows):
        progress.notice(f"Left out {plain - len(rows):,} row(s) that repeat an earlier one.")
    return list(rows.values()), dict(versions)


def make_cases(
    rows: Sequence[Example],
    versions: dict[Query, list[str]],
    data: DataSettings,
    victim: Oracle,
    session: Session,
) -> list[Case]:
    queries = queries_of(rows)
    answers = victim.calibrate(queries, "Answering the clean rows")
    health = examine(victim.model, rows, answers, data.label_map)
    if health.withheld:
        raise InputError(health.withheld)
    health.report(session.progress)
    truths = list(health.truths)
    if all(truth is None for truth in truths):
        session.progress.caution(
            "The rows have no labels, so the model's own first answers count as the right ones."
        )
        truths = [_as_truth(victim.model.task, answer) for answer in answers]
    cases = [
        Case(row.place, query, truth, answer, versions.get(query, ()))
        for row, query, truth, answer in zip(rows, queries, truths, answers, strict=True)
        if truth not in (None, ())
    ]
    if not cases:
        raise TooLittleDataError("No row has an answer to lose. Give --data rows with answers.")
    if len(cases) < len(rows):
        session.progress.notice(f"Left out {len(rows) - len(cases):,} row(s) with no answer.")
    return cases


def _as_truth(task: Task[Any], answer: Answer) -> str | tuple[str, ...]:
    """Make a row's truth from the model's own answer: its label, or its one accepted span."""
    text = task.kind.text(answer)
    if not task.can(Capability.DISTRACTORS):
        return text
    return (text,) if text else ()
