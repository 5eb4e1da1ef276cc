"""These views show a trained detector, a replayed log, and the accounts that are watched."""

from collections.abc import Sequence
from typing import Any

from nlpaudit.detector.result import (
    AccountReport,
    DetectorReport,
    DetectorStatus,
    Replay,
    WatchedAccount,
)
from nlpaudit.report.blocks import Bullets, Facts, Headline, Paragraph, Table, View
from nlpaudit.report.cells import rate, share
from nlpaudit.report.lists import next_steps, skips

SCOPE_WORDS = {
    "query": "nonsense queries",
    "account": "every query of an account under alert",
    "both": "nonsense queries, and every query of an account under alert",
}
REPLAY_ADVICE = next_steps(
    ["Replay a real log with `audit detect LOG` before the detector acts on anyone."]
)
_ACCOUNTS_SHOWN = 15
_HOURS_SHOWN = 12
_QUERY_CHARACTERS_SHOWN = 120


def training_view(report: DetectorReport) -> View:
    """Show how many of a thief's queries, and how many real ones, the detector flags."""
    calibration = report.calibration
    sizes = ", ".join(f"{name} {count:,}" for name, count in report.real_queries.items())
    false_alarms = (
        f"{calibration['expected']:.2%} of distinct queries like these, and at most "
        f"{calibration['bound']:.2%} with 95% confidence"
    )
    facts = [("Real queries", sizes), ("False alarms", false_alarms)]
    if report.false_alarms:
        facts.append(("Measured", f"{report.false_alarms} of the test queries"))
    view: View = [Headline(report.headline), Facts(facts)]
    if not report.generators:  # A recalibration plays no thief.
        return view
    nearest_a_flag = Bullets(
        f"The real test queries nearest a flag (threshold {calibration['threshold']:+.1f})",
        [_scored_query(query) for query in report.most_flagged],
        is_detail=True,
        has_customer_text=True,
    )
    return [*view, *_detection_tables(report), nearest_a_flag, skips(report), REPLAY_ADVICE]


def _detection_tables(report: DetectorReport) -> View:
    at_threshold = [
        {
            "Thief's queries": result.generator.upper(),
            "Flagged": rate(result.detection),
            "If unseen": rate(result.detection_if_left_out),
            "Nonsense": f"{result.nonsense.value:.0%}",
        }
        for result in report.generators
    ]
    as_classifier = [
        {
            "Thief's queries": result.generator.upper(),
            "Balanced accuracy": share(result.balanced_accuracy.value),
            "By length": share(result.length_only_accuracy.value),
            "AUROC": f"{result.auroc:.3f}",
        }
        for result in report.generators
    ]
    return [
        Table("Detection at the calibrated threshold", at_threshold),
        Paragraph(
            "If unseen is the share flagged by a detector that was trained without that kind. "
            "Nonsense is the share that counts toward an account's alert."
        ),
        Table("Telling a thief's queries from real ones", as_classifier, is_detail=True),
        Paragraph("By length is the accuracy from token counts alone.", is_detail=True),
    ]


def _scored_query(query: dict[str, Any]) -> str:
    flagged = ", flagged" if query["flagged"] else ""
    # The workspace saves these without their text.
    text = " | ".join(query.get("query", ()))[:_QUERY_CHARACTERS_SHOWN]
    return f"{query['score']:+.1f}{flagged} ({query['place']}): {text}"


def replay_view(replay: Replay) -> View:
    """Show what the detector would have done to the accounts of a log."""
    headline = Headline(f"Flagged {replay.flagged} of {replay.flagged.n:,} queries.")
    if not replay.accounts:
        advice = "The file names no accounts. To test them, give --account-column."
        return [headline, Paragraph(advice)]
    affected = replay.affected
    consequence = (
        f"reject or decoy would have fallen on {affected['query']:,} rows with --scope query, "
        f"{affected['account']:,} with --scope account, and {affected['both']:,} with both. "
        "reject also refuses the rest of each row's request."
    )
    return [headline, _all_accounts(replay.accounts), Paragraph(consequence)]


def status_view(status: DetectorStatus) -> View:
    """Show the policy, and the accounts that the detector has seen."""
    policy = status.policy
    action = f"{policy['on_flag']}, for {SCOPE_WORDS[policy['scope']]}"
    alerts = (
        f"above {policy['tolerance']:.0%} nonsense; for an account that stays below, "
        f"the chance of ever raising one is at most {policy['false_alerts']:g}"
    )
    if status.fleet:
        alerts += ". Each other model of the fleet adds its own chance to that"
    watch = "counts as under alert" if policy["act_on_watch"] else "changes no answer"
    facts = [
        ("Model", status.model),
        ("Action", f"{action}, unless a server has --on-flag"),
        (
            "False alarms",
            f"at most {status.calibration['bound']:.2%} of distinct queries like yours",
        ),
        ("Alerts", alerts),
        ("On watch", watch),
        ("Samples", f"{policy['samples']} queries for each account"),
        ("Allowed", ", ".join(map(repr, policy["allowed"])) or "nobody"),
        ("Accepted", ", ".join(map(repr, policy["accepted"])) or "nobody"),
    ]
    view: View = [Facts(facts)]
    if status.accounts:
        view.append(_all_accounts(status.accounts))
    else:
        view.append(Paragraph("No account has been seen."))
    return [*view, Bullets("Note", status.notices)]


def _all_accounts(accounts: Sequence[WatchedAccount]) -> Table:
    alerted = [account for account in accounts if account.under_alert]
    watched = [account for account in accounts if account.watch]
    title = (
        f"{len(alerted):,} of {len(accounts):,} account(s) under alert, "
        f"and {len(watched):,} on watch"
    )
    return accounts_table(title, accounts, _ACCOUNTS_SHOWN)


def accounts_table(title: str, accounts: Sequence[WatchedAccount], limit: int) -> Table:
    """Tabulate the first `limit` accounts, and as many again of the rest if they have alerts."""
    later_alerts = [account for account in accounts[limit:] if account.under_alert]
    rows = [
        {
            "Account": account.account,
            "Queries": f"{account.queries:,}",
            "Could hold": str(account.could_hold or "-"),
            "Flagged": f"{account.flagged / max(1, account.queries):.0%}",
            "Nonsense": f"{account.nonsense / max(1, account.queries):.0%}",
            "State": account.state,
        }
        for account in [*accounts[:limit], *later_alerts[:limit]]
    ]
    return Table(title, rows, word_columns=("State",))


def account_view(report: AccountReport) -> View:
    """Show why one account stands out, and when it sent its queries."""
    signs = [
        {
            "Queries that are": sign.meaning,
            "This account": f"{sign.share:.0%}",
            "Typical": f"{sign.typical:.0%}",
            "Tolerated": f"{min(1, sign.tolerated):.0%}",
            "Raised at query": str(sign.fired_at or ""),
        }
        for sign in report.signs
    ]
    hours = [
        {
            "Hour (UTC)": hour["hour"][:16].replace("T", " "),
            "New queries": str(hour["queries"]),
            "Unlike yours": str(hour["unlike"]),
        }
        for hour in report.timeline[-_HOURS_SHOWN:]
    ]
    texts = [sample["text"] for sample in report.samples]
    return [
        Headline(report.headline),
        Paragraph(report.copy),
        Table("", signs),
        Table("", hours),
        Bullets("Its latest unfamiliar queries", texts, has_customer_text=True),
        next_steps(report.next_steps),
    ]
