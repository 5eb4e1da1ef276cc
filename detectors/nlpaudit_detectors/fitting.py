"""Fits the linear heads (section 6.1), and measures them on queries that they never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed, parallel_config
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from nlpaudit_detectors.calibration import calibrate
from nlpaudit_detectors.detector import WORDS, Detector, Flags, Head, Rows, Screening
from nlpaudit_detectors.linear import choose_strength, fit_head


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
    vectors: Mapping[str, Rows],
    groups: Sequence[int],
    generators: Sequence[str],
    mix: bool,
    jobs: int,
    assessed: bool = True,
) -> Fit:
    """Reads the real `training` vectors, in `groups`, the `everyday` and `prose` ones, and
    each generator's. Without `mix`, membership is the paper's: the real ones against WIKI.
    """

    def rows(honest: Sequence[str], synthetic: Sequence[str]) -> tuple[Rows, Flags, Sequence[int]]:
        return *labelled(vectors, ["training", *honest], synthetic), groups

    honest, prose, left_out = (["everyday"], ["prose"], generators) if mix else ([], [], ())
    heads = [rows(honest, [*generators, *prose]), rows(["everyday", "prose"], generators)]
    left_out = left_out if assessed else ()
    heads += [rows(honest, [*(g for g in generators if g != out), *prose]) for out in left_out]
    with threadpool_limits(1), parallel_config("threading", n_jobs=jobs):
        strength = choose_strength(*heads[0])
        fitted = (delayed(fit_head)(*head, strength, WORDS in features) for head in heads)
        membership, fluency, *others = Parallel()(fitted)
    held = vectors.get("everyday calibration") if mix else None
    everyday = membership(held).round(3).tolist() if held else ()
    detector = Detector(tuple(features), membership, fluency, everyday)
    return Fit(detector, strength, generators, dict(zip(left_out, others, strict=True)))


def assess(
    fit: Fit, vectors: Mapping[str, Rows], lengths: Mapping[str, list[list[int]]], rate: float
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


def labelled(
    sets: Mapping[str, Rows], honest: Sequence[str], synthetic: Sequence[str]
) -> tuple[Rows, Flags]:
    names = [name for name in (*honest, *synthetic) if name in sets]
    kinds = np.repeat([n in synthetic for n in names], [len(sets[n]) for n in names])
    words = [own for name in names for own in sets[name].words]
    return Rows(np.vstack([sets[name].vectors for name in names]), words), kinds


def _balanced(on_real: Flags, on_synthetic: Flags) -> float:
    return float(1 - on_real.mean() + on_synthetic.mean()) / 2
