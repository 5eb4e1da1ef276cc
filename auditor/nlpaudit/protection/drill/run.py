"""This module runs `audit drill` from end to end.

A drill plays each thief against each defence, in scratch workspaces. It also makes copies of the
unguarded model, to show what a thief could have had, and that no innocent model is accused.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detector import files as detector_files
from nlpaudit.errors import AuditError, InputError, TooLittleDataError
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.model.inputs import (
    Inputs,
    identify,
    language,
    open_inputs,
    queries_of,
    remember,
)
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Notices, Progress
from nlpaudit.protection.drill.advice import summarise
from nlpaudit.protection.drill.defences import DefencePlan, choose_defences
from nlpaudit.protection.drill.result import DrillReport
from nlpaudit.protection.drill.settings import DrillSettings, with_preset
from nlpaudit.protection.guarded import Defence, OwnerSetup
from nlpaudit.protection.playing import INNOCENTS, UNGUARDED_COPY, Defended, DefendedTheft
from nlpaudit.protection.playing_result import Cell, HonestCost
from nlpaudit.report.base import Skip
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
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.thieves.copies import IN_DOMAIN
from nlpaudit.thieves.estimate import Pace
from nlpaudit.thieves.jobs.dispatch import choose_compute
from nlpaudit.thieves.lineup import best_playable
from nlpaudit.thieves.rows import SplitRows, split_rows, with_thief_data
from nlpaudit.thieves.simulation import Attempt, Simulation
from nlpaudit.thieves.stealing import needs_scraped_text, obstacle
from nlpaudit.thieves.thief import BEST, SCAN, SEARCHES, VECTOR_TRICKS, Thief, parse_thief
from nlpaudit.types import Query
from nlpaudit.watermark import files as watermark_files
from nlpaudit.watermark.preparation import prepare_signature
from nlpaudit.watermark.signature.files import setup_digest
from nlpaudit.watermark.signature.making import can_sign
from nlpaudit.watermark.signature.materials import Materials
from nlpaudit.watermark.signature.probes import probe_count

_UNREPORTED_SETTINGS = ("thief_data", "jobs", "ray")


def drill(
    model: ModelLike,
    data: DataLike,
    settings: DrillSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> DrillReport:
    """Play simulated thieves against several defences, and recommend one.

    The workspace's keys and ledger are not touched.
    """
    run = _DrillRun(
        subject=as_model(model),
        source=as_data(data),
        requested=settings or DrillSettings(),
        workspace=Workspace.at(workspace),
        notices=Notices(progress),
    )
    thieves = run.choose_thieves()
    remember(run.workspace, run.subject, run.task, run.source)
    report = run.report(run.play(thieves, estimate_time=bool(progress)))
    run.simulation.keep_copies("drill")
    run.workspace.save_report("drill", report.to_json())
    return report


class _Results(NamedTuple):
    """These are the results of all of a drill's thefts."""

    cells: list[Cell]
    innocents: list[Cell]
    honest_costs: dict[str, HonestCost]
    """Each defence's name maps to what it cost the honest customer."""


