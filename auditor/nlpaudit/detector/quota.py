"""`audit keys quota` caps the accounts that are not vetted, below what a good copy takes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nlpaudit.detector.accounts import read_alerts
from nlpaudit.detector.alerts import alerting_models
from nlpaudit.detector.files import has_detector
from nlpaudit.detector.restrictions import Restrictions, change_restrictions, read_restrictions
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.scanning.result import working_copies
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import KnownCopy, queries_for_the_best

MONTHS_TO_COPY = 2
"""Under the quota, one account needs this many months for a copy about as good as the best.

The value is a judgement. A larger one slows a thief more, and caps more honest customers.
"""


@dataclass(frozen=True)
class Quota:
    """This is a proposed monthly quota, and what it would and would not stop."""

    queries: int
    spared: list[str]
    """These accounts may be past the quota already, so it would only cut their service off."""
    within_reach: list[KnownCopy]
    """One month's quota still buys these working copies."""


def size_quota(
    workspace: Workspace, queries: int | None, accounts_with_keys: Collection[str]
) -> Quota:
    """Propose a quota of `queries`, or else one sized by the simulated thefts. Change nothing."""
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
    spared = set(accounts_with_keys)
    if has_detector(workspace):
        spared = {
            account
            for account, tests in read_alerts(workspace).by_account.items()
            if sum(test.queries for test in tests.values()) > queries and not alerting_models(tests)
        }
    within_reach = [copy for copy in working if copy.queries <= queries]
    return Quota(queries, sorted(spared), within_reach)


def apply_quota(workspace: Workspace, quota: Quota) -> None:
    """Store the quota. If it is the first, vet the accounts that it spares."""

    def edit(current: Restrictions) -> Restrictions:
        vetted = set(current.vetted)
        # Once a quota holds, any account can pass that total by waiting, so it earns no exemption.
        if not current.monthly_quota:
            vetted.update(quota.spared)
        return replace(current, monthly_quota=quota.queries, vetted=sorted(vetted))

    change_restrictions(workspace, edit)


def remove_quota(workspace: Workspace) -> None:
    change_restrictions(workspace, lambda current: replace(current, monthly_quota=None))


def vet(workspace: Workspace, vetted: Sequence[str], unvetted: Sequence[str]) -> None:
    """Exempt the `vetted` accounts from the quota, and end the exemption of the `unvetted`."""
    never_vetted = set(unvetted).difference(read_restrictions(workspace).vetted)
    if never_vetted:
        raise InputError(
            f"{min(never_vetted)!r} is not vetted. "
            "`audit keys quota --dry-run` lists the accounts that are."
        )

    def edit(current: Restrictions) -> Restrictions:
        accounts = {*current.vetted, *vetted}.difference(unvetted)
        return replace(current, vetted=sorted(accounts))

    change_restrictions(workspace, edit)
