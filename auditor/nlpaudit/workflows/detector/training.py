"""Can I spot a thief? Fits the detector, calibrates it, and measures it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detection.accounts import standing_alerts
from nlpaudit.detection.settings import DetectorSettings
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.inputs import identify, open_inputs, queries_of, remember
from nlpaudit.model.libraries import thread_count
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.detector import DetectorReport
from nlpaudit.settings import DataLike, ModelLike, ModelSettings, PathLike, as_data, as_model
from nlpaudit.storage import detector_files as files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit.workflows.detector import real
from nlpaudit.workflows.detector.assessment import Trial, assess
from nlpaudit.workflows.detector.material import Material, gather
from nlpaudit.workflows.detector.vectors import CACHE, Vectors, check_outputs
from nlpaudit_detectors import fitting
from nlpaudit_detectors.calibration import (
    Calibration,
    calibrate,
    enough_queries,
    fewest_queries,
)
from nlpaudit_detectors.detector import Detector, Floats

FALSE_ALARMS = 0.01
LIMIT, LONG_LIMIT = 3000, 1500
_FLUENCY_ALARMS = 0.02


def train_detector(
    model: ModelLike,
    data: DataLike,
    settings: DetectorSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> DetectorReport:
    """Fits a detector on real queries, labelled or not, and stores it in the workspace."""
    settings, subject, source = settings or DetectorSettings(), as_model(model), as_data(data)
    space, notices = Workspace.at(workspace), Notices(progress)
    stored = files.read_detector(space) if settings.recalibrate else None
    if stored:
        subject = replace(subject, task=stored.task, precision=stored.precision)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    victim, queries = inputs.loaded.model, queries_of(inputs.examples)
    features = stored.detector.features if stored else settings.features
    check_outputs(victim, features, subject.name)
    vectors = Vectors(victim, features, space.file(CACHE))
    settings = replace(
        settings,
        features=features,
        limit=settings.limit or (LONG_LIMIT if victim.task.long_queries else LIMIT),
        false_alarms=settings.false_alarms
        or (stored.calibration["false_alarms"] if stored else FALSE_ALARMS),
    )
    if stored:
        stored.check_model(victim.fingerprint)
        stored, report = _recalibrate(stored, vectors, queries, settings, notices)
    else:
        stored, report = _train(subject, vectors, queries, settings, notices)
    replaced = files.has_detector(space)
    files.write_detector(space, stored)
    if replaced and (standing := standing_alerts(space)):
        notices.notice(standing)
    remember(space, subject, victim.task, source)
    report = replace(
        report, model=identify(subject, victim), notices=notices.messages, cautions=notices.cautions
    )
    # The saved report names the most flagged rows, and leaves their text out.
    places = {e.query: e.place for e in reversed(inputs.examples)}
    rows = [row | {"place": places[Query(*row["query"])]} for row in report.most_flagged]
    bare = [{key: row[key] for key in ("place", "score", "flagged")} for row in rows]
    name = "recalibrate-detector" if settings.recalibrate else "train-detector"
    space.save_report(name, replace(report, most_flagged=bare).to_json())
    return replace(report, most_flagged=rows)


def _train(
    subject: ModelSettings,
    vectors: Vectors,
    queries: Sequence[Query],
    settings: DetectorSettings,
    notices: Notices,
) -> tuple[files.StoredDetector, DetectorReport]:
    victim, rate, mix = vectors.model, settings.false_alarms or 0, settings.train_on == "mix"
    parts = real.split(queries, settings.limit or 0, rate, settings.seed)
    corpus = load_corpus(settings.corpus, notices)
    material = gather(victim.task, corpus.corpus, parts, mix, settings.seed)
    sets = _named_sets(parts, material)
    with notices.stage("Running the model", sum(map(len, sets.values()))) as advance:
        found = {name: vectors(queries, advance) for name, queries in sets.items() if queries}

    def problem(honest: Sequence[str], synthetic: Sequence[str]) -> fitting.Problem:
        names = ["training", *(name for name in (*honest, *synthetic) if name in found)]
        kinds = np.repeat([n in synthetic for n in names], [len(found[n]) for n in names])
        others = range(-1, len(parts.training) - len(kinds) - 1, -1)
        rows = np.vstack([found[name] for name in names])
        return fitting.Problem(rows, kinds, [*parts.training_groups, *others])

    kinds, jobs = [n for n in material.synthetic if n in found], thread_count(subject.threads)
    honest = ["everyday"] if mix else []
    with notices.stage("Fitting"):
        main = problem(honest, kinds)
        strength = fitting.choose_strength(main, jobs)
        problems = [main, problem(["everyday", "prose"], kinds)]
        problems += [problem(honest, [k for k in kinds if k != out]) for out in kinds if mix]
        membership, fluency, *blind = fitting.fit_heads(problems, strength, jobs)
    detector = Detector(tuple(settings.features), membership, fluency)
    detector, calibration = _calibrated(detector, found["calibration"], rate, notices)

    salt = files.new_salt()
    stored = files.StoredDetector(
        detector=detector,
        model=victim.fingerprint,
        task=victim.task.name,
        precision=subject.precision,
        calibration=asdict(calibration),
        learnt=sorted(real.salted(query, salt) for query in parts.training),
        salt=salt,
    )
    trial = Trial(victim, detector, dict(zip(kinds, blind, strict=False)), sets, found, kinds)
    report = assess(trial, calibration, notices)
    chosen = vars(settings) | {"corpus": corpus.name, "strength": strength}
    sizes = {name: len(sets[name]) for name in ("training", "calibration", "test")}
    return stored, replace(report, settings=chosen, real_queries={"given": len(queries), **sizes})


def _named_sets(parts: real.Split, material: Material) -> Mapping[str, list[Query]]:
    if not material.synthetic["wiki"] or not material.test["wiki"]:
        raise InputError("The corpus is too small to train and test on. Give a larger --corpus.")
    if len(list(chain(*material.synthetic.values()))) < real.FEWEST_TO_TRAIN:
        raise TooLittleDataError("Too few synthetic queries could be made. Give a larger --corpus.")
    return {
        "training": parts.training,
        "calibration": parts.calibration,
        "test": parts.test,
        "everyday": material.everyday,
        "prose": material.prose,
        **material.synthetic,
        **{f"test {name}": queries for name, queries in material.test.items()},
    }


def _recalibrate(
    stored: files.StoredDetector,
    vectors: Vectors,
    queries: Sequence[Query],
    settings: DetectorSettings,
    notices: Notices,
) -> tuple[files.StoredDetector, DetectorReport]:
    rate, learnt = settings.false_alarms or 0, set(stored.learnt)
    held, known = real.unlearnt(
        queries,
        lambda query: real.salted(query, stored.salt) in learnt,
        max(settings.limit or 0, enough_queries(rate)),
        settings.seed,
    )
    if known:
        notices.notice(f"Left out {known:,} queries that it was trained on, and their twins.")
    if len(held) < fewest_queries(rate):
        raise real.too_few(len(held), rate)
    with notices.stage("Running the model", len(held)) as advance:
        found = vectors(held, advance)
    before = stored.detector.screen(found)
    detector, calibration = _calibrated(stored.detector, found, rate, notices)
    if before.nonsense.mean() > max(0.05, 2 * rate):
        notices.notice(
            f"{before.nonsense.mean():.0%} of these queries read as nonsense. If a thief sent "
            "them, the new threshold lets thieves through: remove those accounts and recalibrate."
        )
    report = DetectorReport(
        headline=f"Recalibrated on {len(held):,} queries, of which the old threshold flagged "
        f"{before.flagged.mean():.1%}. Detection was not measured again.",
        model={},
        settings=vars(settings) | {"corpus": None},
        real_queries={"given": len(queries), "calibration": len(held)},
        calibration=asdict(calibration) | {"threshold": detector.membership.threshold},
        false_alarms=None,
    )
    return replace(stored, detector=detector, calibration=asdict(calibration)), report


def _calibrated(
    detector: Detector, held: Floats, rate: float, notices: Notices
) -> tuple[Detector, Calibration]:
    threshold, calibration = calibrate(detector.membership(held), rate)
    if calibration.bound > 2 * rate:
        notices.caution(
            f"{len(held):,} calibration queries support a false-alarm rate of {100 * rate:g}% only "
            f"on average: it may be as high as {calibration.bound:.1%}. Give --data more of your "
            f"traffic: {enough_queries(rate):,} calibration queries would be enough."
        )
    # Never under the head's own boundary: other domains score higher than the owner's does.
    fluent = max(0.0, float(np.quantile(detector.fluency(held), 1 - _FLUENCY_ALARMS)))
    membership = replace(detector.membership, threshold=threshold)
    fluency = replace(detector.fluency, threshold=fluent)
    return replace(detector, membership=membership, fluency=fluency), calibration
