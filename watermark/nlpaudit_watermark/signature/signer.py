"""This module holds all that signing needs beside the key.

Unlike the spec, these settings are made again for each version of the model.

Scores are signed in three steps. A query's features, times the key's directions, give a signal for
each score. The signal becomes a push between -1 and 1. The push then moves the score by that share
of its room, which is never more than the reach. The reach is set so that the mean move stays within
the owner's limit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature import directions
from nlpaudit_watermark.signature.arrays import packed, unpacked
from nlpaudit_watermark.signature.features import Floats, Projection, TokenTable
from nlpaudit_watermark.signature.limits import Limits
from nlpaudit_watermark.signature.moving import ScoreRange, moved
from nlpaudit_watermark.signature.scales import Numbers, Scale, scale_from_json

SCHEMA_VERSION = 2
_STEEPNESS = 3.0
"""A push is its signal times this, up to 1. Three pushes in four then use all their room.

It was chosen on the benchmarks' design text.
"""
_STRONG_SPREADS = 2.0
"""A thief's nonsense moves by this many standard deviations of the model's own score vectors.

It is a judgement. More would put the signature into more labels, but be easier to notice.
"""
_REACHES = np.concatenate([[0.0], np.geomspace(1e-4, 1.0, 60)])
"""The mean shift is measured at these reaches. Stored settings rely on this very list."""
_SHARE_OF_SHIFT = 0.9
"""Signing aims at this share of the limit on the mean shift.

