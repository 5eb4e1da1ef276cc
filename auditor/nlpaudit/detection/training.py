"""Fits or recalibrates a detector for a loaded model, and stores it with its report."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detection.accounts import standing_alerts
from nlpaudit.detection.assessment import results
from nlpaudit.detection.features import Vectors, cached_vectors
from nlpaudit.detection.settings import DetectorSettings
from nlpaudit.detection.synthetic import query_sets
from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.inputs import Inputs, identify, language, queries_of
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.runner import Model
from nlpaudit.progress import Notices
from nlpaudit.report.detector import DetectorReport
from nlpaudit.settings import ModelSettings
from nlpaudit.storage import detector_files as files
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_detectors import calibration, fitting, splitting
from nlpaudit_detectors.detector import Detector, Floats

FALSE_ALARMS = 0.01
LIMIT, LONG_LIMIT = 3000, 1500


def train_and_store(
    subject: ModelSettings,
    inputs: Inputs,
    settings: DetectorSettings,
    workspace: Workspace,
    notices: Notices,
) -> DetectorReport:
    """Open `inputs` with `features=True`. The report holds all of `notices`, earlier ones too."""
    model, queries = inputs.loaded.model, queries_of(inputs.examples)
    stored = files.read_detector(workspace) if settings.recalibrate else None
    settings = replace(
        settings,
        features=stored.detector.features if stored else settings.features,
        limit=settings.limit or (LONG_LIMIT if model.task.long_queries else LIMIT),
        false_alarms=settings.false_alarms
        or (stored.calibration["false_alarms"] if stored else FALSE_ALARMS),
    )
    vectors = cached_vectors(model, subject.name, settings.features, Cache.of(workspace))
    training = _Training(model, vectors, queries, settings, notices)
    try:
        stored, found = training.recalibrate(stored) if stored else training.fit(subject)
    except calibration.TooFewQueriesError as error:
        other = f", or --false-alarms {error.supported_rate:g}" if error.supported_rate else ""
        raise TooLittleDataError(f"{error} Give --data more of your traffic{other}.") from error
    replaced = files.has_detector(workspace)
    files.write_detector(workspace, stored)
    if replaced and (standing := standing_alerts(workspace)):
        notices.notice(standing)
    report = DetectorReport(
        model=identify(subject, model),
        calibration=stored.calibration | {"threshold": stored.detector.membership.threshold},
        notices=notices.messages,
        cautions=notices.cautions,
        **found,
    )
    # The saved report names the most flagged rows, and leaves their text out.
    places = {e.query: e.place for e in reversed(inputs.examples)}
    rows = [row | {"place": places[Query(*row["query"])]} for row in report.most_flagged]
    bare = [{key: row[key] for key in ("place", "score", "flagged")} for row in rows]
    name = "recalibrate-detector" if settings.recalibrate else "train-detector"
    workspace.save_report(name, replace(report, most_flagged=bare).to_json())
    return replace(report, most_flagged=rows)


@dataclass(frozen=True)
class _Training:
    """`fit` and `recalibrate` each give a detector, and the fields of its report."""

    model: Model
    vectors: Vectors
    queries: Sequence[Query]
    settings: DetectorSettings
    notices: Notices

    def fit(self, subject: ModelSettings) -> tuple[files.StoredDetector, dict[str, Any]]:
        model, settings, notices = self.model, self.settings, self.notices
        rate, mix = settings.false_alarms or 0, settings.train_on == "mix"
        real = splitting.split(self.queries, settings.limit or 0, rate, settings.seed)
        corpus = load_corpus(settings.corpus, notices, language(model, self.queries, notices))
        jobs = thread_count(subject.threads)
        sets, generators = query_sets(model.task, corpus.corpus, real, mix, settings.seed)
        with notices.stage("Running the model", sum(map(len, sets.values()))) as advance:
            found = {name: self.vectors(queries, advance) for name, queries in sets.items()}
        with notices.stage("Fitting"):
            fit = fitting.fit(settings.features, found, real.training_groups, generators, mix, jobs)
        detector, calibrated = self._calibrate(fit.detector, found["calibration"], rate)
        salt = secrets.token_hex(16)
        stored = files.StoredDetector(
            detector=detector,
            model=model.fingerprint,
            task=model.task.name,
            precision=subject.precision,
            calibration=calibrated,
            learnt=frozenset(files.salted(query, salt) for query in real.training),
            salt=salt,
        )
        sizes = {name: len(sets[name]) for name in ("training", "calibration", "test")}
        return stored, {
            "settings": vars(settings) | {"corpus": corpus.name, "strength": fit.strength},
            "real_queries": {"given": len(self.queries), **sizes},
            **results(model, replace(fit, detector=detector), sets, found, rate, notices),
        }

    def recalibrate(self, old: files.StoredDetector) -> tuple[files.StoredDetector, dict[str, Any]]:
        old.check_model(self.model.fingerprint)
        settings, notices, rate = self.settings, self.notices, self.settings.false_alarms or 0
        limit = max(settings.limit or 0, calibration.enough_queries(rate))
        held, known = splitting.unlearnt(self.queries, old.has_learnt, limit, settings.seed)
        if known:
            notices.notice(f"Left out {known:,} queries that it was trained on, and their twins.")
        if len(held) < calibration.fewest_queries(rate):
            raise calibration.TooFewQueriesError(len(held), rate)
        with notices.stage("Running the model", len(held)) as advance:
            found = self.vectors(held, advance)
        before = old.detector.screen(found)
        detector, calibrated = self._calibrate(old.detector, found, rate)
        if (nonsense := before.nonsense.mean()) > max(0.05, 2 * rate):
            notices.caution(
                f"{nonsense:.0%} of these queries read as nonsense. If a thief sent them, the new "
                "threshold lets thieves through: remove those accounts and recalibrate."
            )
        return replace(old, detector=detector, calibration=calibrated), {
            "headline": f"Recalibrated on {len(held):,} queries, of which the old threshold "
            f"flagged {before.flagged.mean():.1%}. Detection was not measured again.",
            "settings": vars(settings) | {"corpus": None},
            "real_queries": {"given": len(self.queries), "calibration": len(held)},
            "false_alarms": None,
        }

    def _calibrate(self, fitted: Detector, held: Floats, rate: float) -> tuple[Detector, Any]:
        detector, result = calibration.calibrated(fitted, held, rate)
        if result.bound > 2 * rate:
            self.notices.caution(
                f"{len(held):,} calibration queries support a false-alarm rate of {100 * rate:g}% "
                f"only on average: it may be as high as {result.bound:.1%}. Give --data more of "
                f"your traffic: {calibration.enough_queries(rate):,} calibration queries would be "
                "enough."
            )
        return detector, asdict(result)
