"""This is the signature's part of the guard, which moves the scores of each answer.

The key turns a query's features into a signal. Every answer is moved gently toward its signal,
within the owner's limits. The answers to a thief's nonsense are moved strongly, which may change
their labels. An embedding is turned a little instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from nlpaudit.call import Call, places_in_turn
from nlpaudit.model.run.runner import Model
from nlpaudit.tasks.answer_kind import Rows, Signing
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


_Position = tuple[int, int]
"""This finds an answer among several calls, by its call's number and its place in that call."""


class Signer(ABC):
    """A signer puts the signature into answers, under one key."""

    def sign(self, call: Call, nonsense_places: Collection[int] = ()) -> dict[int, Signed]:
        """Sign those answers that have the signature's scores, and return them by their place.

        The owner's limits hold for all but the `nonsense_places`, where a thief sent nonsense.
        """
        return self.sign_each([call], [nonsense_places])[0]

    @abstractmethod
    def sign_each(
        self, calls: Sequence[Call], nonsense_places: Sequence[Collection[int]]
    ) -> list[dict[int, Signed]]:
        """Give what `sign` would for each call. The arithmetic is done for all of them at once."""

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

    def sign_each(
        self, calls: Sequence[Call], nonsense_places: Sequence[Collection[int]]
    ) -> list[dict[int, Signed]]:
        true_rows = self._rows_that_fit(calls)
        if not true_rows:
            return [{} for _ in calls]
        # A tagger's answer has a row for each token, and they all get their query's signal.
        row_counts = [len(rows) for rows in true_rows.values()]
        true = self._table(true_rows.values())
        signals = self._signals(calls, true_rows)
        signal_by_row = signals.repeat(row_counts, axis=0)
        moved = self._settings.gently(true, signal_by_row, self._reach, self._limits).tolist()

        answers_by_call: list[dict[int, Answer]] = [{} for _ in calls]
        row_ranges = places_in_turn(row_counts)
        for (number, place), rows in zip(true_rows, row_ranges, strict=True):
            answer = calls[number].answers[place]
            answers_by_call[number][place] = self._with_rows(answer, moved[rows.start : rows.stop])
        # No call's answers may depend on another's, which can be another customer's.
        answers_by_call = list(map(self._within_limits, calls, answers_by_call))

        answers = []
        for index, (number, place) in enumerate(true_rows):
            call = calls[number]
            answer = answers_by_call[number][place]
            if place in nonsense_places[number] and self._may_change(call, place):
                scores = true[row_ranges[index]]
                strong = self._signed_strongly(call.answers[place], scores, signals[index])
                answer = strong or answer
            answers.append(answer)
        measured = self._measured(true, answers, row_ranges)
        return _by_call(calls, zip(true_rows, measured, strict=True))

    def _rows_that_fit(self, calls: Sequence[Call]) -> dict[_Position, Rows]:
        """Return the scores of each answer, as rows, if they are those of the signature."""
        rows_by_position = _score_rows(calls, self._settings.labels)
        row_fits = self._settings.scale.fits(self._table(rows_by_position.values())).tolist()
        row_ranges = places_in_turn(map(len, rows_by_position.values()))
        return {
            position: rows
            for (position, rows), places in zip(rows_by_position.items(), row_ranges, strict=True)
            if all(row_fits[places.start : places.stop])
        }

    def _table(self, rows_by_answer: Iterable[Rows]) -> Numbers:
        """Put several answers' rows of scores into one array."""
        all_rows = [row for rows in rows_by_answer for row in rows]
        return np.array(all_rows, float).reshape(-1, len(self._settings.labels))

    def _signals(self, calls: Sequence[Call], positions: Iterable[_Position]) -> Numbers:
        """Return the way in which the key moves each query's scores, with a row for each."""
        words = []
        for number, place in positions:
            call = calls[number]
            if call.by_words:
                # The call's ids are hashes of its words already.
                words.append(call.token_ids[place])
            else:
                words.append(word_ids(call.queries[place].texts))
        # This avoids `@`, for which BLAS would wake threads that then compete with the model's.
        signals: Numbers = np.einsum("ij,jk->ik", self._settings.words(words), self._directions)
        return signals

    def _within_limits(self, call: Call, signed: dict[int, Answer]) -> dict[int, Answer]:
        """Hold one call's signed answers to the limits on whole answers, and on rankings."""
        if not signed:
            return signed
        queries = [call.queries[place] for place in signed]
        true_answers = [call.answers[place] for place in signed]
        signing = _signing(true_answers[0])
        limited = signing.within_limits(queries, true_answers, list(signed.values()), self._limits)
        return dict(zip(signed, limited, strict=True))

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
        signed = self._with_rows(answer, moved.tolist())
        restrained: Answer = _signing(answer).within_rules(answer, signed, self._rules)
        return restrained

    def _label_of(self, column: int | None) -> str:
        return NO_LABEL if column is None else self._settings.labels[column]

    def _with_rows(self, answer: Answer, rows: Rows) -> Any:
        if not rows:
            return answer
        return _signing(answer).with_rows(answer, self._settings.labels, rows)

    def _measured(
        self, true: Numbers, answers: Sequence[Answer], row_ranges: Sequence[range]
    ) -> list[Signed]:
        """Measure how far each signed answer's scores are from its rows of the `true` ones."""
        scale = self._settings.scale
        served = self._table(score_rows(answer, self._settings.labels) or [] for answer in answers)
        shifts = scale.shift(true, served).tolist()
        is_changed = scale.changed(true, served).tolist()
        largest_moves = np.abs(served - true).max(axis=1).tolist()
        # The thresholds are probabilities, which mean nothing on a linear scale.
        thresholds = () if isinstance(scale, Linear) else WATCHED_THRESHOLDS
        crossings = crossed(true[:, :, None], served[:, :, None], np.array(thresholds))
        crossings_by_row: Any = crossings.any(axis=1).tolist()

        measured = []
        for answer, row_range in zip(answers, row_ranges, strict=True):
            if not row_range:
                measured.append(Signed(answer))
                continue
            rows = slice(row_range.start, row_range.stop)
            is_crossed = map(any, zip(*crossings_by_row[rows], strict=True))
            measured.append(
                Signed(
                    answer,
                    shift=sum(shifts[rows]) / len(row_range),
                    changed=any(is_changed[rows]),
                    largest_move=max(largest_moves[rows]),
                    crossed=list(compress(thresholds, is_crossed)),
                )
            )
        return measured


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

    def sign_each(
        self, calls: Sequence[Call], nonsense_places: Sequence[Collection[int]]
    ) -> list[dict[int, Signed]]:
        settings = self._settings
        vectors = {
            position: rows[0]
            for position, rows in _score_rows(calls, settings.labels).items()
            if rows and np.isfinite(rows).all()
        }
        if not vectors:
            return [{} for _ in calls]
        true = np.array(list(vectors.values()), float)
        features = settings.projection(geometry.unit_rows(true))
        turned = geometry.turned(true, features, self._stretch, settings.axes, self._shift)
        shifts = Direction().shift(true, turned).tolist()
        signed = []
        for (number, place), vector, shift in zip(vectors, turned.tolist(), shifts, strict=True):
            answer = calls[number].answers[place]
            answer = _signing(answer).with_rows(answer, settings.labels, [vector])
            signed.append(Signed(answer, shift, largest_move=shift))
        return _by_call(calls, zip(vectors, signed, strict=True))


def _score_rows(calls: Sequence[Call], labels: Sequence[str]) -> dict[_Position, Rows]:
    """Return the rows of scores of every answer that has these labels."""
    rows_by_position = {}
    for number, call in enumerate(calls):
        for place, answer in enumerate(call.answers):
            rows = score_rows(answer, labels)
            if rows is not None:
                rows_by_position[number, place] = rows
    return rows_by_position


def _by_call(
    calls: Sequence[Call], signed: Iterable[tuple[_Position, Signed]]
) -> list[dict[int, Signed]]:
    """Give each call its own signed answers, by their place in it."""
    signed_by_call: list[dict[int, Signed]] = [{} for _ in calls]
    for (number, place), answer in signed:
        signed_by_call[number][place] = answer
    return signed_by_call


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
