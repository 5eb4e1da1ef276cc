"""This module runs `audit protect` from end to end.

It prepares a detector and a signature in memory, measures what they cost honest customers, and
plays thieves against them. Only then does it write the defences to the workspace.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detector import files as detector_files
from nlpaudit.detector.files import StoredDetector
from nlpaudit.detector.training.fitting import LIMIT, QUERIES_FOR_EACH_ROW, Trained
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.model.inputs import (
    Inputs,
    identify,
    language,
    open_inputs,
    queries_of,
    queries_to_score,
    read_queries,
    remember,
)
from nlpaudit.progress import Notices, Progress
from nlpaudit.protection import verdict
from nlpaudit.protection.customers import customer_cost
from nlpaudit.protection.defences import Budget, switch_on, train_detector_if_needed
from nlpaudit.protection.guarded import Defence, OwnerSetup
from nlpaudit.protection.result import CustomerCost, HigherLimit, ProtectReport
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.protection.thefts import Thefts, thieves_to_play
from nlpaudit.report.base import as_json
from nlpaudit.scanning.result import working_copies
from nlpaudit.settings import (
    DataLike,
    DataSettings,
    ModelLike,
    ModelSettings,
    PathLike,
    as_data,
    as_model,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.estimate import Pace
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.lineup import CHEAP, Entry
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.rows import SplitRows, split_rows, with_thief_data
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.types import Query
from nlpaudit.watermark.files import Policy, find_policy
from nlpaudit.watermark.preparation import prepare_signature
from nlpaudit.watermark.setup import PreparedSignature
from nlpaudit.watermark.signature import files as signature_files
from nlpaudit.watermark.signature.cost import CostTrial
from nlpaudit.watermark.signature.making import REAL_ROWS, has_fixed_probes, stored_spec
from nlpaudit.watermark.signature.materials import Materials
from nlpaudit.watermark.signature.probes import probe_count
from nlpaudit.watermark.signature.terms import SigningTerms

_OTHER_ROWS = 500
"""The customer from another domain sends this many queries. More would narrow the interval."""
# These name parts of the progress bar.
_SIGNATURE = "signature"
_THEFTS = "thefts"
# These two were measured on the benchmarks' sentence victim.
_PASSES_PER_PROBE = 3
_SECONDS_PER_THIEF = 10


def protect(
    model: ModelLike,
    data: DataLike,
    settings: ProtectSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> ProtectReport:
    """Measure which thefts the defences would trace and what they cost, then switch them on.

    Until that last step, the workspace stays as it was.
    """
    run = _ProtectRun(
        subject=as_model(model),
        source=as_data(data),
        settings=settings or ProtectSettings(),
        workspace=Workspace.at(workspace),
        notices=Notices(progress),
    )
    measured = run.measure(estimate_time=bool(progress))
    policy = run.install(measured)
    report = run.report(measured, policy)
    run.simulation.keep_copies("protect")
    run.workspace.save_report("protect", report.to_json())
    return report


@dataclass(frozen=True)
class _Measured:
    """This holds the defences that were prepared in memory, and how they did."""

    new_detector: Trained | None
    signature: PreparedSignature | None
    owner: OwnerSetup
    customers: list[CustomerCost]
    thefts: Thefts
    higher_limits: list[HigherLimit]


class _ProtectRun:
    """This holds the inputs of one run. Its methods are the run's steps, in order."""

    def __init__(
        self,
        subject: ModelSettings,
        source: DataSettings,
        settings: ProtectSettings,
        workspace: Workspace,
        notices: Notices,
    ) -> None:
        """Load and check the inputs, and label the rows on which copies will be judged."""
        self.subject = subject
        self.source = source
        self.settings = settings
        self.workspace = workspace
        self.notices = notices
        self.inputs = open_inputs(subject, source, notices, features=True, labelled=False)
        self.victim = self.inputs.loaded.model
        self.task = self.victim.task
        self.queries = queries_of(self.inputs.examples)
        self.budget = Budget.of(settings, find_policy(workspace), self.victim)
        self.public_queries = self._read_optional(settings.public_data)
        self.other_queries = self._read_optional(settings.other_data)
        if self.budget.max_shift and self._has_probes() and self.public_queries:
            raise InputError("The signature's probes are fixed already. Leave out --public-data.")
        self.rows = _split(self.inputs, source, settings, notices)
        data_language = language(self.victim, self.queries, notices)
        self.corpus = load_corpus(settings.corpus, notices, data_language)
        self.compute = Compute(subject.device, subject.threads)
        self.simulation = Simulation(
            subject,
            self.inputs.loaded,
            self.rows,
            self.corpus.corpus,
            self.compute,
            workspace,
            notices,
            features=True,
            also_banned=self.public_queries,
        )
        self.lineup = self.simulation.lineup(data_language, settings.student, settings.base)

    def measure(self, estimate_time: bool) -> _Measured:
        """Prepare the defences in memory, measure what they cost, and play the thieves."""
        simulation = self.simulation
        entries = self._choose_thieves()
        needs_probes = bool(self.budget.max_shift) and not self._has_probes()
        parts = {}
        if estimate_time:
            parts = _estimate(simulation, entries, len(self.queries), needs_probes)
        with self.notices.job("Setting the defences up and playing thieves", parts) as begin:
            new_detector, owner = self._prepare_detector()
            signature = None
            customers = []
            if self.budget.max_shift:
                begin(_SIGNATURE)
                materials = self._materials()
                signature = self._prepare_signature(owner, materials)
                owner = replace(owner, signature=signature.signature)
                customers = self._customer_costs(owner, materials)
            begin(_THEFTS)
            defence = Defence(self.budget.max_changed, self.budget.max_shift)
            keys = self.settings.keys if owner.signature else 1
            thefts = Thefts(simulation, owner, defence, keys)
            thefts.play(entries)
            higher_limits = thefts.higher_limits()
        simulation.caution_if_text_is_short()
        return _Measured(new_detector, signature, owner, customers, thefts, higher_limits)

    def install(self, measured: _Measured) -> Policy:
        """Write the defences to the workspace, and return the policy that is now in force."""
        policy = switch_on(
            self.workspace,
            self.victim,
            self.budget,
            measured.new_detector,
            measured.signature,
            self.settings.shadow,
        )
        remember(self.workspace, self.subject, self.task, self.source)
        verdict.say_what_is_on(policy, self.settings, self.notices)
        return policy

    def report(self, measured: _Measured, policy: Policy) -> ProtectReport:
        """Put together what was measured, with its headline and the owner's next steps."""
        task = self.task
        thefts = measured.thefts
        report = ProtectReport(
            headline="",
            model=identify(self.subject, self.victim),
            settings=as_json(self._settings_in_force()),
            setup=signature_files.setup_digest(self.workspace, policy),
            detector=measured.owner.detector is not None,
            signature=measured.owner.signature is not None,
            rate=policy.rate,
            majority_baseline=statistics.fmean(task.comparison.baseline(self.simulation.answers)),
            promise=verdict.promise(policy, task),
            customers=measured.customers,
            what_changes=task.comparison.what_changes,
            thefts=thefts.played,
            higher_limits=measured.higher_limits,
            queries_to_trace=verdict.queries_to_trace(thefts.played),
            next_steps=[],
            notices=self.notices.messages,
            cautions=self.notices.cautions,
            skips=thefts.skips,
        )
        steps = verdict.next_steps(report, policy, task)
        return replace(report, headline=verdict.headline(report), next_steps=steps)

    def _read_optional(self, data: DataLike | None) -> list[Query]:
        return read_queries(as_data(data), self.task, self.notices) if data else []

    def _has_probes(self) -> bool:
        """Say whether an earlier run has drawn the signature's probes, which never change."""
        return has_fixed_probes(stored_spec(self.workspace, self.task))

    def _choose_thieves(self) -> list[Entry]:
        budget = self.settings.budget
        plain = self.lineup.plain
        # This refuses an unusable student now, before any slow work.
        self.simulation.runner.trainer(plain.training, budget or plain.budget)
        earlier_copies = [
            copy for copy in working_copies(self.workspace) if copy.model == self.victim.fingerprint
        ]
        return thieves_to_play(self.lineup, budget, len(self.rows.scraped), earlier_copies)

    def _prepare_detector(self) -> tuple[Trained | None, OwnerSetup]:
        """Return any new detector, and the set-up for trials, which has no signature yet."""
        trained = train_detector_if_needed(
            self.workspace,
            self.subject,
            self.inputs,
            self.source,
            self.settings,
            self.simulation.quick.model,
            self.notices,
        )
        new_detector = trained.detector if trained else None
        owner = replace(
            _owner(self.workspace, self.victim.fingerprint, new_detector),
            limits=self.budget.limits,
            bounds_accounts=True,
            text_only=self.settings.text_only,
        )
        return trained, owner

    def _materials(self) -> Materials:
        return Materials(
            self.simulation.oracle,
            self.compute,
            self.corpus.corpus,
            self.lineup.plain.chosen_encoder,
            self.public_queries,
            self.simulation.quick,
        )

    def _prepare_signature(self, owner: OwnerSetup, materials: Materials) -> PreparedSignature:
        # If it were fitted to a thief's own text, the signature would look too good.
        owners_queries = list(distinct(self.queries, Overlap(self.rows.scraped)))
        terms = SigningTerms(self.budget.max_shift, owner.limits, owner.rules)
        trial = CostTrial(terms, self.rows.evaluation)
        return prepare_signature(self.workspace, materials, owners_queries, trial, refit=True)

    def _customer_costs(self, owner: OwnerSetup, materials: Materials) -> list[CustomerCost]:
        """Measure what the signature costs a usual customer, and one from another domain."""
        if self.other_queries:
            other_name = "--other-data"
            other_queries = self.other_queries
        else:
            other_name = verdict.PROSE
            other_queries = Sources(self.task, materials.held_out_corpus).queries(
                "fluent", _OTHER_ROWS
            )
        traffic = {
            verdict.REAL: self.simulation.queries,
            other_name: queries_to_score(self.task, other_queries, _OTHER_ROWS),
        }
        return [
            customer_cost(name, owner, self.budget.max_shift, self.simulation.oracle, queries)
            for name, queries in traffic.items()
        ]

    def _settings_in_force(self) -> ProtectSettings:
        """Return the settings, with the values that came from the workspace or the defaults."""
        budget = self.budget
        return replace(
            self.settings,
            max_changed=budget.max_changed,
            rate=budget.max_changed,
            max_shift=budget.max_shift or None,
            max_move=budget.limits.max_move,
            keep_thresholds=budget.limits.thresholds,
            corpus=self.corpus.name,
        )


