"""Says how good a copy an account could have made from the answers that it has had."""

from collections.abc import Sequence

from nlpaudit.thieves.copies import IN_DOMAIN, KnownCopy, standing


def best_within_reach(
    queries: int, nonsense: int, working: Sequence[KnownCopy]
) -> KnownCopy | None:
    """Give the best of the `working` copies that took no more than the account has sent.

    Nonsense does not count toward a copy that needs real text.
    """
    within = [
        copy
        for copy in working
        if copy.queries <= (queries - nonsense if copy.source == IN_DOMAIN else queries)
    ]
    return max(within, key=standing, default=None)
