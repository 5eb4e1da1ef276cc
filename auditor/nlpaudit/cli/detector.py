"""`audit detector` and its subcommands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import print_json, say
from nlpaudit.errors import InputError
from nlpaudit.report.detector import WatchedAccount
from nlpaudit.settings import ACTIONS, SCOPES
from nlpaudit.storage.workspace import Workspace

if TYPE_CHECKING:
    from rich.table import Table

_ACCOUNTS_SHOWN = 15
_SCOPES = {
    "query": "flagged queries",
    "account": "every query of an account under alert",
    "both": "flagged queries, and every query of an account under alert",
}


@click.group("detector")
def command() -> None:
    """See what the detector has found, and choose what is done about it.

    \b
    Example:
      audit detector status
      audit detector set --on-flag decoy --scope account --allow qa-team
    """


@command.command()
@options.in_workspace
@options.json_option
def status(space: Workspace, as_json: bool) -> None:
    """Show the policy, and the accounts under alert.

    \b
    Example:  audit detector status --json
    """
    from nlpaudit.cli import terminal
    from nlpaudit.detection import accounts as watched

    report = watched.status(space)
    if as_json:
        print_json(report.to_json())
        return
    out, policy, calibration = terminal.console(), report.policy, report.calibration
    facts = {
        "Model": report.model,
        "Action": f"{policy['on_flag']}, for {_SCOPES[policy['scope']]}, unless a server has "
        "--on-flag",
        "False alarms": f"at most {calibration['bound']:.2%} of distinct queries like yours",
        "False alerts": f"a chance of at most {policy['false_alerts']:g} for an account whose "
        f"every query has up to a {policy['tolerance']:.0%} chance of being nonsense; a burst "
        "can alert",
        "Allowed": ", ".join(map(repr, policy["allowed"])) or "nobody",
    }
    out.print(terminal.facts(facts.items()))
    out.print()
    out.print(accounts_table(report.accounts) if report.accounts else "No account has been seen.")
    terminal.section(out, "Note", report.notices)


@command.command("set")
@click.option("--on-flag", type=click.Choice(ACTIONS), help="What to do. At first: log.")
@click.option("--scope", type=click.Choice(SCOPES), help="To flagged queries, or alerted accounts.")
@click.option("--allow", multiple=True, metavar="ACCOUNT", help="Never watch or act on it.")
@click.option("--disallow", multiple=True, metavar="ACCOUNT", help="Take it off that list.")
@click.option("--tolerance", type=float, metavar="SHARE", help="Nonsense that is no alert: 0.25.")
@click.option("--false-alerts", type=float, metavar="CHANCE", help="For each account: 0.0001.")
@options.workspace_option
def set_policy(
    allow: tuple[str, ...], disallow: tuple[str, ...], workspace: str | None, **flags: Any
) -> None:
    """Change what guards and servers do about flags.

    \b
    Examples:
      audit detector set --on-flag reject --scope account
      audit detector set --on-flag log
    """
    from nlpaudit.detection import accounts as watched
    from nlpaudit.storage import detector_files as files
    from nlpaudit_detectors.monitor import Sensitivity

    space = Workspace.at(workspace)
    files.read_detector(space)
    tuned, changes = options.take(flags, Sensitivity), options.take(flags, files.DetectorPolicy)
    if not (tuned or changes or allow or disallow):
        raise InputError("Nothing to change. See `audit detector set --help`.")

    def edit(policy: files.DetectorPolicy) -> files.DetectorPolicy:
        if unknown := set(disallow) - policy.allowed:
            raise InputError(f"{min(unknown)!r} is not allowed now. See `audit detector status`.")
        return replace(
            policy,
            allowed=policy.allowed.union(allow).difference(disallow),
            sensitivity=replace(policy.sensitivity, **tuned),
            revision=policy.revision + ("on_flag" in changes),
            **changes,
        )

    policy = files.change_detector_policy(space, edit)
    say(f"Saved: {policy.on_flag}, for {_SCOPES[policy.scope]}.")
    say("Running guards follow within a second.")
    if tuned and (standing := watched.standing_alerts(space)):
        say(standing)


@command.command()
@click.argument("accounts", nargs=-1)
@click.option("--all", "everyone", is_flag=True, help="Every account.")
@options.in_workspace
def clear(accounts: tuple[str, ...], everyone: bool, space: Workspace) -> None:
    """End an account's alert, and erase all that its test has seen.

    \b
    Example:  audit detector clear acme
    """
    from nlpaudit.detection import accounts as watched

    if bool(accounts) == everyone:
        raise InputError("Name the accounts to clear, or give --all.")
    watched.clear(space, accounts)
    say("Cleared. Running guards follow within a second of the account's next query.")


def accounts_table(accounts: Sequence[WatchedAccount]) -> "Table":
    from nlpaudit.cli import terminal

    rows = [
        [
            account.account,
            f"{account.queries:,}",
            f"{account.flagged / max(1, account.queries):.0%}",
            f"{account.nonsense / max(1, account.queries):.0%}",
            f"at query {account.alert_at:,}" if account.alert_at else "",
        ]
        for account in accounts[:_ACCOUNTS_SHOWN]
    ]
    alerts = sum(bool(account.alert_at) for account in accounts)
    columns = ["Account", ">Distinct queries", ">Flagged", ">Nonsense", "Alert"]
    return terminal.table(f"{alerts:,} of {len(accounts):,} account(s) under alert", columns, rows)
