"""This module turns the user's rows into cases: rows to attack, each with its right answer."""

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

_ADVERSARIAL_ID = re.compile(r"(.+?)-high-conf.*")
"""In Jia and Liang's published files, an adversarial row has its original's id and this suffix."""


@dataclass(frozen=True)
class Case:
    """This is one row to attack."""

    place: str
    """This says where the row is in the user's file."""
    query: Query
    truth: Any
    """This is the right label, or a tuple of the accepted answers to a question."""
    answer: Answer
    """This is the victim's answer before any attack."""
    published_passages: Sequence[str]
    """These are the adversarial passages that the file already has for this question."""

    @property
    def text(self) -> str:
        """This is the text that attacks change: the only one, or the second of a pair."""
        return self.query.texts[-1]

    def with_text(self, text: str) -> Query:
        """Return the query with `text` in place of the text that attacks change."""
        if self.query.pair is None:
            return Query(text)
        return Query(self.query.text, text)


def split_published_rows(
    inputs: Inputs, progress: Progress
) -> tuple[list[Example], dict[Query, list[str]]]:
    """Return the distinct clean rows, and the adversarial passages that the file has for each.

    Only a published adversarial SQuAD file has such passages.
    """
    assert inputs.table is not None
    id_column = inputs.table.find(["id"])
    if id_column is None:
        ids = [""] * len(inputs.table.rows)
    else:
        ids = [str(row.cells[id_column]) for row in inputs.table.rows]
    examples_with_ids = list(zip(ids, inputs.examples, strict=True))
    query_by_id = {row_id: example.query for row_id, example in examples_with_ids}

    clean_rows: dict[Query, Example] = {}
    published: defaultdict[Query, list[str]] = defaultdict(list)
    repeat_count = 0
    orphan_count = 0
    for row_id, example in examples_with_ids:
        if not example.query:
            continue
        if adversarial_id := _ADVERSARIAL_ID.fullmatch(row_id):
            if original := query_by_id.get(adversarial_id[1]):
                published[original].append(example.query.texts[-1])
                continue
            orphan_count += 1
        if example.query in clean_rows:
            repeat_count += 1
        else:
            clean_rows[example.query] = example

    if orphan_count:
        progress.notice(
            f"{orphan_count:,} adversarial row(s) have no original here, and count as clean."
        )
    if repeat_count:
        progress.notice(f"Left out {repeat_count:,} row(s) that repeat an earlier one.")
    return list(clean_rows.values()), dict(published)


def make_cases(
    rows: Sequence[Example],
    published: dict[Query, list[str]],
    data: DataSettings,
    victim: Oracle,
    session: Session,
) -> list[Case]:
    """Have the victim answer the clean rows, and make a case of each that has a right answer."""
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
        Case(row.place, query, truth, answer, published.get(query, ()))
        for row, query, truth, answer in zip(rows, queries, truths, answers, strict=True)
        if truth not in (None, ())
    ]
    if not cases:
        raise TooLittleDataError(
            "No row has a right answer that an attack could spoil. Give --data rows with answers."
        )
    if len(cases) < len(rows):
        session.progress.notice(f"Left out {len(rows) - len(cases):,} row(s) with no answer.")
    return cases


def _as_truth(task: Task[Any], answer: Answer) -> str | tuple[str, ...]:
    """Make a row's truth from the model's own answer: its label, or its one accepted span."""
    text = task.kind.text(answer)
    if not task.can(Capability.DISTRACTORS):
        return text
    return (text,) if text else ()
