"""Fits the linear heads (section 6.1), choosing their regularisation by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from nlpaudit_detectors.detector import Detector, Flags, Floats, Head

STRENGTHS = (0.003, 0.02, 0.15, 1.0)
"""Values of scikit-learn's C."""
_FOLDS = 3


@dataclass(frozen=True)
class Problem:
    vectors: Floats
    synthetic: Flags
    groups: Sequence[int]
    """Rows with the same number are near-duplicates, and stay in one fold."""


@dataclass(frozen=True)
class Fit:
    detector: Detector
    strength: float
    generators: Sequence[str]
    """Those that it was trained on."""
    without: Mapping[str, Head]
    """For each of them, a membership head that was fitted on the others."""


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

    def problem(honest: Sequence[str], synthetic: Sequence[str]) -> Problem:
        names = ["training", *(name for name in (*honest, *synthetic) if name in vectors)]
        kinds = np.repeat([n in synthetic for n in names], [len(vectors[n]) for n in names])
        others = range(-1, len(groups) - len(kinds) - 1, -1)
        return Problem(np.vstack([vectors[name] for name in names]), kinds, [*groups, *others])

    honest, left_out = (["everyday"], generators) if mix else ([], ())
    problems = [problem(honest, generators), problem(["everyday", "prose"], generators)]
    problems += [problem(honest, [g for g in generators if g != out]) for out in left_out]
    strength = choose_strength(problems[0], jobs)
    membership, fluency, *others = fit_heads(problems, strength, jobs)
    detector = Detector(tuple(features), membership, fluency)
    return Fit(detector, strength, generators, dict(zip(left_out, others, strict=True)))


def choose_strength(problem: Problem, jobs: int) -> float:
    folds = list(
        StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0).split(
            problem.vectors, problem.synthetic, problem.groups
        )
    )

    def loss(strength: float, fit_on: Sequence[int], score_on: Sequence[int]) -> float:
        head = _fit(problem.vectors[fit_on], problem.synthetic[fit_on], strength)
        chances = expit(head(problem.vectors[score_on]))
        return float(log_loss(problem.synthetic[score_on], chances, labels=[False, True]))

    with threadpool_limits(1):
        losses = Parallel(jobs, prefer="threads")(
            delayed(loss)(strength, *fold) for strength in STRENGTHS for fold in folds
        )
    return STRENGTHS[int(np.reshape(losses, (len(STRENGTHS), -1)).mean(axis=1).argmin())]


def fit_heads(problems: Sequence[Problem], strength: float, jobs: int) -> list[Head]:
    with threadpool_limits(1):
        heads: list[Head] = Parallel(jobs, prefer="threads")(
            delayed(_fit)(problem.vectors, problem.synthetic, strength) for problem in problems
        )
    return heads


def _fit(vectors: Floats, synthetic: Flags, strength: float) -> Head:
    scaler = StandardScaler().fit(vectors)
    model = LogisticRegression(C=strength, class_weight="balanced", max_iter=500, tol=1e-4)
    model.fit(scaler.transform(vectors), synthetic)
    weights = model.coef_[0].astype(np.float64) / scaler.scale_
    return Head(weights, float(model.intercept_[0] - weights @ scaler.mean_))
