"""What the sentence, pair and yes/no tasks share: an answer is a label with scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.kinds.label import reply_scores
from nlpaudit.tasks.kinds.label_heads import ClassifierHead, MultiLabel, Regression, SingleLabel
from nlpaudit.tasks.labels import Truths
from nlpaudit.types import Label, Query

LABEL_COLUMNS = ("label", "gold_label", "labels", "class", "target", "sentiment", "category", "y")


class Classification(Task[Label]):
    head_type = SingleLabel
    head: ClassifierHead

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

    def confidence(self, answer: Label) -> float:
        if isinstance(self.head, MultiLabel):
            return min(abs(score - 0.5) for score in answer.scores.values())
        return answer.score if isinstance(self.head, SingleLabel) else 0.0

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
        if chance == 1:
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
