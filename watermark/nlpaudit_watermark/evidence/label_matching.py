"""Reads a classifier's replies when its labels may be renamed or in another order."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers, stages
from nlpaudit_watermark.evidence.records import Record

Scores = Mapping[str, float]

_SMALLEST = 1e-6
_NAME_VOTES = 2.5
"""An equal name counts for as much as this many agreeing answers."""


def top(scores: Scores) -> str:
    return max(scores, key=scores.__getitem__)


class _Votes:
    """How a suspect has answered the controls so far."""

    def __init__(self) -> None:
        self.votes, self.ours, self.names = Counter[tuple[str, str]](), set[str](), set[str]()

    def add(self, records: Sequence[Record], replies: Sequence[Scores]) -> "_Votes":
        pairs = zip(records, replies, strict=True)
        self.votes.update(
            (record.truth, top(reply)) for record, reply in pairs if not record.marked
        )
        self.ours.update(label for record in records for label in (record.truth, record.wrong))
        self.names.update(*replies)
        return self


def match_labels(records: Sequence[Record], replies: Sequence[Scores]) -> dict[str, str]:
    """From the owner's labels to the suspect's, by how it answers the controls."""
    return _matched(_Votes().add(records, replies))


def _matched(seen: _Votes) -> dict[str, str]:
    from scipy.optimize import linear_sum_assignment

    votes, ours, names = seen.votes, sorted(seen.ours), seen.names
    alike = defaultdict(list)
    for row, label in enumerate(ours):
        alike[label.casefold()].append(row)
    # A name with no vote only fills a gap, and the solver fills gaps from the first names.
    fillers = heapq.nsmallest(2 * len(ours) + 1, names)
    named = [name for name in names if name.casefold() in alike]
    theirs = sorted({*fillers, *named, *(name for _, name in votes)})
    row_of, column_of = ({label: n for n, label in enumerate(each)} for each in (ours, theirs))
    table = np.zeros((len(ours), len(theirs)))
    for (one, other), count in votes.items():
        table[row_of[one], column_of[other]] = count
    for name in named:
        table[alike[name.casefold()], column_of[name]] += _NAME_VOTES
    rows, columns = linear_sum_assignment(table, maximize=True)
    return {ours[row]: theirs[column] for row, column in zip(rows, columns, strict=True)}


def matching_columns(
    labels: Sequence[str], own: Numbers, names: Sequence[str], theirs: Numbers, name_bonus: float
) -> tuple[list[int], list[int]]:
    """Our columns of scores, and the suspect's that follow them most closely."""
    from scipy.optimize import linear_sum_assignment

    ours, given = ((t - t.mean(axis=0)) / (t.std(axis=0) + 1e-9) for t in (own, theirs))
    fit = ours.T @ given / len(own)
    fit += [[name_bonus * (a.casefold() == b.casefold()) for b in names] for a in labels]
    rows, columns = linear_sum_assignment(fit, maximize=True)
    return rows.tolist(), columns.tolist()


def leanings(records: Sequence[Record], replies: Sequence[Scores]) -> Numbers:
    """For each record, the suspect's log odds of the wrong label against the true one.

    A record's labels are matched on earlier records alone, never on its own kind or a later one's.
    """
    found, seen, counted = np.zeros(len(records)), _Votes(), 0
    for stage, (start, end) in enumerate(stages(len(records))):
        names = _matched(seen.add(records[counted:start], replies[counted:start]))
        counted = start
        # The first records get no bet, and serve only as the yardstick for the next.
        for index in range(start if stage else 0, end):
            record, reply = records[index], replies[index]
            wrong, truth = (
                names.get(record.wrong, record.wrong),
                names.get(record.truth, record.truth),
            )
            found[index] = log_score(reply, wrong) - log_score(reply, truth)
    return found


def log_score(scores: Scores, label: str) -> float:
    if min(scores.values()) < 0 or max(scores.values()) > 1:
        return min(50.0, max(-50.0, scores.get(label, min(scores.values()))))
    # A reply with only the top labels leaves the rest of the probability to the others.
    return math.log(max(_SMALLEST, scores.get(label, 1 - sum(scores.values()))))
