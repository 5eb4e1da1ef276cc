"""This module fits or recalibrates a detector for a loaded model, and stores it."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from threadpoolctl import threadpool_limits

from nlpaudit.data.accounts import read_accounts
from nlpaudit.data.corpus import load_corpus
from nlpaudit.data.examples import Example
from nlpaudit.detector import files
from nlpaudit.detector.accounts import restart_pools, standing_alerts, status
from nlpaudit.detector.features import Describe, Described, describer, only_words, usable_features
from nlpaudit.detector.files import StoredDetector
from nlpaudit.detector.result import DetectorReport
from nlpaudit.detector.settings import WORDS, DetectorSettings
from nlpaudit.detector.training.assessment import report_fields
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
from nlpaudit_detectors.detector import Detector, Rows
from nlpaudit_detectors.lexicon import Lexicon

# These defaults and limits are judgements. More queries give a better detector, but take longer.
FALSE_ALARMS = 0.01
LIMIT = 3000
"""Training uses at most this many real queries, unless --limit is given."""
LONG_LIMIT = 1500
"""This takes the place of `LIMIT` if the queries hold passages."""
_MOST_TEXTS_FOR_NORMS = 5000
"""The norms are fitted on at most this many paragraphs, and calibrated on as many queries."""
_SUSPICIOUS_NONSENSE = 0.05
"""A log with more nonsense than this, and than twice the false-alarm rate, may hold a thief."""

QUERIES_FOR_EACH_ROW = 3
"""With the synthetic queries, the model answers about this many for each real one."""
_MEASURED_SETS = ("calibration", "everyday calibration", "test")
"""These set or measure the false alarms, so the model itself always answers them."""


@dataclass(frozen=True)
class Trained:
    """This is a trained detector that is not in the workspace yet."""

    detector: StoredDetector
    report: DetectorReport
    model: Model

    def install(self, workspace: Workspace) -> None:
        """Put the detector to work. The tests for a group and for drift start anew."""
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
    reminder = standing_alerts(workspace) if files.has_detector(workspace) else None
    if reminder:
        notices.notice(reminder)
        trained = replace(trained, report=replace(trained.report, notices=notices.messages))
    trained.install(workspace)
    step = "recalibrate" if settings.recalibrate else "train"
    trained.save_report(workspace, step)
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
    model = inputs.loaded.model
    queries = _queries_without_suspects(inputs, data, settings, workspace, notices)
    old = files.read_detector(workspace) if settings.recalibrate else None
    settings = _filled_in(settings, old, model, subject.name, notices)
    describe = describer(model, settings.features, Cache.of(workspace))
    describe_quickly = describe
    if stand_in:
        describe_quickly = describer(stand_in, settings.features, Cache.of(workspace))

    training = _Training(model, describe, describe_quickly, queries, settings, notices)
    try:
        if old:
            stored, fields = training.recalibrate(old)
        else:
            stored, fields = training.fit(replace(subject, precision=inputs.loaded.precision))
    except calibration.TooFewQueriesError as error:
        fix = "Give --data more of your traffic"
        if error.supported_rate:
            fix += f", or --false-alarms {error.supported_rate:g}"
        raise TooLittleDataError(f"{error} {fix}.") from error

    report = DetectorReport(
        model=identify(subject, model),
        calibration=stored.calibration | {"threshold": stored.detector.membership.threshold},
        notices=notices.messages,
        cautions=notices.cautions,
        **fields,
    )
    return Trained(stored, _with_places(report, inputs), model)


def _filled_in(
    settings: DetectorSettings,
    old: StoredDetector | None,
    model: Model,
    model_name: str,
    notices: Notices,
) -> DetectorSettings:
    """Fill in what the settings leave open. `old` is the detector to recalibrate, if any."""
    features: Sequence[str]
    if old:
        features = old.detector.features
        default_rate = old.calibration["false_alarms"]
    else:
        features = usable_features(model, model_name, settings.features, notices)
        default_rate = FALSE_ALARMS
    default_limit = LONG_LIMIT if model.task.long_queries else LIMIT
    return replace(
        settings,
        features=features,
        limit=settings.limit or default_limit,
        false_alarms=settings.false_alarms or default_rate,
    )


def _with_places(report: DetectorReport, inputs: Inputs) -> DetectorReport:
    """Say of each of the most flagged queries where it first stands in the owner's file."""
    first_places = {example.query: example.place for example in reversed(inputs.examples)}
    rows = [row | {"place": first_places[Query(*row["query"])]} for row in report.most_flagged]
    return replace(report, most_flagged=rows)


