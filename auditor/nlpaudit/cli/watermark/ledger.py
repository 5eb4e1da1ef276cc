"""This module defines the subcommands of `audit watermark` that work on the ledger."""

import shlex
from datetime import datetime
from pathlib import Path

import click

from nlpaudit.cli import options
from nlpaudit.cli.config import CommandLineOnly
from nlpaudit.cli.text import say
from nlpaudit.storage.files import check_writable
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.verification.settings import VerifySettings


@click.command()
@click.option(
    "--account",
    "accounts",
    cls=CommandLineOnly,
    multiple=True,
    metavar="NAME,...",
    help="Erase only the records of these accounts.",
)
@click.option(
    "--older-than",
    cls=CommandLineOnly,
    type=options.Number(0, 1e5),
    metavar="DAYS",
    help="Erase only the records that are older than this many days.",
)
@options.in_workspace
def forget(accounts: tuple[str, ...], older_than: float | None, workspace: Workspace) -> None:
    """Erase stored customer text. This cannot be undone.

    Give --account, --older-than or both.

    \b
    Example:  audit watermark forget --account acme --older-than 365
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import upkeep

    count = upkeep.forget(workspace, accounts, older_than, TerminalProgress())
    say(f"Erased {count:,} record(s). Backups, replicas, probes and bundles keep their own copies.")


@click.command()
@click.argument("ledgers", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.in_workspace
def merge(ledgers: tuple[Path, ...], workspace: Workspace) -> None:
    """Add the records of other replicas' ledgers to this workspace's ledger.

    \b
    Example:  audit watermark backup two.sqlite     (on the replica)
              audit watermark merge two.sqlite
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import upkeep

    for path in ledgers:
        added = upkeep.merge(workspace, path, TerminalProgress())
        say(f"{path}: {added:,} new record(s).")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.in_workspace
def backup(file: Path, workspace: Workspace) -> None:
    """Write one file that holds the keys, the signature, the settings and the ledger.

    It is safe to run this while servers are running.

    \b
    Example:  audit watermark backup audit-backup.sqlite
    """
    from nlpaudit.watermark.backup import backup as write_backup

    write_backup(workspace, file)
    say(f"Wrote {file}. It holds the watermark's keys and customers' text, so keep it secret.")
    say(f"Put it back with `audit watermark restore {shlex.quote(str(file))}`.")


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--at",
    type=click.DateTime(["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"]),
    metavar="TIME",
    help="If you ever replaced a ledger of release 0.1 with an older copy, give the time when you "
    "did. The records that it wrote after that are left out of every test.",
)
@options.in_workspace
def restore(file: Path | None, at: datetime | None, workspace: Workspace) -> None:
    """Restore what the workspace has lost, and keep whatever is newer than the backup.

    FILE is a backup, or a copy of the ledger. Without FILE, an empty ledger replaces a damaged or
    missing one, and a lost policy is made again from the keys.

    \b
    Example:  audit watermark restore audit-backup.sqlite
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import restoring

    count = restoring.restore(workspace, file, at, TerminalProgress())
    say(f"The ledger holds {count:,} record(s).")
    if file:
        say("Repeat any `forget` that you ran since the backup was made.")
    else:
        say("No backup was read. If records were lost, run this again with your backup's name.")


@click.command()
@options.in_workspace
def commit(workspace: Workspace) -> None:
    """Print a digest of the keys and records, for you to publish.

    It lets you show later that you did not make up the records to fit a suspect. Publish it before
    you query any suspect, in a place that gives it a date that you cannot change.

    \b
    Example:  audit watermark commit > digest.txt
    """
    from nlpaudit.watermark import upkeep

    commitment = upkeep.commit(workspace)
    say(commitment.digest)
    say(
        f"This covers {len(commitment.leaves):,} record(s), and reveals none. Publish it.", err=True
    )


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@options.from_settings(VerifySettings, "accounts", "commitment", "scheme", "whole_history")
@options.in_workspace
def probes(
    file: Path,
    accounts: tuple[str, ...],
    commitment: str | None,
    scheme: str | None,
    whole_history: bool,
    workspace: Workspace,
) -> None:
    """Write the queries for a suspect as JSON Lines, so that you can send them yourself.

    \b
    Examples:
      audit watermark probes probes.jsonl
      audit watermark verify --answers-file replies.jsonl
    """
    from nlpaudit.watermark.verification.case import open_case
    from nlpaudit.watermark.verification.suspects import DISCLOSURE, write_probes

    check_writable(file)
    case = open_case(workspace, accounts, commitment, scheme, whole_history=whole_history)
    for caution in case.cautions:
        say(caution, err=True)
    count = write_probes(case, file)
    say(f"Wrote {count:,} probes to {file}.")
    if case.tested:
        say(f"{DISCLOSURE} Send them only where you may disclose them.", err=True)
