"""The score signature's part of the guard."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from nlpaudit.guarding.call import Call
from nlpaudit.model.runner import Model
from nlpaudit.storage.files import digest
from nlpaudit.storage.signature_files import SemanticSignature, StoredSignature
from nlpaudit.tasks.kinds import kind_of
from nlpaudit.types import Answer
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.records import text_id
from nlpaudit_watermark.rules import Rules
from nlpaudit_watermark.semantic import geometry, signing
from nlpaudit_watermark.semantic.scales import Flags, Numbers
from nlpaudit_watermark.semantic.signer import SignerSettings
from nlpaudit_watermark.word_votes import signing as word_votes
from nlpaudit_watermark.word_votes.spec import WordVoteSpec

NO_LABEL = "none"
"""To a rule, what a label of a multi-label head is switched on from, or off to."""


@dataclass(frozen=True)
class Context:
    """What else the guard knows of a call."""

    model: str | None = None
    features: Any = None
    suspicion: Numbers | None = None
    """The detector's log odds above its threshold, if it ran."""
    held: Collection[int] = ()
    """The places of marks and decoys, whose labels are settled."""
    by_text: bool = False
    """Whether `suspicion` is from the detector that reads only words."""


@dataclass(frozen=True)
class Signed:
    answer: Answer
    shift: float
    changed: bool = False


class Signer(ABC):
    @abstractmethod
    def sign(self, call: Call, context: Context) -> dict[int, Signed]:
        """By place in the call, those of its answers that have the signature's scores."""

    @abstractmethod
    def fits(self, model: Model, fingerprint: str) -> bool:
        """With another vocabulary it would sign nonsense, and no copy be found.

        `fingerprint` is the model's own, or that of the same model at another precision.
        """

    def is_weakened(self, context: Context) -> bool:
        return False


class WordVoteSigner(Signer):
    def __init__(self, spec: WordVoteSpec, key: Key, strength: float) -> None:
        self._spec, self._strength = spec, strength
        self._votes = dict(zip(spec.token_ids, spec.votes(key), strict=True))

    def sign(self, call: Call, context: Context) -> dict[int, Signed]:
        labels, signed = self._spec.labels, {}
        for place, (answer, ids) in enumerate(zip(call.answers, call.token_ids, strict=True)):
            kind = kind_of(answer)
            if (rows := kind.score_rows(answer, labels)) and kind.can_mark(answer):
                scores, top = rows[0], labels.index(kind.text(answer))
                moved = word_votes.sign(scores, top, ids, self._votes, self._strength)
                shift = scores[top] - moved[top]
                signed[place] = Signed(kind.with_rows(answer, labels, [moved]), shift)
        return signed

    def fits(self, model: Model, fingerprint: str) -> bool:
        tokenizer, spec = model.tokenizer, self._spec
        words = [tokenizer.word(token) for token in spec.token_ids] if tokenizer else []
        return words == list(spec.words) and set(spec.labels) == set(model.task.labels)