It is a judgement. The rest allows for other traffic and other keys, which cost a little more.
"""
_TRIAL_KEYS = 8
_MOST_TRIAL_SCORES = 20_000
"""The mean shift is measured as if with 8 keys, on at most this many scores. More take longer."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreSettings:
    """These settings sign scores from a query's words alone, so they work behind a proxy too."""

    labels: Sequence[str]
    scale: Scale
    model: str
    """This is the fingerprint of the model on which the range and the shifts were measured."""
    spec_digest: str | None
    """This is the digest of the spec that finds the signature, or None if release 0.1 made it."""
    words: TokenTable
    usual: ScoreRange
    """A gentle move never takes a score out of this range, where it would stand out."""
    spread: float
    """This is the standard deviation of the model's score vectors."""
    mean_shifts: Sequence[float]
    """This has the mean shift of real traffic's scores at each of `_REACHES`."""

    def directions(self, key: Key) -> Numbers:
        """Return a (features, columns) table that turns features into signals of unit variance."""
        feature_count = len(self.words.mean)
        column_count = len(self.labels)
        if self.spec_digest is None:
            # A spec of release 0.1 has two tables. That release signed familiar text by the second.
            _, table = directions.for_layer(key, feature_count, column_count)
        else:
            table = directions.for_scores(key, self.spec_digest, feature_count, column_count)
        visible = self.scale.visible(table)
        return np.asarray(visible / np.linalg.norm(visible, axis=0))

    def reach(self, max_shift: float) -> float:
        """Find how far scores may go, if they are to move by `max_shift` on average at most."""
        target_shift = _SHARE_OF_SHIFT * max_shift
        is_affordable = np.array(self.mean_shifts) <= target_shift
        last_affordable = int(np.flatnonzero(is_affordable)[-1])
        neighbours = slice(last_affordable, last_affordable + 2)
        return float(np.interp(target_shift, self.mean_shifts[neighbours], _REACHES[neighbours]))

    def gently(self, scores: Numbers, signals: Numbers, reach: float, limits: Limits) -> Numbers:
        """Sign scores within every limit."""
        return moved(self.scale, scores, _pushes(signals), reach, limits, self.usual)

    def strongly(self, scores: Numbers, signals: Numbers) -> Numbers:
        """Sign scores so that their labels carry the signature. This keeps to no limit."""
        vectors = self.scale.vectors(scores) + _STRONG_SPREADS * self.spread * signals
        return self.scale.scores(vectors)

    @classmethod
    def measured(
        cls,
        scores: Numbers,
        *,
        labels: Sequence[str],
        scale: Scale,
        model: str,
        spec_digest: str | None,
        words: TokenTable,
    ) -> "ScoreSettings":
        """Make the settings for a model that gives real traffic these `scores`."""
        return cls(
            labels=labels,
            scale=scale,
            model=model,
            spec_digest=spec_digest,
            words=words,
            usual=ScoreRange.of(scores),
            spread=float(np.sqrt(scale.vectors(scores).var(axis=0).mean())),
            mean_shifts=_mean_shifts(scale, scores),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "signs": "scores",
            "labels": list(self.labels),
            "scale": self.scale.to_json(),
            "model": self.model,
            "spec_digest": self.spec_digest,
            "words": self.words.to_json(),
            "lowest": self.usual.lowest.tolist(),
            "highest": self.usual.highest.tolist(),
            "spread": self.spread,
            "mean_shifts": list(self.mean_shifts),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "ScoreSettings":
        labels = [str(label) for label in fields["labels"]]
        lowest = np.array(fields["lowest"], float).reshape(len(labels))
        highest = np.array(fields["highest"], float).reshape(len(labels))
        mean_shifts = np.array(fields["mean_shifts"], float).reshape(len(_REACHES))
        spread = float(fields["spread"])
        are_finite = np.isfinite([*lowest, *highest, *mean_shifts, spread]).all()
        # The first reach is 0, and must cost nothing, or `reach` might find none to afford.
        if mean_shifts[0] != 0 or not are_finite:
            raise ValueError("its range or its shifts are not usable numbers")
        spec_digest = fields["spec_digest"]
        if spec_digest:
            spec_digest = str(spec_digest)
        return cls(
            labels=labels,
            scale=scale_from_json(fields["scale"], len(labels)),
            model=str(fields["model"]),
            spec_digest=spec_digest,
            words=TokenTable.from_json(fields["words"]),
            usual=ScoreRange(lowest, highest),
            spread=spread,
            mean_shifts=mean_shifts.tolist(),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class EmbeddingSettings:
    """These settings sign an embedding from the vector itself."""

    labels: Sequence[str]
    """These are the names of the vector's dimensions."""
    model: str
    """This is the fingerprint of the only model whose vectors the projection can read."""
    projection: Projection
    axes: Floats
    """This has a row for each feature: the direction in which it moves a vector."""

    def to_json(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "signs": "embeddings",
            "labels": list(self.labels),
            "model": self.model,
            "projection": {
                "mean": packed(self.projection.mean, "float32"),
                "weights": packed(self.projection.weights, "float32"),
            },
            "axes": packed(self.axes, "float32"),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "EmbeddingSettings":
        labels = [str(label) for label in fields["labels"]]
        axes = unpacked(fields["axes"]).reshape(-1, len(labels))
        projection = Projection(
            mean=unpacked(fields["projection"]["mean"]).reshape(len(labels)),
            weights=unpacked(fields["projection"]["weights"]).reshape(axes.shape),
        )
        return cls(labels=labels, model=str(fields["model"]), projection=projection, axes=axes)


SignerSettings = ScoreSettings | EmbeddingSettings


def settings_from_json(fields: Mapping[str, Any]) -> SignerSettings:
    """Build the settings of either kind that `to_json` stored."""
    if fields["signs"] == "embeddings":
        return EmbeddingSettings.from_json(fields)
    return ScoreSettings.from_json(fields)


def _pushes(signals: Numbers) -> Numbers:
    return (_STEEPNESS * signals).clip(-1, 1)


def _mean_shifts(scale: Scale, scores: Numbers) -> list[float]:
    """Measure the mean shift of these scores at each reach.

    No key is needed. Over all keys a query's signals are normal numbers, so those stand in.
    """
    rng = np.random.default_rng(0)
    sample_size = min(_TRIAL_KEYS * len(scores), _MOST_TRIAL_SCORES // scores.shape[1] + 1)
    sample = scores[rng.integers(len(scores), size=sample_size)]
    pushes = _pushes(scale.visible(rng.standard_normal(sample.shape)))
    usual = ScoreRange.of(scores)
    unlimited = Limits(max_move=max(scale.unit, default=1.0))
    mean_shifts = []
    for reach in _REACHES:
        signed = moved(scale, sample, pushes, reach, unlimited, usual)
        mean_shifts.append(float(scale.shift(sample, signed).mean()))
    return mean_shifts
