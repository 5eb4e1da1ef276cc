"""This is the signature's part of the guard, which moves the scores of each answer.

The key turns a query's features into a signal. Every answer is moved gently toward its signal,
within the owner's limits. The answers to a thief's nonsense are moved strongly, which may change
their labels. An embedding is turned a little instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.call import Call
from nlpaudit.model.run.runner import Model
from nlpaudit.tasks.answer_kind import Signing
from nlpaudit.tasks.heads import kind_of, score_rows
from nlpaudit.types import Answer
from nlpaudit_detectors.words import word_ids
from nlpaudit_watermark.evidence.records import text_id
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature import directions, geometry
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.moving import crossed
from nlpaudit_watermark.signature.scales import Direction, Linear, Numbers
from nlpaudit_watermark.signature.signer import EmbeddingSettings, ScoreSettings, SignerSettings

NO_LABEL = "none"
"""A rule uses this name for the off state of a label in a multi-label head."""
WATCHED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
"""Customers often decide by these scores, so their crossings are stored, in this order."""


@dataclass(frozen=True)
class Signed:
    """This is a signed answer, with a measure of how far it is from the true one."""

    answer: Answer
    shift: float = 0.0
    """This is the largest move of one of its scores. For a tagger, it is the mean over tokens."""
    changed: bool = False
    """This says whether a label was changed."""
    largest_move: float = 0.0
    crossed: Collection[float] = ()
    """The answer's scores have crossed these watched thresholds."""


class Signer(ABC):
    """A signer puts the signature into answers, under one key."""

    @abstractmethod
    def sign(self, call: Call, nonsense_places: Collection[int] = ()) -> dict[int, Signed]:
        """Sign those answers that have the signature's scores, and return them by their place.

        The owner's limits hold for all but the `nonsense_places`, where a thief sent nonsense.
        """

    @abstractmethod
    def fits(self, model: Model, fingerprint: str) -> bool:
        """Say whether it can sign this model's answers.

        `fingerprint` is the model's own, or that of the same model at another precision.
        """


class ScoreSigner(Signer):
    """This signs answers that have scores, such as a classifier's, a tagger's or a reranker's."""

    def __init__(
        self, settings: ScoreSettings, key: Key, max_shift: float, limits: Limits, rules: Rules
    ) -> None:
        self._settings = settings
        self._directions = settings.directions(key)
        self._reach = settings.reach(max_shift)
        self._limits = limits
        self._rules = rules

    def fits(self, model: Model, fingerprint: str) -> bool:
        head = model.task.head
        same_labels = set(self._settings.labels) == set(head.signed_columns)
        return same_labels and self._settings.scale.name == head.scale

    def sign(self, call: Call, nonsense_places: Collection[int] = ()) -> dict[int, Signed]:
        true_scores = {}
        for place, answer in enumerate(call.answers):
            scores = self._scores(answer)
            if scores is not None:
                true_scores[place] = scores
        if not true_scores:
            return {}
        signals = self._signals(call, true_scores)
        answers = self._signed_gently(call, true_scores, signals)
        for place in nonsense_places:
            if place in true_scores and self._may_change(call, place):
                true_answer = call.answers[place]
                strong = self._signed_strongly(true_answer, true_scores[place], signals[place])
                answers[place] = strong or answers[place]
        return {
            place: self._measured(true_scores[place], answer) for place, answer in answers.items()
        }

    def _scores(self, answer: Answer) -> Numbers | None:
        """Return the answer's scores as rows, or None if they are not those of the signature."""
        labels = self._settings.labels
        rows = score_rows(answer, labels)
        if rows is None:
            return None
        scores = np.array(rows, float).reshape(-1, len(labels))
        return scores if self._settings.scale.fits(scores).all() else None

    def _signals(self, call: Call, places: Collection[int]) -> dict[int, Numbers]:
        """Return the way in which the key moves each query's scores, by the query's place."""
        if call.by_words:
            # The call's ids are hashes of its words already.
            words = [call.token_ids[place] for place in places]
        else:
            words = [word_ids(call.queries[place].texts) for place in places]
        # This avoids `@`, for which BLAS would wake threads that then compete with the model's.
        signals = np.einsum("ij,jk->ik", self._settings.words(words), self._directions)
        return dict(zip(places, signals, strict=True))

    def _signed_gently(
        self, call: Call, true_scores: dict[int, Numbers], signals: dict[int, Numbers]
    ) -> dict[int, Answer]:
        """Sign all the answers at once, within the owner's limits."""
        # A tagger's answer has a row for each token, and they all get their query's signal.
        row_counts = [len(scores) for scores in true_scores.values()]
        signal_by_row = np.repeat(list(signals.values()), row_counts, axis=0)
        all_scores = np.vstack(list(true_scores.values()))
        moved = self._settings.gently(all_scores, signal_by_row, self._reach, self._limits)
        moved_by_answer = np.split(moved, np.cumsum(row_counts)[:-1])

        true_answers = [call.answers[place] for place in true_scores]
        signed = list(map(self._with_scores, true_answers, moved_by_answer))
        queries = [call.queries[place] for place in true_scores]
        signing = _signing(true_answers[0])
        limited = signing.within_limits(queries, true_answers, signed, self._limits)
        return dict(zip(true_scores, limited, strict=True))

    def _may_change(self, call: Call, place: int) -> bool:
        """Say whether the answer has a label, and the rules allow this query's label to change."""
        kind = kind_of(call.answers[place])
        has_labels = kind.fixed_classes or kind.per_token
        if not has_labels or isinstance(self._settings.scale, Linear):
            return False
        is_protected = text_id(call.queries[place].texts) in self._rules.protected
        return len(call.token_ids[place]) >= self._rules.min_tokens and not is_protected

    def _signed_strongly(self, answer: Answer, true: Numbers, signal: Numbers) -> Answer | None:
        """Sign without the limits. Return None if that would make a change that a rule forbids."""
        scale = self._settings.scale
        moved = self._settings.strongly(true, signal)
        for row in np.flatnonzero(scale.changed(true, moved)):
            for source, target in scale.changes(true[row], moved[row]):
                if not self._rules.allows(self._label_of(source), self._label_of(target)):
                    return None
        signed = self._with_scores(answer, moved)
        restrained: Answer = _signing(answer).within_rules(answer, signed, self._rules)
        return restrained

    def _label_of(self, column: int | None) -> str:
        return NO_LABEL if column is None else self._settings.labels[column]

    def _with_scores(self, answer: Answer, scores: Numbers) -> Any:
        if not len(scores):
            return answer
        return _signing(answer).with_rows(answer, self._settings.labels, scores.tolist())

    def _measured(self, true: Numbers, answer: Answer) -> Signed:
        """Measure how far a signed answer's scores are from the `true` ones."""
        if not len(true):
            return Signed(answer)
        scale = self._settings.scale
        served = np.array(score_rows(answer, self._settings.labels))
        shifts = scale.shift(true, served)
        # The thresholds are probabilities, which mean nothing on a linear scale.
        thresholds = () if isinstance(scale, Linear) else WATCHED_THRESHOLDS
        watched = np.array(thresholds)
        is_crossed = crossed(true.reshape(-1, 1), served.reshape(-1, 1), watched).any(axis=0)
        return Signed(
            answer,
            shift=float(shifts.mean()),
            changed=bool(scale.changed(true, served).any()),
            largest_move=float(np.abs(served - true).max()),
            crossed=watched[is_crossed].tolist(),
        )


