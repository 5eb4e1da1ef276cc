"""This module marks, signs and parses a classifier's answer: a label with every label's score."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from nlpaudit.tasks.answer_kind import (
    AnswerKind,
    Floats,
    Marking,
    Preference,
    Reading,
    Rows,
    Served,
    Signing,
    safe_log,
)
from nlpaudit.tasks.labels import normalise
from nlpaudit.types import Label, Query
from nlpaudit_watermark.evidence import label_matching
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.marking import WrongAnswer
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.scales import SCALES, Softmax

_SMALLEST_FLOAT32 = 1e-45
"""This is about the smallest positive 32-bit number. It stands in for 0 in a logarithm."""


def softmax(logits: Floats) -> Floats:
    # The serving install has no SciPy.
    weights: Floats = np.exp(logits - logits.max())
    weights /= weights.sum()
    return weights


SCORE_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "softmax": softmax,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)).astype(np.float32),
    "none": np.copy,
}


class LabelMarking(Marking[Label]):
    """This marks an answer by swapping the scores of its label and of a less likely one."""

    def can_mark(self, answer: Label) -> bool:
        """Say whether the scores sum to 1. Only then is there a single right label to replace."""
        scores = answer.scores.values()
        # Rounding to two decimals can move each score by 0.005. The cap is a judgement: without
        # it, independent scores of many labels could pass for probabilities that sum to 1.
        slack = min(0.1, 0.005 * len(scores) + 1e-3)
        return len(scores) > 1 and min(scores) >= 0 and abs(sum(scores) - 1) <= slack

    def choose_wrong(
        self, query: Query, answer: Label, preference: Preference, rules: Rules
    ) -> WrongAnswer | None:
        label = min(self._wrong_labels(answer, rules), key=preference, default=None)
        if label is None:
            return None
        margin = safe_log(answer.score) - safe_log(answer.scores[label])
        return WrongAnswer(False, answer.label, label, margin)

    def changed_to(self, query: Query, answer: Label, wrong: str, rules: Rules) -> Label | None:
        if wrong not in self._wrong_labels(answer, rules):
            return None
        swap = {wrong: answer.score, answer.label: answer.scores[wrong]}
        return Label(wrong, {**answer.scores, **swap})

    def decoy(self, query: Query, answer: Label, preference: Preference, rules: Rules) -> Label:
        """Pick a random label, possibly the true one.

        A thief could learn the truth from a decoy that is always wrong.
        """
        labels = sorted(answer.scores, key=preference)
        if not (self.can_mark(answer) and rules.allows(answer.label, labels[0])):
            return answer
        highest_first = sorted(answer.scores.values(), reverse=True)
        shuffled = dict(zip(labels, highest_first, strict=True))
        return Label(labels[0], {label: shuffled[label] for label in answer.scores})

    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        has_scores = _has_scores(parsed)
        replies = parsed
        if labels_only:
            replies = [{label_matching.top(reply): 1.0} for reply in parsed]
        # `on_wrong` and `on_truth` are only reported and do not decide the verdict, so their labels
        # may be matched on every control.
        suspects_name_for = label_matching.match_labels(records, replies) if records else {}
        pairs = list(zip(records, map(label_matching.top, replies), strict=True))
        statistic = "scores" if has_scores and not labels_only else "labels"
        return Reading(
            records,
            statistic=statistic,
            leanings=label_matching.leanings(records, replies),
            on_wrong=[suspects_name_for.get(record.wrong) == label for record, label in pairs],
            on_truth=[suspects_name_for.get(record.truth) == label for record, label in pairs],
            is_constant=all(reply == replies[0] for reply in replies),
            scores_set_aside=has_scores and labels_only,
        )

    def _wrong_labels(self, answer: Label, rules: Rules) -> Iterator[str]:
        """List the less likely labels that the rules allow in place of the answer's."""
        if self.can_mark(answer):
            for label, score in answer.scores.items():
                if score < answer.score and rules.allows(answer.label, label):
                    yield label


