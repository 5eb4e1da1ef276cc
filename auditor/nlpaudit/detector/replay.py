"""`audit detect` shows what the guard would have made of a log, and stores nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nlpaudit.data.accounts import ACCOUNT_COLUMNS, read_accounts
from nlpaudit.data.examples import read_examples
from nlpaudit.detector import files
from nlpaudit.detector.accounts import DRIFTED, Seen
from nlpaudit.detector.judge import ALERTS, Judge, ScreenedQuery, screened_queries
from nlpaudit.detector.result import Detection, Replay
from nlpaudit.detector.watcher import POOLS, PROFILES, Watcher
from nlpaudit.model.inputs import open_table
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Advance, Notices, Progress
from nlpaudit.report.rate import Rate
from nlpaudit.scanning.result import working_copies
from nlpaudit.settings import SCOPES, DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage.account_states import LocalStates
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.thieves.copies import queries_for_the_best
from nlpaudit.types import Query
from nlpaudit_detectors import words
from nlpaudit_watermark.keys import query_digest

_QUERIES_AT_ONCE = 2000
"""The model's outputs are large, so only this many are held at a time."""


class _LogRow(NamedTuple):
    """This is one query of a log, with the account that sent it if the log names one."""

    account: str | None
    query: Query | None
    """This is None for a row with no text."""


class _Scored(NamedTuple):
    """This is what the detector made of one distinct query."""

    score: float
    query: ScreenedQuery


def detect(
    model: ModelLike,
    data: DataLike,
    *,
    account_column: str | None = None,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> Replay:
    """Replay a log in its order, as if each row were one call to a guard that has just started.

    Accounts are tested if the log has an account column.
    """
    opened_workspace = Workspace.at(workspace)
    notices = Notices(progress)
    stored = files.read_detector(opened_workspace)
    policy = files.read_detector_policy(opened_workspace)
    victim, log = _open_model_and_log(model, data, account_column, stored, notices)

    scored = _score_log(victim, log, stored, policy, notices)

    alerts = LocalStates(ALERTS)
    profiles = LocalStates(PROFILES)
    pools = LocalStates(POOLS)
    judge = Judge(alerts, Watcher(profiles, pools))
    copies = working_copies(opened_workspace)
    copy_queries = queries_for_the_best(copies)
    detections: list[Detection | None] = []
    affected = dict.fromkeys(SCOPES, 0)
    for row in log:
        if row.query is None:
            detections.append(None)
            continue
        score, query = scored[row.query]
        judgement = judge.judge(row.account, [query], stored, policy, copy_queries)
        for scope in SCOPES:
            affected[scope] += len(judgement.affected_places(scope))
        detection = Detection(
            flagged=query.observation.flagged,
            score=score,
            nonsense=query.observation.nonsense,
            account=row.account,
            alert=judgement.under_alert,
            watch=bool(judgement.watch.reasons),
            reasons=judgement.watch.reasons,
        )
        detections.append(detection)

    summary = Seen(alerts.states, profiles.states, pools.states, stored.norms, copies).summary()
    if summary.drifted:
        notices.notice(DRIFTED)
    return Replay(
        rows=detections,
        flagged=Rate.of([detection.flagged for detection in detections if detection]),
        accounts=summary.accounts,
        affected=affected,
        group=summary.group,
        drifted=summary.drifted,
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _open_model_and_log(
    model: ModelLike,
    data: DataLike,
    account_column: str | None,
    stored: files.StoredDetector,
    notices: Notices,
) -> tuple[Model, list[_LogRow]]:
    """Load the model as the detector knows it, and read each query of the log with its account."""
    source = as_data(data)
    paired = TASK_TYPES[stored.task].file_fields().pair is not None
    table = open_table(source, [account_column or "", *ACCOUNT_COLUMNS], paired)
    settings = replace(as_model(model), task=stored.task, precision=stored.precision)
    victim = load_model(settings, None, notices, features=True).model
    stored.check_model(victim.fingerprint)

    table, accounts = read_accounts(table, account_column, source, notices)
    fields = replace(victim.task.file_fields(), labelled=False)
    rows = victim.task.from_rows(read_examples(table, fields, source, notices), table, source)
    log = []
    # One row of the file can hold several queries, such as a reranker's documents.
    for account, examples in zip(accounts, rows, strict=True):
        log += [_LogRow(account, example.query) for example in examples]
    return victim, log


def _score_log(
    model: Model,
    log: Sequence[_LogRow],
    stored: files.StoredDetector,
    policy: files.DetectorPolicy,
    progress: Progress,
) -> dict[Query, _Scored]:
    """Score each distinct query of the log once."""
    distinct = list(dict.fromkeys(row.query for row in log if row.query is not None))
    scored: dict[Query, _Scored] = {}
    with progress.stage("Running the model", len(distinct)) as advance:
        for start in range(0, len(distinct), _QUERIES_AT_ONCE):
            queries = distinct[start : start + _QUERIES_AT_ONCE]
            scored |= _score(model, queries, stored, policy, advance)
    return scored


def _score(
    model: Model,
    queries: Sequence[Query],
    stored: files.StoredDetector,
    policy: files.DetectorPolicy,
    advance: Advance,
) -> dict[Query, _Scored]:
    """Run the model and the detector on distinct queries."""
    outputs = model.run(queries, advance)
    rows = stored.detector.rows(
        [words.read(query.texts) for query in queries],
        [output.first_logits for output in outputs],
        [output.features for output in outputs],
        model.task.kind.per_token,
    )
    screening = stored.detector.screen(rows)
    digests = [query_digest(model.token_ids(query)) for query in queries]
    top_scores = [output.answer.score for output in outputs]
    screened = screened_queries(rows, screening, digests, top_scores, stored.norms, policy, now=0)
    scores = screening.scores.round(4).tolist()
    return {query: _Scored(scores[place], screened[place]) for place, query in enumerate(queries)}
