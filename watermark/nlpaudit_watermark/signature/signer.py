"""All that signing needs beside the key. Unlike the spec, it is remade for each model version."""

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
"""Three signals in four then use all their room. Chosen on the benchmarks' design text."""
_STRONG_SPREADS = 2.0
"""The move on a thief's nonsense, in standard deviations of the model's own score vectors."""
_REACHES = np.concatenate([[0.0], np.geomspace(1e-4, 1.0, 60)])
"""The reaches at which the mean shift is measured."""
_SHARE_OF_SHIFT = 0.9
"""The share of the limit on the mean shift to aim at, as other traffic and keys differ a little."""
_TRIAL_KEYS = 8
_MOST_TRIAL_SCORES = 20_000


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreSettings:
    """Signs scores from a query's words alone, so it works the same behind a proxy."""

    labels: Sequence[str]
    scale: Scale
    model: str
    """The fingerprint of the model on which the range and the shifts were measured."""
    spec_digest: str | None
    """The digest of the spec that finds this signature. None if release 0.1 made that spec."""
    words: TokenTable
    usual: ScoreRange
    spread: float
    """The standard deviation of the model's score vectors."""
    mean_shifts: Sequence[float]
    """On real traffic, at each of the reaches."""

    def directions(self, key: Key) -> Numbers:
        """Give a (features, columns) table that turns features into signals of unit variance."""
        shape = len(self.words.mean), len(self.labels)
        if self.spec_digest is None:
            return _unit_columns(self.scale, directions.for_layer(key, *shape)[1])
        return _unit_columns(self.scale, directions.for_scores(key, self.spec_digest, *shape))

    def reach(self, max_shift: float) -> float:
        """Find how far scores may go, if they are to move by `max_shift` on average at most."""
        wanted = _SHARE_OF_SHIFT * max_shift
        last_affordable = int(np.flatnonzero(np.array(self.mean_shifts) <= wanted)[-1])
        between = slice(last_affordable, last_affordable + 2)
        return float(np.interp(wanted, self.mean_shifts[between], _REACHES[between]))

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
        if mean_shifts[0] or not np.isfinite([*lowest, *highest, *mean_shifts, spread]).all():
            raise ValueError("its range or its shifts are not usable numbers")
        return cls(
            labels=labels,
            scale=scale_from_json(fields["scale"], len(labels)),
            model=str(fields["model"]),
            spec_digest=fields["spec_digest"] and str(fields["spec_digest"]),
            words=TokenTable.from_json(fields["words"]),
            usual=ScoreRange(lowest, highest),
            spread=spread,
            mean_shifts=mean_shifts.tolist(),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class EmbeddingSettings:
    """Signs an embedding from the vector itself."""

    labels: Sequence[str]
    """The names of the vector's dimensions."""
    model: str
    """The fingerprint of the only model whose vectors the projection can read."""
    projection: Projection
    axes: Floats
    """For each feature, the direction in which it moves a vector."""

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
    if fields["signs"] == "embeddings":
        return EmbeddingSettings.from_json(fields)
    return ScoreSettings.from_json(fields)


def _unit_columns(scale: Scale, drawn: Numbers) -> Numbers:
    visible = scale.visible(drawn)
    return np.asarray(visible / np.linalg.norm(visible, axis=0))


def _pushes(signals: Numbers) -> Numbers:
    return (_STEEPNESS * signals).clip(-1, 1)


def _mean_shifts(scale: Scale, scores: Numbers) -> list[float]:
    """Measure each reach's cost. Over the keys, a query's signals are normal numbers."""
    rng = np.random.default_rng(0)
    rows = min(_TRIAL_KEYS * len(scores), _MOST_TRIAL_SCORES // scores.shape[1] + 1)
    sample = scores[rng.integers(len(scores), size=rows)]
    pushes = _pushes(scale.visible(rng.standard_normal(sample.shape)))
    usual = ScoreRange.of(scores)
    unlimited = Limits(max_move=max(scale.unit, default=1.0))
    return [
        float(scale.shift(sample, moved(scale, sample, pushes, reach, unlimited, usual)).mean())
        for reach in _REACHES
    ]
