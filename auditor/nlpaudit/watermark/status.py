"""`audit watermark status` sums up what the watermark has done so far."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from nlpaudit.detector.accounts import standing_alerts
from nlpaudit.detector.files import has_detector
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.databases import open_evidence
from nlpaudit.watermark.files import Policy, read_policy
from nlpaudit.watermark.marker import WORD_VOTES_RETIRED, LiveWatermark
from nlpaudit.watermark.result import AccountCost, AccountStatus, SignatureStatus, Status
from nlpaudit.watermark.setup import kept_cost
from nlpaudit.watermark.signature.changed_labels import WARNING_SHARE, Changes, stored_changes
from nlpaudit_watermark.marks import sketch
from nlpaudit_watermark.marks.ledger import Account, Entries

EXCEPTIONS = {
    "failed": "selected queries answered truly because the ledger failed",
    "exempt": "marks withheld from exempt accounts",
    "switched_off": "marks withheld by the kill switch",
    "shadow": "marks that shadow mode would have given",
    "passed_over": "selected queries passed over by a rule, or forgotten",
    "over_limit": "repeats of a mark that would have taken an account past its share",
    "under_decoy": "marks that a decoy took the place of",
    "retired": "calls to queries retired as popular",
}
"""These are the events in which a true answer goes out where a mark might have."""
_MOST_ACCOUNT_ALERTS = 20
_MOST_ALTERED_SHOWN = 5
_ALERTS = {
    "failed": "{} selected queries were answered truly, as the ledger could not take them.",
    "unsupported": "{} calls had multi-label, regression or partial scores, which get no marks.",
    "unsigned": "{} calls did not have the signature's labels, and went out unsigned.",
    "unscreened": "{} queries passed a guard whose detector could not read them.",
    "bad_policy": "A guard stopped marking {} times, as its policy, key or signer did not read.",
}


def status(workspace: Workspace) -> Status:
    """Read the policy, the ledger and the accounts' totals into one report."""
    policy = read_policy(workspace)
    with open_evidence(workspace) as ledger, ledger.reading() as entries:
        record_counts = entries.kinds()
        accounts = entries.accounts()
        totals = entries.totals()
        estimated_distinct = entries.distinct_queries()
        # A process that is killed loses its latest counts, but never the calls that it recorded.
        marked_calls = max(totals["altered"], entries.count_altered())
        most_altered = _most_altered(entries)
        commitments = _commitments(entries)
        forgotten_marks = sum(1 for _, _, was_marked in entries.closed() if was_marked)

    alerts = _alerts(workspace, policy, totals)
    served = stored_changes(workspace)
    shadowed = stored_changes(workspace, shadow=True)
    altered_calls = marked_calls + totals["signature_changed"]
    calls = max(totals["calls"], altered_calls)
    marks = sum(count for (_, is_marked), count in record_counts.items() if is_marked)
    distinct_queries = max(record_counts.total(), estimated_distinct)
    return Status(
        mode=policy.mode,
        rate=policy.rate,
        max_changed=policy.max_changed,
        max_move=policy.limits.max_move,
        keep_thresholds=list(policy.limits.thresholds),
        key_ids=list(policy.rates),
        rules=policy.rules.to_json() | {"protected": len(policy.rules.protected)},
        calls=calls,
        altered_calls=altered_calls,
        share_of_calls=_share(altered_calls, calls),
        distinct_queries=distinct_queries,
        marks=marks,
        controls=record_counts.total() - marks,
        forgotten_marks=forgotten_marks,
        share_of_distinct=_share(marks + forgotten_marks, distinct_queries),
        exceptions={event: totals[event] for event in EXCEPTIONS},
        most_altered=most_altered,
        accounts=_account_rows(accounts, record_counts, served, shadowed),
        commitments=commitments,
        alerts=alerts + _account_alerts(policy, served),
        signature=_signature(workspace, policy, totals, estimated_distinct),
    )


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _most_altered(entries: Entries) -> list[dict[str, Any]]:
    """List the marks that were served most often, by their account."""
    marks = []
    for tag, calls in entries.most_altered(_MOST_ALTERED_SHOWN):
        if record := entries.record(tag):
            marks.append({"account": record.account, "calls": calls})
    return marks


def _commitments(entries: Entries) -> list[dict[str, Any]]:
    return [
        {"digest": digest, "time": iso_time(time_ns), "records": len(json.loads(content)["leaves"])}
        for digest, time_ns, content in entries.commitments()
    ]


def _alerts(workspace: Workspace, policy: Policy, totals: Counter[str]) -> list[str]:
    """List the failures that guards have counted, and the problems that stand now."""
    alerts = [text.format(f"{totals[event]:,}") for event, text in _ALERTS.items() if totals[event]]
    if policy.has_only_word_votes:
        alerts.append(WORD_VOTES_RETIRED)
    try:
        LiveWatermark.load(workspace)
    except InputError as error:
        alerts.append(str(error))
    if has_detector(workspace):
        detector_alerts = standing_alerts(workspace)
        if detector_alerts:
            alerts.append(f"{detector_alerts} `audit detector status` lists them.")
    return alerts


def _account_alerts(policy: Policy, served: Mapping[str, Changes]) -> list[str]:
    """Warn of the accounts that have had more labels changed than the rate of marks explains."""
    names = [
        name
        for name, changes in served.items()
        if changes.is_high and changes.share > policy.rate and name not in policy.rules.exempt
    ]
    names.sort(key=lambda name: -served[name].changed)
    return [
        f"The account {name!r} has had {served[name].share:.1%} of its labels changed, which is "
        f"above {WARNING_SHARE:.0%}. If it is honest, run `audit watermark set --exempt` for it."
        for name in names[:_MOST_ACCOUNT_ALERTS]
    ]


def _account_rows(
    accounts: Iterable[Account],
    record_counts: Counter[tuple[str, bool]],
    served: Mapping[str, Changes],
    shadowed: Mapping[str, Changes],
) -> list[AccountStatus]:
    """Describe each account that is not erased, busiest first."""
    rows = []
    for account in accounts:
        if account.erased:
            continue
        changes = served.get(account.name, Changes())
        changed_share = changes.share if account.name in served else None
        row = AccountStatus(
            account=account.name,
            distinct_queries=round(sketch.count(account.seen)),
            marks=record_counts[account.name, True],
            controls=record_counts[account.name, False],
            changed_labels=changes.changed,
            changed_share=changed_share,
            served=_account_cost(changes),
            shadow=_account_cost(shadowed.get(account.name)),
        )
        rows.append(row)
    return sorted(rows, key=lambda row: -row.distinct_queries)


def _account_cost(changes: Changes | None) -> AccountCost | None:
    if not (changes and changes.answers):
        return None
    return AccountCost(
        answers=changes.answers,
        changed_labels=changes.changed,
        mean_shift=changes.mean_shift,
        largest_move=changes.largest_move,
        changed_decisions=changes.crossed_shares,
    )


def _signature(
    workspace: Workspace, policy: Policy, totals: Counter[str], distinct_queries: int
) -> SignatureStatus | None:
    signed = totals["signed"]
    if not (policy.strength or signed):
        return None
    return SignatureStatus(
        strength=policy.strength,
        signed=signed,
        distinct_signed=min(distinct_queries, totals["signed_semantic"] or signed),
        mean_shift=_share(totals["shift_millionths"] / 1e6, signed),
        labels_changed=totals["signature_changed"],
        cost=kept_cost(workspace, policy),
    )


def iso_time(nanoseconds: int) -> str:
    """Write one of the ledger's times in ISO 8601, in UTC and to the second."""
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="seconds")
