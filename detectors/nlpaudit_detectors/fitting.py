"""These functions fit a detector's heads, and measure them on queries that they never saw.

This is the membership classifier of section 6.1 of the paper (Krishna et al., 2020). The queries
come in named sets: those below, and one for each generator of synthetic queries, such as `wiki`.
"""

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

TRAINING = "training"
CALIBRATION = "calibration"
TEST = "test"
"""These three sets are the owner's real queries."""
EVERYDAY = "everyday"
EVERYDAY_CALIBRATION = "everyday calibration"
"""These two are honest text from other domains."""
PROSE = "prose"
"""This is fluent text on the thief's topics. It should be flagged, but it is not nonsense."""
TEST_PREFIX = "test "
"""A generator's test set is named by this and the generator's name."""


@dataclass(frozen=True)
class Fit:
    """This is a detector without thresholds, with what is needed to assess it."""

    detector: Detector
    strength: float
    """This is scikit-learn's C, as cross-validation chose it."""
    generators: Sequence[str]
    """The detector was trained on these generators' queries."""
    head_without: Mapping[str, Head]
    """For each generator, this has a membership head that was fitted on the others alone."""


@dataclass(frozen=True)
class Assessment:
    """This is how a detector does on one generator's test queries. The accuracies are balanced."""

    screening: Screening
    flagged_if_left_out: Flags | None
    """These are the flags of a detector that never saw this generator, if there is one."""
    auroc: float
    accuracy: float
    length_only_accuracy: float
    """This is the accuracy of a classifier that sees only the length of each text."""


def fit(
    features: Sequence[str],
    sets: Mapping[str, Rows],
    groups: Sequence[int],
    generators: Sequence[str],
    mix: bool,
    jobs: int,
    will_be_assessed: bool = True,
) -> Fit:
    """Fit the membership and fluency heads.

    `groups` numbers each real training query's group of near-duplicates. With `mix`, membership
    also learns everyday text as honest and prose as synthetic. Without it, membership is the
    paper's: real queries against the generators' alone.
    """
    honest = [TRAINING, EVERYDAY] if mix else [TRAINING]
    prose = [PROSE] if mix else []
    membership_data = labelled(sets, honest, [*generators, *prose])
    fluency_data = labelled(sets, [TRAINING, EVERYDAY, PROSE], generators)
    data_without = {}
    if mix and will_be_assessed:
        for left_out in generators:
            others = [generator for generator in generators if generator != left_out]
            data_without[left_out] = labelled(sets, honest, [*others, *prose])

    reads_words = WORDS in features
    with threadpool_limits(1), parallel_config("threading", n_jobs=jobs):
        strength = choose_strength(*membership_data, groups)
        membership, fluency, *other_heads = Parallel()(
            delayed(fit_head)(rows, is_synthetic, groups, strength, reads_words)
            for rows, is_synthetic in [membership_data, fluency_data, *data_without.values()]
        )

    everyday_scores: Sequence[float] = ()
    if mix and sets.get(EVERYDAY_CALIBRATION):
        everyday_scores = membership(sets[EVERYDAY_CALIBRATION]).round(3).tolist()
    detector = Detector(tuple(features), membership, fluency, everyday_scores)
    return Fit(detector, strength, generators, dict(zip(data_without, other_heads, strict=True)))


def assess(
    fit: Fit, sets: Mapping[str, Rows], lengths: Mapping[str, list[list[int]]], rate: float
) -> dict[str, Assessment]:
    """Assess a calibrated detector on each generator that has a test set.

    For each set, `lengths` gives the number of tokens in each text of each query. `rate` is the
    false-alarm rate that the detector was calibrated for.
    """
    by_length = _length_classifier(lengths, fit.generators)
    real_scores = fit.detector.membership(sets[TEST])
    assessments = {}
    for name, rows in sets.items():
        if not name.startswith(TEST_PREFIX):
            continue
        generator = name.removeprefix(TEST_PREFIX)
        screening = fit.detector.screen(rows)
        if head := fit.head_without.get(generator):
            threshold, _ = calibrate(head(sets[CALIBRATION]), rate)
            flagged_if_left_out = head(rows) > threshold
        elif generator in fit.generators:
            flagged_if_left_out = None
        else:
            flagged_if_left_out = screening.flagged

        scores = np.concatenate([real_scores, screening.scores])
        is_synthetic = np.arange(len(scores)) >= len(real_scores)
        assessments[generator] = Assessment(
            screening=screening,
            flagged_if_left_out=flagged_if_left_out,
            auroc=float(roc_auc_score(is_synthetic, scores)),
            accuracy=_balanced_accuracy(real_scores > 0, screening.scores > 0),
            length_only_accuracy=_balanced_accuracy(
                by_length.predict(lengths[TEST]), by_length.predict(lengths[name])
            ),
        )
    return assessments


def labelled(
    sets: Mapping[str, Rows], honest: Sequence[str], synthetic: Sequence[str]
) -> tuple[Rows, Flags]:
    """Join the named sets, honest ones first, and say of each row whether it is synthetic.

    A name that is not among the `sets` is passed over.
    """
    names = [name for name in (*honest, *synthetic) if name in sets]
    vectors = np.vstack([sets[name].vectors for name in names])
    words = [query_words for name in names for query_words in sets[name].words]
    sizes = [len(sets[name]) for name in names]
    is_synthetic = np.repeat([name in synthetic for name in names], sizes)
    return Rows(vectors, words), is_synthetic


def _length_classifier(
    lengths: Mapping[str, list[list[int]]], generators: Sequence[str]
) -> HistGradientBoostingClassifier:
    """Fit a classifier that tells synthetic queries from real ones by their lengths alone."""
    all_lengths = np.vstack([lengths[name] for name in (TRAINING, *generators)])
    is_synthetic = np.arange(len(all_lengths)) >= len(lengths[TRAINING])
    # The size is a judgement. With one or two columns, larger trees would mostly fit noise.
    classifier = HistGradientBoostingClassifier(
        max_iter=30, max_depth=3, class_weight="balanced", early_stopping=False
    )
    return classifier.fit(all_lengths, is_synthetic)


def _balanced_accuracy(flagged_real: Flags, flagged_synthetic: Flags) -> float:
    return float(1 - flagged_real.mean() + flagged_synthetic.mean()) / 2
