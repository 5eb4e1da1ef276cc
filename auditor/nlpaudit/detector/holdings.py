"""This module says how good a copy an account could have made from the answers it has had."""

from collections.abc import Sequence

from nlpaudit.thieves.copies import IN_DOMAIN, KnownCopy, copy_rank


def best_within_reach(
    queries: int, nonsense: int, working: Sequence[KnownCopy]
) -> KnownCopy | None:
    """Return the best of the `working` copies that took no more than the account has sent.

    Nonsense does not count toward a copy that needs real text.
    """
    affordable = []
    for copy in working:
        useful_queries = queries - nonsense if copy.source == IN_DOMAIN else queries
        if copy.queries <= useful_queries:
            affordable.append(copy)
    return max(affordable, key=copy_rank, default=None)
