"""This module scores spans by their words, with SQuAD's F1 and exact match."""

import ast
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.report.rate import Rate
from nlpaudit.report.scores import Scores
from nlpaudit.tasks.answer_kind import safe_log
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.scoring import Comparison, Grading
from nlpaudit.tasks.spans import squad_metrics
from nlpaudit.types import Span


class SpanComparison(Comparison[Span]):
    """Two spans agree as far as they have the same words."""

    name = "F1"

    def per_query(self, reference: Sequence[Span], answers: Sequence[Span]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [squad_metrics.f1(original.answer, copy.answer) for original, copy in pairs]

    def baseline(self, reference: Sequence[Span]) -> list[float]:
        [(commonest, _)] = Counter(span.answer for span in reference).most_common(1)
        return [squad_metrics.f1(span.answer, commonest) for span in reference]

    def exact(self, reference: Sequence[Span], answers: Sequence[Span]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [squad_metrics.exact_match(original.answer, copy.answer) for original, copy in pairs]


class SpanGrading(Grading[Span]):
    """A row's truth is its accepted answers, and an answer is scored against the closest."""

    metric = "F1"

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Span], label_map: Mapping[str, str]
    ) -> Truths:
        values = [gold_answers(example) for example in examples]
        if not any(values):
            # A test file has an empty list for every question. It is unlabelled, not unanswerable.
            return Truths([None] * len(examples))
        is_in_passage = [
            accepted[0].lower() in example.query.texts[-1].lower()
            for example, accepted in zip(examples, values, strict=True)
            if accepted and example.query
        ]
        if is_in_passage.count(False) > is_in_passage.count(True):
            doubt = "Most of the file's answers are not in their passage. Check --label-column."
            return Truths(values, [doubt])
        return Truths(values)

    def accuracy(self, answers: Sequence[Span], truths: Sequence[Any]) -> list[float]:
        return _best_matches(squad_metrics.f1, answers, truths)

    def loss(self, answer: Span, truth: Any) -> float:
        """Estimate the loss from the best span and its score, which is all that a customer sees."""
        f1 = self.correctness(answer, truth)
        # If the best span is wrong, the right one has no more than it, or than what is left.
        score_if_wrong = min(answer.score, 1 - answer.score)
        return max(0.0, -safe_log(f1 * answer.score + (1 - f1) * score_if_wrong))

    def scores(self, answers: Sequence[Span], truths: Sequence[Any]) -> Scores:
        f1s = self.accuracy(answers, truths)
        answerable = [f1 for f1, truth in zip(f1s, truths, strict=True) if truth]
        unanswerable = [f1 for f1, truth in zip(f1s, truths, strict=True) if not truth]
        by_group = {}
        if answerable and unanswerable:
            by_group = {"answerable": Rate.of(answerable), "unanswerable": Rate.of(unanswerable)}
        return Scores(
            accuracy=Rate.of(f1s),
            accuracy_exact=Rate.of(_best_matches(squad_metrics.exact_match, answers, truths)),
            accuracy_by_group=by_group,
        )


def gold_answers(example: Example) -> tuple[str, ...] | None:
    """Read a row's accepted answers.

    The result is an empty tuple for an unanswerable question, and None for a row without a label.
    """
    cell = example.label
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        # This may be a list or an object that was saved into a CSV cell.
        try:
            cell = ast.literal_eval(cell)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return (cell,)
    if isinstance(cell, Mapping):
        cell = cell.get("text", cell)
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return None
    items = cell if isinstance(cell, list) else [cell]
    texts = [item.get("text") if isinstance(item, Mapping) else item for item in items]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise InputError(
            f"The answers on {example.place} are not text. "
            'Write them as ["..."] or [{"text": "..."}], or give --label-column.'
        )
    return tuple(str(text) for text in texts if text != "")


def _best_matches(
    metric: Callable[[str, str], float], answers: Sequence[Span], truths: Sequence[Sequence[str]]
) -> list[float]:
    """Score each answer against the closest of its accepted ones, as SQuAD's script does."""
    best = []
    for answer, accepted in zip(answers, truths, strict=True):
        golds = [gold for gold in accepted if squad_metrics.words(gold)] or [""]
        best.append(max(metric(answer.answer, gold) for gold in golds))
    return best
