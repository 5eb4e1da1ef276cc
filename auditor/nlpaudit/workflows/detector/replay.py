"""What the detector would have made of a log. Nothing is stored, and no account is touched."""

from collections import Counter, defaultdict
from dataclasses import replace

from nlpaudit.data.accounts import ACCOUNT_COLUMNS, read_accounts
from nlpaudit.data.examples import read_examples
from nlpaudit.detection.accounts import watched
from nlpaudit.detection.features import vectors_of
from nlpaudit.guarding.screen import observations
from nlpaudit.model.inputs import open_table, queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.detector import Detection, Replay
from nlpaudit.report.rate import Rate
from nlpaudit.settings import ANONYMOUS, SCOPES, DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage import detector_files as files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.zero_shot import ZeroShot
from nlpaudit.types import Query
from nlpaudit_detectors.monitor import Observation, Watch, falls_on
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
    paired = stored.task != ZeroShot.name and TASK_TYPES[stored.task].fields.pair is not None
    table = open_table(source, [account_column or "", *ACCOUNT_COLUMNS], paired)
    settings = replace(as_model(model), task=stored.task, precision=stored.precision)
    victim = load_model(settings, None, notices, features=True).model
    stored.check_model(victim.fingerprint)
    table, accounts = read_accounts(table, account_column, source, notices)
    fields = replace(victim.task.row_fields, labelled=False)
    made = victim.task.from_rows(read_examples(table, fields, source, notices), table, source)
    examples = [example for own in made for example in own]
    accounts = [account for account, own in zip(accounts, made, strict=True) for _ in own]

    queries, detector = list(dict.fromkeys(queries_of(examples))), stored.detector
    found: dict[Query, tuple[float, Observation]] = {}
    with notices.stage("Running the model", len(queries)) as advance:
        for start in range(0, len(queries), _AT_ONCE):
            part = queries[start : start + _AT_ONCE]
            screening = detector.screen(vectors_of(victim, detector.features, part, advance))
            digests = [query_digest(victim.token_ids(query)) for query in part]
            observed = observations(digests, screening, policy, now=0)
            for query, score, seen in zip(part, screening.scores, observed, strict=True):
                found[query] = round(float(score), 4), seen

    watches: dict[str, Watch] = defaultdict(Watch)
    rows: list[Detection | None] = []
    affected: Counter[str] = Counter()
    for example, account in zip(examples, accounts, strict=True):
        if example.query is None:
            rows.append(None)
            continue
        (score, seen), alert, shared = found[example.query], False, account == ANONYMOUS
        if account not in policy.allowed:
            if account is not None:
                watches[account] = watches[account].after([seen], policy.sensitivity)
                alert = bool(watches[account].alert_at)
            affected.update(s for s in SCOPES if falls_on(s, seen.flagged, alert, shared))
        rows.append(Detection(seen.flagged, score, seen.nonsense, account, alert))
    return Replay(
        rows=rows,
        flagged=Rate.of([row.flagged for row in rows if row]),
        accounts=watched(watches),
        affected={scope: affected[scope] for scope in SCOPES},
        notices=notices.messages,
        cautions=notices.cautions,
    )
