"""Getting a suspect's replies from a model that can be loaded, or from a file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.model.loader import load_folder, load_model
from nlpaudit.model.run.function import is_function
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.files import file_digest, write_file
from nlpaudit.tasks.answer_kind import AnswerKind, Capability
from nlpaudit.tasks.choice import TASK_TYPES, tasks_for
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.watermark.suspect_folder import survey_suspect
from nlpaudit.watermark.verification.case import Case
from nlpaudit.watermark.verification.replies import plain_reply, read_reply_table

DISCLOSURE = "The marks' probes are your customers' own queries, word for word."
_PROBE_KEYS: dict[AnswerKind[Any], tuple[str, str]] = {SPAN: ("question", "context")}
_USUAL_PART_COLUMNS = (("label", "score", "scores", "answer"), ("label", "scores", "answer"))
"""The columns that may hold parts of a reply, and those of them of which a file needs one."""
_PART_COLUMNS: dict[AnswerKind[Any], tuple[tuple[str, ...], tuple[str, ...]]] = {
    RELEVANCE: (("raw_score", "score", "rank"), ("raw_score", "score", "rank")),
}
_REPLY_COLUMNS = ("reply", "response", "output", "prediction", "result", "embedding", "entities")


@dataclass(frozen=True)
class SuspectReplies:
    suspect: dict[str, Any]
    """Its name, and its fingerprint where it has one."""
    replies: Mapping[str, Any]
    """By probe id, as they came."""


def ask_model(settings: ModelSettings, case: Case, progress: Progress) -> SuspectReplies:
    probes = case.probes
    paired = any(query.pair is not None for query in probes.values())
    tasks = tasks_for(case.kind)
    task = next((name for name in tasks if bool(TASK_TYPES[name].fields.pair) == paired), tasks[0])
    may_refuse = Capability.NO_ANSWER in TASK_TYPES[task].head_type.capabilities
    refuses = may_refuse and any(not record.truth for record in case.records)
    if probes:
        settings = replace(settings, task=task, no_answer=refuses)
    if is_function(settings):
        model = load_model(settings, None, progress).model
    else:
        model = load_folder(survey_suspect(settings, progress), settings, None, progress).model
    with progress.stage("Asking the suspect", len(probes)) as advance:
        answers = model(list(probes.values()), advance)
    replies = {name: answer.to_json() for name, answer in zip(probes, answers, strict=True)}
    known = {"name": settings.name, "fingerprint": model.fingerprint, "revision": model.revision}
    return SuspectReplies(known, replies)


def write_probes(case: Case, path: Path) -> int:
    keys = _PROBE_KEYS.get(case.kind, ("text", "text_pair"))
    rows = []
    for name, query in case.probes.items():
        rows.append(json.dumps({"id": name, **dict(zip(keys, query.texts, strict=False))}) + "\n")
    write_file(path, "".join(rows).encode())
    return len(rows)


def read_answers(path: Path, case: Case, progress: Progress) -> SuspectReplies:
    """Rows have a probe's `id`, or else are in the probes' order, as `audit predict` prints."""
    table = read_reply_table(path, ("id", "label", "answer", "score", "rank", *_REPLY_COLUMNS))
    names, ids, whole = case.probe_ids, table.find(["id"]), table.find(_REPLY_COLUMNS)
    if ids is None:
        if len(table.rows) != len(names):
            raise InputError(
                f"{path} has {len(table.rows):,} rows and no id column, and there are "
                f"{len(names):,} probes now. Copy each probe's id into its row."
            )
        progress.notice(f"{path} has no ids, so its rows are taken in the probes' order.")
    keys, sufficient = _PART_COLUMNS.get(case.kind, _USUAL_PART_COLUMNS)
    columns = {key: table.find([key]) for key in keys}
    given = {key: at for key, at in columns.items() if at is not None}
    if whole is None and table.header and given.keys().isdisjoint(sufficient):
        raise InputError(f"{path} has no replies. Give it a label, scores, answer or reply column.")

    def reply_of(cells: Sequence[Any]) -> Any:
        if whole is not None:
            return plain_reply(cells[whole])
        if table.header is None:
            return plain_reply(cells[0] if len(cells) == 1 else list(cells))
        found = ((key, cells[at]) for key, at in given.items())
        return plain_reply(
            {k: cell for k, cell in found if k == "answer" or cell not in (None, "")}
        )

    replies: dict[str, Any] = {}
    # A million replies that are a bare label then take no room.
    only = whole if whole is not None else given.get("label") if len(given) == 1 else None
    by_label: dict[str, Any] = {}
    for index, row in enumerate(table.rows):
        name = names[index] if ids is None else str(row.cells[ids]).strip()
        if only is None or not isinstance(label := row.cells[only], str):
            reply = reply_of(row.cells)
        elif (reply := by_label.get(label)) is None:
            reply = by_label[label] = reply_of(row.cells)
        if replies.setdefault(name, reply) != reply:
            raise InputError(f"{path}, {row.place}: a second, different reply to {name}. Keep one.")
    known = {name: replies[name] for name in names if name in replies}
    if names and not known:
        raise InputError(
            f"No id in {path} is one of this ledger's probes. "
            "Use the ids from `audit watermark probes`."
        )
    return SuspectReplies({"name": path.name, "fingerprint": file_digest(path)}, known)
