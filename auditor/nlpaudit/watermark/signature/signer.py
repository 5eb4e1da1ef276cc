"""The score signature's part of the guard."""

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
"""To a rule, what a label of a multi-label head is switched on from, or off to."""
WATCHED_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
"""Customers often decide by these scores, so their crossings are stored, in this order."""


@dataclass(frozen=True)
class Signed:
    answer: Answer
    shift: float = 0.0
    """The largest move of one of its scores. For a tagger, the mean of that over its tokens."""
    changed: bool = False
    largest_move: float = 0.0
    crossed: Collection[float] = ()
    """The answer's scores have crossed these watched thresholds."""


class Signer(ABC):
    @abstractmethod
    def sign(self, call: Call, stolen: Collection[int] = ()) -> dict[int, Signed]:
        """Sign those answers that have the signature's scores, and give them by their place.

        The owner's limits hold for all but the `stolen` places, which hold a thief's nonsense.
        """

    @abstractmethod
    def fits(self, model: Model, fingerprint: str) -> bool:
        """Say whether it can sign this model's answers.

        `fingerprint` is the model's own, or that of the same model at another precision.
        """


class ScoreSigner(Signer):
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

    def sign(self, call: Call, stolen: Collection[int] = ()) -> dict[int, Signed]:
        found = {place: self._scores(answer) for place, answer in enumerate(call.answers)}
        true = {place: scores for place, scores in found.items() if scores is not None}
        if not true:
            return {}
        signals = self._signals(call, true)
        answers = self._signed_gently(call, true, signals)
        for place in stolen:
            if place in true and self._may_change(call, place):
                strong = self._signed_strongly(call.answers[place], true[place], signals[place])
                answers[place] = strong or answers[place]
        return {place: self._measured(true[place], answer) for place, answer in answers.items()}

    def _scores(self, answer: Answer) -> Numbers | None:
        """Give its scores as rows, or None if they are not those of the signature."""
        labels = self._settings.labels
        rows = score_rows(answer, labels)
        if rows is None:
            return None
        scores = np.array(rows, float).reshape(-1, len(labels))
        return scores if self._settings.scale.fits(scores).all() else None

    def _signals(self, call: Call, places: Collection[int]) -> dict[int, Numbers]:
        words = [
            call.token_ids[place] if call.by_words else word_ids(call.queries[place].texts)
            for place in places
        ]
        # Not `@`: BLAS would wake threads that then compete with the model's.
        signals = np.einsum("ij,jk->ik", self._settings.words(words), self._directions)
        return dict(zip(places, signals, strict=True))

    def _signed_gently(
        self, call: Call, true: dict[int, Numbers], signals: dict[int, Numbers]
    ) -> dict[int, Answer]:
        # A tagger's answer has a row for each token, and they all get their query's signal.
        sizes = [len(scores) for scores in true.values()]
        each_rows_signal = np.repeat(list(signals.values()), sizes, axis=0)
        all_scores = np.vstack(list(true.values()))
        moved = self._settings.gently(all_scores, each_rows_signal, self._reach, self._limits)

        given = [call.answers[place] for place in true]
        signed = list(map(self._with_scores, given, np.split(moved, np.cumsum(sizes)[:-1])))
        queries = [call.queries[place] for place in true]
        limited = _signing(given[0]).within_limits(queries, given, signed, self._limits)
        return dict(zip(true, limited, strict=True))

    def _may_change(self, call: Call, place: int) -> bool:
        kind = kind_of(call.answers[place])
        has_labels = kind.fixed_classes or kind.per_token
        if not has_labels or isinstance(self._settings.scale, Linear):
            return False
        is_protected = text_id(call.queries[place].texts) in self._rules.protected
        return len(call.token_ids[place]) >= self._rules.min_tokens and not is_protected

    def _signed_strongly(self, answer: Answer, true: Numbers, signal: Numbers) -> Answer | None:
        """Give None if that would make a change that a rule forbids."""
        scale, labels = self._settings.scale, self._settings.labels
        moved = self._settings.strongly(true, signal)
        for row in np.flatnonzero(scale.changed(true, moved)):
            for columns in scale.changes(true[row], moved[row]):
                names = [NO_LABEL if column is None else labels[column] for column in columns]
                if not self._rules.allows(*names):
                    return None
        signed = self._with_scores(answer, moved)
        restrained: Answer = _signing(answer).within_rules(answer, signed, self._rules)
        return restrained

    def _with_scores(self, answer: Answer, scores: Numbers) -> Any:
        if not len(scores):
            return answer
        return _signing(answer).with_rows(answer, self._settings.labels, scores.tolist())

    def _measured(self, true: Numbers, answer: Answer) -> Signed:
        if not len(true):
            return Signed(answer)
        scale = self._settings.scale
        served = np.array(score_rows(answer, self._settings.labels))
        shifts = scale.shift(true, served)
        watched = np.array(() if isinstance(scale, Linear) else WATCHED_THRESHOLDS)
        is_crossed = crossed(true.reshape(-1, 1), served.reshape(-1, 1), watched).any(axis=0)
        return Signed(
            answer,
            shift=float(shifts.mean()),
            changed=bool(scale.changed(true, served).any()),
            largest_move=float(np.abs(served - true).max()),
            crossed=watched[is_crossed].tolist(),
        )


class EmbeddingSigner(Signer):
    def __init__(self, settings: EmbeddingSettings, key: Key, max_shift: float) -> None:
        self._settings = settings
        self._stretch = directions.for_layer(key, len(settings.axes), len(settings.axes))[0]
        self._shift = max_shift

    def fits(self, model: Model, fingerprint: str) -> bool:
        same_size = len(self._settings.labels) == len(model.task.head.signed_columns)
        return same_size and self._settings.model == fingerprint

    def sign(self, call: Call, stolen: Collection[int] = ()) -> dict[int, Signed]:
        settings = self._settings
        given = [score_rows(answer, settings.labels) for answer in call.answers]
        places = [place for place, rows in enumerate(given) if rows and np.isfinite(rows).all()]
        if not places:
            return {}
        true = np.array([given[place] for place in places], float)[:, 0]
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
    """Give the `Signing` of an answer that has been found to have the signature's scores."""
    signing = kind_of(answer).signing
    assert signing is not None
    return signing


def make_signer(
    settings: SignerSettings, key: Key, max_shift: float, limits: Limits, rules: Rules
) -> Signer:
    if isinstance(settings, EmbeddingSettings):
        return EmbeddingSigner(settings, key, max_shift)
    return ScoreSigner(settings, key, max_shift, limits, rules)
