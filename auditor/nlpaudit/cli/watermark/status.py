"""The subcommands that show what the watermark costs: `plan`, `status` and `lookup`."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.options import Number
from nlpaudit.cli.text import print_json, say
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ALPHA
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.result import AccountCost, SignatureCost, Status

_ACCOUNTS_SHOWN = 15
_LABELS_SHOWN = 10
_THRESHOLDS_SHOWN = ("0.9", "0.95", "0.99")
_COST_COLUMNS = (
    *("Account", ">Answers", ">Labels", ">Shift", ">Largest"),
    *(f">At {threshold}" for threshold in _THRESHOLDS_SHOWN),
)
_COUNT = click.IntRange(1, 10**12)


@click.command()
@click.argument("model", required=False)
@click.option("--signature", type=float, metavar="SHIFT", help="Default: the workspace's, or none.")
@click.option("--data", metavar="FILE", help="Real queries, to measure the signature's cost on.")
@click.option("--student", metavar="MODEL", help="A public encoder, if a signature must be made.")
@click.option("--rate", type=float, help="Default: the workspace's, or 0.001.")
@click.option("--budget", type=_COUNT, default=6735, metavar="N", help="The thief's queries.")
@click.option("--daily-queries", type=_COUNT, default=100_000, metavar="N", help="Your traffic.")
@click.option("--chance", type=Number(0.01, 0.99), default=0.8, help="Wanted chance. Default: 0.8.")
@click.option("--accounts", type=_COUNT, default=1, metavar="N", help="Accounts in the ledger.")
@click.option("--alpha", type=Number(1e-100, 0.05), default=ALPHA, help="Default: 1e-6.")
@click.option("--on-marks", type=Number(0, 1), default=0.5, help="Marks that a copy repeats: 0.5.")
@click.option("--on-controls", type=Number(0, 1), default=0.1, help="Its hits by chance: 0.1.")
@options.workspace_option
@options.json_option
def plan(
    model: str | None,
    signature: float | None,
    data: str | None,
    student: str | None,
    rate: float | None,
    budget: int,
    on_marks: float,
    on_controls: float,
    workspace: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """What marks and a signature cost, and their chance of catching a thief.

    The default budget nearly copies SST-2 in the paper.

    \b
    Examples:
      audit watermark plan --rate 0.005 --budget 20000
      audit watermark plan model/ --signature 0.04 --data dev.csv
    """
    from nlpaudit.cli import terminal
    from nlpaudit.watermark import planning
    from nlpaudit.watermark.signature.files import ever_signed
    from nlpaudit.watermark.signature_setup import SignatureSettings
    from nlpaudit_watermark.marks.power import Effect

    space = Workspace.at(workspace)
    policy = find_policy(space)
    if rate is None:
        rate = policy.rate if policy else 0.001
    if signature is None:
        signature = policy.strength if policy else 0.0
    shared = bool(signature) or ever_signed(space, policy)
    flags |= {"effect": Effect(on_marks, on_controls), "beside_signature": shared}
    report = planning.plan(rate, budget, **flags)
    if signature:
        progress, subject, source = terminal.TerminalProgress(), None, None
        if model or data or space.recall_inputs()[0]:
            subject, source = recall.remembered_inputs(model, data, {}, space, progress)
        asked = SignatureSettings(signature, data=source, student=student)
        report = planning.with_signature(report, asked, subject, space, progress)
    elif data:
        raise InputError("--data is for the signature's cost. Add --signature 0.04.")
    if as_json:
        print_json(report.to_json())
        return
    out, daily, needed = terminal.console(), report.daily_queries, report.rate_needed
    headline = (
        f"At a rate of {rate:.2%}, a thief who sends {budget:,} queries takes about "
        f"{report.expected_marks:,.0f} marks. A copy that memorises them is caught "
        f"{report.chance_of_verdict:.0%} of the time. A linear head on a frozen encoder, which is "
        "the scan's thief, does not memorise, and escapes marks."
    )
    enough = "No rate is enough for so few queries."
    if needed is not None:
        enough = f"a rate of {needed:.2%}: {needed * daily:,.0f} wrong answers a day"
    out.print(terminal.plain(headline, "bold"))
    out.print()
    rows = [
        (
            "Customers pay",
            f"{report.wrong_answers_a_day:,.0f} wrong answers in {daily:,} queries a day",
        ),
        (f"For {report.wanted_chance:.0%}", enough),
        (
            "Assumes",
            f"a copy that repeats {on_marks:.0%} of marks and {on_controls:.0%} of controls, "
            f"tested on its labels at alpha {report.alpha:g}, with no cap in the way",
        ),
    ]
    if answers := report.signed_answers_needed:
        rows.append(("Signature", f"traced the scan's thief from {answers:,} queries, as measured"))
    else:
        rows.append(
            ("Signature", "not known to trace that thief: run `audit protect` to measure it")
        )
    rows += _cost_facts(report.signature) if report.signature else ()
    out.print(terminal.facts(rows))


def _cost_facts(cost: SignatureCost) -> Iterator[tuple[str, str]]:
    yield (
        "Its cost",
        f"on {cost.rows:,} rows, {cost.labels_changed} labels change; {cost.share_shifted:.0%} of "
        f"scores move, by up to {cost.largest_shift:.2f}; "
        f"the mean shift is {cost.mean_shift:.3f}",
    )
    before, after = cost.calibration_error, cost.calibration_error_signed
    measured = f"{before:.3f} unsigned, {after:.3f} signed" if before is not None else None
    yield "Calibration error", measured or "not measured: `plan` gives it for labelled data"


@click.command()
@options.in_workspace
@options.json_option
def status(space: Workspace, as_json: bool) -> None:
    """Show the rules, and how many answers were really changed.

    \b
    Example:  audit watermark status --json
    """
    from nlpaudit.cli import terminal
    from nlpaudit.watermark import status as workflow

    report = workflow.status(space)
    if as_json:
        print_json(report.to_json())
        return
    out = terminal.console()
    out.print(terminal.facts(_facts(report)))
    if report.accounts:
        shown = report.accounts[:_ACCOUNTS_SHOWN]
        columns = ["Account", ">Distinct, about", ">Marks", ">Controls", ">Labels changed"]
        rows = [
            [a.account, f"{a.distinct_queries:,}", a.marks, a.controls, _share(a.changed_share)]
            for a in shown
        ]
        title = f"The {len(shown)} busiest of {len(report.accounts):,} account(s)"
        out.print()
        out.print(terminal.table(title, columns, rows))
    costs = {
        "What accounts were served": {a.account: a.served for a in report.accounts if a.served},
        "What accounts would have seen, from shadow mode": {
            a.account: a.shadow for a in report.accounts if a.shadow
        },
    }
    for title, by_account in costs.items():
        if by_account and report.signature:
            out.print()
            out.print(terminal.table(title, _COST_COLUMNS, _cost_rows(by_account)))
    exceptions = [
        f"{n:,} {workflow.EXCEPTIONS[event]}" for event, n in report.exceptions.items() if n
    ]
    terminal.section(out, "True answers in place of marks", exceptions)
    terminal.section(out, "Alerts", report.alerts, "bold red")


def _cost_rows(by_account: Mapping[str, AccountCost]) -> list[list[str]]:
    """List the accounts that pay the most first."""
    ranked = sorted(by_account.items(), key=lambda a: (-a[1].changed_labels, -a[1].mean_shift))
    return [
        [
            account,
            f"{paid.answers:,}",
            f"{paid.changed_labels:,}",
            f"{paid.mean_shift:.3f}",
            f"{paid.largest_move:.3f}",
            *(f"{paid.changed_decisions[threshold]:.1%}" for threshold in _THRESHOLDS_SHOWN),
        ]
        for account, paid in ranked[:_ACCOUNTS_SHOWN]
    ]


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _facts(report: Status) -> Iterator[tuple[str, str]]:
    rules = report.rules
    marks = f"marks at {report.rate:.3%}" if report.rate else "no new marks"
    yield "Watermark", f"{report.mode}, with {marks}, under the key {report.key_ids[-1][:12]}"
    yield (
        "By call",
        f"{report.altered_calls:,} of {report.calls:,} changed ({report.share_of_calls or 0:.3%})",
    )
    yield (
        "By distinct query",
        f"{report.marks + report.forgotten_marks:,} of about {report.distinct_queries:,} changed "
        f"({report.share_of_distinct or 0:.3%})",
    )
    yield "Ledger", f"{report.marks:,} marks and {report.controls:,} controls"
    if signature := report.signature:
        shift = f", shifted by {signature.mean_shift:.3f} on average" if signature.signed else ""
        served = (
            f"{signature.signed:,} answers to about {signature.distinct_signed:,} distinct queries"
        )
        served += f"{shift}; {signature.labels_changed:,} labels changed"
        yield "Signature", f"strength {signature.strength:g}: {served}"
        kept = "".join(f", or crosses {threshold:g}" for threshold in report.keep_thresholds)
        yield "Limits", f"no score moves by more than {report.max_move:g}{kept}"
        unknown = [("Its cost", "not measured: run `audit watermark plan MODEL --data FILE`")]
        yield from _cost_facts(signature.cost) if signature.cost else unknown
    if report.most_altered:
        yield "Most repeated mark", f"{report.most_altered[0]['calls']:,} call(s)"
    yield (
        "Never marked",
        f"queries under {rules['min_tokens']} tokens, and {rules['protected']:,} protected ones",
    )
    if rules["retire_after"]:
        yield "Retired", f"after {rules['retire_after']:,} calls"
    for name, items in [
        ("Exempt", [repr(name) for name in rules["exempt"]]),
        ("Caps", [f"{account} {share:.3%}" for account, share in rules["caps"].items()]),
        ("Forbidden", [f"{source} to {target}" for source, target in rules["forbidden"]]),
    ]:
        if items:
            yield name, ", ".join(items)
    last = report.commitments[-1] if report.commitments else None
    yield "Committed", f"{last['records']:,} records, at {last['time']}" if last else "never"


@click.command()
@click.argument("text", required=False)
@click.argument("second", required=False)
@click.option("--request", metavar="ID", help="The id that your server gave the guard.")
@click.option("--account", metavar="NAME", help="Only what this account was given.")
@click.option("--model", metavar="MODEL", help="To work out scores. Default: the workspace's.")
@options.in_workspace
@options.json_option
def lookup(
    text: str | None,
    second: str | None,
    request: str | None,
    account: str | None,
    model: str | None,
    space: Workspace,
    as_json: bool,
) -> None:
    """Say whether a query or a request got an altered answer, and give its scores.

    SECOND is a pair's second text, or a question's passage. For marks, case, spacing and
    punctuation are ignored. For scores, give the exact text.

    \b
    Example:  audit watermark lookup "the parcel came late"
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import lookup as workflow

    query = None if text is None else Query(text, second)
    subject, _ = space.recall_inputs()
    if model:
        subject, _ = recall.remembered_inputs(model, "none", {}, space, Progress())
    report = workflow.lookup(space, query, request, account, subject, TerminalProgress())
    if as_json:
        print_json(report.to_json())
        return
    if report.altered is None:
        say("Not known: the ledger has no mark for it, but its scores may once have been moved.")
    elif not report.altered:
        say("Not altered: the ledger has no mark for it. A forgotten mark leaves no trace here.")
    elif not report.matches:
        say("Signed: its label is the model's own, and its scores are moved.")
    for match in report.matches:
        last = match["calls"][-1]
        say(f"Altered: {' | '.join(match['query'])[:200]}")
        say(f"  The model said {match['true_answer']!r}, and {match['given_answer']!r} went out.")
        say(f"  {len(match['calls']):,} call(s), the last to {last['account']} at {last['time']}.")
    best_first = sorted((report.true_scores or {}).items(), key=lambda item: -item[1])
    for label, true in best_first[:_LABELS_SHOWN]:
        served = (
            f", and {report.served_scores[label]:.4f} is served" if report.served_scores else ""
        )
        say(f"  {label}: the model gives {true:.4f}{served}.")
