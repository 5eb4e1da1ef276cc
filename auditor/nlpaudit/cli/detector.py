"""`audit detector` and its subcommands."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import say, show
from nlpaudit.detector.policy_flags import PolicyFlags
from nlpaudit.detector.restrictions import Restriction, restrict
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace


@click.group("detector")
def command() -> None:
    """See what the detector has found, and choose what is done about it.

    \b
    Example:
      audit detector status
      audit detector show acme
      audit detector throttle acme --rate 10
    """


@command.command()
@options.in_workspace
@options.json_option
def status(space: Workspace, as_json: bool) -> None:
    """Show what is done about flags, and rank accounts by the copy that each could have made.

    \b
    Example:  audit detector status --json
    """
    from nlpaudit.detector import accounts as watched
    from nlpaudit.watermark.files import find_policy

    watermark = find_policy(space)
    watermark_is_off = watermark is not None and watermark.mode == "off"
    show(watched.status(space, watermark_is_off), as_json)


@command.command("show")
@click.argument("account")
@options.in_workspace
@options.json_option
def show_account(account: str, space: Workspace, as_json: bool) -> None:
    """Show why an account stands out, when it sent its queries, and what to do next.

    \b
    Example:  audit detector show acme
    """
    from nlpaudit.detector.account_details import show as gather

    report = gather(space, account)
    show(report, as_json)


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
    allow: tuple[str, ...], disallow: tuple[str, ...], space: Workspace, **flags: Any
) -> None:
    """Change what guards and servers do when the detector flags a query or an account.

    \b
    Examples:
      audit detector set --on-flag reject --scope account
      audit detector set --on-flag log
    """
    from nlpaudit.detector import accounts as watched
    from nlpaudit.detector import files
    from nlpaudit.detector.view import SCOPE_WORDS
    from nlpaudit_detectors.monitor import Sensitivity

    files.read_detector(space)
    tuned, changes = options.take(flags, Sensitivity), options.take(flags, files.DetectorPolicy)
    if not (tuned or changes or allow or disallow):
        raise InputError("Nothing to change. See `audit detector set --help`.")

    def edit(policy: files.DetectorPolicy) -> files.DetectorPolicy:
        if unknown := set(disallow) - policy.allowed - policy.accepted:
            raise InputError(f"{min(unknown)!r} is not allowed now. See `audit detector status`.")
        return replace(
            policy,
            allowed=policy.allowed.union(allow).difference(disallow),
            accepted=policy.accepted.difference(disallow),
            sensitivity=replace(policy.sensitivity, **tuned),
            revision=policy.revision + ("on_flag" in changes),
            **changes,
        )

    policy = files.change_detector_policy(space, edit)
    if changes.get("samples") == 0:
        watched.forget(space, (), math.inf)
    say(f"Saved: {policy.on_flag}, for {SCOPE_WORDS[policy.scope]}.")
    say("Running guards follow within a second.")
    if tuned and (standing := watched.standing_alerts(space)):
        say(standing)


_whom = options.combine(
    click.argument("accounts", nargs=-1),
    click.option(
        "--group",
        is_flag=True,
        help="Apply this to all the small accounts that are on watch as one group.",
    ),
)


@command.command()
@_whom
@click.option(
    "--rate",
    type=click.IntRange(1),
    default=10,
    help="The most queries that each account may send in a minute.",
    show_default=True,
)
@options.in_workspace
def throttle(accounts: tuple[str, ...], group: bool, rate: int, space: Workspace) -> None:
    """Limit how fast accounts may query. Past the limit, a server answers with status 429.

    \b
    Example:  audit detector throttle acme --rate 10
    """
    _restrict(space, accounts, group, Restriction(rate_limit=rate))


@command.command()
@_whom
@options.in_workspace
def block(accounts: tuple[str, ...], group: bool, space: Workspace) -> None:
    """Refuse every request from these accounts. What is known of them is kept.

    \b
    Example:  audit detector block acme
    """
    _restrict(space, accounts, group, Restriction(blocked=True))


@command.command()
@_whom
@click.option(
    "--all",
    "everyone",
    is_flag=True,
    help="Clear every account, but keep the blocks and throttles.",
)
@options.in_workspace
def clear(accounts: tuple[str, ...], group: bool, everyone: bool, space: Workspace) -> None:
    """End an account's alert, watch, throttle and block.

    The detector also forgets what it has counted for the account.

    \b
    Example:  audit detector clear acme
    """
    from nlpaudit.detector import accounts as watched

    if bool(accounts or group) == everyone:
        raise InputError("Name the accounts to clear, or give --group or --all.")
    watched.clear(space, accounts, group)
    say("Cleared. Running guards follow within a second of the account's next query.")


@command.command()
@click.argument("accounts", nargs=-1, required=True)
@options.in_workspace
def accept(accounts: tuple[str, ...], space: Workspace) -> None:
    """Accept an account's traffic as normal for it.

    The account will not go on watch again, but it can still raise an alert.

    \b
    Example:  audit detector accept acme
    """
    from nlpaudit.detector import accounts as watched

    watched.accept(space, accounts)
    say(
        "Accepted. So that its queries are no longer flagged, run `audit train-detector` on a "
        "log that has them, and then `audit protect`."
    )


def _restrict(space: Workspace, names: Sequence[str], group: bool, how: Restriction) -> None:
    from nlpaudit.detector import accounts as watched
    from nlpaudit.detector.files import has_detector

    if not space.root.is_dir():
        raise InputError(f"There is no workspace {space.root}. Give the server's --workspace.")
    if not (names := [*names, *(watched.status(space).group if group else ())]):
        raise InputError("No group is on watch." if group else "Name an account, or give --group.")
    restrict(space, dict.fromkeys(names, how))
    say(f"{len(names):,} account(s) {how}. Running servers follow within a second.")
    if has_detector(space) and (unknown := watched.unknown_accounts(space, names)):
        say(f"The detector has no record of {min(unknown)!r}. Check the name.", err=True)
