"""`audit keys` and its subcommands."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import draw, print_json, say
from nlpaudit.errors import InputError
from nlpaudit.serve.settings import CUSTOMER, ROLES, Role
from nlpaudit.storage.workspace import Workspace


@click.group("keys")
def command() -> None:
    """Make and revoke the server's API keys.

    A running server follows each change within a second.

    \b
    Example:
      audit keys add acme --rate-limit 600
      audit keys revoke acme
    """


@command.command()
@click.argument("account")
@click.option(
    "--role",
    type=click.Choice(ROLES),
    default=CUSTOMER,
    help="What the key may do. A gateway may name accounts in a header, and an operator "
    "may read /metrics.",
    show_default=True,
)
@click.option(
    "--rate-limit",
    type=click.IntRange(1),
    help="The most queries that the account may send in a minute.",
)
@click.option(
    "--daily-quota",
    type=click.IntRange(1),
    help="The most queries that the account may send in a UTC day.",
)
@click.option(
    "--monthly-quota",
    type=click.IntRange(1),
    help="The most queries that the account may send in a calendar month.",
)
@options.in_workspace
def add(account: str, role: Role, space: Workspace, **limits: int | None) -> None:
    """Make a key for an account, and print it. It cannot be shown again.

    \b
    Example:  KEY=$(audit keys add acme)
    """
    from nlpaudit.serve.access import add_key
    from nlpaudit.serve.allowances import Allowance

    secret = add_key(space, account, role, Allowance(**limits))
    say(secret)
    say(f"That is {account}'s {role} key. Only its hash is kept.", err=True)


@command.command("list")
@options.in_workspace
@options.json_option
def list_keys(space: Workspace, as_json: bool) -> None:
    """Show every key's id, account and state.

    \b
    Example:  audit keys list
    """
    from nlpaudit.serve.access import read_keys
    from nlpaudit.serve.keys_view import keys_view

    known = read_keys(space)
    if as_json:
        print_json({"schema_version": 1, "keys": [{"id": k.id, **vars(k)} for k in known]})
    else:
        draw(keys_view(known))


@command.command()
@click.argument("name")
@options.in_workspace
def revoke(name: str, space: Workspace) -> None:
    """Revoke the key whose id is NAME, or every key of the account NAME.

    \b
    Example:  audit keys revoke acme
    """
    from nlpaudit.serve.access import revoke_keys

    count = revoke_keys(space, name)
    say(f"Revoked {count} key(s). Running servers follow within a second.")


@command.command()
@click.option(
    "--queries",
    type=click.IntRange(1),
    help="The queries that an account may send in a month. Without it, the number comes "
    "from the last scan.",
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
@click.option("--off", is_flag=True, help="Remove the quota from every account.")
@options.in_workspace
def quota(
    queries: int | None,
    dry_run: bool,
    vet: tuple[str, ...],
    unvet: tuple[str, ...],
    off: bool,
    space: Workspace,
) -> None:
    """Set a monthly quota for the accounts that you have not vetted.

    The quota is half of the queries that a thief needs for a copy. It does not apply to an account
    that has a quota of its own, or that has already sent more.

    \b
    Examples:
      audit keys quota --dry-run
      audit keys quota
      audit keys quota --vet acme
    """
    from nlpaudit.detector import quota as quotas

    if [bool(vet or unvet), off, bool(queries or dry_run)].count(True) > 1:
        raise InputError("Size the quota, vet accounts and give --off in separate commands.")
    if not space.root.is_dir():
        raise InputError(f"There is no workspace {space.root}. Give the server's --workspace.")
    if vet or unvet:
        quotas.vet(space, vet, unvet)
    elif off:
        quotas.remove_quota(space)
    else:
        _size_quota(space, queries, dry_run)
    say("Nothing was changed." if dry_run else "Saved. Running servers follow within a second.")


def _size_quota(space: Workspace, queries: int | None, dry_run: bool) -> None:
    from nlpaudit.detector import quota as quotas
    from nlpaudit.detector.restrictions import read_restrictions
    from nlpaudit.serve.access import read_keys
    from nlpaudit.thieves.copies import standing

    keyed = {key.account for key in read_keys(space) if key.role == CUSTOMER and not key.revoked}
    sized, before = quotas.size_quota(space, queries, keyed), read_restrictions(space)
    if not dry_run:
        quotas.apply_quota(space, sized)
    say(f"The quota is {sized.queries:,} queries a month, for each account that is not vetted.")
    if copy := max(sized.within_reach, key=standing, default=None):
        say(f"That still buys a copy with {copy.quality}. A lower --queries buys less.")
    say("A thief with several accounts gets that many from each, so check who signs up.")
    if before.vetted:
        say(f"Vetted already: {', '.join(before.vetted)}.")
    if sized.spared and not before.monthly_quota:
        say(f"These count as vetted, as they may be past it already: {', '.join(sized.spared)}.")
    say("Any other gets status 429 past it, until `audit keys quota --vet ACCOUNT`.")