class LabelSigning(Signing[Label]):
    """This gives the signature one row, which holds every label's score."""

    def score_rows(self, answer: Label, columns: Sequence[str]) -> Rows | None:
        scores = answer.scores
        if len(scores) != len(columns) or not all(name in scores for name in columns):
            return None
        return [[scores[name] for name in columns]]

    def with_rows(self, answer: Label, columns: Sequence[str], rows: Rows) -> Label:
        by_label = dict(zip(columns, rows[0], strict=True))
        best = max(by_label, key=lambda name: (by_label[name], name == answer.label))
        # A server may choose its label in its own way, such as by a threshold.
        if answer.scores[best] == max(answer.scores.values()):
            best = answer.label
        return Label(best, {name: by_label[name] for name in answer.scores})

    def shows_scores(self, parsed: Collection[Mapping[str, float]]) -> bool:
        return _has_scores(parsed)


class LabelKind(AnswerKind[Label]):
    """This is the kind of answer that all three classifier heads give."""

    name = "label"
    answer_type = Label
    marking = LabelMarking()
    signing = LabelSigning()
    fixed_classes = True
    content = "a label or scores"

    def text(self, answer: Label) -> str:
        return answer.label

    def agreement(self, first: Label, second: Label) -> float:
        return float(first.label == second.label)

    def is_well_formed(self, answer: Label) -> bool:
        return isinstance(answer.label, str) and answer.label in answer.scores

    def parse_reply(self, reply: Any) -> dict[str, float]:
        if isinstance(reply, str) and reply.startswith(("[", "{")):
            reply = json.loads(reply)
        # The Inference API nests one more level than the pipeline does.
        while isinstance(reply, list) and len(reply) == 1 and isinstance(reply[0], list):
            reply = reply[0]
        scores = {normalise(label): score for label, score in reply_scores(reply).items()}
        if "" in scores:
            raise ValueError("no label")
        return scores


LABEL = LabelKind()


def best_first(answer: Label) -> Label:
    """Give the same answer with its scores listed from the highest down."""
    return Label(answer.label, dict(sorted(answer.scores.items(), key=lambda item: -item[1])))


def _has_scores(replies: Collection[Mapping[str, float]]) -> bool:
    """Say whether any reply has a score that a bare label would not have."""
    return any(score not in (0, 1) for reply in replies for score in reply.values())


def reply_scores(reply: Any) -> dict[str, float]:
    """Read scores by label from any usual shape of reply, or raise ValueError."""
    try:
        scores = {str(label): float(score) for label, score in _label_score_pairs(reply)}
    except (TypeError, KeyError) as error:
        raise ValueError(f"{str(reply)[:60]!r} is neither a label nor scores") from error
    if not scores or not all(map(math.isfinite, scores.values())):
        raise ValueError(f"{str(reply)[:60]!r} holds no finite scores")
    return scores


def _label_score_pairs(reply: Any) -> list[tuple[Any, Any]]:
    """List the labels and scores in a reply. A bare label gets the score 1."""
    if hasattr(reply, "tolist"):
        reply = reply.tolist()
    if isinstance(reply, Label):
        return list(reply.scores.items())
    if isinstance(reply, str | Integral):
        return [(reply, 1.0)]
    if isinstance(reply, Real):
        return [("LABEL_0", reply)]
    if isinstance(reply, Mapping):
        if isinstance(reply.get("scores"), Mapping):
            return list(reply["scores"].items())
        if "label" in reply:
            return [(reply["label"], reply.get("score", 1.0))]
        return list(reply.items())
    pairs = []
    for index, item in enumerate(reply):
        if isinstance(item, Mapping):
            pairs.append((item["label"], item["score"]))
        else:
            pairs.append((f"LABEL_{index}", item))
    return pairs


def guarded_logits(served: Served[Label]) -> Floats:
    """Return logits that yield the guarded scores, by shifting the true ones."""
    logits = served.logits
    if served.centred:
        logits = logits - logits.mean()
    if served.answer == served.true:
        return logits
    guarded_scores = np.array(list(served.answer.scores.values()))
    if served.function != Softmax.name:
        scale = SCALES[served.function](centre=[0.0], unit=[1.0])
        return scale.vectors(guarded_scores).astype(np.float32)

    # A mark swaps scores between labels, so logits are matched to scores by rank and not by label.
    guarded_logs = np.log(np.maximum(guarded_scores, _SMALLEST_FLOAT32))
    true_logs = np.log(np.maximum(list(served.true.scores.values()), _SMALLEST_FLOAT32))
    shift = np.sort(guarded_logs) - np.sort(true_logs)
    moved = np.empty_like(logits)
    moved[np.argsort(guarded_logs, kind="stable")] = np.sort(logits) + shift - shift.mean()
    return moved
