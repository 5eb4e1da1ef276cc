"""This module measures how well an attack's scores tell members from non-members.

Each function takes `miss`, the chance that its interval may miss the true value.
"""

import numpy as np
from scipy.stats import norm, rankdata

from nlpaudit.exposure.result import FALSE_POSITIVES, FEWEST_FOR_A_RATE
from nlpaudit.report.rate import Rate
from nlpaudit_attacks.privacy.membership import Flags, Scores

_DRAWS = 40_000
"""With this many, about 100 draws fall beyond each end of the widest interval that is used."""


def auroc(scores: Scores, is_member: Flags, miss: float, inflation: float = 1.0) -> Rate:
    """Give the chance that a member scores above a non-member, with DeLong's interval.

    The variance is multiplied by `inflation`, for scores that depend on one another.
    """
    ranks = rankdata(scores)
    members = int(is_member.sum())
    others = len(scores) - members
    # These are the share of the other file's rows that score below each row. A tie counts half.
    member_wins = (ranks[is_member] - rankdata(scores[is_member])) / others
    other_wins = (ranks[~is_member] - rankdata(scores[~is_member])) / members
    value = float(member_wins.mean())
    variance = member_wins.var(ddof=1) / members + other_wins.var(ddof=1) / others
    # One row's worth is added, since a perfect separation has no variance and yet is not certain.
    margin = float(norm.isf(miss / 2) * (inflation * variance) ** 0.5) + 1 / min(members, others)
    return Rate(value, max(0.0, value - margin), min(1.0, value + margin), len(scores))


def true_positive_rate(scores: Scores, is_member: Flags, miss: float) -> Rate | None:
    """Give the share of members above the threshold that 1% of non-members pass.

    The threshold rests on the few highest non-members, and the interval allows for that. With too
    few non-members to place it, the result is None.
    """
    members = int(is_member.sum())
    others = len(scores) - members
    if others < FEWEST_FOR_A_RATE:
        return None
    rng = np.random.default_rng(0)
    # Ties are broken by chance, as an attacker would have to, and never by the order of the files.
    best_first = is_member[np.lexsort((rng.random(len(scores)), -scores))]
    # `found[k]` counts the members that score above the kth highest non-member.
    found = np.concatenate([[0], np.cumsum(best_first)[~best_first], [members]])
    value = float(found[int(FALSE_POSITIVES * others) + 1] / members)

    # The number of non-members above the true threshold is binomial. That threshold then lies
    # between two of them: the stricter gives the low end, and the laxer the high end.
    above = rng.binomial(others, FALSE_POSITIVES, _DRAWS)
    fewest = found[above]
    most = found[above + 1]
    # These are Clopper and Pearson's bounds for a share. A beta's parameters must be above 0.
    low_draws = rng.beta(np.maximum(fewest, 1e-9), members - fewest + 1)
    high_draws = rng.beta(most + 1, np.maximum(members - most, 1e-9))
    low = float(np.quantile(low_draws, miss / 2))
    high = float(np.quantile(high_draws, 1 - miss / 2))
    return Rate(value, min(low, value), max(high, value), members)
