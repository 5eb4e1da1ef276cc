"""This module converts release 0.1's settings for scores to ones that keep to today's limits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit_watermark.signature.features import TokenTable
from nlpaudit_watermark.signature.signer import ScoreSettings
from nlpaudit_watermark.signature.spec import SemanticSpec

_LEAST_SHARE = 0.01
"""The shifts are divided by the share, so this floor only keeps them finite."""


def converted_settings(saved: Mapping[str, Any], spec: SemanticSpec) -> ScoreSettings:
    """Return settings that sign with the same features, and move scores no further on average."""
    settings = ScoreSettings.measured(
        spec.scale.scores(spec.reference.astype(float)),
        labels=spec.labels,
        scale=spec.scale,
        model=str(saved["model"]),
        spec_digest=None,
        # A model without a tokenizer had only one table, whose tokens were words.
        words=TokenTable.from_json(saved["words"] or saved["table"]),
    )
    # That release mostly used only a part of the limit on the mean shift. Overstating each reach's
    # shift by the same factor makes these settings use no more of it.
    share_used = _shift_on_familiar_text(saved["strength"], spec) / float(saved["max_shift"])
    share_used = min(1.0, max(_LEAST_SHARE, share_used))
    return replace(settings, mean_shifts=[shift / share_used for shift in settings.mean_shifts])


def _shift_on_familiar_text(strength: Mapping[str, Any], spec: SemanticSpec) -> float:
    """Estimate, on the probes, how far release 0.1 moved the scores of familiar text on average.

    That release moved each score vector by a normal number times `gentle`. It cut the resulting
    shift off at the same number times `reach`.
    """
    scale = spec.scale
    vectors = spec.reference.astype(float)
    moves = scale.visible(np.random.default_rng(0).standard_normal(vectors.shape))
    moved = vectors + float(strength["gentle"]) * moves
    unlimited = scale.shift(scale.scores(vectors), scale.scores(moved))
    limit = float(strength["reach"]) * np.abs(moves).max(axis=1)
    return float(np.minimum(unlimited, limit).mean())
