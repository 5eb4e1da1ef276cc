"""The three meanings of a classifier's logits, as transformers' `problem_type` names them."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.answer_kind import SMALLEST_SCORE, Capability, Floats, Head
from nlpaudit.tasks.classification.answer import LABEL, SCORE_FUNCTIONS, reply_scores
from nlpaudit.tasks.labels import Truths
from nlpaudit.types import Label
from nlpaudit_watermark.evidence.betting import Numbers

REGRESSION_TOLERANCE = 0.25
"""Two numbers agree when they are within this many standard deviations of the reference."""


class ClassifierHead(Head):
    kind, pooling, weights = LABEL, "first", "classifier."
    architecture, classes = "SequenceClassification", "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING"
    capabilities = frozenset({Capability.LINEAR_PROBE, Capability.SIGNATURE, Capability.UNSIGNING})
    description = "a sequence classifier"

    @classmethod
    def from_config(cls, config: Mapping[str, Any], columns: int, place: str) -> Head:
        head = _stated(config.get("problem_type") or SingleLabel.name)
        if head is None:
            raise InputError(
                f"{place}/config.json has the unknown problem_type {config['problem_type']!r}. "
                "Use single_label_classification, multi_label_classification or regression."
            )
        # transformers' pipeline, which most owners serve with, gives a lone logit a sigmoid.
        head = MultiLabel if columns == 1 and head is SingleLabel else head
        return head(label_cells.from_config(config, columns, place))

    @classmethod
    def from_replies(cls, replies: Sequence[Any], function: object, name: str) -> Head:
        rows, declared = list(map(reply_scores, replies)), getattr(function, "labels", None)
        labels = tuple(str(label) for label in declared or {k: 0 for row in rows for k in row})
        if not declared and any(len(row) == 1 and "LABEL_0" not in row for row in rows):
            raise InputError(
                f"{name} gives only its top label, so the other labels are unknown. Return "
                "every label's score, or list them on the function: predict.labels = [...]."
            )
        if all(0 <= score <= 1 for row in rows for score in row.values()):
            whole = [row for row in rows if len(row) == len(labels)]
            exclusive = len(labels) > 1 and all(abs(sum(r.values()) - 1) < 0.02 for r in whole)
            seen = SingleLabel.name if exclusive else MultiLabel.name
        elif len(labels) == 1 or getattr(function, "problem_type", None) == Regression.name:
            seen = Regression.name
        else:
            raise ValueError("its scores are not between 0 and 1, so apply softmax to logits")
        stated = getattr(function, "problem_type", None) or seen
        if (head := _stated(stated)) is None:
            raise ValueError(f"its problem_type {stated!r} is not one of transformers'")
        return head(labels)

    @property
    def config(self) -> dict[str, Any]:
        return super().config | {"problem_type": self.name}

    @property
    def model_type(self) -> dict[str, Any]:
        return {"classifier": {key: self.config[key] for key in ("id2label", "label2id")}}

    def scores(self, logits: Floats) -> Floats:
        return SCORE_FUNCTIONS[self.function](logits)

    @abstractmethod
    def harden(self, answer: Label) -> list[float]:
        """The scores that a thief infers from an API that shows none."""

    @abstractmethod
    def outcome(self, answer: Label) -> str: ...

    @abstractmethod
    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths: ...

    def correctness(self, answer: Label, truth: Any) -> float:
        return float(self.outcome(answer) == truth)


class SingleLabel(ClassifierHead):
    name, function, shift_invariant = "single_label_classification", "softmax", True
    capabilities = ClassifierHead.capabilities.union(
        {Capability.MARKS, Capability.DECOYS, Capability.WORD_SWAPS, Capability.BARE_LABELS}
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

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        return label_cells.match(examples, [a.label for a in answers], self.labels, label_map)


class MultiLabel(ClassifierHead):
    """Each label is on or off by itself. Two answers agree when the same labels are on."""

    name, function = "multi_label_classification", "sigmoid"
    capabilities = ClassifierHead.capabilities | {Capability.BARE_LABELS}

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        from torch.nn.functional import binary_cross_entropy_with_logits as loss

        return loss(logits, logits.new_tensor(np.stack(targets)), reduction="none").mean(dim=1)

    def logits_for(self, targets: Numbers, smallest: float = SMALLEST_SCORE) -> Numbers:
        scores = targets.clip(smallest, 1 - smallest)
        logs: Numbers = np.log(scores) - np.log1p(-scores)
        return logs

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        pairs = zip(reference, answers, strict=True)
        return [float(self.outcome(one) == self.outcome(other)) for one, other in pairs]

    def harden(self, answer: Label) -> list[float]:
        return [float(score >= 0.5) for score in answer.scores.values()]

    def outcome(self, answer: Label) -> str:
        return self._name({label for label, score in answer.scores.items() if score >= 0.5})

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        mapping = label_cells.explicit(label_map, self.labels)
        return Truths([self._truth(example, mapping) for example in examples])

    def _truth(self, example: Example, mapping: Mapping[str, str]) -> str | None:
        cell = example.label
        if label_cells.normalise(cell) in ("", "-1"):
            return None
        parts = cell if isinstance(cell, list) else re.split(r"[,;|]", str(cell).strip("[]"))
        names = [name for part in parts if (name := label_cells.normalise(part).strip("'\""))]
        if len(names) == len(self.labels) and set(names) <= {"0", "1", "true", "false"}:
            flags = zip(self.labels, names, strict=True)
            return self._name({label for label, flag in flags if flag in ("1", "true")})
        found = {name: mapping.get(name) or label_cells.guess(name, self.labels) for name in names}
        if unknown := [name for name, label in found.items() if label is None]:
            raise label_cells.unknown_label(unknown[0], example.place, self.labels)
        return self._name({label for label in found.values() if label})

    def _name(self, on: set[str]) -> str:
        return " + ".join(label for label in self.labels if label in on) or "(none)"


class Regression(ClassifierHead):
    name, function = "regression", "none"

    def losses(self, logits: Any, targets: Sequence[Floats], mask: Any) -> Any:
        return (logits - logits.new_tensor(np.stack(targets))).square().mean(dim=1)

    def harden(self, answer: Label) -> list[float]:
        raise InputError(
            "A regression model has no labels to answer with. Use --answers scores or rounded."
        )

    def outcome(self, answer: Label) -> str:
        return "value"

    def agreement(self, reference: Sequence[Label], answers: Sequence[Label]) -> list[float]:
        ours, theirs = (np.array([[*a.scores.values()] for a in x]) for x in (reference, answers))
        close = np.abs(ours - theirs) <= REGRESSION_TOLERANCE * ours.std(axis=0) + 1e-6
        return [float(row.all()) for row in close]

    def truths(
        self, examples: Sequence[Example], answers: Sequence[Label], label_map: Mapping[str, str]
    ) -> Truths:
        values = [self._numbers(example) for example in examples]
        known = [value for value in values if value is not None]
        tolerance = REGRESSION_TOLERANCE * np.std(known, axis=0) if known else None
        return Truths([None if value is None else (value, tolerance) for value in values])

    def correctness(self, answer: Label, truth: Any) -> float:
        value, tolerance = truth
        return float(np.all(np.abs(np.array([*answer.scores.values()]) - value) <= tolerance))

    def _numbers(self, example: Example) -> list[float] | None:
        if not label_cells.normalise(example.label):
            return None
        cells = example.label if isinstance(example.label, list) else [example.label]
        try:
            numbers = [float(cell) for cell in cells]
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) != len(self.labels) or not all(map(math.isfinite, numbers)):
            raise InputError(
                f"The label on {example.place} is {example.label!r}, and this regression model "
                f"gives {len(self.labels)} number(s). Write numbers as 1.5, or give --label-column."
            )
        return numbers


def _stated(problem_type: object) -> type[ClassifierHead] | None:
    return next((h for h in (SingleLabel, MultiLabel, Regression) if h.name == problem_type), None)
