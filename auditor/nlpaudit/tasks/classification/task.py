"""This module holds what the sentence, pair and yes/no tasks share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.classification import scoring
from nlpaudit.tasks.classification.answer import SCORE_FUNCTIONS, reply_scores
from nlpaudit.tasks.classification.heads import (
    ROUNDING_SLACK,
    ClassifierHead,
    MultiLabel,
    Regression,
    SingleLabel,
)
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Label, Query

LABEL_COLUMNS = ("label", "gold_label", "labels", "class", "target", "sentiment", "category", "y")


class Classification(Task[Label]):
    """This task works with any of the three classifier heads. A subclass only sets attributes."""

    head_type = SingleLabel
    head: ClassifierHead
    lone_score_ranks: ClassVar[bool] = False
    """If true, a model with one sigmoid output is taken to rank texts, as a reranker does."""

    def __init__(self, head: ClassifierHead) -> None:
        super().__init__(head)
        if isinstance(head, MultiLabel):
            self.comparison = scoring.MultiLabelComparison(head, self.lone_score_ranks)
            self.grading = scoring.MultiLabelGrading(head)
        elif isinstance(head, Regression):
            self.comparison = scoring.RegressionComparison(head)
            self.grading = scoring.RegressionGrading(head)
        else:
            self.comparison = scoring.LabelComparison(head)
            self.grading = scoring.LabelGrading(head)

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Label:
        scores = SCORE_FUNCTIONS[self.head.function](logits[0]).tolist()
        return self._label(self.labels[int(logits[0].argmax())], scores)

    def parse_reply(self, query: Query, reply: Any) -> Label:
        scores = reply_scores(reply)
        if unknown := scores.keys() - set(self.labels):
            raise ValueError(f"the label {min(unknown)!r} was not in its first replies")
        # A reply with only the top labels leaves the rest of the probability to the others.
        missing_score = 0.0
        if isinstance(self.head, SingleLabel):
            if min(scores.values()) < 0 or sum(scores.values()) > 1 + ROUNDING_SLACK:
                raise ValueError("its scores are not probabilities that sum to 1")
            remainder = max(0.0, 1 - sum(scores.values()))
            missing_score = remainder / max(1, len(self.labels) - len(scores))
        top = max(scores, key=lambda label: scores[label])
        return self._label(top, [scores.get(label, missing_score) for label in self.labels])

    def disclose(self, answer: Label, disclosure: Disclosure) -> Label:
        if not disclosure.scores:
            return self._label(answer.label, self.head.harden(answer))
        if disclosure.decimals is not None:
            scores = [round(score, disclosure.decimals) for score in answer.scores.values()]
            return self._label(answer.label, scores)
        return answer

    def targets(
        self, query: Query, windows: Sequence[Window], answer: Label
    ) -> list[Floats | None]:
        target = np.array([answer.scores[label] for label in self.labels], dtype=np.float32)
        if isinstance(self.head, SingleLabel):
            # Rounded scores can tie, so a tiny bonus keeps the answer's label on top. They also
            # need not sum to 1.
            target[self.labels.index(answer.label)] += 1e-6
            target /= target.sum()
        return [target]

    def outcome(self, answer: Label) -> str:
        return self.head.outcome(answer)

    def confidence(self, answer: Label) -> float:
        """Return the top score, or for several labels the distance of the least sure from 0.5."""
        if isinstance(self.head, MultiLabel):
            return min(abs(score - 0.5) for score in answer.scores.values())
        if isinstance(self.head, Regression):
            return 0.0
        return answer.score

    def lead(self, window: Window, logits: Floats) -> float:
        if isinstance(self.head, MultiLabel):
            return float(np.abs(logits).min())
        if isinstance(self.head, Regression):
            return super().lead(window, logits)
        second, best = np.sort(logits)[-2:]
        return float(best - second)

    def describe(self, answer: Label) -> str:
        shown = self.outcome(answer) if isinstance(self.head, MultiLabel) else answer.label
        return f"{shown} ({answer.score:.3f})"

    def _label(self, label: str, scores: Sequence[float]) -> Label:
        return Label(label, dict(zip(self.labels, scores, strict=True)))