def _queries_without_suspects(
    inputs: Inputs,
    data: DataSettings,
    settings: DetectorSettings,
    workspace: Workspace,
    notices: Notices,
) -> list[Query]:
    """Return the log's queries, less those of accounts that are on watch or under alert.

    A thief in the log would teach the detector to let that thief through.
    """
    suspects = set()
    if files.has_detector(workspace):
        accounts = status(workspace).accounts
        suspects = {account.account for account in accounts if account.is_suspect}
    if not suspects or not inputs.table:
        return queries_of(inputs.examples)

    _, account_of_each_row = read_accounts(inputs.table, settings.account_column, data, notices)
    left_out = sorted(suspects.intersection(account_of_each_row))
    if left_out:
        notices.notice(
            f"Left out {len(left_out):,} account(s) on watch or under alert, such as "
            f"{left_out[0]!r}. To learn from one, run `audit detector accept ACCOUNT` first."
        )
    examples: list[Example] = []
    for account, row_examples in zip(account_of_each_row, inputs.rows, strict=True):
        if account not in suspects:
            examples += row_examples
    return queries_of(examples)


@dataclass(frozen=True)
class _Training:
    """This is one run of training. `fit` and `recalibrate` each give a detector and report fields.

    `settings` have been filled in.
    """

    model: Model
    describe: Describe
    describe_quickly: Describe
    queries: Sequence[Query]
    settings: DetectorSettings
    notices: Notices

    @property
    def false_alarm_rate(self) -> float:
        assert self.settings.false_alarms is not None
        return self.settings.false_alarms

    @property
    def limit(self) -> int:
        assert self.settings.limit is not None
        return self.settings.limit

    @property
    def trains_on_mix(self) -> bool:
        return self.settings.train_on == "mix"

    def fit(self, subject: ModelSettings) -> tuple[StoredDetector, dict[str, Any]]:
        """Fit a new detector, calibrate it and test it, each on its own part of the queries."""
        model = self.model
        settings = self.settings
        notices = self.notices
        real = splitting.split(self.queries, self.limit, self.false_alarm_rate, settings.seed)
        corpus = load_corpus(settings.corpus, notices, language(model, self.queries, notices))
        jobs = thread_count(subject.threads)
        sets, generators = query_sets(
            model.task, corpus.corpus, real, self.trains_on_mix, settings.seed
        )
        rows_by_set, calibration_set = self._describe_sets(sets)

        groups = real.training_groups
        words_by_set = {name: rows.only_words() for name, rows in rows_by_set.items()}
        lexicon = Lexicon.of(corpus.corpus.counts)
        with notices.stage("Fitting"), threadpool_limits(1):
            fit = fitting.fit(
                settings.features, rows_by_set, groups, generators, self.trains_on_mix, jobs
            )
            by_text = None
            if fit.detector.width:
                by_text = self._fit_on_words(words_by_set, groups, generators, jobs)
                by_text = replace(by_text, lexicon=lexicon)
            prose = fixed_sample(corpus.corpus.paragraphs, _MOST_TEXTS_FOR_NORMS)
            prose_words = [words.read([paragraph]) for paragraph in prose]
            traffic_norms = norms.fit(words_by_set, groups, prose_words)

        salt = secrets.token_hex(16)
        uncalibrated = StoredDetector(
            detector=replace(fit.detector, lexicon=lexicon),
            by_text=by_text,
            norms=traffic_norms,
            model=model.fingerprint,
            task=model.task.name,
            precision=subject.precision,
            calibration={},
            learnt=frozenset(files.salted(query, salt) for query in real.training),
            salt=salt,
        )
        stored = self._calibrated(uncalibrated, calibration_set)
        fit = replace(fit, detector=stored.detector)
        sizes = {name: len(sets[name]) for name in ("training", "calibration", "test")}
        return stored, {
            "settings": vars(settings) | {"corpus": corpus.name, "strength": fit.strength},
            "real_queries": {"given": len(self.queries), **sizes},
            **report_fields(model, fit, sets, rows_by_set, self.false_alarm_rate, notices),
        }

    def recalibrate(self, old: StoredDetector) -> tuple[StoredDetector, dict[str, Any]]:
        """Move a detector's thresholds to fit those of the queries that it was not trained on."""
        old.check_model(self.model.fingerprint)
        rate = self.false_alarm_rate
        limit = max(self.limit, calibration.enough_queries(rate))
        unseen, learnt_count = splitting.unlearnt(
            self.queries, old.has_learnt, limit, self.settings.seed
        )
        if learnt_count:
            self.notices.notice(
                f"Left out {learnt_count:,} queries that it was trained on, and their "
                "near-duplicates."
            )
        if len(unseen) < calibration.fewest_queries(rate):
            raise calibration.TooFewQueriesError(len(unseen), rate)

        with self.notices.stage("Running the model", len(unseen)) as advance:
            described = self.describe(unseen, advance)
        old_screening = old.detector.screen(described.rows)
        stored = self._calibrated(old, described)
        nonsense_share = old_screening.nonsense.mean()
        if nonsense_share > max(_SUSPICIOUS_NONSENSE, 2 * rate):
            self.notices.caution(
                f"{nonsense_share:.0%} of these queries read as nonsense. If a thief sent them, "
                "the new threshold lets thieves through: remove those accounts and recalibrate."
            )
        return stored, {
            "headline": f"Recalibrated on {len(unseen):,} queries, of which the old threshold "
            f"flagged {old_screening.flagged.mean():.1%}. Detection was not measured again.",
            "settings": vars(self.settings) | {"corpus": None},
            "real_queries": {"given": len(self.queries), "calibration": len(unseen)},
            "false_alarms": None,
        }

    def _describe_sets(
        self, sets: Mapping[str, Sequence[Query]]
    ) -> tuple[dict[str, Rows], Described]:
        """Return every set's features, and the calibration set with the model's top scores."""
        sets_to_run = sets
        if self.settings.features == (WORDS,):
            # Words need no model, but the norms are calibrated on its top scores.
            sets_to_run = {"calibration": sets["calibration"]}
        described = {}
        total = sum(len(queries) for queries in sets_to_run.values())
        with self.notices.stage("Running the model", total) as advance:
            for name, queries in sets_to_run.items():
                describe = self.describe if name in _MEASURED_SETS else self.describe_quickly
                described[name] = describe(queries, advance)

        rows_by_set = {}
        for name, queries in sets.items():
            if name in described:
                rows_by_set[name] = described[name].rows
            else:
                rows_by_set[name] = only_words(queries)
        return rows_by_set, described["calibration"]

    def _fit_on_words(
        self,
        words_by_set: Mapping[str, Rows],
        groups: Sequence[int],
        generators: Sequence[str],
        jobs: int,
    ) -> Detector:
        """Fit the detector that stands in where the model's outputs are not at hand."""
        mix = self.trains_on_mix
        fit = fitting.fit(
            [WORDS], words_by_set, groups, generators, mix, jobs, will_be_assessed=False
        )
        return fit.detector

    def _calibrated(self, stored: StoredDetector, held_out: Described) -> StoredDetector:
        """Set the thresholds of both detectors and of the norms on held-out real queries."""
        rate = self.false_alarm_rate
        rows = held_out.rows
        detector, result = calibration.calibrated(stored.detector, rows, rate)
        by_text = stored.by_text
        if by_text:
            by_text, _ = calibration.calibrated(by_text, rows.only_words(), rate)
        traffic_norms = stored.norms
        if traffic_norms:
            distinct = list(dict.fromkeys(self.queries))
            log_words = only_words(distinct[:_MOST_TEXTS_FOR_NORMS]).words
            traffic_norms = norms.calibrated(
                traffic_norms, rows, held_out.top_scores, log_words, rate
            )
        if result.bound > 2 * rate:
            self.notices.caution(
                f"{len(rows):,} calibration queries support a false-alarm rate of {100 * rate:g}% "
                f"only on average: it may be as high as {result.bound:.1%}. Give --data more of "
                f"your traffic: {calibration.enough_queries(rate):,} calibration queries would be "
                "enough."
            )
        return replace(
            stored,
            detector=detector,
            by_text=by_text,
            norms=traffic_norms,
            calibration=asdict(result),
        )
