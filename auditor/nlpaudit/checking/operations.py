"""The report's part on the live service: suspect accounts, and what customers have paid."""

from dataclasses import replace

from nlpaudit.checking.results import Results
from nlpaudit.detector import accounts
from nlpaudit.errors import AuditError
from nlpaudit.report.document.parts import Section, Table
from nlpaudit.storage.account_states import STATES
from nlpaudit.watermark.status import status

QUESTION = "What has happened in service?"
_ROWS = 10


def section(results: Results) -> Section:
    space, found = results.space, Section(question=QUESTION, answer="")
    watched = results.detector and (space.ledger_url or (space.root / STATES).exists())
    for wanted, add in ((watched, _with_accounts), (results.policy, _with_costs)):
        try:
            found = add(found, results) if wanted else found
        except AuditError as error:
            caution = f"Some of the service's records could not be read. {error}"
            found = replace(found, cautions=[*found.cautions, caution])
    return replace(found, answer=found.answer.strip() or "No traffic has been read.")


def _with_accounts(found: Section, results: Results) -> Section:
    seen = accounts.status(results.space)
    if not seen.accounts:
        return found
    alerts = sum(bool(own.alert_at) for own in seen.accounts)
    watches = sum(bool(own.watch) and not own.alert_at for own in seen.accounts)
    listed = [own for own in seen.accounts if own.state or own.could_hold]
    listed = listed[:_ROWS] + [own for own in listed[_ROWS:] if own.alert_at][:_ROWS]
    rows = [
        [own.account, f"{own.queries:,}", str(own.could_hold or "-"), own.state] for own in listed
    ]
    columns = ["Account", "Distinct queries", "Could hold a copy with", "State"]
    title = "The first accounts, by how good a copy each could hold"
    incident = f"Accounts under alert: {alerts:,}. `audit detector status` lists them."
    step = "An alert is no proof. `audit detector show ACCOUNT` gives what there is to judge by."
    counts = f"{len(seen.accounts):,}. Under alert: {alerts:,}. On watch: {watches:,}."
    return replace(
        found,
        answer=f"Accounts seen: {counts}",
        incidents=[incident] * bool(alerts),
        cautions=[accounts.DRIFTED] * seen.drifted,
        tables=[Table(title, columns, rows)] * bool(rows),
        next_steps=[step] * bool(alerts or watches),
    )


def _with_costs(found: Section, results: Results) -> Section:
    done = status(results.space)
    if not done.calls:
        return found
    answer = f"The watermark has changed {done.altered_calls:,} of {done.calls:,} answers"
    answer += f" ({done.share_of_calls or 0:.2%}), those to thieves included."
    if done.signature and done.signature.mean_shift is not None:
        answer += f" It has moved scores by {done.signature.mean_shift:.3f} on average."
    paid = sorted(done.accounts, key=lambda own: -max(own.changed_labels, own.marks))
    rows = [
        [
            own.account,
            f"{own.distinct_queries:,}",
            f"{max(own.changed_labels, own.marks):,}",
            "-" if own.changed_share is None else f"{own.changed_share:.1%}",
        ]
        for own in paid[:_ROWS]
    ]
    columns = ["Account", "Distinct queries, about", "Changed answers", "Share"]
    return replace(
        found,
        answer=f"{found.answer} {answer}",
        paragraphs=done.alerts[:_ROWS],
        tables=[*found.tables, Table("Who has had the most answers changed", columns, rows)],
    )