class SemanticSigner(Signer):
    def __init__(self, settings: SignerSettings, key: Key, max_shift: float, rules: Rules) -> None:
        self._settings, self._rules = settings, rules
        self._strengths = [settings.strength_at(max_shift, by_text) for by_text in (False, True)]
        self._directions = signing.directions(key, *settings.shape)

    def sign(self, call: Call, context: Context) -> dict[int, Signed]:
        labels, scale = self._settings.labels, self._settings.scale
        given = [kind_of(answer).score_rows(answer, labels) for answer in call.answers]
        owners = np.repeat(np.arange(len(given)), [len(rows or ()) for rows in given])
        scores = np.array([row for rows in given for row in rows or ()]).reshape(-1, len(labels))
        usable = ~np.isin(owners, unfit) if (unfit := owners[~scale.fits(scores)]).size else ...
        owners, true = owners[usable], scale.vectors(scores[usable])
        # A text with no token has nothing to sign.
        signed = {n: Signed(call.answers[n], 0.0) for n, rows in enumerate(given) if rows == []}
        if not owners.size:
            return signed
        moved, changed = self._moved(call, context, owners, true)
        new, shifts = scale.scores(moved).tolist(), scale.shift(true, moved).tolist()
        starts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)]
        for start, stop in pairwise(starts):
            place, rows = int(owners[start]), slice(start, stop)
            old, kind = call.answers[place], kind_of(call.answers[place])
            answer = kind.restrained(old, kind.with_rows(old, labels, new[rows]), self._rules)
            signed[place] = Signed(answer, fmean(shifts[rows]), bool(changed[rows].any()))
        return signed

    def _moved(
        self, call: Call, context: Context, owners: Any, true: Numbers
    ) -> tuple[Numbers, Flags]:
        """`owners` has each row's place in the call."""
        own, scale, suspicion = self._settings, self._settings.scale, context.suspicion
        strength = self._strengths[context.by_text]
        if own.axes is not None and own.projection:
            features = own.projection(geometry.unit_rows(true))
            key, shift = self._directions[0], strength.reach
            return geometry.turned(true, features, key, own.axes, shift), scale.changed(true, true)
        features = self._features(call, context)[owners]
        answers = signing.Answers(true, features, None if suspicion is None else suspicion[owners])
        moved, held = signing.sign(scale, answers, self._directions, strength)
        changed = scale.changed(true, moved)
        for row in np.flatnonzero(changed):
            if not self._may_change(call, int(owners[row]), context, true[row], moved[row]):
                moved[row], changed[row] = held[row], False
        return moved, changed

    def fits(self, model: Model, fingerprint: str) -> bool:
        own, head = self._settings, model.task.head
        alike = set(own.labels) == set(head.signed_columns) and own.scale.name == head.scale
        if own.axes is not None:
            return alike and own.model == fingerprint
        return alike and own.vocabulary == vocabulary(model)

    def is_weakened(self, context: Context) -> bool:
        """Token ids are a poorer stand-in for the last layer, and one that a thief has too."""
        own = self._settings
        return own.projection is not None and own.axes is None and self._layer(context) is None

    def _features(self, call: Call, context: Context) -> Numbers:
        layer, projection = self._layer(context), self._settings.projection
        if projection is None or layer is None or len(layer) != len(call.answers):
            own = self._settings
            return ((call.by_words and own.words) or own.table)(call.token_ids)
        return projection(layer)

    def _layer(self, context: Context) -> Any:
        projection = self._settings.projection
        if projection is None or context.model != self._settings.model:
            return None
        try:
            layer = np.array([np.asarray(row, np.float32) for row in context.features])
        except (TypeError, ValueError, RuntimeError):
            return None
        usable = layer.shape[1:] == projection.mean.shape and np.isfinite(layer).all()
        return layer if usable else None

    def _may_change(
        self, call: Call, place: int, context: Context, true: Numbers, moved: Numbers
    ) -> bool:
        rules, labels = self._rules, self._settings.labels
        spared = len(call.token_ids[place]) < rules.min_tokens or place in context.held
        if spared or text_id(call.queries[place].texts) in rules.protected:
            return False
        changes = self._settings.scale.changes(true, moved)
        named = ([NO_LABEL if n is None else labels[n] for n in change] for change in changes)
        return all(rules.allows(*change) for change in named)


def vocabulary(model: Model) -> str:
    """Equal for models that give a text the same token ids."""
    tokenizer = model.tokenizer
    tokens: Sequence[int] = range(0, tokenizer.size, 97) if tokenizer else ()
    return digest([tokenizer and tokenizer.word(token) for token in tokens])


def make_signer(signature: StoredSignature, key: Key, strength: float, rules: Rules) -> Signer:
    if isinstance(signature, SemanticSignature):
        return SemanticSigner(signature.signer, key, strength, rules)
    return WordVoteSigner(signature, key, strength)
