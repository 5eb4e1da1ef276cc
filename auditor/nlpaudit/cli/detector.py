"""This module defines `audit detector` and its subcommands."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.config import CommandLineOnly
from nlpaudit.cli.text import say, show
from nlpaudit.detector.policy_flags import PolicyFlags
from nlpaudit.detector.restrictions import Restriction, restrict
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace


@click.group("detector")
def command() -> None:
    """See what the detector has found, and choose what is done about it.

    The detector flags each query that is unlike your real traffic. An account that sends much
    nonsense raises an alert. One whose queries are only unusual goes on watch, as honest customers
    from another domain also do.

    \b
    Examples:
      audit detector status
      audit detector show acme
      audit detector throttle acme --rate 10
    """


@command.command()
@options.in_workspace
@options.json_option
def status(workspace: Workspace, as_json: bool) -> None:
    """Show the detector's policy, and list the accounts that it has seen.

    The accounts whose queries could have trained the best copy of your model come first.

    \b
    Example:  audit detector status --json
    """
    from nlpaudit.detector import accounts as detector_accounts
    from nlpaudit.watermark.files import find_policy

    watermark = find_policy(workspace)
    watermark_is_off = watermark is not None and watermark.mode == "off"
    show(detector_accounts.status(workspace, watermark_is_off), as_json)


@command.command("show")
@click.argument("account")
@options.in_workspace
@options.json_option
def show_account(account: str, workspace: Workspace, as_json: bool) -> None:
    """Show why an account stands out, when it sent its queries, and what to do next.

    \b
    Example:  audit detector show acme
    """
    from nlpaudit.detector import account_details

    show(account_details.show(workspace, account), as_json)


@command.command("set")
@options.from_settings(PolicyFlags)
@click.option(
    "--allow",
    multiple=True,
    metavar="ACCOUNT",
    help="Never watch this account, and never act on its queries.",
)
@click.option(
    "--disallow",
    multiple=True,
    metavar="ACCOUNT",
    help="Undo --allow or `audit detector accept` for this account.",
)
@options.in_workspace
def set_policy(
    allow: tuple[str, ...], disallow: tuple[str, ...], workspace: Workspace, **flags: Any
) -> None:
    """Change what guards and servers do when the detector flags a query or an account.

    \b
    Examples:
      audit detector set --on-flag reject --scope account
      audit detector set --on-flag log
    """
    from nlpaudit.detector import accounts as detector_accounts
    from nlpaudit.detector import files
    from nlpaudit.detector.view import SCOPE_WORDS
    from nlpaudit_detectors.monitor import Sensitivity

    files.read_detector(workspace)
    sensitivity_changes = options.take(flags, Sensitivity)
    policy_changes = options.take(flags, files.DetectorPolicy)
    if not (sensitivity_changes or policy_changes or allow or disallow):
        raise InputError("Nothing to change. See `audit detector set --help`.")

    def edit(policy: files.DetectorPolicy) -> files.DetectorPolicy:
        not_allowed = set(disallow) - policy.allowed - policy.accepted
        if not_allowed:
            raise InputError(
                f"{min(not_allowed)!r} is not allowed now. See `audit detector status`."
            )
        revision = policy.revision
        if "on_flag" in policy_changes:
            # A new revision makes this choice override a running server's own --on-flag.
            revision += 1
        return replace(
            policy,
            allowed=policy.allowed.union(allow).difference(disallow),
            accepted=policy.accepted.difference(disallow),
            sensitivity=replace(policy.sensitivity, **sensitivity_changes),
            revision=revision,
            **policy_changes,
        )

    policy = files.change_detector_policy(workspace, edit)
    if policy_changes.get("samples") == 0:
        # Every sample is older than the end of time, so this erases them all.
        detector_accounts.forget(workspace, (), math.inf)
    say(f"Saved: {policy.on_flag}, for {SCOPE_WORDS[policy.scope]}.")
    say("Running guards follow within a second.")
    if sensitivity_changes:
        standing_alerts = detector_accounts.standing_alerts(workspace)
        if standing_alerts:
            say(standing_alerts)


_account_options = options.combine(
    click.argument("accounts", nargs=-1),
    click.option(
        "--group",
        is_flag=True,
        help="Apply this to every account in the group that `audit detector status` lists. Those "
        "accounts are each too small to judge, and are on watch together.",
    ),
)


@command.command()
@_account_options
@click.option(
    "--rate",
    type=click.IntRange(1),
    metavar="N",
    default=10,
    help="The most queries that each account may send in a minute.",
    show_default=True,
)
@options.in_workspace
def throttle(accounts: tuple[str, ...], group: bool, rate: int, workspace: Workspace) -> None:
    """Limit how fast accounts may query. Past the limit, a server answers with status 429.

    \b
    Example:  audit detector throttle acme --rate 10
    """
    _restrict(workspace, accounts, group, Restriction(rate_limit=rate))


@command.command()
@_account_options
@options.in_workspace
def block(accounts: tuple[str, ...], group: bool, workspace: Workspace) -> None:
    """Refuse every request from these accounts. The detector keeps its records of them.

    \b
    Example:  audit detector block acme
    """
    _restrict(workspace, accounts, group, Restriction(blocked=True))


@command.command()
@_account_options
@click.option(
    "--all",
    "everyone",
    cls=CommandLineOnly,
    is_flag=True,
    help="End every account's alert and watch, but keep the blocks and throttles.",
)
@options.in_workspace
def clear(accounts: tuple[str, ...], group: bool, everyone: bool, workspace: Workspace) -> None:
    """End an account's alert, watch, throttle and block.

    The detector also forgets what it has counted for the account.

    \b
    Example:  audit detector clear acme
    """
    from nlpaudit.detector import accounts as detector_accounts

    names_some = bool(accounts or group)
    if names_some == everyone:
        raise InputError("Name the accounts to clear, or give --group or --all.")
    detector_accounts.clear(workspace, accounts, group)
    say("Cleared. Running guards follow within a second of the account's next query.")


@command.command()
@click.argument("accounts", nargs=-1, required=True)
@options.in_workspace
def accept(accounts: tuple[str, ...], workspace: Workspace) -> None:
    """Accept an account's traffic as normal for it.

    The account will not go on watch again, but it can still raise an alert.

    \b
    Example:  audit detector accept acme
    """
    from nlpaudit.detector import accounts as detector_accounts

    detector_accounts.accept(workspace, accounts)
    say(
        "Accepted. So that its queries are no longer flagged, run `audit train-detector` on a "
        "log that has them, and then `audit protect`."
    )


def _restrict(
    workspace: Workspace, accounts: Sequence[str], group: bool, restriction: Restriction
) -> None:
    """Throttle or block accounts, and warn of a name with no key and no record in the detector."""
    from nlpaudit.detector import accounts as detector_accounts
    from nlpaudit.detector.files import has_detector
    from nlpaudit.serve.access import read_keys

    options.require_existing(workspace)
    names = list(accounts)
    if group:
        names += detector_accounts.status(workspace).group
    if group and not names:
        raise InputError("No group is on watch.")
    if not names:
        raise InputError("Name an account, or give --group.")

    restrict(workspace, dict.fromkeys(names, restriction))
    say(f"{len(names):,} account(s) {restriction}. Running servers follow within a second.")
    if has_detector(workspace):
        with_keys = {key.account for key in read_keys(workspace)}
        unknown = detector_accounts.unknown_accounts(workspace, names) - with_keys
        if unknown:
            say(f"The detector has no record of {min(unknown)!r}. Check the name.", err=True)
