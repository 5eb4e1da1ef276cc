"""What the sentence, pair and yes/no tasks share: an answer is a label with scores."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.tasks.base import CONSTANT_SHARE, Disclosure, Floats, Task
from nlpaudit.tasks.classification.answer import reply_scores
from nlpaudit.tasks.classification.heads import ClassifierHead, MultiLabel, Regression, SingleLabel
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.labels import Truths
from nlpaudit.types import Label, Query

LABEL_COLUMNS = ("label", "gold_label", "labels", "class", "target", "sentiment", "category", "y")

_COMPARED_WITH = 200
_ROWS_OF_A_RARE_CLASS = 10
"""A model that gives so many other answers has a rare class, and is not constant."""


class Classification(Task[Label]):
    head_type = SingleLabel
    head: ClassifierHead
    lone_score_ranks: ClassVar[bool] = False
    """Whether a model with one sigmoid output is there to order texts, as a reranker is."""

    def __init__(self, labels: Sequence[str], head: type[ClassifierHead] = SingleLabel) -> None:
        self.head = head(tuple(labels))

    @classmethod
    def of(cls, head: ClassifierHead) -> "Classification":
        return cls(head.labels, type(head))

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Label:
        scores = self.head.scores(logits[0]).tolist()
        return self._label(self.labels[int(logits[0].argmax())], scores)

    def parse_reply(self, query: Query, reply: Any) -> Label:
        given = reply_scores(reply)
        if unknown := given.keys() - set(self.labels):
            raise ValueError(f"the label {min(unknown)!r} was not in its first replies")
        # A reply with only the top labels leaves the rest of the probability to the others.
        rest = 0.0
        if isinstance(self.head, SingleLabel):
            if min(given.values()) < 0 or sum(given.values()) > 1.02:
                raise ValueError("its scores are not probabilities that sum to 1")
            rest = max(0.0, 1 - sum(given.values())) / max(1, len(self.labels) - len(given))
        top = max(given, key=lambda label: given[label])
        return self._label(top, [given.get(label, rest) for label in self.labels])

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
            # Rounded scores need not sum to 1, and can tie where the label does not.
            target[self.labels.index(answer.label)] += 1e-6
            target /= target.sum()
        return [target]

    def outcome(self, answer: Label) -> str:
        return self.head.outcome(answer)

    def classes(self, answer: Label) -> Collection[str] | None:
        if isinstance(self.head, MultiLabel) and len(self.labels) > 1:
            return [label for label, score in answer.scores.items() if score >= 0.5]
        if isinstance(self.head, Regression) or self._ranks_only:
            return None
        return [self.outcome(answer)]

    @property
    def _ranks_only(self) -> bool:
        return self.lone_score_ranks and isinstance(self.head, MultiLabel)

    def confidence(self, answer: Label) -> float:
        if isinstance(self.head, MultiLabel):
            return min(abs(score - 0.5) for score in answer.scores.values())
        return answer.score if isinstance(self.head, SingleLabel) else 0.0

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        if self._by_order(reference):
            return _order_agreement(reference, answers)
        return super().agreement(reference, answers)

    def is_constant(self, answers: Sequence[Label]) -> bool:
        one_sided = self._by_order(answers) and not self.lone_score_ranks
        if one_sided:
            return True
        others = len(answers) - sum(self.baseline(answers))
        return super().is_constant(answers) and others < _ROWS_OF_A_RARE_CLASS

    def _by_order(self, reference: Sequence[Label]) -> bool:
        """Scores that all lie on one side of 0.5 would otherwise agree even in reverse."""
        if not isinstance(self.head, MultiLabel) or len(self.labels) > 1 or len(reference) < 2:
            return False
        usual = Counter(map(self.outcome, reference)).most_common(1)[0][1]
        return self.lone_score_ranks or usual >= CONSTANT_SHARE * len(reference)

    def baseline(self, reference: Sequence[Label]) -> list[float]:
        if isinstance(self.head, Regression):
            ordered = sorted(reference, key=lambda answer: answer.score)
            constants = ordered[:: max(1, len(ordered) // 50)]
        else:
            usual = Counter(map(self.outcome, reference)).most_common(1)[0][0]
            constants = [next(answer for answer in reference if self.outcome(answer) == usual)]
        return max((self.agreement(reference, [c] * len(reference)) for c in constants), key=sum)

    def kappa(self, reference: Sequence[Label], answers: Sequence[Label]) -> float | None:
        ours, theirs = Counter(map(self.outcome, reference)), Counter(map(self.outcome, answers))
        chance = sum(ours[outcome] * theirs[outcome] for outcome in ours) / len(reference) ** 2
        if chance == 1 or self._by_order(reference):
            return None
        return (float(np.mean(self.agreement(reference, answers))) - chance) / (1 - chance)

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        return self.head.truths(examples, answers, label_map)

    def correctness(self, answer: Label, truth: Any) -> float:
        return self.head.correctness(answer, truth)

    def describe(self, answer: Label) -> str:
        shown = self.outcome(answer) if isinstance(self.head, MultiLabel) else answer.label
        return f"{shown} ({answer.score:.3f})"

    def _label(self, label: str, scores: Sequence[float]) -> Label:
        return Label(label, dict(zip(self.labels, scores, strict=True)))


def _order_agreement(reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
    """For each row, the share of other rows that both put on the same side of it.

    A tie in only one of them counts half, so one score for everything earns 0.5.
    """
    ours, theirs = (np.array([answer.score for answer in side]) for side in (reference, answers))
    others = np.argsort(ours, kind="stable")[:: max(1, len(ours) // _COMPARED_WITH)]
    gaps, counts = np.zeros(len(ours)), np.full(len(ours), len(others))
    counts[others] -= 1
    for other in others:
        gaps += np.abs(np.sign(ours - ours[other]) - np.sign(theirs - theirs[other])) / 2
    return [float(share) for share in 1 - gaps / counts]
