"""This module works out a model's task from its head, its labels and its data file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nlpaudit.data.examples import Example, prose_columns
from nlpaudit.data.table import Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.tasks.answer_kind import AnswerKind, Capability, Head
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.classification.heads import Regression
from nlpaudit.tasks.classification.pair import Pair
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.classification.task import Classification
from nlpaudit.tasks.classification.yes_no import YesNo
from nlpaudit.tasks.embedding.task import Embed
from nlpaudit.tasks.reranking.task import Rerank
from nlpaudit.tasks.spans.scoring import gold_answers
from nlpaudit.tasks.spans.task import SpanQa
from nlpaudit.tasks.tagging.task import Tagging
from nlpaudit.tasks.zero_shot import CANDIDATE_COLUMNS, ZeroShot

_TASKS: tuple[type[Task[Any]], ...] = (
    Sentence,
    Pair,
    YesNo,
    SpanQa,
    Tagging,
    Embed,
    Rerank,
    ZeroShot,
)
TASK_TYPES = {task.name: task for task in _TASKS}
COLUMN_NAMES = {name for task in TASK_TYPES.values() for name in task.fields.names}

_SQUAD_2 = re.compile(r"squad[-_ ]?v?2", re.IGNORECASE)
"""This matches the name of a model that was trained on SQuAD 2.0."""
_YES_NO_SAMPLE_ROWS = 200
"""This many rows are checked for answers other than yes and no. More would only be slower."""


def choose_task(
    head: Head,
    settings: ModelSettings,
    table: Table | None,
    progress: Progress,
    cross_encoder: bool = False,
) -> Task[Any]:
    """Return the task that --task names, or else the likeliest of those that the head can do.

    `cross_encoder` says that the model was saved as a cross-encoder, which reads pairs of texts.
    """
    fitting = [task.name for task in _TASKS if task.takes(head)]
    if settings.task and settings.task not in fitting:
        *others, last = fitting
        choices = last
        if others:
            choices = f"{', '.join(others)} or {last}"
        raise InputError(
            f"{settings.name} is {head.description}, so it cannot do --task {settings.task}. "
            f"Use --task {choices}."
        )
    if Capability.NO_ANSWER in head.capabilities:
        head = replace(head, no_answer=_may_refuse(head, settings, table, progress))
    elif settings.no_answer:
        raise InputError("--no-answer is for question-answering models. Leave it out.")
    name = settings.task or _likeliest(fitting, head, table, cross_encoder)
    if not settings.task and name != fitting[0]:
        progress.notice(f"Taking the task to be {name}. Change that with --task.")
    return TASK_TYPES[name](head)


def tasks_for(kind: AnswerKind[Any]) -> list[str]:
    """Name the tasks that give this kind of answer."""
    return [name for name, task in TASK_TYPES.items() if task.head_type.kind is kind]


def type_for_columns(table: Table | None) -> type[Task[Any]] | None:
    """Give the task that a file's columns are for, or None if there is no file."""
    if table is None:
        return None
    if table.header is None:
        has_two_texts = len(prose_columns(table)) == 2
        return Pair if has_two_texts else Sentence
    if _has_column(table, ["question"]) and _has_column(table, YesNo.fields.pair):
        is_yes_no = _has_yes_no_answers(table) or _has_column(table, ["passage"])
        return YesNo if is_yes_no else SpanQa
    if _has_column(table, Pair.fields.text) and _has_column(table, Pair.fields.pair):
        return Pair
    return Sentence


def _has_column(table: Table, names: Sequence[str] | None) -> bool:
    return table.find(names or ()) is not None


def _has_yes_no_answers(table: Table) -> bool:
    column = table.find(YesNo.fields.label)
    if column is None:
        return False
    cells = {str(row.cells[column]).lower() for row in table.rows[:_YES_NO_SAMPLE_ROWS]}
    return cells <= {"true", "false", "yes", "no", "0", "1", "-1", ""}


def _likeliest(fitting: Sequence[str], head: Head, table: Table | None, cross_encoder: bool) -> str:
    """Pick one of the task names that fit the head."""
    # A regression head stays a pair task, because a reranker would put its score through a sigmoid.
    if Rerank.name in fitting and cross_encoder and not isinstance(head, Regression):
        return Rerank.name
    lists_candidates = table is not None and _has_column(table, CANDIDATE_COLUMNS)
    if ZeroShot.name in fitting and lists_candidates:
        return ZeroShot.name
    if Sentence.name not in fitting:
        return fitting[0]
    task = _classifier_type(head.labels, table)
    if cross_encoder and task is Sentence:
        return Pair.name
    return task.name


def _classifier_type(labels: Sequence[str], table: Table | None) -> type[Classification]:
    """Guess whether a classifier reads one text, a pair, or a yes/no question and its passage."""
    names = {plain_name(label) for label in labels}
    if any("entail" in name for name in names):
        return Pair
    by_columns = type_for_columns(table)
    if by_columns is None:
        return YesNo if names == {"yes", "no"} else Sentence
    if by_columns in (YesNo, SpanQa):
        return YesNo if len(labels) == 2 else Pair
    return Pair if by_columns is Pair else Sentence


def _may_refuse(
    head: Head, settings: ModelSettings, table: Table | None, progress: Progress
) -> bool:
    """Decide whether a question-answering model may decline to answer.

    A checkpoint does not usually say so. Unless the user has chosen, this looks for signs that the
    model was trained on SQuAD 2.0, which has unanswerable questions.
    """
    if settings.no_answer is not None:
        return settings.no_answer
    has_unanswerable_questions = _has_unanswerable_questions(table)
    if head.no_answer or _SQUAD_2.search(settings.name):
        reason = "the model is marked as trained for it"
    elif has_unanswerable_questions:
        reason = "the data has unanswerable questions"
    else:
        return False
    progress.notice(f'"No answer" is on, as {reason}. Switch it off with --always-answer.')
    return True


def _has_unanswerable_questions(table: Table | None) -> bool:
    """Say whether some questions have an empty list of answers, while others have answers."""
    if not table:
        return False
    column = table.find(SpanQa.fields.label)
    if column is None:
        return False
    answer_lists = {gold_answers(Example(None, row.cells[column], row.place)) for row in table.rows}
    return () in answer_lists and any(answer_lists)
