"""These functions bring an earlier release's ledger up to date, so other code sees one version.

Version 1 had one table, `counts`, of (origin, event, total). Most origins were processes, but a few
reserved ones held other things, packed into the `event` column. Version 2 has a table for each.
"""

import json

from nlpaudit.storage.database.base import Execute, Upgrade
from nlpaudit_watermark.marks.ledger import Entries, Erasure

_VERSION_2_TABLES = (
    """CREATE TABLE event_counts (
        origin TEXT, event TEXT, total INTEGER, PRIMARY KEY (origin, event)
    )""",
    """CREATE TABLE losses (
        key_id TEXT, start_ns INTEGER, end_ns INTEGER, PRIMARY KEY (key_id, start_ns, end_ns)
    )""",
    """CREATE TABLE erasures (
        name_digest TEXT, alias TEXT, time_ns INTEGER, PRIMARY KEY (name_digest, alias, time_ns)
    )""",
    """CREATE TABLE wrong_answers (
        name_digest TEXT, times_erased INTEGER, total INTEGER,
        PRIMARY KEY (name_digest, times_erased)
    )""",
)
"""These repeat the current schema on purpose: they must stay as they are when it changes."""


def _split_counts(execute: Execute) -> None:
    """Copy each row of version 1's `counts` to the table of version 2 that it belongs in."""
    # The last three origins served release 0.1's watch for rollbacks, which no longer exists.
    execute(
        "INSERT INTO event_counts SELECT origin, event, total FROM counts WHERE origin NOT IN "
        "('hole', 'erasure', 'wrong answers', 'doubt', 'backup', 'shares')"
    )
    query = "SELECT event, total FROM counts WHERE origin = ?"
    for event, _ in execute(query, ("hole",)).fetchall():
        key_id, start_ns, end_ns = json.loads(event)
        execute("INSERT INTO losses VALUES (?, ?, ?)", (key_id, int(start_ns), int(end_ns)))
    for event, _ in execute(query, ("erasure",)).fetchall():
        name_digest, alias, time_ns = json.loads(event)
        execute("INSERT INTO erasures VALUES (?, ?, ?)", (name_digest, alias, int(time_ns)))
    for event, total in execute(query, ("wrong answers",)).fetchall():
        name_digest, times_erased = event.split()
        row = (name_digest, int(times_erased), total)
        execute("INSERT INTO wrong_answers VALUES (?, ?, ?)", row)


UPGRADES = {1: Upgrade(_VERSION_2_TABLES, _split_counts, old_tables=("counts",))}


def recover_erasures(target: Entries, source: Entries) -> None:
    """Note in the target the erasures that either ledger made without noting the name's digest.

    Call it before merging the source into the target, so that the merge erases those accounts.
    """
    erasures = [
        *_unnoted_erasures(with_alias=target, with_name=source),
        *_unnoted_erasures(with_alias=source, with_name=target),
    ]
    for erasure in erasures:
        target.add_erasure(erasure)


def _unnoted_erasures(with_alias: Entries, with_name: Entries) -> list[Erasure]:
    """Work out whose accounts one ledger erased, from another ledger that still names them.

    The first release erased an account without noting whose it was, so no upgrade of that ledger
    alone can tell. But the alias kept the time of the account's first record. If the other ledger
    still holds that record, it names the account.
    """
    noted = [*with_alias.erasure_history(), *with_name.erasure_history()]
    noted_aliases = {erasure.alias for erasure in noted}
    noted_digests = {erasure.name_digest for erasure in noted}
    aliases_by_first_time = {
        account.first_ns: account.name
        for account in with_alias.accounts()
        if account.erased and account.name not in noted_aliases
    }
    if not aliases_by_first_time:
        return []

    forgotten_tags = with_alias.forgotten_tags()
    aliases_by_digest = {}
    for record in with_name.records():
        if record.tag in forgotten_tags and record.time_ns in aliases_by_first_time:
            name_digest = Erasure.digest(record.account)
            aliases_by_digest[name_digest] = aliases_by_first_time[record.time_ns]

    # The time of the erasure is not known either, so it covers all that the other ledger holds.
    until_ns = max(with_name.last_time(with_name.now()), with_name.last_call())
    return [
        Erasure(name_digest, alias, until_ns)
        for name_digest, alias in aliases_by_digest.items()
        if name_digest not in noted_digests
    ]
