"""What the detector would have made of a log. Nothing is stored, and no account is touched."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.data.accounts import ACCOUNT_COLUMNS, read_accounts
from nlpaudit.data.examples import read_examples
from nlpaudit.detection.accounts import watched
from nlpaudit.detection.features import vectors_of
from nlpaudit.guarding.screen import observations
from nlpaudit.model.inputs import open_table, queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.model.runner import Model
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.detector import Detection, Replay
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ANONYMOUS, SCOPES, DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage import detector_files as files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_detectors.detector import Detector
from nlpaudit_detectors.monitor import Observation, falls_on, replay
from nlpaudit_watermark.keys import query_digest

_AT_ONCE = 2000


def detect(
    model: ModelLike,
    data: DataLike,
    *,
    account_column: str | None = None,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> Replay:
    """Replays a log in its order, by account if it has an account column."""
    space, notices, source = Workspace.at(workspace), Notices(progress), as_data(data)
    stored, policy = files.read_detector(space), files.read_detector_policy(space)
    table = open_table(source, [account_column or "", *ACCOUNT_COLUMNS])
    settings = replace(as_model(model), task=stored.task, precision=stored.precision)
    victim = load_model(settings, None, notices, features=True).model
    stored.check_model(victim.fingerprint)
    table, accounts = read_accounts(table, account_column, source, notices)
    fields = replace(victim.task.fields, labelled=False)
    examples = read_examples(table, fields, source, notices)
    found = _screen(victim, stored.detector, queries_of(examples), policy, notices)

    log = [(a, *found[e.query]) for e, a in zip(examples, accounts, strict=True) if e.query]
    alerts, watches = replay(
        ((None if name in policy.allowed else name, seen) for name, _, seen in log),
        policy.sensitivity,
    )
    rows = [
        Detection(seen.flagged, score, seen.nonsense, name, alert)
        for (name, score, seen), alert in zip(log, alerts, strict=True)
    ]
    affected = Counter(
        scope
        for row in rows
        if row.account not in policy.allowed
        for scope in SCOPES
        if falls_on(scope, row.flagged, row.alert, row.account == ANONYMOUS)
    )
    remaining = iter(rows)
    return Replay(
        rows=[next(remaining) if example.query else None for example in examples],
        flagged=Rate.of([row.flagged for row in rows]),
        accounts=watched(watches),
        affected={scope: affected[scope] for scope in SCOPES},
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _screen(
    victim: Model,
    detector: Detector,
    logged: Sequence[Query],
    policy: files.DetectorPolicy,
    progress: Progress,
) -> dict[Query, tuple[float, Observation]]:
    queries = list(dict.fromkeys(logged))
    found: dict[Query, tuple[float, Observation]] = {}
    with progress.stage("Running the model", len(queries)) as advance:
        for start in range(0, len(queries), _AT_ONCE):
            part = queries[start : start + _AT_ONCE]
            screening = detector.screen(vectors_of(victim, detector.features, part, advance))
            digests = [query_digest(victim.token_ids(query)) for query in part]
            seen = [s._replace(time=0) for s in observations(digests, screening, policy)]
            scores = [round(score, 4) for score in screening.scores.tolist()]
            found.update(zip(part, zip(scores, seen, strict=True), strict=True))
    return found
