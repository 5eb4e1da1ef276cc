"""`audit watermark status` and `lookup`."""

from collections.abc import Iterator

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import print_json, say
from nlpaudit.cli.watermark.plan import cost_facts
from nlpaudit.report.watermark import Status
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query

_ACCOUNTS_SHOWN = 15


@click.command()
@options.workspace_option
@options.ledger_option
@options.json_option
def status(workspace: str | None, ledger: str | None, as_json: bool) -> None:
    """Show the rules, and how many answers were really changed.

    \b
    Example:  audit watermark status --json
    """
    from nlpaudit.cli import terminal
    from nlpaudit.workflows.watermark import status as workflow

    report = workflow.status(Workspace.at(workspace, ledger))
    if as_json:
        print_json(report.to_json())
        return
    out = terminal.console()
    out.print(terminal.facts(_facts(report)))
    if report.accounts:
        shown = report.accounts[:_ACCOUNTS_SHOWN]
        rows = [[a.account, f"{a.distinct_queries:,}", a.marks, a.controls] for a in shown]
        title = f"The {len(shown)} busiest of {len(report.accounts):,} account(s)"
        out.print()
        out.print(
            terminal.table(title, ["Account", ">Distinct queries", ">Marks", ">Controls"], rows)
        )
    exceptions = [
        f"{n:,} {workflow.EXCEPTIONS[event]}" for event, n in report.exceptions.items() if n
    ]
    terminal.section(out, "True answers in place of marks", exceptions)
    terminal.section(out, "Alerts", report.alerts, "bold red")


def _facts(report: Status) -> Iterator[tuple[str, str]]:
    rules = report.rules
    yield "Marking", f"{report.mode}, at {report.rate:.3%}, under the key {report.key_ids[-1][:12]}"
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
        yield "Signature", f"strength {signature.strength:g}: {signature.signed:,} answers{shift}"
        unknown = [("Its cost", "not measured: run `audit watermark plan MODEL --data FILE`")]
        yield from cost_facts(signature.cost) if signature.cost else unknown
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
@options.workspace_option
@options.ledger_option
@options.json_option
def lookup(
    text: str | None,
    second: str | None,
    request: str | None,
    workspace: str | None,
    ledger: str | None,
    as_json: bool,
) -> None:
    """Say whether a query or a request got an altered answer.

    SECOND is a pair's second text, or a question's passage. Case, spacing and punctuation are
    ignored.

    \b
    Example:  audit watermark lookup "the parcel came late"
    """
    from nlpaudit.workflows.watermark import status as workflow

    report = workflow.lookup(
        Workspace.at(workspace, ledger), None if text is None else Query(text, second), request
    )
    if as_json:
        print_json(report.to_json())
    elif not report.altered:
        say("Not altered: the ledger has no mark for it. A forgotten mark leaves no trace here.")
    for match in [] if as_json else report.matches:
        last = match["calls"][-1]
        say(f"Altered: {' | '.join(match['query'])[:200]}")
        say(f"  The model said {match['true_answer']!r}, and {match['given_answer']!r} went out.")
        say(f"  {len(match['calls']):,} call(s), the last to {last['account']} at {last['time']}.")
