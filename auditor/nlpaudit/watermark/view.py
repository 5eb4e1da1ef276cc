"""These views show what the watermark costs, for `plan`, `status` and `lookup`."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlpaudit.report.blocks import Bullets, Facts, Headline, Paragraph, Table, View
from nlpaudit.report.cells import figure, share
from nlpaudit.watermark.result import (
    AccountCost,
    AccountStatus,
    Lookup,
    MarkPlan,
    SignatureCost,
    SignatureStatus,
    Status,
)
from nlpaudit.watermark.status import EXCEPTIONS

_ACCOUNTS_SHOWN = 15
_LABELS_SHOWN = 10
_QUERY_CHARACTERS_SHOWN = 200
_THRESHOLDS_SHOWN = ("0.9", "0.95", "0.99")


def plan_view(plan: MarkPlan) -> View:
    """Show what a rate of marks would cost, and its chance of catching a thief."""
    headline = (
        f"At a rate of {plan.rate:.2%}, a thief who sends {plan.budget:,} queries takes about "
        f"{plan.expected_marks:,.0f} marks. A copy that memorises them is caught "
        f"{plan.chance_of_verdict:.0%} of the time. A linear head on a frozen encoder, which is "
        "the scan's thief, does not memorise, and escapes marks."
    )
    cost = f"{plan.wrong_answers_a_day:,.0f} wrong answers in {plan.daily_queries:,} queries a day"
    if plan.rate_needed is None:
        needed = "No rate is enough for so few queries."
    else:
        wrong_answers = plan.rate_needed * plan.daily_queries
        needed = f"a rate of {plan.rate_needed:.2%}: {wrong_answers:,.0f} wrong answers a day"
    assumption = (
        f"a copy that repeats {plan.effect['on_marks']:.0%} of marks and "
        f"{plan.effect['on_controls']:.0%} of controls, tested on its labels at alpha "
        f"{plan.alpha:g}, with no cap in the way"
    )
    if plan.signed_answers_needed:
        tracing = (
            f"traced the scan's thief from {plan.signed_answers_needed:,} queries, as measured"
        )
    else:
        tracing = "not known to trace that thief: run `audit protect` to measure it"
    facts = [
        ("Customers pay", cost),
        (f"For {plan.wanted_chance:.0%}", needed),
        ("Assumes", assumption),
        ("Signature", tracing),
    ]
    if plan.signature:
        facts += _cost_facts(plan.signature)
    return [Headline(headline), Facts(facts)]


def _cost_facts(cost: SignatureCost) -> list[tuple[str, str]]:
    summary = (
        f"on {cost.rows:,} rows, {cost.labels_changed} labels change; {cost.share_shifted:.0%} of "
        f"scores move, by up to {cost.largest_shift:.2f}; the mean shift is {cost.mean_shift:.3f}"
    )
    if cost.calibration_error is None:
        error = "not measured: `plan` gives it for labelled data"
    else:
        error = f"{cost.calibration_error:.3f} unsigned, {cost.calibration_error_signed:.3f} signed"
    return [("Its cost", summary), ("Calibration error", error)]


def status_view(status: Status) -> View:
    """Show the watermark's rules, and how many answers it has changed."""
    facts = _mark_facts(status)
    if status.signature:
        facts += _signature_facts(status, status.signature)
    facts += _rule_facts(status)
    busiest = status.accounts[:_ACCOUNTS_SHOWN]
    title = f"The {len(busiest)} busiest of {len(status.accounts):,} account(s)"
    view: View = [Facts(facts), changed_answers_table(title, busiest)]
    if status.signature:
        served = {entry.account: entry.served for entry in status.accounts if entry.served}
        shadow = {entry.account: entry.shadow for entry in status.accounts if entry.shadow}
        view.append(_score_costs("What accounts were served", served))
        view.append(_score_costs("What accounts would have seen, from shadow mode", shadow))
    exceptions = [
        f"{count:,} {EXCEPTIONS[event]}" for event, count in status.exceptions.items() if count
    ]
    view.append(Bullets("True answers in place of marks", exceptions))
    view.append(Bullets("Alerts", status.alerts, is_alarming=True))
    return view


def _mark_facts(status: Status) -> list[tuple[str, str]]:
    marks = f"marks at {status.rate:.3%}" if status.rate else "no new marks"
    by_call = f"{status.altered_calls:,} of {status.calls:,} changed"
    ever_marked = status.marks + status.forgotten_marks
    by_query = f"{ever_marked:,} of about {status.distinct_queries:,} changed"
    return [
        ("Watermark", f"{status.mode}, with {marks}, under the key {status.key_ids[-1][:12]}"),
        ("By call", f"{by_call} ({status.share_of_calls or 0:.3%})"),
        ("By distinct query", f"{by_query} ({status.share_of_distinct or 0:.3%})"),
        ("Ledger", f"{status.marks:,} marks and {status.controls:,} controls"),
    ]


