"""The score signature: a keyed shift of a classifier's scores that never moves the top label.

The key gives each of some common words to one class. A query's words vote, and where a class
outvotes the top label, it takes some of that label's probability. A copy that is trained on the
scores learns which way each word leans.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

POWER = 2
"""A lead counts squared. Clear leads teach a copy the most for each point of shift."""
MOST_OF_MARGIN = 0.9
"""The top label keeps a tenth of its lead over every other."""
MOST_VOTES = 256


def sign(
    scores: Sequence[float],
    top: int,
    token_ids: Sequence[int],
    votes: Mapping[int, int],
    strength: float,
) -> list[float]:
    """Over all keys, the top label loses `strength` on average, or less where its lead is thin."""
    cast = [votes[token] for token in dict.fromkeys(token_ids) if token in votes][:MOST_VOTES]
    counts = [0] * len(scores)
    for vote in cast:
        counts[vote] += 1
    leads = [max(0, count - counts[top]) ** POWER for count in counts]
    if not (total := sum(leads)):
        return list(scores)
    room = min(
        MOST_OF_MARGIN * (scores[top] - score) / (total + lead)
        for index, (score, lead) in enumerate(zip(scores, leads, strict=True))
        if index != top
    )
    step = max(0.0, min(room, strength / _mean_leads(len(cast), len(scores))))
    leads[top] = -total
    return [score + step * lead for score, lead in zip(scores, leads, strict=True)]


@lru_cache(4096)
def _mean_leads(votes: int, classes: int) -> float:
    """The sum of the leads, averaged over keys. Each vote moves a given lead by -1, 0 or 1."""
    chances = np.ones(1)
    for _ in range(votes):
        chances = np.convolve(chances, [1 / classes, 1 - 2 / classes, 1 / classes])
    return (classes - 1) * float(chances[votes:] @ np.arange(votes + 1) ** POWER)
