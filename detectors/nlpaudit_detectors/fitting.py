"""Fits the linear heads (section 6.1), and measures them on queries that they never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed, parallel_config
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.detector import Detector, Flags, Floats, Head, Screening

STRENGTHS = (0.003, 0.02, 0.15, 1.0)
"""Values of scikit-learn's C."""
_FOLDS = 3


@dataclass(frozen=True)
class Fit:
    detector: Detector
    strength: float
    generators: Sequence[str]
    """Those that it was trained on."""
    without: Mapping[str, Head]
    """For each of them, a membership head that was fitted on the others."""


@dataclass(frozen=True)
class Assessment:
    """On one generator's test queries. The accuracies are balanced."""

    screening: Screening
    flagged_if_left_out: Flags | None
    auroc: float
    accuracy: float
    length_only_accuracy: float


def fit(
    features: Sequence[str],
    vectors: Mapping[str, Floats],
    groups: Sequence[int],
    generators: Sequence[str],
    mix: bool,
    jobs: int,
) -> Fit:
    """Reads the real `training` vectors, in `groups`, the honest `everyday` and `prose` ones, and
    each generator's. Without `mix`, membership takes only the real ones as honest.
    """

    def rows(honest: Sequence[str], synthetic: Sequence[str]) -> tuple[Floats, Flags]:
        names = ["training", *(name for name in (*honest, *synthetic) if name in vectors)]
        kinds = np.repeat([n in synthetic for n in names], [len(vectors[n]) for n in names])
        return np.vstack([vectors[name] for name in names]), kinds

    honest, left_out = (["everyday"], generators) if mix else ([], ())
    heads = [rows(honest, generators), rows(["everyday", "prose"], generators)]
    heads += [rows(honest, [g for g in generators if g != out]) for out in left_out]
    with threadpool_limits(1), parallel_config("threading", n_jobs=jobs):
        strength = choose_strength(*heads[0], groups)
        membership, fluency, *others = Parallel()(delayed(fit_head)(*h, strength) for h in heads)
    detector = Detector(tuple(features), membership, fluency)
    return Fit(detector, strength, generators, dict(zip(left_out, others, strict=True)))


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


def choose_strength(vectors: Floats, synthetic: Flags, groups: Sequence[int]) -> float:
    """The first rows have `groups`. Those in one group are near-duplicates, and share a fold."""
    alone = range(-1, len(groups) - len(vectors) - 1, -1)
    folds = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0)
    grid = {"logisticregression__C": STRENGTHS}
    search = GridSearchCV(_classifier(), grid, scoring="neg_log_loss", cv=folds, refit=False)
    return STRENGTHS[int(search.fit(vectors, synthetic, groups=[*groups, *alone]).best_index_)]


def fit_head(vectors: Floats, synthetic: Flags, strength: float) -> Head:
    scaler, model = _classifier(strength).fit(vectors, synthetic)
    weights = model.coef_[0].astype(np.float64) / scaler.scale_
    return Head(weights, float(model.intercept_[0] - weights @ scaler.mean_))


def _classifier(strength: float = 1) -> Pipeline:
    model = LogisticRegression(C=strength, class_weight="balanced", max_iter=500, tol=1e-4)
    return make_pipeline(StandardScaler(), model)


def _balanced(on_real: Flags, on_synthetic: Flags) -> float:
    return float(1 - on_real.mean() + on_synthetic.mean()) / 2