def _signature_facts(status: Status, signature: SignatureStatus) -> list[tuple[str, str]]:
    served = f"{signature.signed:,} answers to about {signature.distinct_signed:,} distinct queries"
    if signature.signed:
        served += f", shifted by {signature.mean_shift:.3f} on average"
    served += f"; {signature.labels_changed:,} labels changed"
    limits = f"no score moves by more than {status.max_move:g}"
    for threshold in status.keep_thresholds:
        limits += f", or crosses {threshold:g}"
    facts = [("Signature", f"strength {signature.strength:g}: {served}"), ("Limits", limits)]
    if signature.cost:
        return facts + _cost_facts(signature.cost)
    return [*facts, ("Its cost", "not measured: run `audit watermark plan MODEL --data FILE`")]


def _rule_facts(status: Status) -> list[tuple[str, str]]:
    rules = status.rules
    facts = []
    if status.most_altered:
        facts.append(("Most repeated mark", f"{status.most_altered[0]['calls']:,} call(s)"))
    spared = (
        f"queries under {rules['min_tokens']} tokens, and {rules['protected']:,} protected ones"
    )
    facts.append(("Never marked", spared))
    if rules["retire_after"]:
        facts.append(("Retired", f"after {rules['retire_after']:,} calls"))
    lists = {
        "Exempt": [repr(account) for account in rules["exempt"]],
        "Caps": [f"{account} {cap:.3%}" for account, cap in rules["caps"].items()],
        "Forbidden": [f"{source} to {target}" for source, target in rules["forbidden"]],
    }
    facts += [(name, ", ".join(entries)) for name, entries in lists.items() if entries]
    if status.commitments:
        last = status.commitments[-1]
        facts.append(("Committed", f"{last['records']:,} records, at {last['time']}"))
    else:
        facts.append(("Committed", "never"))
    return facts


def changed_answers(account: AccountStatus) -> int:
    """Count an account's changed answers, of which each mark is at least one."""
    return max(account.changed_labels, account.marks)


def changed_answers_table(title: str, accounts: Sequence[AccountStatus]) -> Table:
    rows = [
        {
            "Account": account.account,
            "Distinct queries": f"about {account.distinct_queries:,}",
            "Marks": f"{account.marks:,}",
            "Controls": f"{account.controls:,}",
            "Changed answers": f"{changed_answers(account):,}",
            "Share": figure(account.changed_share, ".2%"),
        }
        for account in accounts
    ]
    return Table(title, rows)


def _score_costs(title: str, costs: Mapping[str, AccountCost]) -> Table:
    """Tabulate how far accounts' scores were moved, with those that pay the most first."""

    def amount_paid(account: str) -> tuple[int, float]:
        return costs[account].changed_labels, costs[account].mean_shift

    rows = []
    for account in sorted(costs, key=amount_paid, reverse=True)[:_ACCOUNTS_SHOWN]:
        cost = costs[account]
        row = {
            "Account": account,
            "Answers": f"{cost.answers:,}",
            "Labels": f"{cost.changed_labels:,}",
            "Shift": f"{cost.mean_shift:.3f}",
            "Largest": f"{cost.largest_move:.3f}",
        }
        for threshold in _THRESHOLDS_SHOWN:
            row[f"At {threshold}"] = share(cost.changed_decisions[threshold])
        rows.append(row)
    return Table(title, rows)


def lookup_view(lookup: Lookup) -> View:
    """Show whether one query got an altered answer, and its scores."""
    if lookup.altered is None:
        answer = (
            "Not known: the ledger has no mark for it, but its scores may once have been moved."
        )
    elif not lookup.altered:
        answer = (
            "Not altered: the ledger has no mark for it. A forgotten mark leaves no trace here."
        )
    elif not lookup.matches:
        answer = "Signed: its label is the model's own, and its scores are moved."
    else:
        answer = ""
    marks = [_mark(match) for match in lookup.matches]
    return [Paragraph(answer), *marks, _scores(lookup)]


def _mark(match: dict[str, Any]) -> Bullets:
    query = " | ".join(match["query"])[:_QUERY_CHARACTERS_SHOWN]
    last_call = match["calls"][-1]
    lines = [
        f"The model said {match['true_answer']!r}, and {match['given_answer']!r} went out.",
        f"{len(match['calls']):,} call(s), the last to {last_call['account']} at "
        f"{last_call['time']}.",
    ]
    return Bullets(f"Altered: {query}", lines, has_customer_text=True)


def _scores(lookup: Lookup) -> Bullets:
    true_scores = lookup.true_scores or {}
    best_first = sorted(true_scores, key=lambda label: -true_scores[label])
    lines = []
    for label in best_first[:_LABELS_SHOWN]:
        line = f"{label}: the model gives {true_scores[label]:.4f}"
        if lookup.served_scores:
            line += f", and {lookup.served_scores[label]:.4f} is served"
        lines.append(f"{line}.")
    return Bullets("Scores", lines)
