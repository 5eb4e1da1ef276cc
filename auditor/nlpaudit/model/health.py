"""Signs, in a model's answers, that it is not the model its owner thinks it is."""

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
MOST_UNKNOWN_TOKENS = 0.2


@dataclass(frozen=True)
class Health:
    truths: Sequence[Any]
    """None for a row without a label, and for every row if the labels seem misread."""
    withheld: str | None
    """Why labels that the file has are not used."""
    constant: bool
    doubts: Sequence[str]
    """Problems whose wording quotes the file's labels."""
    cautions: list[str]
    """Problems that limit how far a result can be trusted, and quote no data."""

    @property
    def problems(self) -> list[str]:
        return [*self.doubts, *self.cautions]

    def report(self, progress: Progress) -> None:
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
    task = model.task
    read = task.grading.truths(examples, answers, label_map)
    truths = [None] * len(examples) if read.doubts else read.values
    problems = tokenizer_problems(model, queries_of(examples))
    constant = task.comparison.is_constant(answers)
    accuracy = score(task, answers, truths).accuracy
    if constant and len(answers) >= ENOUGH_ROWS:
        usual = Counter(map(task.outcome, answers)).most_common(1)[0][0]
        problems.append(
            f"The model gives nearly every row the same answer ({usual}), so agreement with it "
            "says little. Check the weights, or give data that holds every class."
        )
    elif accuracy and accuracy.n >= ENOUGH_ROWS and accuracy.low <= _chance(task, answers, truths):
        problems.append(
            f"The model is at chance level on this data ({task.grading.metric} {accuracy}). "
            "Check the weights, the tokenizer, --task and the label column."
        )
    return Health(truths, " ".join(read.doubts) or None, constant, read.doubts, problems)


def _chance(task: Task[Any], answers: Sequence[Answer], truths: Sequence[Any]) -> float:
    """What the same answers score against other rows' labels. A random span earns a little F1."""
    rng, known = random.Random(0), [truth for truth in truths if truth is not None]
    draws: list[float] = []
    for _ in range(math.ceil(5000 / len(known))):
        draws += task.grading.accuracy(rng.sample(answers, len(known)), known)
    return max(sum(draws) / len(draws), 0 if task.kind.fixed_classes else 0.1)


def tokenizer_problems(model: Model, queries: Sequence[Query]) -> list[str]:
    if model.tokenizer is None:
        return []
    tokenizer, sample, problems = model.tokenizer, fixed_sample(queries, 200), []
    if (share := tokenizer.unknown_share([query.text for query in sample])) > MOST_UNKNOWN_TOKENS:
        problems.append(
            f"The tokenizer does not know {share:.0%} of the tokens in this text. If the text is "
            "in the model's language, give the right --tokenizer."
        )
    tried = sample if model.short_graph and model.task.truncates else []
    if cut := sum(tokenizer.length(query) > tokenizer.max_tokens for query in tried):
        most = tokenizer.max_tokens
        problems.append(f"{cut} of {len(tried)} rows tried were cut to the graph's {most} tokens.")
    return problems


def score(task: Task[Any], answers: Sequence[Answer], truths: Sequence[Any]) -> Scores:
    known = [(a, truth) for a, truth in zip(answers, truths, strict=True) if truth is not None]
    if not known:
        return Scores()
    return task.grading.scores(*zip(*known, strict=True))
