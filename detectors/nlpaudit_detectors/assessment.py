"""Measures a new detector on queries that took no part in fitting or calibrating it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.detector import Flags, Floats, Screening
from nlpaudit_detectors.fitting import Fit


@dataclass(frozen=True)
class Assessment:
    """On one generator's test queries. The accuracies are balanced."""

    screening: Screening
    flagged_if_left_out: Flags | None
    auroc: float
    accuracy: float
    length_only_accuracy: float


def assess(
    fit: Fit, vectors: Mapping[str, Floats], lengths: Mapping[str, list[list[int]]], rate: float
) -> dict[str, Assessment]:
    """For each `test GENERATOR` among the vectors. `lengths` has each text's number of tokens."""
    sizes = [lengths[name] for name in ("training", *fit.generators)]
    by_length = HistGradientBoostingClassifier(
        max_iter=30, max_depth=3, class_weight="balanced", early_stopping=False
    ).fit(np.vstack(sizes), np.arange(sum(map(len, sizes))) >= len(sizes[0]))
    real, results = fit.detector.membership(vectors["test"]), {}
    for part in (part for part in vectors if part.startswith("test ")):
        name, made = part.removeprefix("test "), fit.detector.screen(vectors[part])
        unseen = None if name in fit.generators else made.flagged
        if head := fit.without.get(name):
            unseen = head(vectors[part]) > calibrate(head(vectors["calibration"]), rate)[0]
        scores = np.concatenate([real, made.scores])
        results[name] = Assessment(
            made,
            unseen,
            float(roc_auc_score(np.arange(len(scores)) >= len(real), scores)),
            _balanced(real > 0, made.scores > 0),
            _balanced(by_length.predict(lengths["test"]), by_length.predict(lengths[part])),
        )
    return results


def _balanced(on_real: Flags, on_synthetic: Flags) -> float:
    return float(1 - on_real.mean() + on_synthetic.mean()) / 2
