"""Turns a suspect's raw replies into what the test needs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.tasks import squad_metrics
from nlpaudit.tasks.labels import normalise
from nlpaudit.tasks.replies import reply_scores
from nlpaudit.tasks.words import folded_words
from nlpaudit_watermark import label_matching
from nlpaudit_watermark.betting import Numbers
from nlpaudit_watermark.records import Record


@dataclass(frozen=True)
class Reading:
    records: Sequence[Record]
    """Those with a reply that could be read."""
    statistic: str
    leanings: Numbers
    on_wrong: Sequence[float]
    on_truth: Sequence[float]
    is_constant: bool
    scores_set_aside: bool = False


def read_replies(
    records: Sequence[Record], replies: Mapping[str, Any], labels_only: bool
) -> Reading:
    span = bool(records) and records[0].span
    answered, parsed = [], []
    for record in records:
        with suppress(KeyError, ValueError):
            reply = replies[record.probe_id]
            parsed.append(_answer_text(reply) if span else parse_scores(reply))
            answered.append(record)
    return _read_spans(answered, parsed) if span else _read_labels(answered, parsed, labels_only)


def _read_spans(records: Sequence[Record], answers: Sequence[Any]) -> Reading:
    pairs = list(zip(records, answers, strict=True))
    wrong = [squad_metrics.f1(" ".join(folded_words(text)), record.wrong) for record, text in pairs]
    truth = [squad_metrics.f1(text, record.truth) for record, text in pairs]
    return Reading(records, "F1", np.subtract(wrong, truth), wrong, truth, len(set(answers)) == 1)


def _read_labels(records: Sequence[Record], scores: Sequence[Any], labels_only: bool) -> Reading:
    graded = is_graded(scores)
    if labels_only:
        scores = [{label_matching.top(reply): 1.0} for reply in scores]
    # The accuracies only describe, so their labels are matched on every control.
    names = label_matching.match_labels(records, scores) if records else {}
    pairs = list(zip(records, map(label_matching.top, scores), strict=True))
    return Reading(
        records,
        "scores" if graded and not labels_only else "labels",
        label_matching.leanings(records, scores),
        [float(names.get(record.wrong) == given) for record, given in pairs],
        [float(names.get(record.truth) == given) for record, given in pairs],
        is_constant=all(reply == scores[0] for reply in scores),
        scores_set_aside=graded and labels_only,
    )


def is_graded(replies: Iterable[Mapping[str, float]]) -> bool:
    return any(score not in (0, 1) for reply in replies for score in reply.values())


def parse_scores(reply: Any) -> dict[str, float]:
    if isinstance(reply, str) and reply.startswith(("[", "{")):
        reply = json.loads(reply)
    # The Inference API nests one more level than the pipeline does.
    while isinstance(reply, list) and len(reply) == 1 and isinstance(reply[0], list):
        reply = reply[0]
    scores = {normalise(label): score for label, score in reply_scores(reply).items()}
    if "" in scores:
        raise ValueError("no label")
    return scores


def _answer_text(reply: Any) -> str:
    if isinstance(reply, list) and reply:
        reply = reply[0]
    text = reply["answer"] if isinstance(reply, Mapping) else reply
    if not isinstance(text, str | int | float):
        raise ValueError("no answer text")
    return str(text)
