"""`audit protect` from end to end."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detector import files as detector_files
from nlpaudit.detector.files import StoredDetector
from nlpaudit.detector.training.fitting import LIMIT, QUERIES_FOR_EACH_ROW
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
from nlpaudit.protection.result import ProtectReport
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.protection.thefts import Thefts, thieves_to_play
from nlpaudit.report.base import as_json
from nlpaudit.scanning.result import working_copies
from nlpaudit.settings import DataLike, DataSettings, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.estimate import Pace
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.lineup import CHEAP, Entry
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.rows import SplitRows, split_rows, with_thief_data
from nlpaudit.thieves.simulation import Simulation
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.preparation import prepare_signature
from nlpaudit.watermark.signature import files as signature_files
from nlpaudit.watermark.signature.cost import CostTrial
from nlpaudit.watermark.signature.making import REAL_ROWS, has_fixed_probes, stored_spec
from nlpaudit.watermark.signature.materials import Materials
from nlpaudit.watermark.signature.probes import probe_count
from nlpaudit.watermark.signature.terms import SigningTerms

_OTHER_ROWS = 500
_SIGNATURE, _THEFTS = "signature", "thefts"
# These two were measured on the benchmarks' sentence victim.
_PASSES_A_PROBE = 3
_SECONDS_A_THIEF = 10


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
    subject, source, space = as_model(model), as_data(data), Workspace.at(workspace)
    settings = settings or ProtectSettings()
    notices = Notices(progress)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    victim = inputs.loaded.model
    task = victim.task
    queries = queries_of(inputs.examples)
    budget = Budget.of(settings, find_policy(space), victim)
    public, other = (
        read_queries(as_data(given), task, notices) if given else []
        for given in (settings.public_data, settings.other_data)
    )
    if budget.max_shift and has_fixed_probes(stored_spec(space, task)) and public:
        raise InputError("The signature's probes are fixed already. Leave out --public-data.")
    rows = _split(inputs, source, settings, notices)
    tongue = language(victim, queries, notices)
    corpus = load_corpus(settings.corpus, notices, tongue)
    compute = Compute(subject.device, subject.threads)
    simulation = Simulation(
        *(subject, inputs.loaded, rows, corpus.corpus, compute, space, notices),
        features=True,
        also_banned=public,
    )
    oracle, real = simulation.oracle, simulation.queries
    lineup = simulation.lineup(tongue, settings.student, settings.base)
    simulation.runner.trainer(lineup.plain.training, settings.budget or lineup.plain.budget)
    known = [copy for copy in working_copies(space) if copy.model == victim.fingerprint]
    entries = thieves_to_play(lineup, settings.budget, len(rows.scraped), known)
    needs_spec = bool(budget.max_shift) and not has_fixed_probes(stored_spec(space, task))
    parts = _estimate(simulation, entries, len(queries), needs_spec) if progress else {}

    with notices.job("Setting the defences up and playing thieves", parts) as begin:
        trained = train_detector_if_needed(
            space, subject, inputs, source, settings, simulation.quick.model, notices
        )
        owner = _owner(space, victim.fingerprint, trained.detector if trained else None)
        owner = replace(
            owner, limits=budget.limits, bounds_accounts=True, text_only=settings.text_only
        )
        customers = []
        prepared = None
        if budget.max_shift:
            begin(_SIGNATURE)
            encoder = lineup.plain.chosen_encoder
            materials = Materials(oracle, compute, corpus.corpus, encoder, public, simulation.quick)
            # Fitted to a thief's own text, the signature would look too good.
            owners_part = list(distinct(queries, Overlap(rows.scraped)))
            terms = SigningTerms(budget.max_shift, owner.limits, owner.rules)
            trial = CostTrial(terms, rows.evaluation)
            prepared = prepare_signature(space, materials, owners_part, trial, refit=True)
            owner = replace(owner, signature=prepared.signature)
            newcomer = other or Sources(task, materials.reserve).queries("fluent", _OTHER_ROWS)
            name = "--other-data" if other else verdict.PROSE
            traffic = {verdict.REAL: real, name: queries_to_score(task, newcomer, _OTHER_ROWS)}
            customers = [
                customer_cost(name, owner, budget.max_shift, oracle, sent)
                for name, sent in traffic.items()
            ]
        begin(_THEFTS)
        defence = Defence(budget.max_changed, budget.max_shift)
        thefts = Thefts(simulation, owner, defence, settings.keys if owner.signature else 1)
        thefts.play(entries)
        higher_limits = thefts.higher_limits()
    simulation.caution_if_text_is_short()

    policy = switch_on(space, victim, budget, trained, prepared, settings.shadow)
    remember(space, subject, task, source)
    verdict.say_what_is_on(policy, settings, notices)
    in_force = replace(
        settings,
        max_changed=budget.max_changed,
        rate=budget.max_changed,
        max_shift=budget.max_shift or None,
        max_move=budget.limits.max_move,
        keep_thresholds=budget.limits.thresholds,
        corpus=corpus.name,
    )
    answers = simulation.answers
    report = ProtectReport(
        headline="",
        model=identify(subject, victim),
        settings=as_json(in_force),
        setup=signature_files.setup_digest(space, policy),
        detector=owner.detector is not None,
        signature=owner.signature is not None,
        rate=policy.rate,
        majority_baseline=statistics.fmean(task.comparison.baseline(answers)),
        promise=verdict.promise(policy, task),
        customers=customers,
        what_changes=task.comparison.what_changes,
        thefts=thefts.played,
        higher_limits=higher_limits,
        queries_to_trace=verdict.queries_to_trace(thefts.played),
        next_steps=[],
        notices=notices.messages,
        cautions=notices.cautions,
        skips=thefts.skips,
    )
    steps = verdict.next_steps(report, policy, task)
    report = replace(report, headline=verdict.headline(report), next_steps=steps)
    simulation.keep_copies("protect")
    space.save_report("protect", report.to_json())
    return report


def _owner(space: Workspace, fingerprint: str, new_detector: StoredDetector | None) -> OwnerSetup:
    if new_detector is None:
        return OwnerSetup.of(space, fingerprint)
    owner = replace(OwnerSetup.of_policy(find_policy(space), fingerprint), detector=new_detector)
    if not detector_files.has_detector(space):
        return owner
    return replace(owner, sensitivity=detector_files.read_detector_policy(space).sensitivity)


def _split(
    inputs: Inputs, source: DataSettings, settings: ProtectSettings, notices: Notices
) -> SplitRows:
    task, given = inputs.loaded.model.task, settings.thief_data
    rows = split_rows(task, inputs.examples, REAL_ROWS, Progress(), share_with_thief=given is None)
    if len(rows.evaluation) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"The cost cannot be measured on {len(rows.evaluation)} different queries. Give --data "
            "a few hundred or more."
        )
    return rows if given is None else with_thief_data(rows, given, source, task, notices)


def _estimate(
    simulation: Simulation, entries: Sequence[Entry], real_rows: int, needs_spec: bool
) -> dict[str, float]:
    """Estimate the seconds of each part, leaving out the thieves who may not be needed."""
    pace = Pace(simulation)
    cheap = [entry.thief for entry in entries if entry.tier == CHEAP]
    probes = probe_count(simulation.task)
    one_probe = pace.model + _PASSES_A_PROBE * pace.student(cheap[0].training)
    return {
        "detector": QUERIES_FOR_EACH_ROW * min(real_rows, LIMIT) * pace.model,
        _SIGNATURE: probes * one_probe if needs_spec else 0.0,
        _THEFTS: pace.of(cheap) + _SECONDS_A_THIEF * len(cheap),
    }
