"""What the watermark has done so far."""

import json
from collections import Counter
from datetime import UTC, datetime

from nlpaudit.detector.accounts import standing_alerts
from nlpaudit.detector.files import has_detector
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.databases import open_ledger
from nlpaudit.watermark.files import Policy, read_policy
from nlpaudit.watermark.marker import WORD_VOTES_RETIRED, Setup
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.result import AccountCost, AccountStatus, SignatureStatus, Status
from nlpaudit.watermark.setup import kept_cost
from nlpaudit.watermark.signature.changed_labels import WARNING_SHARE, Changes, stored_changes
from nlpaudit_watermark.marks import sketch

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
_WARNINGS = 20
_ALERTS = {
    "failed": "{} selected queries were answered truly, as the ledger could not take them.",
    "unsupported": "{} calls had multi-label, regression or partial scores, which get no marks.",
    "unsigned": "{} calls did not have the signature's labels, and went out unsigned.",
    "unscreened": "{} queries passed a guard whose detector could not read them.",
    "bad_policy": "A guard stopped marking {} times, as its policy, key or signer did not read.",
}


def status(workspace: Workspace) -> Status:
    policy = read_policy(workspace)
    with open_ledger(workspace) as ledger, _inspected(ledger).reading() as entries:
        kinds, accounts = entries.kinds(), entries.accounts()
        totals, seen = entries.totals(), entries.distinct_queries()
        # A process that was killed loses its last counts, and never its recorded calls.
        altered = max(totals["altered"], entries.count_altered())
        popular = [(entries.record(tag), count) for tag, count in entries.most_altered(5)]
        commitments = entries.commitments()
        forgotten_marks = sum(marked for _, _, marked in entries.closed())

    alerts = [text.format(f"{totals[event]:,}") for event, text in _ALERTS.items() if totals[event]]
    if policy.has_only_word_votes:
        alerts.append(WORD_VOTES_RETIRED)
    try:
        Setup.load(workspace)
    except InputError as error:
        alerts.append(str(error))
    if has_detector(workspace) and (standing := standing_alerts(workspace)):
        alerts.append(f"{standing} `audit detector status` lists them.")
    changes = stored_changes(workspace)
    shadowed = stored_changes(workspace, shadow=True)
    high = [
        name
        for name, own in changes.items()
        if own.is_high and own.share > policy.rate and name not in policy.rules.exempt
    ]
    alerts += [
        f"The account {name!r} has had {changes[name].share:.1%} of its labels changed, which is "
        f"above {WARNING_SHARE:.0%}. If it is honest, run `audit watermark set --exempt` for it."
        for name in sorted(high, key=lambda name: -changes[name].changed)[:_WARNINGS]
    ]
    altered += totals["signature_changed"]
    marks = sum(count for (_, marked), count in kinds.items() if marked)
    distinct, calls = max(kinds.total(), seen), max(totals["calls"], altered)
    rows = [
        AccountStatus(
            account=account.name,
            distinct_queries=round(sketch.count(account.seen)),
            marks=kinds[account.name, True],
            controls=kinds[account.name, False],
            changed_labels=changes.get(account.name, Changes()).changed,
            changed_share=changes[account.name].share if account.name in changes else None,
            served=_paid(changes.get(account.name)),
            shadow=_paid(shadowed.get(account.name)),
        )
        for account in accounts
        if not account.erased
    ]
    return Status(
        mode=policy.mode,
        rate=policy.rate,
        max_changed=policy.max_changed,
        max_move=policy.limits.max_move,
        keep_thresholds=list(policy.limits.thresholds),
        key_ids=list(policy.rates),
        rules=policy.rules.to_json() | {"protected": len(policy.rules.protected)},
        calls=calls,
        altered_calls=altered,
        share_of_calls=altered / calls if calls else None,
        distinct_queries=distinct,
        marks=marks,
        controls=kinds.total() - marks,
        forgotten_marks=forgotten_marks,
        share_of_distinct=(marks + forgotten_marks) / distinct if distinct else None,
        exceptions={event: totals[event] for event in EXCEPTIONS},
        most_altered=[{"account": own.account, "calls": count} for own, count in popular if own],
        accounts=sorted(rows, key=lambda row: -row.distinct_queries),
        commitments=[
            {
                "digest": digest,
                "time": moment_of(when),
                "records": len(json.loads(content)["leaves"]),
            }
            for digest, when, content in commitments
        ],
        alerts=alerts,
        signature=_signature(workspace, policy, totals, seen),
    )


def _paid(changes: Changes | None) -> AccountCost | None:
    if not (changes and changes.answers):
        return None
    return AccountCost(
        answers=changes.answers,
        changed_labels=changes.changed,
        mean_shift=changes.mean_shift,
        largest_move=changes.largest_move,
        changed_decisions=changes.crossed_shares,
    )


def _inspected(ledger: Ledger) -> Ledger:
    ledger.database.inspect()
    return ledger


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
        mean_shift=totals["shift_millionths"] / 1e6 / signed if signed else None,
        labels_changed=totals["signature_changed"],
        cost=kept_cost(workspace, policy),
    )


def moment_of(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="seconds")
