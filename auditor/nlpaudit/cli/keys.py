"""`audit keys` and its subcommands."""

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import print_json, say
from nlpaudit.serve.settings import CUSTOMER, ROLES, Role
from nlpaudit.storage.workspace import Workspace


@click.group("keys")
def command() -> None:
    """Give and take the server's API keys. A running server follows within a second.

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
    help="A gateway may name accounts in a header. An operator may read /metrics.",
)
@click.option("--rate-limit", type=click.IntRange(1), help="Queries a minute for the account.")
@options.quota_options
@options.in_workspace
def add(account: str, role: Role, space: Workspace, **limits: int | None) -> None:
    """Print a new key for an account. It cannot be shown again.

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
    from nlpaudit.cli import terminal
    from nlpaudit.serve.access import read_keys

    known = read_keys(space)
    if as_json:
        print_json({"schema_version": 1, "keys": [{"id": k.id, **vars(k)} for k in known]})
    elif not known:
        say("There are no keys, so a server answers anyone on its own machine.")
    else:
        rows = [
            [
                k.id,
                k.account,
                k.role,
                *(n or "" for n in (k.rate_limit, k.daily_quota, k.monthly_quota)),
                k.added[:10],
                (k.revoked or "")[:10],
            ]
            for k in known
        ]
        columns = ["Id", "Account", "Role", ">A minute", ">A day", ">A month", "Added", "Revoked"]
        terminal.console().print(terminal.table("", columns, rows))


@command.command()
@click.argument("name")
@options.in_workspace
def revoke(name: str, space: Workspace) -> None:
    """Revoke one key by its id, or all of an account's.

    \b
    Example:  audit keys revoke acme
    """
    from nlpaudit.serve.access import revoke_keys

    count = revoke_keys(space, name)
    say(f"Revoked {count} key(s). Running servers follow within a second.")