def _owner(
    workspace: Workspace, fingerprint: str, new_detector: StoredDetector | None
) -> OwnerSetup:
    """Read the workspace's set-up, with any new detector in place of the stored one."""
    if new_detector is None:
        return OwnerSetup.of(workspace, fingerprint)
    owner = replace(
        OwnerSetup.of_policy(find_policy(workspace), fingerprint), detector=new_detector
    )
    if not detector_files.has_detector(workspace):
        return owner
    return replace(owner, sensitivity=detector_files.read_detector_policy(workspace).sensitivity)


def _split(
    inputs: Inputs, source: DataSettings, settings: ProtectSettings, notices: Notices
) -> SplitRows:
    """Split the owner's rows between judging the copies and the in-domain thief."""
    task = inputs.loaded.model.task
    thief_data = settings.thief_data
    share_with_thief = thief_data is None
    rows = split_rows(task, inputs.examples, REAL_ROWS, Progress(), share_with_thief)
    if len(rows.evaluation) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"The cost cannot be measured on {len(rows.evaluation)} different queries. Give --data "
            "a few hundred or more."
        )
    if thief_data is None:
        return rows
    return with_thief_data(rows, thief_data, source, task, notices)


def _estimate(
    simulation: Simulation, entries: Sequence[Entry], real_rows: int, needs_probes: bool
) -> dict[str, float]:
    """Estimate the seconds of each part, leaving out the thieves who may not be needed."""
    pace = Pace(simulation)
    cheap = [entry.thief for entry in entries if entry.tier == CHEAP]
    probes = probe_count(simulation.task)
    one_probe = pace.model + _PASSES_PER_PROBE * pace.student(cheap[0].training)
    signature_seconds = probes * one_probe if needs_probes else 0.0
    return {
        "detector": QUERIES_FOR_EACH_ROW * min(real_rows, LIMIT) * pace.model,
        _SIGNATURE: signature_seconds,
        _THEFTS: pace.of(cheap) + _SECONDS_PER_THIEF * len(cheap),
    }
