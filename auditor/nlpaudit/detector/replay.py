"""What the detector would have made of a log. Nothing is stored, and no account is touched."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nlpaudit.data.accounts import ACCOUNT_COLUMNS, read_accounts
from nlpaudit.data.examples import read_examples
from nlpaudit.detector import files
from nlpaudit.detector.accounts import DRIFTED, Seen
from nlpaudit.detector.result import Detection, Replay
from nlpaudit.detector.screen import observations, sketch_seed, unseen
from nlpaudit.detector.watcher import POOLS, PROFILES, Watcher
from nlpaudit.model.inputs import open_table, queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Advance, Notices, Progress
from nlpaudit.report.rate import Rate
from nlpaudit.scanning.result import working_copies
from nlpaudit.settings import ANONYMOUS, SCOPES, DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage.account_states import LocalStates
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.zero_shot import ZeroShot
from nlpaudit.thieves.copies import queries_for_the_best
from nlpaudit.types import Query
from nlpaudit_detectors import words
from nlpaudit_detectors.monitor import AlertTest, Observation, falls_on
from nlpaudit_detectors.watching import Sighting, sightings
from nlpaudit_watermark.keys import query_digest

_AT_ONCE = 2000


class _Screened(NamedTuple):
    score: float
    seen: Observation
    sighting: Sighting | None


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

    queries, found = list(dict.fromkeys(queries_of(examples))), dict[Query, _Screened]()
    with notices.stage("Running the model", len(queries)) as advance:
        for start in range(0, len(queries), _AT_ONCE):
            part = queries[start : start + _AT_ONCE]
            found.update(zip(part, _screen(victim, part, stored, policy, advance), strict=True))

    alerts: dict[str, AlertTest] = defaultdict(AlertTest)
    profiles, pools = LocalStates(PROFILES), LocalStates(POOLS)
    working = working_copies(space)
    copy_queries = queries_for_the_best(working)
    watcher = Watcher(profiles, pools)
    rows: list[Detection | None] = []
    affected: Counter[str] = Counter()
    for example, account in zip(examples, accounts, strict=True):
        if example.query is None:
            rows.append(None)
            continue
        (score, seen, sighting), alert, reasons = found[example.query], False, []
        if account is not None and account not in policy.allowed:
            new = len(unseen([seen], alerts[account]))
            alerts[account] = alerts[account].after([seen], policy.sensitivity)
            alert = bool(alerts[account].alert_at)
            if sighting and account not in policy.accepted:
                news = [sighting] * new, [seen.flagged] * new
                reasons = watcher.see(account, *news, stored, policy, copy_queries).reasons
        if account not in policy.allowed:
            suspect, shared = alert or (policy.act_on_watch and bool(reasons)), account == ANONYMOUS
            affected.update(s for s in SCOPES if falls_on(s, seen.nonsense, suspect, shared))
        rows.append(
            Detection(seen.flagged, score, seen.nonsense, account, alert, bool(reasons), reasons)
        )
    summary = Seen(alerts, profiles.states, pools.states, stored.norms, working).summary()
    if summary["drifted"]:
        notices.notice(DRIFTED)
    return Replay(
        rows=rows,
        flagged=Rate.of([row.flagged for row in rows if row]),
        affected={scope: affected[scope] for scope in SCOPES},
        notices=notices.messages,
        cautions=notices.cautions,
        **summary,
    )


def _screen(
    model: Model,
    queries: Sequence[Query],
    stored: files.StoredDetector,
    policy: files.DetectorPolicy,
    advance: Advance,
) -> list[_Screened]:
    outputs, read = model.run(queries, advance), [words.read(query.texts) for query in queries]
    given = [o.first_logits for o in outputs], [o.features for o in outputs]
    rows = stored.detector.rows(read, *given, model.task.kind.per_token)
    screening, tops = stored.detector.screen(rows), [output.answer.score for output in outputs]
    seen = observations([query_digest(model.token_ids(q)) for q in queries], screening, policy, 0)
    watched: Sequence[Sighting | None] = [None] * len(queries)
    if stored.norms:
        watched = sightings(stored.norms, rows, screening.flagged, tops, sketch_seed(policy), 0)
    return [*map(_Screened, screening.scores.round(4).tolist(), seen, watched)]
