"""Sizes a monthly quota from the copies that thieves made, for accounts that are not vetted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nlpaudit.detector.accounts import read_seen
from nlpaudit.detector.files import has_detector
from nlpaudit.detector.restrictions import Restrictions, change_restrictions, read_restrictions
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.scanning.result import working_copies
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import KnownCopy, queries_for_the_best

MONTHS_TO_COPY = 2
"""Under the quota, one account needs this many months for a copy about as good as the best."""


@dataclass(frozen=True)
class Quota:
    queries: int
    spared: list[str]
    """These accounts may be past the quota already, so it would only cut their service off."""
    within_reach: list[KnownCopy]
    """One month's quota still buys these working copies."""


def size_quota(workspace: Workspace, queries: int | None, keyed: Collection[str]) -> Quota:
    """Work the quota out, and change nothing. `keyed` are the accounts that have a key today."""
    working = working_copies(workspace)
    if queries is None:
        needed = queries_for_the_best(working)
        if needed is None:
            raise TooLittleDataError(
                "No simulated thief has made a working copy to size a quota by. Run `audit scan "
                "MODEL --data FILE`, or give --queries."
            )
        queries = max(1, needed // MONTHS_TO_COPY)
    # Without a detector nothing is known of what accounts have sent, so only new ones are capped.
    spared = set(keyed)
    if has_detector(workspace):
        seen = read_seen(workspace).alerts
        spared = {name for name, own in seen.items() if own.queries > queries and not own.alert_at}
    return Quota(queries, sorted(spared), [copy for copy in working if copy.queries <= queries])


def apply_quota(workspace: Workspace, quota: Quota) -> None:
    def edit(known: Restrictions) -> Restrictions:
        # Only the first quota spares anyone. Later, an account is past it only by waiting.
        spared = [] if known.monthly_quota else quota.spared
        return replace(known, monthly_quota=quota.queries, vetted=sorted({*known.vetted, *spared}))

    change_restrictions(workspace, edit)


def remove_quota(workspace: Workspace) -> None:
    change_restrictions(workspace, lambda known: replace(known, monthly_quota=None))


def vet(workspace: Workspace, vetted: Sequence[str], unvetted: Sequence[str]) -> None:
    if unknown := set(unvetted).difference(read_restrictions(workspace).vetted):
        raise InputError(
            f"{min(unknown)!r} is not vetted. `audit keys quota --dry-run` lists them."
        )

    def edit(known: Restrictions) -> Restrictions:
        return replace(known, vetted=sorted({*known.vetted, *vetted}.difference(unvetted)))

    change_restrictions(workspace, edit)