class _DrillRun:
    """This holds the inputs of one drill. Its methods are the drill's steps, in order."""

    def __init__(
        self,
        subject: ModelSettings,
        source: DataSettings,
        requested: DrillSettings,
        workspace: Workspace,
        notices: Notices,
    ) -> None:
        """Load and check the inputs, choose the defences, and label the evaluation rows."""
        self.source = source
        self.requested = requested
        self.workspace = workspace
        self.notices = notices
        self.skips: list[Skip] = []
        self.compute = choose_compute(subject, requested.jobs, requested.ray)
        self.subject = replace(subject, device=self.compute.local_device)
        inputs = open_inputs(self.subject, source, notices, features=True, labelled=False)
        self.victim = inputs.loaded.model
        self.task = self.victim.task
        if not (self.task.can(Capability.MARKS) or can_sign(self.victim)):
            raise InputError(
                "A drill needs a model that takes a watermark, and this takes none. "
                "Use `audit scan`."
            )
        self.language = language(self.victim, queries_of(inputs.examples), notices)
        self.settings = with_preset(requested, self.task.long_queries)
        """These are the requested settings, with what the user left open filled in."""
        self.owner, self.plan = _read_workspace(workspace, self.victim, self.settings, notices)
        rows = _split(inputs, source, self.settings, self.owner, notices)
        self.corpus = load_corpus(self.settings.corpus, notices, self.language)
        self.simulation = Simulation(
            self.subject,
            inputs.loaded,
            rows,
            self.corpus.corpus,
            self.compute,
            workspace,
            notices,
            features=True,
        )

    def choose_thieves(self) -> list[Thief]:
        """Return the thieves who can run here, and add the others to `skips`."""
        thieves = []
        for thief in self._plan_thieves():
            if reason := obstacle(thief, self.simulation.sources):
                self.skips.append(Skip(thief.name, reason))
            else:
                thieves.append(thief)
        if self.settings.fail_above is not None and self.requested.thieves and self.skips:
            skip = self.skips[0]
            raise TooLittleDataError(f"The gate cannot test {skip.what}. {skip.reason}")
        if not thieves:
            raise InputError(f"No thief can run. {self.skips[0].reason}")
        if self.owner.detector is None:
            reason = "There is no detector. Run `audit train-detector`."
            self.skips.append(Skip("alerts and decoys", reason))
        return [thief for thief in thieves if self._load_models(thief)]

    def play(self, thieves: Sequence[Thief], estimate_time: bool) -> _Results:
        """Play each thief against each defence."""
        defences = self.plan.by_name
        parts = {}
        if estimate_time:
            per_defence = Pace(self.simulation).of(thieves, probe_count(self.task))
            parts["thefts"] = len(defences) * per_defence
        title = "Playing each thief against each defence"
        with self.notices.job(title, parts):
            owner = self.owner
            if any(defence.signature for defence in defences.values()):
                owner = self._with_signature(thieves[0].chosen_encoder)
            return _play_all(_attempts(owner, thieves, defences), defences, self.simulation)

    def report(self, results: _Results) -> DrillReport:
        """Sum the results up, and add what describes the run."""
        baseline = statistics.fmean(self.task.comparison.baseline(self.simulation.answers))
        summary = summarise(
            results.cells,
            results.innocents,
            results.honest_costs,
            baseline,
            self.plan,
            self.settings,
        )
        reported_settings = {
            name: value
            for name, value in vars(self.settings).items()
            if name not in _UNREPORTED_SETTINGS
        }
        policy = watermark_files.find_policy(self.workspace)
        setup = setup_digest(self.workspace, policy) if policy else ""
        return replace(
            summary,
            model=identify(self.subject, self.victim),
            settings=reported_settings | {"corpus": self.corpus.name},
            notices=self.notices.messages,
            cautions=self.notices.cautions,
            skips=self.skips,
            setup=setup,
        )

    def _plan_thieves(self) -> list[Thief]:
        """Return every thief that the settings call for, and complete `settings` to match."""
        requested = self.requested
        lineup = self.simulation.lineup(self.language, requested.student, requested.base)
        names_best = any(BEST in name for name in requested.thieves)
        best = None
        if names_best or not requested.thieves or requested.method == "adapt":
            best = best_playable(lineup, self.simulation.runner)
        more = VECTOR_TRICKS if self.task.can(Capability.VECTORS) else ()
        self.settings, thieves = requested.planned(lineup.plain, self.task.long_queries, best, more)
        return thieves

    def _load_models(self, thief: Thief) -> bool:
        """Load the thief's models, and say whether it can be played.

        Only the preset's scan thief may be skipped: a machine that is offline may hold the other
        thieves' student, and not this one's.
        """
        try:
            self.simulation.runner.trainer(thief.training, thief.budget)
            self.simulation.runner.writer(thief)
        except AuditError as error:
            if self.requested.thieves or not thief.name.startswith(SCAN):
                raise
            self.skips.append(Skip(thief.name, str(error)))
            self.notices.caution(
                f"The thief {thief.name} could not run, and it may beat all the others."
            )
            return False
        return True

    def _with_signature(self, encoder: str | None) -> OwnerSetup:
        """Return the owner's set-up with the workspace's signature, or one made for this drill."""
        simulation = self.simulation
        materials = Materials(
            simulation.oracle, self.compute, self.corpus.corpus, encoder, (), simulation.quick
        )
        prepared = prepare_signature(
            self.workspace, materials, simulation.queries, trial=None, refit=False
        )
        return replace(self.owner, signature=prepared.signature)


def _read_workspace(
    workspace: Workspace, victim: Model, settings: DrillSettings, progress: Progress
) -> tuple[OwnerSetup, DefencePlan]:
    """Read the owner's set-up, and choose the defences to try with it."""
    owner = OwnerSetup.of(workspace, victim.fingerprint)
    policy = watermark_files.find_policy(workspace)
    screening = detector_files.read_detector_policy(workspace) if owner.detector else None
    plan = choose_defences(
        settings, policy, screening, can_sign(victim), victim.task.can(Capability.MARKS), progress
    )
    if plan.actual.rate:
        # The caps on marks rise with a raised rate, or they would undo the raise.
        scale = max(defence.rate for defence in plan.by_name.values()) / plan.actual.rate
        caps = {name: max(1, scale) * cap for name, cap in owner.rules.caps.items()}
        owner = replace(owner, rules=replace(owner.rules, caps=caps))
    return owner, plan


