"""This module gets a suspect's replies from a model that can be loaded, or from a file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit.model.load.obstacles import find_obstacle
from nlpaudit.model.load.scoring_folder import with_scoring
from nlpaudit.model.loader import load_folder, load_model
from nlpaudit.model.run.function import is_function
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.files import file_digest, write_file
from nlpaudit.tasks.answer_kind import AnswerKind, Capability
from nlpaudit.tasks.choice import TASK_TYPES, tasks_for
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.types import Query
from nlpaudit.watermark.suspect_folder import survey_suspect
from nlpaudit.watermark.verification.case import Case
from nlpaudit.watermark.verification.replies import plain_reply, read_reply_table

DISCLOSURE = "The marks' probes are your customers' own queries, word for word."


class _PartColumns(NamedTuple):
    """These name the columns of a file that spreads each reply over several cells."""

    names: tuple[str, ...]
    sufficient: tuple[str, ...]
    """A file must have at least one of these."""


_USUAL_PROBE_FIELDS = ("text", "text_pair")
_PROBE_FIELDS: dict[AnswerKind[Any], tuple[str, str]] = {SPAN: ("question", "context")}
_USUAL_PART_COLUMNS = _PartColumns(
    ("label", "score", "scores", "answer"), sufficient=("label", "scores", "answer")
)
_PART_COLUMNS: dict[AnswerKind[Any], _PartColumns] = {
    RELEVANCE: _PartColumns(
        ("raw_score", "score", "rank"), sufficient=("raw_score", "score", "rank")
    ),
}
_REPLY_COLUMNS = ("reply", "response", "output", "prediction", "result", "embedding", "entities")
"""A column with one of these names holds each reply whole."""


@dataclass(frozen=True)
class SuspectReplies:
    """This holds a suspect's replies to the probes, and says which suspect gave them."""

    suspect: dict[str, Any]
    """This holds its name, and its fingerprint if it has one."""
    replies: Mapping[str, Any]
    """These are by probe id, and are not yet parsed."""


def ask_model(settings: ModelSettings, case: Case, progress: Progress) -> SuspectReplies:
    """Load a suspect for the task that the case's probes are of, and ask it all of them."""
    probes = case.probes
    if probes:
        task = _task_for(case.kind, probes.values())
        may_abstain = Capability.NO_ANSWER in TASK_TYPES[task].head_type.capabilities
        # The suspect may answer "no answer" only if the owner's model has done so.
        no_answer = may_abstain and any(not record.truth for record in case.records)
        settings = replace(settings, task=task, no_answer=no_answer)
    if is_function(settings):
        model = load_model(settings, None, progress).model
    else:
        folder = with_scoring(survey_suspect(settings, progress), settings, progress)
        obstacle = find_obstacle(folder)
        if obstacle:
            raise InputError(
                f"{folder.path} {obstacle.cause} Get its answers on a machine that you can throw "
                "away, and use --answers-file. `audit compare` can still test its weights."
            )
        model = load_folder(folder, settings, None, progress).model
    with progress.stage("Asking the suspect", len(probes)) as advance:
        answers = model(list(probes.values()), advance)
    replies = {probe_id: answer.to_json() for probe_id, answer in zip(probes, answers, strict=True)}
    suspect = {"name": settings.name, "fingerprint": model.fingerprint, "revision": model.revision}
    return SuspectReplies(suspect, replies)


def _task_for(kind: AnswerKind[Any], probes: Iterable[Query]) -> str:
    """Name a task that gives this kind of answer, and takes pairs if the probes are pairs."""
    has_pairs = any(query.pair is not None for query in probes)
    tasks = tasks_for(kind)
    for name in tasks:
        if bool(TASK_TYPES[name].fields.pair) == has_pairs:
            return name
    return tasks[0]


def write_probes(case: Case, path: Path) -> int:
    """Write the probes as JSON lines, for the owner to send by other means, and count them."""
    fields = _PROBE_FIELDS.get(case.kind, _USUAL_PROBE_FIELDS)
    lines = []
    for probe_id, query in case.probes.items():
        texts = dict(zip(fields, query.texts, strict=False))
        lines.append(json.dumps({"id": probe_id, **texts}) + "\n")
    write_file(path, "".join(lines).encode())
    return len(lines)


def read_answers(path: Path, case: Case, progress: Progress) -> SuspectReplies:
    """Read a suspect's replies from a file.

    Each row has its probe's `id`. If there is no such column, the rows must be in the probes'
    order, as `audit predict` prints them.
    """
    table = read_reply_table(path, ("id", "label", "answer", "score", "rank", *_REPLY_COLUMNS))
    probe_ids = case.probe_ids
    id_column = table.find(["id"])
    if id_column is None:
        if len(table.rows) != len(probe_ids):
            raise InputError(
                f"{path} has {len(table.rows):,} rows and no id column, and there are "
                f"{len(probe_ids):,} probes now. Copy each probe's id into its row."
            )
        progress.notice(f"{path} has no ids, so its rows are taken in the probes' order.")

    reader = _ReplyReader(table, case.kind, path)
    all_replies: dict[str, Any] = {}
    for index, row in enumerate(table.rows):
        probe_id = probe_ids[index] if id_column is None else str(row.cells[id_column]).strip()
        reply = reader.read(row.cells)
        if all_replies.setdefault(probe_id, reply) != reply:
            raise InputError(
                f"{path}, {row.place}: a second, different reply to {probe_id}. Keep one."
            )
    replies = {probe_id: all_replies[probe_id] for probe_id in probe_ids if probe_id in all_replies}
    if probe_ids and not replies:
        raise InputError(
            f"No id in {path} is one of this ledger's probes. "
            "Use the ids from `audit watermark probes`."
        )
    return SuspectReplies({"name": path.name, "fingerprint": file_digest(path)}, replies)


class _ReplyReader:
    """This turns a table's rows into replies, whether one column holds them or several."""

    def __init__(self, table: Table, kind: AnswerKind[Any], path: Path) -> None:
        self._has_header = table.header is not None
        self._reply_column = table.find(_REPLY_COLUMNS)
        parts = _PART_COLUMNS.get(kind, _USUAL_PART_COLUMNS)
        columns = {name: table.find([name]) for name in parts.names}
        self._part_columns = {name: place for name, place in columns.items() if place is not None}
        has_parts = any(name in self._part_columns for name in parts.sufficient)
        if self._reply_column is None and table.header and not has_parts:
            raise InputError(
                f"{path} has no replies. Give it a label, scores, answer or reply column."
            )

        # If one cell decides the reply, rows with the same text there share one object. A million
        # replies that are a bare label then take almost no memory.
        self._only_column = self._reply_column
        if self._reply_column is None and len(self._part_columns) == 1:
            self._only_column = self._part_columns.get("label")
        self._reply_by_text: dict[str, Any] = {}

    def read(self, cells: Sequence[Any]) -> Any:
        if self._only_column is None or not isinstance(cells[self._only_column], str):
            return self._reply_in(cells)
        text = cells[self._only_column]
        if text not in self._reply_by_text:
            self._reply_by_text[text] = self._reply_in(cells)
        return self._reply_by_text[text]

    def _reply_in(self, cells: Sequence[Any]) -> Any:
        if self._reply_column is not None:
            return plain_reply(cells[self._reply_column])
        if not self._has_header:
            reply = cells[0] if len(cells) == 1 else list(cells)
            return plain_reply(reply)
        parts = {}
        for name, column in self._part_columns.items():
            # An empty answer is a reply too: it means that the passage holds no answer.
            if name == "answer" or cells[column] not in (None, ""):
                parts[name] = cells[column]
        return plain_reply(parts)
