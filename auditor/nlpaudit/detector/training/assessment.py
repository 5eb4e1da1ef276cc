"""Puts what was measured of a new detector in its report, and says how far to trust it."""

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
from nlpaudit_detectors.detector import Rows
from nlpaudit_detectors.fitting import Assessment, Fit, assess

MOST_FLAGGED = 5
_LENGTH_IS_ENOUGH = 0.85
_NONSENSE_TO_ALERT = 0.4


def results(
    model: Model,
    fit: Fit,
    sets: Mapping[str, Sequence[Query]],
    vectors: Mapping[str, Rows],
    rate: float,
    progress: Progress,
) -> dict[str, Any]:
    pieces = model.tokenizer.pieces if model.tokenizer else str.split
    lengths = {n: [[len(pieces(t)) for t in q.texts] for q in own] for n, own in sets.items()}
    real, found = fit.detector.screen(vectors["test"]), assess(fit, vectors, lengths, rate)
    rows = [_result(n, own, n in fit.generators, len(real.scores)) for n, own in found.items()]
    for result in rows:
        if result.nonsense.value < _NONSENSE_TO_ALERT:
            progress.caution(
                f"Only {result.nonsense.value:.0%} of {result.generator} queries read as nonsense, "
                "so an account that sends them may never raise an alert."
            )
        if result.length_only_accuracy.value > _LENGTH_IS_ENOUGH:
            progress.caution(
                f"Length alone tells {result.generator} queries from yours "
                f"({result.length_only_accuracy.value:.0%}). A thief who matches your lengths may "
                "do much better than these figures say."
            )
    false_alarms = Rate.of(real.flagged.tolist())
    if false_alarms.low > rate:
        progress.caution(
            f"More real queries were flagged than you asked for: {false_alarms} against "
            f"{rate:.1%}. Run --recalibrate on more of your traffic before the detector acts on "
            "anyone."
        )
    caught = ", ".join(f"{r.detection.value:.1%} of {r.generator.upper()}" for r in rows)
    screenings = {"real": real} | {name: own.screening for name, own in found.items()}
    no_order = "The real queries have no word order to shuffle."
    return {
        "headline": f"It flags {caught} queries, and {false_alarms} of real ones.",
        "false_alarms": false_alarms,
        "generators": rows,
        "score_quantiles": {
            name: np.percentile(own.scores, range(101)).round(3).tolist()
            for name, own in screenings.items()
        },
        "most_flagged": [
            {
                "query": sets["test"][index].texts,
                "score": float(real.scores[index]),
                "flagged": bool(real.flagged[index]),
            }
            for index in np.argsort(-real.scores)[:MOST_FLAGGED]
        ],
        "skips": [Skip(name, no_order) for name in GENERATORS if name not in found],
    }


def _result(name: str, found: Assessment, trained_on: bool, real: int) -> GeneratorResult:
    # A balanced accuracy has the interval of two classes as small as the smaller one.
    count, unseen = 2 * min(real, len(found.screening.scores)), found.flagged_if_left_out
    return GeneratorResult(
        generator=name,
        trained_on=trained_on,
        balanced_accuracy=Rate.of([found.accuracy] * count),
        auroc=found.auroc,
        detection=Rate.of(found.screening.flagged.tolist()),
        nonsense=Rate.of(found.screening.nonsense.tolist()),
        detection_if_left_out=None if unseen is None else Rate.of(unseen.tolist()),
        length_only_accuracy=Rate.of([found.length_only_accuracy] * count),
    )
