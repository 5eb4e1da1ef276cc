"""This module picks the members and non-members that can fairly be compared."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.exposure.settings import FEWEST_ROWS
from nlpaudit.model.answers import Oracle
from nlpaudit.model.inputs import fixed_sample, queries_of
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings
from nlpaudit.thieves.overlap import normalised
from nlpaudit.types import Answer, Query

T = TypeVar("T")
_LARGEST_RATIO = 10
"""One file gives at most this many rows for each of the other's. More hardly narrow an interval."""


@dataclass(frozen=True)
class Row:
    """This is a labelled row of either file, with the model's own answer to it."""

    query: Query
    truth: Any
    answer: Answer
    place: str
    is_member: bool


@dataclass(frozen=True)
class File:
    """This is one of the two files, as it was read."""

    settings: DataSettings
    examples: Sequence[Example]
    is_member: bool

    @property
    def flag(self) -> str:
        return "--members" if self.is_member else "--non-members"


def comparable_rows(members: File, non_members: File, oracle: Oracle, limit: int) -> list[Row]:
    """Give independent rows of both files, with the same shares of labels, in a shuffled order."""
    progress = oracle.progress
    member_examples = _distinct(members.examples)
    other_examples = _distinct(non_members.examples)
    in_both = member_examples.keys() & other_examples.keys()
    if in_both:
        progress.caution(f"{len(in_both):,} row(s) are in both files, and were left out of both.")

    sides = []
    for file, by_text, opposite in (
        (members, member_examples, non_members),
        (non_members, other_examples, members),
    ):
        examples = [example for text, example in by_text.items() if text not in in_both]
        examples = _one_for_each_passage(examples, opposite.examples)
        _require_enough(len(examples), file.flag, "repeats and rows in both files")
        sides.append(_answered(fixed_sample(examples, limit), file, oracle))

    member_rows, other_rows = _with_equal_label_shares(sides[0], sides[1], progress)
    left_out = "rows with no label, or no match for it in the other file,"
    _require_enough(len(member_rows), members.flag, left_out)
    _require_enough(len(other_rows), non_members.flag, left_out)
    # The guard's answers depend on what an account sent before, so neither file may come first.
    return shuffled([*member_rows, *other_rows])


def _distinct(examples: Sequence[Example]) -> dict[str, Example]:
    """Keep the first of the rows that differ only in case, spacing and punctuation."""
    by_text: dict[str, Example] = {}
    for example in examples:
        if example.query:
            by_text.setdefault(normalised(example.query), example)
    return by_text


def _one_for_each_passage(
    examples: Sequence[Example], opposite: Sequence[Example]
) -> list[Example]:
    """Keep one of the pairs that share their longer text, unless the `opposite` file has it too.

    Such a passage went into one file with all its questions, so they are not separate evidence.
    """
    opposite_texts = {text for query in queries_of(opposite) for text in query.texts}
    seen = set()
    kept = []
    for example, query in zip(examples, queries_of(examples), strict=True):
        passage = max(query.texts, key=len)
        if passage in opposite_texts or passage not in seen:
            kept.append(example)
        seen.add(passage)
    return kept


def _require_enough(count: int, flag: str, left_out: str) -> None:
    if count < FEWEST_ROWS:
        raise TooLittleDataError(
            f"{flag} has {count:,} row(s) once {left_out} are left out, and the test needs "
            f"{FEWEST_ROWS}. Give more rows: a few thousand in each file are best."
        )


def _answered(examples: Sequence[Example], file: File, oracle: Oracle) -> list[Row]:
    """Ask the model, and read each row's label. A row that has none is left out."""
    queries = queries_of(examples)
    # The guard will want the whole outputs, which are cached here.
    answers = [output.answer for output in oracle.outputs(queries, f"Answering {file.flag}")]
    try:
        truths = oracle.model.task.grading.truths(examples, answers, file.settings.label_map)
    except InputError as error:
        raise InputError(f"In {file.flag}: {error}") from None
    if truths.doubts:
        # With misread labels, a model that leaks would seem not to.
        raise InputError(f"The labels of {file.flag} may be misread. {truths.doubts[0]}")
    rows = [
        Row(query, truth, answer, example.place, file.is_member)
        for query, truth, answer, example in zip(
            queries, truths.values, answers, examples, strict=True
        )
        if truth is not None
    ]
    if not rows:
        raise InputError(
            f"{file.flag} has no labels, and the attacks need each row's true one. Add them, or "
            "name their column with --label-column."
        )
    return rows


def _with_equal_label_shares(
    members: Sequence[Row], others: Sequence[Row], progress: Progress
) -> tuple[list[Row], list[Row]]:
    """Drop rows until each label has the same share in both files.

    Otherwise a model that is just better at one label would seem to know the file with more of it.
    """
    members_by_label = _by_label(members)
    others_by_label = _by_label(others)
    if len(members_by_label.keys() | others_by_label.keys()) == 1:
        return list(members), list(others)

    def at_ratio(members_each: int, others_each: int) -> tuple[list[Row], list[Row]]:
        kept_members: list[Row] = []
        kept_others: list[Row] = []
        for label, label_members in members_by_label.items():
            label_others = others_by_label.get(label, [])
            sets = min(len(label_members) // members_each, len(label_others) // others_each)
            kept_members += label_members[: sets * members_each]
            kept_others += label_others[: sets * others_each]
        return kept_members, kept_others

    def precision(sides: tuple[list[Row], list[Row]]) -> float:
        return len(sides[0]) * len(sides[1]) / max(1, len(sides[0]) + len(sides[1]))

    ratios = range(1, _LARGEST_RATIO + 1)
    choices = [at_ratio(ratio, 1) for ratio in ratios] + [at_ratio(1, ratio) for ratio in ratios]
    kept_members, kept_others = max(choices, key=precision)
    dropped = len(members) + len(others) - len(kept_members) - len(kept_others)
    if dropped:
        progress.notice(f"Left out {dropped:,} row(s), to give both files the same mix of labels.")
    return kept_members, kept_others


def _by_label(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Group rows by their class. Truths that are numbers, spans or entities make one group."""
    groups = defaultdict(list)
    for row in shuffled(rows):
        label = row.truth if isinstance(row.truth, str) else ""
        groups[label].append(row)
    return groups


def shuffled(items: Sequence[T]) -> list[T]:
    """Give the items in a random order that is the same on every run."""
    return random.Random(0).sample(items, len(items))
