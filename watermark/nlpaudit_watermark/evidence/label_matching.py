"""This module reads a suspect classifier's replies, whose labels may be renamed or reordered.

It pairs the owner's labels with the suspect's, one to one, so that the two models agree as much as
possible. A wrong pairing only weakens a test. But a pairing that was fitted to the draw that is
being tested could accuse an innocent model, so `leanings` pairs labels on earlier records alone.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nlpaudit_watermark.evidence.betting import Numbers, stages
from nlpaudit_watermark.evidence.records import Record

Scores = Mapping[str, float]
"""A reply has a score for each label that the suspect names."""

# These three are judgements. Published p-values depend on them, so they cannot change.
_SMALLEST_PROBABILITY = 1e-6
"""A lower probability is read as this, so that one of 0 has a logarithm."""
_LARGEST_LOGIT = 50.0
"""Logits are clipped to this size, so that an absurd one cannot drown the rest."""
_NAME_VOTES = 2.5
"""An equal name counts as this many agreeing answers. It decides only while there are few."""


def top(scores: Scores) -> str:
    """Return the label with the highest score."""
    return max(scores, key=scores.__getitem__)


class _LabelVotes:
    """This counts how a suspect has answered the controls so far, and pairs labels by that.

    Marks get no vote, because a copy has learnt to answer them wrongly.
    """

    def __init__(self) -> None:
        self._votes: Counter[tuple[str, str]] = Counter()
        self._owner_labels: set[str] = set()
        self._suspect_labels: set[str] = set()

    def add(self, records: Sequence[Record], replies: Sequence[Scores]) -> None:
        for record, reply in zip(records, replies, strict=True):
            if not record.marked:
                self._votes[record.truth, top(reply)] += 1
            self._owner_labels.update((record.truth, record.wrong))
            self._suspect_labels.update(reply)

    def best_pairing(self) -> dict[str, str]:
        """Map the owner's labels to the suspect's, so that the pairs have the most votes."""
        from scipy.optimize import linear_sum_assignment

        owner_labels = sorted(self._owner_labels)
        rows_by_folded_name = defaultdict(list)
        for row, label in enumerate(owner_labels):
            rows_by_folded_name[label.casefold()].append(row)

        # A suspect may name a vast number of labels, so the table has only those that can be
        # chosen. One with no vote only fills a gap, and the solver fills gaps from the first ones.
        fillers = heapq.nsmallest(2 * len(owner_labels) + 1, self._suspect_labels)
        namesakes = [
            label for label in self._suspect_labels if label.casefold() in rows_by_folded_name
        ]
        voted_for = [label for _, label in self._votes]
        suspect_labels = sorted({*fillers, *namesakes, *voted_for})

        row_of = {label: row for row, label in enumerate(owner_labels)}
        column_of = {label: column for column, label in enumerate(suspect_labels)}
        table = np.zeros((len(owner_labels), len(suspect_labels)))
        for (owner_label, suspect_label), count in self._votes.items():
            table[row_of[owner_label], column_of[suspect_label]] = count
        for label in namesakes:
            table[rows_by_folded_name[label.casefold()], column_of[label]] += _NAME_VOTES

        rows, columns = linear_sum_assignment(table, maximize=True)
        pairs = zip(rows, columns, strict=True)
        return {owner_labels[row]: suspect_labels[column] for row, column in pairs}


def match_labels(records: Sequence[Record], replies: Sequence[Scores]) -> dict[str, str]:
    """Map the owner's labels to the suspect's, by how the suspect answers the controls."""
    votes = _LabelVotes()
    votes.add(records, replies)
    return votes.best_pairing()


def matching_columns(
    owner_labels: Sequence[str],
    owner_scores: Numbers,
    suspect_labels: Sequence[str],
    suspect_scores: Numbers,
    name_bonus: float,
) -> tuple[list[int], list[int]]:
    """Pair the columns of two tables of scores, so that the pairs correlate as much as possible.

    Return the owner's columns, and the suspect's that go with them. Each table has a row for each
    query. Two labels with the same name have `name_bonus` added to their correlation.
    """
    from scipy.optimize import linear_sum_assignment

    fit = _standardised(owner_scores).T @ _standardised(suspect_scores) / len(owner_scores)
    is_same_name = [
        [owner_label.casefold() == suspect_label.casefold() for suspect_label in suspect_labels]
        for owner_label in owner_labels
    ]
    fit += np.where(is_same_name, name_bonus, 0.0)
    owner_columns, suspect_columns = linear_sum_assignment(fit, maximize=True)
    return owner_columns.tolist(), suspect_columns.tolist()


def leanings(records: Sequence[Record], replies: Sequence[Scores]) -> Numbers:
    """Return, for each record, the suspect's log odds of the wrong label against the true one.

    The labels of a record that is bet on are paired on earlier records alone. So the bet never
    depends on whether that record, or a later one, is a mark.
    """
    log_odds = np.zeros(len(records))
    votes = _LabelVotes()
    counted_until = 0
    for stage, (start, end) in enumerate(stages(len(records))):
        votes.add(records[counted_until:start], replies[counted_until:start])
        counted_until = start
        pairing = votes.best_pairing()
        # The records before the first stage get no bet, but the next are measured against them.
        first = 0 if stage == 0 else start
        for index in range(first, end):
            record = records[index]
            reply = replies[index]
            wrong_label = pairing.get(record.wrong, record.wrong)
            true_label = pairing.get(record.truth, record.truth)
            log_odds[index] = log_score(reply, wrong_label) - log_score(reply, true_label)
    return log_odds


def log_score(scores: Scores, label: str) -> float:
    """Return a label's log probability, or its logit if the scores cannot be probabilities."""
    lowest = min(scores.values())
    if lowest < 0 or max(scores.values()) > 1:
        logit = scores.get(label, lowest)
        return min(_LARGEST_LOGIT, max(-_LARGEST_LOGIT, logit))
    # A reply with only the top labels leaves the rest of the probability to the others.
    probability = scores.get(label, 1 - sum(scores.values()))
    return math.log(max(_SMALLEST_PROBABILITY, probability))


def _standardised(table: Numbers) -> Numbers:
    """Give each column a mean of 0 and a standard deviation of 1."""
    return np.asarray((table - table.mean(axis=0)) / (table.std(axis=0) + 1e-9))
