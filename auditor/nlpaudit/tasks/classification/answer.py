"""A label with every label's score."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from nlpaudit.tasks.answer_kind import (
    AnswerKind,
    Floats,
    Preference,
    Reading,
    Rows,
    Served,
    Wire,
    safe_log,
)
from nlpaudit.tasks.labels import normalise
from nlpaudit.types import Label, Query
from nlpaudit_watermark.evidence import label_matching
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.marks.marking import Lie
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.scales import SCALES, Softmax


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max())
    weights /= weights.sum()
    return weights


SCORE_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "softmax": softmax,
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)).astype(np.float32),
    "none": np.copy,
}


class LabelKind(AnswerKind[Label]):
    name, answer_type = "label", Label
    fixed_classes = True
    parameters = ("top_k", "function_to_apply")
    content = "a label or scores"

    def text(self, answer: Label) -> str:
        return answer.label

    def is_well_formed(self, answer: Label) -> bool:
        return isinstance(answer.label, str) and answer.label in answer.scores

    def ranked(self, served: Served[Label], wire: Wire) -> list[Any]:
        answer = served.answer
        scores = np.array([*answer.scores.values()], np.float32)
        order = sorted(answer.scores, key=lambda name: (name != answer.label, -answer.scores[name]))
        if wire.function:
            scores = SCORE_FUNCTIONS[wire.function](guarded_logits(served))
        # Through 32 bits, or a score's last digits would show that it was changed.
        by_label = dict(zip(answer.scores, scores.astype(np.float32).tolist(), strict=True))
        return [{"label": label, "score": by_label[label]} for label in order]

    def request(self, query: Query) -> dict[str, Any]:
        return super().request(query) | {"parameters": {"top_k": 100}}

    def can_mark(self, answer: Label) -> bool:
        """False for multi-label and regression heads, which have no one label to move."""
        scores = answer.scores.values()
        slack = min(0.1, 0.005 * len(scores) + 1e-3)
        return len(scores) > 1 and min(scores) >= 0 and abs(sum(scores) - 1) <= slack

    def choose_lie(
        self, query: Query, answer: Label, preference: Preference, rules: Rules
    ) -> Lie | None:
        label = min(self._wrong_labels(answer, rules), key=preference, default=None)
        if label is None:
            return None
        margin = safe_log(answer.score) - safe_log(answer.scores[label])
        return Lie(False, answer.label, label, margin)

    def tell(self, query: Query, answer: Label, wrong: str, rules: Rules) -> Label | None:
        if wrong not in self._wrong_labels(answer, rules):
            return None
        swap = {wrong: answer.score, answer.label: answer.scores[wrong]}
        return Label(wrong, {**answer.scores, **swap})

    def decoy(self, query: Query, answer: Label, preference: Preference, rules: Rules) -> Label:
        """It may be right, or it could be inverted."""
        labels = sorted(answer.scores, key=preference)
        if not (self.can_mark(answer) and rules.allows(answer.label, labels[0])):
            return answer
        dealt = dict(zip(labels, sorted(answer.scores.values(), reverse=True), strict=True))
        return Label(labels[0], {label: dealt[label] for label in answer.scores})

    def score_rows(self, answer: Label, columns: Sequence[str]) -> Rows:
        scores = answer.scores
        fits = len(scores) == len(columns) and all(name in scores for name in columns)
        return [[scores[name] for name in columns]] if fits else None

    def with_rows(
        self, answer: Label, columns: Sequence[str], rows: Sequence[Sequence[float]]
    ) -> Label:
        by_label = dict(zip(columns, rows[0], strict=True))
        best = max(by_label, key=lambda name: (by_label[name], name == answer.label))
        # A server may choose its label in its own way, such as by a threshold.
        if answer.scores[best] == max(answer.scores.values()):
            best = answer.label
        return Label(best, {name: by_label[name] for name in answer.scores})

    def shows_scores(self, parsed: Collection[Mapping[str, float]]) -> bool:
        return any(score not in (0, 1) for reply in parsed for score in reply.values())

    def score_order(self, answer: Label) -> tuple[str, ...]:
        return tuple(answer.scores)

    def best_first(self, answer: Label) -> Label:
        return Label(answer.label, dict(sorted(answer.scores.items(), key=lambda item: -item[1])))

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

    def read(self, records: Sequence[Record], parsed: Sequence[Any], labels_only: bool) -> Reading:
        graded = self.shows_scores(parsed)
        scores = [{label_matching.top(reply): 1.0} for reply in parsed] if labels_only else parsed
        # The accuracies only describe, so their labels are matched on every control.
        names = label_matching.match_labels(records, scores) if records else {}
        tops = [*map(label_matching.top, scores)]
        return Reading(
            records,
            "scores" if graded and not labels_only else "labels",
            label_matching.leanings(records, scores),
            [names.get(own.wrong) == given for own, given in zip(records, tops, strict=True)],
            [names.get(own.truth) == given for own, given in zip(records, tops, strict=True)],
            is_constant=all(reply == scores[0] for reply in scores),
            scores_set_aside=graded and labels_only,
        )

    def _wrong_labels(self, answer: Label, rules: Rules) -> Iterator[str]:
        if self.can_mark(answer):
            for label, score in answer.scores.items():
                if score < answer.score and rules.allows(answer.label, label):
                    yield label


LABEL = LabelKind()


def reply_scores(reply: Any) -> dict[str, float]:
    """Scores by label, from any usual shape of other people's code. Or raises ValueError."""
    try:
        scores = {str(label): float(score) for label, score in _pairs(reply)}
    except (TypeError, KeyError) as error:
        raise ValueError(f"{str(reply)[:60]!r} is neither a label nor scores") from error
    if not scores or not all(map(math.isfinite, scores.values())):
        raise ValueError(f"{str(reply)[:60]!r} holds no finite scores")
    return scores


def _pairs(reply: Any) -> list[tuple[Any, Any]]:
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
    return [
        (item["label"], item["score"]) if isinstance(item, Mapping) else (f"LABEL_{index}", item)
        for index, item in enumerate(reply)
    ]


def guarded_logits(served: Served[Label]) -> Floats:
    """Those that give the guarded scores."""
    answer, true, logits = served.answer, served.true, served.logits
    logits = logits - logits.mean() if served.centred else logits
    if answer == true:
        return logits
    if served.function != Softmax.name:
        scale = SCALES[served.function](centre=[0.0], unit=[1.0])
        return scale.vectors(np.array([*answer.scores.values()])).astype(np.float32)
    given, real = (np.log(np.maximum([*a.scores.values()], 1e-45)) for a in (answer, true))
    shift = np.sort(given) - np.sort(real)
    moved = np.empty_like(logits)
    moved[np.argsort(given, kind="stable")] = np.sort(logits) + shift - shift.mean()
    return moved
