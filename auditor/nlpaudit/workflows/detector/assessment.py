"""Measures a new detector on queries that took no part in fitting or calibrating it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from nlpaudit.model.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.detector import DetectorReport, GeneratorResult
from nlpaudit.report.rate import Rate
from nlpaudit.types import Query
from nlpaudit.workflows.detector.material import GENERATORS
from nlpaudit_detectors.calibration import Calibration, calibrate
from nlpaudit_detectors.detector import Detector, Flags, Floats, Head, Scores
from nlpaudit_detectors.fitting import auroc

MOST_FLAGGED = 5
_LENGTH_IS_ENOUGH = 0.85
_NONSENSE_TO_ALERT = 0.4


@dataclass(frozen=True)
class Trial:
    model: Model
    detector: Detector
    blind: Mapping[str, Head]
    """For each generator, a head that was fitted without it."""
    queries: Mapping[str, Sequence[Query]]
    vectors: Mapping[str, Floats]
    trained_on: Sequence[str]

    @cached_property
    def by_length(self) -> HistGradientBoostingClassifier:
        """The baseline, which sees only how many tokens each text has."""
        lengths = [self.lengths(name) for name in ("training", *self.trained_on)]
        synthetic = np.arange(sum(map(len, lengths))) >= len(lengths[0])
        trees = HistGradientBoostingClassifier(
            max_iter=30, max_depth=3, class_weight="balanced", early_stopping=False
        )
        return trees.fit(np.vstack(lengths), synthetic)

    def lengths(self, name: str) -> list[list[int]]:
        tokenizer = self.model.tokenizer
        assert tokenizer is not None
        return [[len(tokenizer.pieces(text)) for text in q.texts] for q in self.queries[name]]


def assess(trial: Trial, calibration: Calibration, progress: Progress) -> DetectorReport:
    real = trial.detector.screen(trial.vectors["test"])
    names = [name for name in GENERATORS if f"test {name}" in trial.vectors]
    results = [_result(trial, name, real.scores, calibration.false_alarms) for name in names]
    for result in results:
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
    scores = {name: trial.detector.membership(trial.vectors[f"test {name}"]) for name in names}
    false_alarms = _share(real.flagged)
    if false_alarms.low > calibration.false_alarms:
        progress.caution(
            f"More real queries were flagged than you asked for: {false_alarms} against "
            f"{calibration.false_alarms:.1%}. Run --recalibrate on more of your traffic before the "
            "detector acts on anyone."
        )
    caught = ", ".join(f"{r.detection.value:.1%} of {r.generator.upper()}" for r in results)
    return DetectorReport(
        headline=f"It flags {caught} queries, and {false_alarms} of real ones.",
        model={},
        settings={},
        real_queries={},
        calibration=asdict(calibration) | {"threshold": trial.detector.membership.threshold},
        false_alarms=false_alarms,
        generators=results,
        score_quantiles={
            name: np.percentile(values, range(101)).round(3).tolist()
            for name, values in {"real": real.scores, **scores}.items()
        },
        most_flagged=[
            {
                "query": trial.queries["test"][index].texts,
                "score": float(real.scores[index]),
                "flagged": bool(real.flagged[index]),
            }
            for index in np.argsort(-real.scores)[:MOST_FLAGGED]
        ],
        skips=[
            Skip(name, "The real queries have no word order to shuffle.")
            for name in GENERATORS
            if name not in names
        ],
    )


def _result(trial: Trial, name: str, real: Scores, rate: float) -> GeneratorResult:
    vectors = trial.vectors[f"test {name}"]
    made = trial.detector.screen(vectors)
    unseen = None if name in trial.trained_on else _share(made.flagged)
    if head := trial.blind.get(name):
        unseen = _share(head(vectors) > calibrate(head(trial.vectors["calibration"]), rate)[0])
    guesses = (trial.by_length.predict(trial.lengths(part)) for part in ("test", f"test {name}"))
    return GeneratorResult(
        generator=name,
        trained_on=name in trial.trained_on,
        balanced_accuracy=_balanced(real > 0, made.scores > 0),
        auroc=auroc(real, made.scores),
        detection=_share(made.flagged),
        nonsense=_share(made.nonsense),
        detection_if_left_out=unseen,
        length_only_accuracy=_balanced(*guesses),
    )


def _share(flags: Flags) -> Rate:
    return Rate.of(flags.tolist())


def _balanced(on_real: Flags, on_synthetic: Flags) -> Rate:
    """The interval is that of two classes as small as the smaller one."""
    accuracy = (1 - on_real.mean() + on_synthetic.mean()) / 2
    return Rate.of([float(accuracy)] * 2 * min(len(on_real), len(on_synthetic)))
