"""This module looks in a model's answers for signs that it is not the model its owner means.

A wrong tokenizer, untrained weights or a misread label column give no error, but they make every
later figure meaningless.
"""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.model.inputs import fixed_sample, queries_of
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.report.scores import Scores
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Query

ENOUGH_ROWS = 30
"""Nothing is concluded from fewer rows. It is a judgement: a rate on fewer is too uncertain."""
_MOST_UNKNOWN_TOKENS = 0.2
"""A larger share of unknown tokens suggests a wrong tokenizer. Less would warn of odd symbols."""
_ROWS_TOKENISED = 200
"""The tokenizer is checked on this many rows, which is quick and shows a gross fault."""
_CHANCE_DRAWS = 5000
"""Chance is estimated from this many random pairings, which puts it within a point or two."""
_LEAST_CHANCE = 0.1
"""For a task without fixed classes, a score up to this counts as chance. It is a judgement."""


@dataclass(frozen=True)
class Health:
    """This is what `examine` found out about a model and the labels of its data."""

    truths: Sequence[Any]
    """These are the rows' labels. One is None if it is missing, and all if they seem misread."""
    withheld: str | None
    """This says why labels that the file has are not used."""
    constant: bool
    """This says whether the model gives nearly every row the same answer."""
    doubts: Sequence[str]
    """These problems quote the file's labels."""
    cautions: list[str]
    """These problems limit how far a result can be trusted, and quote no data."""

    @property
    def problems(self) -> list[str]:
        return [*self.doubts, *self.cautions]

    def report(self, progress: Progress) -> None:
        """Tell the user of each problem."""
        for doubt in self.doubts:
            progress.notice(doubt)
        for caution in self.cautions:
            progress.caution(caution)


def examine(
    model: Model,
    examples: Sequence[Example],
    answers: Sequence[Answer],
    label_map: Mapping[str, str],
) -> Health:
    """Read the examples' labels, and check the model's tokenizer and its `answers` to them."""
    task = model.task
    labels = task.grading.truths(examples, answers, label_map)
    truths = [None] * len(examples) if labels.doubts else labels.values
    cautions = tokenizer_problems(model, queries_of(examples))
    constant = task.comparison.is_constant(answers)
    accuracy = score(task, answers, truths).accuracy
    if constant and len(answers) >= ENOUGH_ROWS:
        outcomes = Counter(task.outcome(answer) for answer in answers)
        usual_outcome, _count = outcomes.most_common(1)[0]
        cautions.append(
            f"The model gives nearly every row the same answer ({usual_outcome}), so agreement "
            "with it says little. Check the weights, or give data that holds every class."
        )
    elif accuracy and accuracy.n >= ENOUGH_ROWS and accuracy.low <= _chance(task, answers, truths):
        cautions.append(
            f"The model is at chance level on this data ({task.grading.metric} {accuracy}). "
            "Check the weights, the tokenizer, --task and the label column."
        )
    return Health(
        truths=truths,
        withheld=" ".join(labels.doubts) or None,
        constant=constant,
        doubts=labels.doubts,
        cautions=cautions,
    )


def _chance(task: Task[Any], answers: Sequence[Answer], truths: Sequence[Any]) -> float:
    """Estimate the accuracy of chance, by scoring the answers against other rows' labels."""
    rng = random.Random(0)
    labels = [truth for truth in truths if truth is not None]
    scores: list[float] = []
    for _ in range(math.ceil(_CHANCE_DRAWS / len(labels))):
        shuffled_answers = rng.sample(answers, len(labels))
        scores += task.grading.accuracy(shuffled_answers, labels)
    # Even a random span of the right passage earns a little F1.
    floor = 0 if task.kind.fixed_classes else _LEAST_CHANCE
    return max(sum(scores) / len(scores), floor)


def tokenizer_problems(model: Model, queries: Sequence[Query]) -> list[str]:
    """Describe any sign that the tokenizer does not suit these queries, or cuts them short."""
    tokenizer = model.tokenizer
    if tokenizer is None:
        return []
    sample = fixed_sample(queries, _ROWS_TOKENISED)
    problems = []
    unknown_share = tokenizer.unknown_share([query.text for query in sample])
    if unknown_share > _MOST_UNKNOWN_TOKENS:
        problems.append(
            f"The tokenizer does not know {unknown_share:.0%} of the tokens in this text. If the "
            "text is in the model's language, give the right --tokenizer."
        )
    if model.short_graph and model.task.truncates:
        cut_rows = [query for query in sample if tokenizer.length(query) > tokenizer.max_tokens]
        if cut_rows:
            problems.append(
                f"{len(cut_rows)} of {len(sample)} rows tried were cut to the graph's "
                f"{tokenizer.max_tokens} tokens."
            )
    return problems


def score(task: Task[Any], answers: Sequence[Answer], truths: Sequence[Any]) -> Scores:
    """Score the answers against the labels, leaving out each row whose label is None."""
    labelled_answers = []
    labels = []
    for answer, truth in zip(answers, truths, strict=True):
        if truth is not None:
            labelled_answers.append(answer)
            labels.append(truth)
    if not labels:
        return Scores()
    return task.grading.scores(labelled_answers, labels)
