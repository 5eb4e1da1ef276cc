"""Fits or recalibrates a detector for a loaded model, and stores it with its report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detection.accounts import standing_alerts
from nlpaudit.detection.assessment import with_results
from nlpaudit.detection.features import CachedVectors
from nlpaudit.detection.learnt import learnt_by, salted
from nlpaudit.detection.settings import DetectorSettings
from nlpaudit.detection.synthetic import query_sets
from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.inputs import Inputs, identify, queries_of
from nlpaudit.model.libraries import thread_count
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
    vectors_of = CachedVectors.open(model, subject.name, settings.features, Cache.of(workspace))
    try:
        if stored:
            stored, report = _recalibrate(stored, vectors_of, queries, settings, notices)
        else:
            stored, report = _train(subject, vectors_of, queries, settings, notices)
    except calibration.TooFewQueriesError as error:
        other = f", or --false-alarms {error.supported_rate:g}" if error.supported_rate else ""
        raise TooLittleDataError(f"{error} Give --data more of your traffic{other}.") from error
    replaced = files.has_detector(workspace)
    files.write_detector(workspace, stored)
    if replaced and (standing := standing_alerts(workspace)):
        notices.notice(standing)
    report = replace(
        report, model=identify(subject, model), notices=notices.messages, cautions=notices.cautions
    )
    # The saved report names the most flagged rows, and leaves their text out.
    places = {e.query: e.place for e in reversed(inputs.examples)}
    rows = [row | {"place": places[Query(*row["query"])]} for row in report.most_flagged]
    bare = [{key: row[key] for key in ("place", "score", "flagged")} for row in rows]
    name = "recalibrate-detector" if settings.recalibrate else "train-detector"
    workspace.save_report(name, replace(report, most_flagged=bare).to_json())
    return replace(report, most_flagged=rows)


def _train(
    subject: ModelSettings,
    vectors_of: CachedVectors,
    queries: Sequence[Query],
    settings: DetectorSettings,
    notices: Notices,
) -> tuple[files.StoredDetector, DetectorReport]:
    model, rate, mix = vectors_of.model, settings.false_alarms or 0, settings.train_on == "mix"
    real = splitting.split(queries, settings.limit or 0, rate, settings.seed)
    corpus = load_corpus(settings.corpus, notices)
    sets, generators = query_sets(model.task, corpus.corpus, real, mix, settings.seed)
    rows = vectors_of(list(chain(*sets.values())), notices)
    ends = np.cumsum([len(own) for own in sets.values()])
    vectors = dict(zip(sets, np.split(rows, ends[:-1]), strict=True))
    with notices.stage("Fitting"):
        jobs = thread_count(subject.threads)
        fit = fitting.fit(settings.features, vectors, real.training_groups, generators, mix, jobs)
    detector, calibrated = _calibrate(fit.detector, vectors["calibration"], rate, notices)
    salt = files.new_salt()
    stored = files.StoredDetector(
        detector=detector,
        model=model.fingerprint,
        task=model.task.name,
        precision=subject.precision,
        calibration=calibrated,
        learnt=sorted(salted(query, salt) for query in real.training),
        salt=salt,
    )
    sizes = {name: len(sets[name]) for name in ("training", "calibration", "test")}
    chosen = vars(settings) | {"corpus": corpus.name, "strength": fit.strength}
    report = _report(stored, chosen, {"given": len(queries), **sizes})
    fit = replace(fit, detector=detector)
    return stored, with_results(report, model, fit, sets, vectors, notices)


def _recalibrate(
    stored: files.StoredDetector,
    vectors_of: CachedVectors,
    queries: Sequence[Query],
    settings: DetectorSettings,
    notices: Notices,
) -> tuple[files.StoredDetector, DetectorReport]:
    stored.check_model(vectors_of.model.fingerprint)
    rate = settings.false_alarms or 0
    limit = max(settings.limit or 0, calibration.enough_queries(rate))
    held, known = splitting.unlearnt(queries, learnt_by(stored), limit, settings.seed)
    if known:
        notices.notice(f"Left out {known:,} queries that it was trained on, and their twins.")
    if len(held) < calibration.fewest_queries(rate):
        raise calibration.TooFewQueriesError(len(held), rate)
    vectors = vectors_of(held, notices)
    before = stored.detector.screen(vectors)
    detector, calibrated = _calibrate(stored.detector, vectors, rate, notices)
    if before.nonsense.mean() > max(0.05, 2 * rate):
        notices.caution(
            f"{before.nonsense.mean():.0%} of these queries read as nonsense. If a thief sent "
            "them, the new threshold lets thieves through: remove those accounts and recalibrate."
        )
    stored = replace(stored, detector=detector, calibration=calibrated)
    headline = (
        f"Recalibrated on {len(held):,} queries, of which the old threshold flagged "
        f"{before.flagged.mean():.1%}. Detection was not measured again."
    )
    sizes = {"given": len(queries), "calibration": len(held)}
    return stored, _report(stored, vars(settings) | {"corpus": None}, sizes, headline)


def _calibrate(
    detector: Detector, held: Floats, rate: float, notices: Notices
) -> tuple[Detector, dict[str, float]]:
    detector, result = calibration.calibrated(detector, held, rate)
    if result.bound > 2 * rate:
        notices.caution(
            f"{len(held):,} calibration queries support a false-alarm rate of {100 * rate:g}% only "
            f"on average: it may be as high as {result.bound:.1%}. Give --data more of your "
            f"traffic: {calibration.enough_queries(rate):,} calibration queries would be enough."
        )
    return detector, asdict(result)


def _report(
    stored: files.StoredDetector, used: dict[str, object], sizes: dict[str, int], headline: str = ""
) -> DetectorReport:
    return DetectorReport(
        headline=headline,
        model={},
        settings=used,
        real_queries=sizes,
        calibration=stored.calibration | {"threshold": stored.detector.membership.threshold},
        false_alarms=None,
    )
