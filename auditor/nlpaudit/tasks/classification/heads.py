"""This module has a head for each meaning of a classifier's logits.

The three meanings are the values of transformers' `problem_type`.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.answer_kind import SMALLEST_SCORE, Capability, Floats, Head
from nlpaudit.tasks.classification.answer import LABEL, reply_scores
from nlpaudit.types import Label
from nlpaudit_watermark.evidence.betting import Numbers

ROUNDING_SLACK = 0.02
"""Probabilities from someone else's code may miss a sum of 1 by this much, if it rounds them.

It is a judgement. A larger slack accepts coarser rounding, and also more scores that are not
probabilities.
"""
_SWITCHES_ON_AT = 0.5
"""A multi-label model's label is on from this score, where it is as likely as not."""


class ClassifierHead(Head):
    """This head is a linear layer over the first position, with a logit for each label."""

    description = "a sequence classifier"
    kind = LABEL
    capabilities = frozenset({Capability.LINEAR_PROBE, Capability.UNSIGNING, Capability.LOSS})
    architecture = "SequenceClassification"
    classes = "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING"
    weights = "classifier."
    pooling = "first"

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        head = _head_for(config.get("problem_type") or SingleLabel.name)
        if head is None:
            raise InputError(
                f"{place}/config.json has the unknown problem_type {config['problem_type']!r}. "
                "Use single_label_classification, multi_label_classification or regression."
            )
        if columns == 1 and head is SingleLabel:
            # transformers' pipeline, which most owners serve with, gives a lone logit a sigmoid.
            head = MultiLabel
        return head(label_cells.from_config(config, columns, place))

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> Head:
        rows = [reply_scores(reply) for reply in replies]
        if declared := getattr(function, "labels", None):
            labels = tuple(map(str, declared))
        elif any(len(row) == 1 and "LABEL_0" not in row for row in rows):
            raise InputError(
                f"{name} gives only its top label, so the other labels are unknown. Return "
                "every label's score, or list them on the function: predict.labels = [...]."
            )
        else:
            labels = tuple(dict.fromkeys(label for row in rows for label in row))

        stated = getattr(function, "problem_type", None)
        if all(0 <= score <= 1 for row in rows for score in row.values()):
            sums = [sum(row.values()) for row in rows if len(row) == len(labels)]
            sum_to_one = all(abs(total - 1) < ROUNDING_SLACK for total in sums)
            has_one_right_label = len(labels) > 1 and sum_to_one
            inferred = SingleLabel.name if has_one_right_label else MultiLabel.name
        elif len(labels) == 1 or stated == Regression.name:
            inferred = Regression.name
        else:
            raise ValueError("its scores are not between 0 and 1, so apply softmax to logits")
        head = _head_for(stated or inferred)
        if head is None:
            raise ValueError(f"its problem_type {stated!r} is not one of transformers'")
        return head(labels)

    @property
    def config(self) -> dict[str, Any]:
        return super().config | {"problem_type": self.name}

    @abstractmethod
    def harden(self, answer: Label) -> list[float]:
        """Give the scores that a thief infers from an API that shows none."""

    @abstractmethod
    def outcome(self, answer: Label) -> str:
        """Name what the answer decides, such as its label. See `Task.outcome`."""


class SingleLabel(ClassifierHead):
    """Exactly one label is right, and the scores sum to 1."""

    name = "single_label_classification"
    function = "softmax"
    capabilities = ClassifierHead.capabilities.union(
        {Capability.MARKS, Capability.WORD_SWAPS, Capability.BARE_LABELS, Capability.FLAGS}
    )

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, logits.new_tensor(np.stack(targets)), reduction="none")

    def logits_for(self, targets: Numbers, smallest: float = SMALLEST_SCORE) -> Numbers:
        logs: Numbers = np.log(targets.clip(smallest, 1 - smallest))
        logs -= logs.mean(1, keepdims=True)
        return logs

    def harden(self, answer: Label) -> list[float]:
        return [float(label == answer.label) for label in self.labels]

    def outcome(self, answer: Label) -> str:
        return answer.label


class MultiLabel(ClassifierHead):
    """Each label is on or off by itself."""

    name = "multi_label_classification"
    function = "sigmoid"
    capabilities = ClassifierHead.capabilities | {Capability.BARE_LABELS, Capability.FLAGS}

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        from torch.nn.functional import binary_cross_entropy_with_logits as loss

        return loss(logits, logits.new_tensor(np.stack(targets)), reduction="none").mean(dim=1)

    def logits_for(self, targets: Numbers, smallest: float = SMALLEST_SCORE) -> Numbers:
        scores = targets.clip(smallest, 1 - smallest)
        logs: Numbers = np.log(scores) - np.log1p(-scores)
        return logs

    def harden(self, answer: Label) -> list[float]:
        return [float(score >= _SWITCHES_ON_AT) for score in answer.scores.values()]

    def outcome(self, answer: Label) -> str:
        return self.outcome_of(labels_on(answer))

    def outcome_of(self, labels: Collection[str]) -> str:
        """Name the outcome in which just these labels are on."""
        return " + ".join(label for label in self.labels if label in labels) or "(none)"

    def is_on_in(self, outcome: str, label: str) -> bool:
        """Say whether a label is on in an outcome that `outcome_of` has named."""
        return f" + {label} + " in f" + {outcome} + "


class Regression(ClassifierHead):
    """Each logit is a number in its own right."""

    name = "regression"

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        return (logits - logits.new_tensor(np.stack(targets))).square().mean(dim=1)

    def harden(self, answer: Label) -> list[float]:
        raise InputError(
            "A regression model has no labels to answer with. Use --answers scores or rounded."
        )

    def outcome(self, answer: Label) -> str:
        return "value"


def labels_on(answer: Label) -> list[str]:
    """List the labels that a multi-label answer switches on."""
    return [label for label, score in answer.scores.items() if score >= _SWITCHES_ON_AT]


def _head_for(problem_type: object) -> type[ClassifierHead] | None:
    for head in (SingleLabel, MultiLabel, Regression):
        if head.name == problem_type:
            return head
    return None