class EmbeddingSigner(Signer):
    """This signs an embedding by turning it a little.

    It treats a thief's nonsense like any text.
    """

    def __init__(self, settings: EmbeddingSettings, key: Key, max_shift: float) -> None:
        self._settings = settings
        self._stretch = directions.for_layer(key, len(settings.axes), len(settings.axes))[0]
        self._shift = max_shift

    def fits(self, model: Model, fingerprint: str) -> bool:
        same_size = len(self._settings.labels) == len(model.task.head.signed_columns)
        return same_size and self._settings.model == fingerprint

    def sign(self, call: Call, nonsense_places: Collection[int] = ()) -> dict[int, Signed]:
        settings = self._settings
        rows_by_answer = [score_rows(answer, settings.labels) for answer in call.answers]
        places = [
            place for place, rows in enumerate(rows_by_answer) if rows and np.isfinite(rows).all()
        ]
        if not places:
            return {}
        true = np.array([rows_by_answer[place] for place in places], float)[:, 0]
        features = settings.projection(geometry.unit_rows(true))
        turned = geometry.turned(true, features, self._stretch, settings.axes, self._shift)
        shifts = Direction().shift(true, turned).tolist()
        signed = {}
        for place, vector, shift in zip(places, turned.tolist(), shifts, strict=True):
            answer = call.answers[place]
            answer = _signing(answer).with_rows(answer, settings.labels, [vector])
            signed[place] = Signed(answer, shift, largest_move=shift)
        return signed


def _signing(answer: Answer) -> Signing[Any]:
    """Return the `Signing` of an answer that is known to have the signature's scores."""
    signing = kind_of(answer).signing
    assert signing is not None
    return signing


def make_signer(
    settings: SignerSettings, key: Key, max_shift: float, limits: Limits, rules: Rules
) -> Signer:
    """Make the kind of signer that the settings are for."""
    if isinstance(settings, EmbeddingSettings):
        return EmbeddingSigner(settings, key, max_shift)
    return ScoreSigner(settings, key, max_shift, limits, rules)