def _split(
    inputs: Inputs,
    source: DataSettings,
    settings: DrillSettings,
    owner: OwnerSetup,
    notices: Notices,
) -> SplitRows:
    """Split the owner's rows between judging the copies and the in-domain thief."""
    task = inputs.loaded.model.task
    thief_data = settings.thief_data

    def is_new(query: Query | None) -> bool:
        """Say whether the query is new to the detector, which seldom flags those it has learnt."""
        return query is not None and not (owner.detector and owner.detector.has_learnt(query))

    examples = [example for example in inputs.examples if is_new(example.query)]
    thieves = [parse_thief(name, Thief(), Thief()) for name in settings.thieves]
    needs_text = any(map(needs_scraped_text, thieves))
    share_with_thief = needs_text and thief_data is None
    rows = split_rows(task, examples, settings.limit, Progress(), share_with_thief)
    if len(rows.evaluation) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"A drill needs {ENOUGH_ROWS} different real queries that the detector was not trained "
            f"on, and has {len(rows.evaluation)}. Give more --data, or raise --limit."
        )
    if thief_data is not None:
        rows = with_thief_data(rows, thief_data, source, task, notices)
    return replace(rows, scraped=list(filter(is_new, rows.scraped)))


def _attempts(
    owner: OwnerSetup, thieves: Sequence[Thief], defences: Mapping[str, Defence]
) -> list[Attempt]:
    """List an unguarded copy for each way of stealing, and then each thief against each defence."""
    # Innocent models are tested under the defence with the most ways to accuse them.
    fullest = max(defences.values(), key=_fullness)
    attempts: list[Attempt] = []
    for thief in dict.fromkeys(map(_unguarded_thief, thieves)):
        # The victim and the random model need testing only once.
        innocents = (UNGUARDED_COPY,) if attempts else INNOCENTS
        attempts.append(Attempt(thief, Defended(owner, fullest, thief.seed, innocents=innocents)))
    for thief in thieves:
        for defence in defences.values():
            attempts.append(Attempt(thief, Defended(owner, defence, thief.seed)))
    return attempts


def _fullness(defence: Defence) -> tuple[int, bool]:
    """Rank a defence by how many watermarks it has. Of equals, one that only logs flags wins."""
    watermarks = [amount for amount in (defence.rate, defence.signature) if amount]
    return len(watermarks), defence.on_flag == "log"


def _unguarded_thief(thief: Thief) -> Thief:
    """Return the thief, with no tricks, whose unguarded copy this one's is compared with."""
    source = _compared_source(thief) or "wiki"
    return Thief(source=source, budget=thief.budget, training=thief.training, seed=thief.seed)


def _compared_source(thief: Thief) -> str:
    """Name the source of the unguarded copy to compare with. It is empty for WIKI."""
    return thief.source if thief.source in (IN_DOMAIN, *SEARCHES) else ""


def _play_all(
    attempts: Sequence[Attempt], defences: Mapping[str, Defence], simulation: Simulation
) -> _Results:
    """Play the attempts, show each result as it comes, and return them in the attempts' order."""
    names = {defence: name for name, defence in defences.items()}
    results = {}
    for played in simulation.play(attempts):
        theft = DefendedTheft.of(played)
        results[played.attempt] = theft
        if not theft.defended.innocents:
            against = f"{theft.thief.name} against {names[theft.defended.defence]}"
            verdict = theft.cells[0].verdict.replace("_", " ")
            simulation.progress.result(f"{against}: {theft.quality}, watermark {verdict}")
    cells: list[Cell] = []
    innocents: list[Cell] = []
    honest_costs = {}
    for attempt in attempts:
        theft = results[attempt]
        thief = theft.thief
        assert theft.customer is not None
        name = names[theft.defended.defence]
        honest_costs[name] = theft.customer
        # A kept result may be from a run that called the same things by other names.
        renamed = [
            replace(
                cell,
                defence=name,
                student=thief.training.student,
                budget=thief.budget,
                search=_compared_source(thief),
            )
            for cell in theft.cells
        ]
        if theft.defended.innocents:
            innocents += renamed
        else:
            cells += [replace(cell, thief=thief.name) for cell in renamed]
    return _Results(cells, innocents, honest_costs)
