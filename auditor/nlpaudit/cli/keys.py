"""This module defines `audit keys` and its subcommands."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.config import CommandLineOnly
from nlpaudit.cli.text import draw, print_json, say
from nlpaudit.errors import InputError
from nlpaudit.serve.settings import CUSTOMER, ROLES, Role
from nlpaudit.storage.workspace import Workspace


@click.group("keys")
def command() -> None:
    """Make and revoke the server's API keys.

    A running server follows each change within a second.

    \b
    Examples:
      audit keys add acme --rate-limit 600
      audit keys revoke acme
    """


@command.command()
@click.argument("account")
@click.option(
    "--role",
    type=click.Choice(ROLES),
    default=CUSTOMER,
    help="What the key is for. A customer sends queries, a gateway sends them for other "
    "accounts that it names in a header, and an operator may read /metrics.",
    show_default=True,
)
@click.option(
    "--rate-limit",
    type=click.IntRange(1),
    metavar="N",
    help="The most queries that the account may send in a minute.",
)
@click.option(
    "--daily-quota",
    type=click.IntRange(1),
    metavar="N",
    help="The most queries that the account may send in a UTC day.",
)
@click.option(
    "--monthly-quota",
    type=click.IntRange(1),
    metavar="N",
    help="The most queries that the account may send in a calendar month.",
)
@options.in_workspace
def add(account: str, role: Role, workspace: Workspace, **limits: int | None) -> None:
    """Make a key for an account, and print it. It cannot be shown again.

    \b
    Example:  KEY=$(audit keys add acme)
    """
    from nlpaudit.serve.access import add_key
    from nlpaudit.serve.allowances import Allowance

    secret = add_key(workspace, account, role, Allowance(**limits))
    say(secret)
    say(f"That is {account}'s {role} key. Only its hash is kept.", err=True)


@command.command("list")
@options.in_workspace
@options.json_option
def list_keys(workspace: Workspace, as_json: bool) -> None:
    """Show every key's id, account and state.

    \b
    Example:  audit keys list
    """
    from nlpaudit.serve.access import read_keys
    from nlpaudit.serve.keys_view import keys_view

    keys = read_keys(workspace)
    if as_json:
        entries = [{"id": key.id, **vars(key)} for key in keys]
        print_json({"schema_version": 1, "keys": entries})
    else:
        draw(keys_view(keys, workspace.fleet()))


@command.command()
@click.argument("name")
@options.in_workspace
def revoke(name: str, workspace: Workspace) -> None:
    """Revoke the key whose id is NAME, or every key of the account NAME.

    \b
    Example:  audit keys revoke acme
    """
    from nlpaudit.serve.access import revoke_keys

    count = revoke_keys(workspace, name)
    say(f"Revoked {count} key(s). Running servers follow within a second.")


@command.command()
@click.argument("place")
@click.option(
    "--name",
    cls=CommandLineOnly,
    help="What the other models' alerts call this one. Without it, that is the name of the "
    "workspace's folder.",
)
@click.option("--dry-run", is_flag=True, help="Say what joining would change, and do not join.")
@options.in_workspace
def join(place: str, name: str | None, dry_run: bool, workspace: Workspace) -> None:
    """Share keys, quotas, blocks and alerts with your other models.

    Run it once in each model's workspace, with the same PLACE. That is a folder if the models are
    on one machine, or else the URL of an empty PostgreSQL database. The models that have joined one
    place are a fleet. Each keeps its own detector and watermark.

    \b
    Examples:
      audit keys join accounts/ --workspace sentiment
      audit keys join accounts/ --workspace answers
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.serve import joining

    options.require_existing(workspace)
    fleet = joining.join(workspace, place, name, dry_run, TerminalProgress())
    if dry_run:
        say("Nothing was changed.")
    else:
        say(f"Joined {fleet.place} as {fleet.model!r}. Running servers follow within seconds.")


@command.command()
@options.in_workspace
def leave(workspace: Workspace) -> None:
    """Stop sharing keys, quotas, blocks and alerts with your other models.

    The workspace keeps every key and block that it has now, and its own detector's alerts.

    \b
    Example:  audit keys leave --workspace answers
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.serve import joining

    joining.leave(workspace, TerminalProgress())
    say("Left the fleet. Its keys still work on this model, until you revoke them here.")


@command.command()
@click.option(
    "--queries",
    type=click.IntRange(1),
    metavar="N",
    help="The queries that an account may send in a month. Without it, the number comes "
    "from the copies that simulated thieves have made.",
)
@click.option(
    "--dry-run", is_flag=True, help="Show the quota that would be set, and change nothing."
)
@click.option(
    "--vet",
    multiple=True,
    metavar="ACCOUNT",
    help="Trust this account, so that the quota does not apply to it.",
)
@click.option(
    "--unvet", multiple=True, metavar="ACCOUNT", help="Put this account back under the quota."
)
@click.option(
    "--off", is_flag=True, cls=CommandLineOnly, help="Remove the quota from every account."
)
@options.in_workspace
def quota(
    queries: int | None,
    dry_run: bool,
    vet: tuple[str, ...],
    unvet: tuple[str, ...],
    off: bool,
    workspace: Workspace,
) -> None:
    """Set a monthly quota for the accounts that you have not vetted.

    Without --queries, the quota is half of what a simulated thief needed for the best copy. It does
    not apply to an account that has a quota of its own. The first time, accounts that may already
    have sent more are counted as vetted, so that their service is not cut off.

    \b
    Examples:
      audit keys quota --dry-run
      audit keys quota
      audit keys quota --vet acme
    """
    from nlpaudit.detector import quota as quotas

    actions = [bool(vet or unvet), off, bool(queries or dry_run)]
    if actions.count(True) > 1:
        raise InputError("Size the quota, vet accounts and give --off in separate commands.")
    options.require_existing(workspace)
    if vet or unvet:
        quotas.vet(workspace, vet, unvet)
    elif off:
        quotas.remove_quota(workspace)
    else:
        _size_quota(workspace, queries, dry_run)
    if dry_run:
        say("Nothing was changed.")
    else:
        say("Saved. Running servers follow within a second.")


def _size_quota(workspace: Workspace, queries: int | None, dry_run: bool) -> None:
    """Work out the quota, set it unless this is a dry run, and say whom it will affect."""
    from nlpaudit.detector import quota as quotas
    from nlpaudit.detector.restrictions import read_restrictions
    from nlpaudit.serve.access import read_keys
    from nlpaudit.thieves.copies import copy_rank

    customers = {
        key.account for key in read_keys(workspace) if key.role == CUSTOMER and not key.revoked
    }
    proposal = quotas.size_quota(workspace, queries, customers)
    earlier = read_restrictions(workspace)
    if not dry_run:
        quotas.apply_quota(workspace, proposal)

    say(f"The quota is {proposal.queries:,} queries a month, for each account that is not vetted.")
    if proposal.within_reach:
        best_copy = max(proposal.within_reach, key=copy_rank)
        say(f"That still buys a copy with {best_copy.quality}. A lower --queries buys less.")
    say("A thief with several accounts gets that many from each, so check who signs up.")
    if earlier.vetted:
        say(f"Vetted already: {', '.join(earlier.vetted)}.")
    if proposal.spared and not earlier.monthly_quota:
        spared = ", ".join(proposal.spared)
        say(f"These count as vetted, as they may be past it already: {spared}.")
    say(
        "Past the quota, an account gets status 429 until you run `audit keys quota --vet ACCOUNT`."
    )
