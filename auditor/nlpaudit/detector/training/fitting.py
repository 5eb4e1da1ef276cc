"""Fits or recalibrates a detector for a loaded model, and stores it with its report."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from threadpoolctl import threadpool_limits

from nlpaudit.data.accounts import read_accounts
from nlpaudit.data.corpus import load_corpus
from nlpaudit.detector import files
from nlpaudit.detector.accounts import restart_pools, standing_alerts, status
from nlpaudit.detector.features import Describe, Described, describer, only_words, usable_features
from nlpaudit.detector.files import StoredDetector
from nlpaudit.detector.result import DetectorReport
from nlpaudit.detector.settings import WORDS, DetectorSettings
from nlpaudit.detector.training.assessment import results
from nlpaudit.detector.training.synthetic import query_sets
from nlpaudit.errors import TooLittleDataError
from nlpaudit.model.inputs import Inputs, fixed_sample, identify, language, queries_of
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.likeness import keep_reference
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Notices
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit_detectors import calibration, fitting, norms, splitting, words
from nlpaudit_detectors.lexicon import Lexicon

_PARAGRAPHS = 5000
FALSE_ALARMS = 0.01
LIMIT, LONG_LIMIT = 3000, 1500
QUERIES_FOR_EACH_ROW = 3
"""With the made-up queries, the model answers about this many for each real one."""
_MEASURED_SETS = ("calibration", "everyday calibration", "test")
"""These set or measure the false alarms, so the model itself always answers them."""


@dataclass(frozen=True)
class Trained:
    """A detector that is not in the workspace yet."""

    detector: StoredDetector
    report: DetectorReport
    model: Model

    def install(self, workspace: Workspace) -> None:
        files.write_detector(workspace, self.detector)
        keep_reference(workspace, self.model)
        restart_pools(workspace)

    def save_report(self, workspace: Workspace, step: str) -> None:
        """Save the report. It names the most flagged rows, and leaves their text out."""
        shown = ("place", "score", "flagged")
        rows = [{key: row[key] for key in shown} for row in self.report.most_flagged]
        workspace.save_report(f"{step}-detector", replace(self.report, most_flagged=rows).to_json())


def train_and_store(
    subject: ModelSettings,
    inputs: Inputs,
    data: DataSettings,
    settings: DetectorSettings,
    workspace: Workspace,
    notices: Notices,
) -> DetectorReport:
    """Train a detector and put it to work."""
    trained = train(subject, inputs, data, settings, workspace, notices)
    if files.has_detector(workspace) and (standing := standing_alerts(workspace)):
        notices.notice(standing)
        trained = replace(trained, report=replace(trained.report, notices=notices.messages))
    trained.install(workspace)
    trained.save_report(workspace, "recalibrate" if settings.recalibrate else "train")
    return trained.report


def train(
    subject: ModelSettings,
    inputs: Inputs,
    data: DataSettings,
    settings: DetectorSettings,
    workspace: Workspace,
    notices: Notices,
    stand_in: Model | None = None,
) -> Trained:
    """Train a detector on `inputs` that were opened with their features, and change nothing.

    The report holds all of `notices`, earlier ones too. A `stand_in` is a quicker form of the
    model, whose features the detector is then fitted on.
    """
    model, queries = inputs.loaded.model, _honest(inputs, data, settings, workspace, notices)
    stored = files.read_detector(workspace) if settings.recalibrate else None
    settings = replace(
        settings,
        features=stored.detector.features
        if stored
        else usable_features(model, subject.name, settings.features, notices),
        limit=settings.limit or (LONG_LIMIT if model.task.long_queries else LIMIT),
        false_alarms=settings.false_alarms
        or (stored.calibration["false_alarms"] if stored else FALSE_ALARMS),
    )
    vectors = describer(model, settings.features, Cache.of(workspace))
    quick = describer(stand_in, settings.features, Cache.of(workspace)) if stand_in else vectors
    training = _Training(model, vectors, quick, queries, settings, notices)
    try:
        stored, found = (
            training.recalibrate(stored)
            if stored
            else training.fit(replace(subject, precision=inputs.loaded.precision))
        )
    except calibration.TooFewQueriesError as error:
        other = f", or --false-alarms {error.supported_rate:g}" if error.supported_rate else ""
        raise TooLittleDataError(f"{error} Give --data more of your traffic{other}.") from error
    report = DetectorReport(
        model=identify(subject, model),
        calibration=stored.calibration | {"threshold": stored.detector.membership.threshold},
        notices=notices.messages,
        cautions=notices.cautions,
        **found,
    )
    places = {e.query: e.place for e in reversed(inputs.examples)}
    rows = [row | {"place": places[Query(*row["query"])]} for row in report.most_flagged]
    return Trained(stored, replace(report, most_flagged=rows), model)


def _honest(
    inputs: Inputs, data: DataSettings, settings: DetectorSettings, space: Workspace, say: Notices
) -> list[Query]:
    """A thief in the log would teach the detector to let that thief through."""
    known = (
        {own.account for own in status(space).accounts if own.is_suspect}
        if files.has_detector(space)
        else set()
    )
    if not (known and inputs.table):
        return queries_of(inputs.examples)
    _, names = read_accounts(inputs.table, settings.account_column, data, say)
    if present := sorted(known.intersection(names)):
        say.notice(
            f"Left out {len(present):,} account(s) on watch or under alert, such as "
            f"{present[0]!r}. To learn from one, run `audit detector accept ACCOUNT` first."
        )
    rows = (own for name, own in zip(names, inputs.rows, strict=True) if name not in known)
    return queries_of(list(chain(*rows)))


@dataclass(frozen=True)
class _Training:
    """`fit` and `recalibrate` each give a detector, and the fields of its report."""

    model: Model
    describe: Describe
    describe_quickly: Describe
    queries: Sequence[Query]
    settings: DetectorSettings
    notices: Notices

    def fit(self, subject: ModelSettings) -> tuple[StoredDetector, dict[str, Any]]:
        model, settings, notices = self.model, self.settings, self.notices
        rate, mix = settings.false_alarms or 0, settings.train_on == "mix"
        real = splitting.split(self.queries, settings.limit or 0, rate, settings.seed)
        corpus = load_corpus(settings.corpus, notices, language(model, self.queries, notices))
        jobs = thread_count(subject.threads)
        sets, generators = query_sets(model.task, corpus.corpus, real, mix, settings.seed)
        # Words need no model. Only the calibration's top scores do.
        run = {"calibration": real.calibration} if settings.features == (WORDS,) else sets
        with notices.stage("Running the model", sum(map(len, run.values()))) as advance:
            described = {}
            for name, queries in run.items():
                describe = self.describe if name in _MEASURED_SETS else self.describe_quickly
                described[name] = describe(queries, advance)
        found = {n: described[n].rows if n in run else only_words(own) for n, own in sets.items()}
        groups, bare = real.training_groups, {n: own.only_words() for n, own in found.items()}
        with notices.stage("Fitting"), threadpool_limits(1):
            fit = fitting.fit(settings.features, found, groups, generators, mix, jobs)
            by_text = fit.detector
            if by_text.width:
                by_text = fitting.fit(
                    [WORDS], bare, groups, generators, mix, jobs, will_be_assessed=False
                ).detector
            prose = fixed_sample(corpus.corpus.paragraphs, _PARAGRAPHS)
            usual = norms.fit(bare, groups, [words.read([paragraph]) for paragraph in prose])
        lexicon = Lexicon.of(corpus.corpus.counts)
        salt = secrets.token_hex(16)
        stored = StoredDetector(
            detector=replace(fit.detector, lexicon=lexicon),
            by_text=replace(by_text, lexicon=lexicon) if fit.detector.width else None,
            norms=usual,
            model=model.fingerprint,
            task=model.task.name,
            precision=subject.precision,
            calibration={},
            learnt=frozenset(files.salted(query, salt) for query in real.training),
            salt=salt,
        )
        stored = self._calibrated(stored, described["calibration"], rate)
        detector = stored.detector
        sizes = {name: len(sets[name]) for name in ("training", "calibration", "test")}
        return stored, {
            "settings": vars(settings) | {"corpus": corpus.name, "strength": fit.strength},
            "real_queries": {"given": len(self.queries), **sizes},
            **results(model, replace(fit, detector=detector), sets, found, rate, notices),
        }

    def recalibrate(self, old: StoredDetector) -> tuple[StoredDetector, dict[str, Any]]:
        old.check_model(self.model.fingerprint)
        settings, notices, rate = self.settings, self.notices, self.settings.false_alarms or 0
        limit = max(settings.limit or 0, calibration.enough_queries(rate))
        held, known = splitting.unlearnt(self.queries, old.has_learnt, limit, settings.seed)
        if known:
            notices.notice(f"Left out {known:,} queries that it was trained on, and their twins.")
        if len(held) < calibration.fewest_queries(rate):
            raise calibration.TooFewQueriesError(len(held), rate)
        with notices.stage("Running the model", len(held)) as advance:
            found = self.describe(held, advance)
        before, stored = old.detector.screen(found.rows), self._calibrated(old, found, rate)
        if (nonsense := before.nonsense.mean()) > max(0.05, 2 * rate):
            notices.caution(
                f"{nonsense:.0%} of these queries read as nonsense. If a thief sent them, the new "
                "threshold lets thieves through: remove those accounts and recalibrate."
            )
        return stored, {
            "headline": f"Recalibrated on {len(held):,} queries, of which the old threshold "
            f"flagged {before.flagged.mean():.1%}. Detection was not measured again.",
            "settings": vars(settings) | {"corpus": None},
            "real_queries": {"given": len(self.queries), "calibration": len(held)},
            "false_alarms": None,
        }

    def _calibrated(self, stored: StoredDetector, found: Described, rate: float) -> StoredDetector:
        held, by_text, usual = found.rows, stored.by_text, stored.norms
        detector, result = calibration.calibrated(stored.detector, held, rate)
        by_text = by_text and calibration.calibrated(by_text, held.only_words(), rate)[0]
        if usual:
            log = only_words(list(dict.fromkeys(self.queries))[:_PARAGRAPHS]).words
            usual = norms.calibrated(usual, held, found.top_scores, log, rate)
        if result.bound > 2 * rate:
            self.notices.caution(
                f"{len(held):,} calibration queries support a false-alarm rate of {100 * rate:g}% "
                f"only on average: it may be as high as {result.bound:.1%}. Give --data more of "
                f"your traffic: {calibration.enough_queries(rate):,} calibration queries would be "
                "enough."
            )
        return replace(
            stored, detector=detector, by_text=by_text, norms=usual, calibration=asdict(result)
        )
