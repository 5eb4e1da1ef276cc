"""This module tests a new detector for its report, and says how far to trust the figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.detector.result import GeneratorResult
from nlpaudit.detector.training.synthetic import GENERATORS
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.rate import Rate
from nlpaudit.types import Query
from nlpaudit_detectors.detector import Rows, Screening
from nlpaudit_detectors.fitting import Assessment, Fit, assess

_MOST_FLAGGED_SHOWN = 5

# These two are judgements, and decide only whether a caution is given.
_TELLING_LENGTH_ACCURACY = 0.85
"""If length alone is this accurate, the detector may have learnt little else."""
_NONSENSE_TO_ALERT = 0.4
"""Below this share of nonsense, a thief is near the quarter that an alert tolerates by default."""


def report_fields(
    model: Model,
    fit: Fit,
    sets: Mapping[str, Sequence[Query]],
    rows_by_set: Mapping[str, Rows],
    false_alarm_rate: float,
    progress: Progress,
) -> dict[str, Any]:
    """Test a calibrated detector, and return the fields of `DetectorReport` that say how it did."""
    real = fit.detector.screen(rows_by_set["test"])
    assessments = assess(fit, rows_by_set, _token_counts(model, sets), false_alarm_rate)
    results = [
        _generator_result(generator, assessment, generator in fit.generators, len(real.scores))
        for generator, assessment in assessments.items()
    ]
    false_alarms = Rate.of(real.flagged.tolist())
    _caution_about_weaknesses(results, false_alarms, false_alarm_rate, progress)

    score_quantiles = {"real": _percentiles(real)}
    for generator, assessment in assessments.items():
        score_quantiles[generator] = _percentiles(assessment.screening)
    most_flagged = [
        {
            "query": sets["test"][index].texts,
            "score": float(real.scores[index]),
            "flagged": bool(real.flagged[index]),
        }
        for index in np.argsort(-real.scores)[:_MOST_FLAGGED_SHOWN]
    ]
    caught = ", ".join(
        f"{result.detection.value:.1%} of {result.generator.upper()}" for result in results
    )
    # SHUFFLE makes no query if no real query has words that can change places.
    no_order = "The real queries have no word order to shuffle."
    return {
        "headline": f"It flags {caught} queries, and {false_alarms} of real ones.",
        "false_alarms": false_alarms,
        "generators": results,
        "score_quantiles": score_quantiles,
        "most_flagged": most_flagged,
        "skips": [Skip(name, no_order) for name in GENERATORS if name not in assessments],
    }


def _token_counts(model: Model, sets: Mapping[str, Sequence[Query]]) -> dict[str, list[list[int]]]:
    """Count the tokens in each text of each query, or the words if the model has no tokenizer."""
    tokenize = model.tokenizer.pieces if model.tokenizer else str.split
    counts = {}
    for name, queries in sets.items():
        counts[name] = [[len(tokenize(text)) for text in query.texts] for query in queries]
    return counts


def _percentiles(screening: Screening) -> list[float]:
    percentiles: list[float] = np.percentile(screening.scores, range(101)).round(3).tolist()
    return percentiles


def _generator_result(
    generator: str, assessment: Assessment, trained_on: bool, real_count: int
) -> GeneratorResult:
    screening = assessment.screening
    # A balanced accuracy gets the interval of two classes that are as small as the smaller one.
    balanced_count = 2 * min(real_count, len(screening.scores))
    detection_if_left_out = None
    if assessment.flagged_if_left_out is not None:
        detection_if_left_out = Rate.of(assessment.flagged_if_left_out.tolist())
    return GeneratorResult(
        generator=generator,
        trained_on=trained_on,
        balanced_accuracy=Rate.of([assessment.accuracy] * balanced_count),
        auroc=assessment.auroc,
        detection=Rate.of(screening.flagged.tolist()),
        nonsense=Rate.of(screening.nonsense.tolist()),
        detection_if_left_out=detection_if_left_out,
        length_only_accuracy=Rate.of([assessment.length_only_accuracy] * balanced_count),
    )


def _caution_about_weaknesses(
    results: Sequence[GeneratorResult],
    false_alarms: Rate,
    requested_rate: float,
    progress: Progress,
) -> None:
    for result in results:
        if result.nonsense.value < _NONSENSE_TO_ALERT:
            progress.caution(
                f"Only {result.nonsense.value:.0%} of {result.generator} queries read as nonsense, "
                "so an account that sends them may never raise an alert."
            )
        if result.length_only_accuracy.value > _TELLING_LENGTH_ACCURACY:
            progress.caution(
                f"Length alone tells {result.generator} queries from yours "
                f"({result.length_only_accuracy.value:.0%}). A thief who matches your lengths may "
                "do much better than these figures say."
            )
    if false_alarms.low > requested_rate:
        progress.caution(
            f"More real queries were flagged than you asked for: {false_alarms} against "
            f"{requested_rate:.1%}. Run --recalibrate on more of your traffic before the detector "
            "acts on anyone."
        )
