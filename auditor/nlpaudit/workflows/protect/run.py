"""`audit protect` from end to end."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.encoders import likely_base
from nlpaudit.extraction.guarded import Defence, OwnerSetup
from nlpaudit.extraction.jobs import Compute
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.strongest import also_play_written, plain_thief, strongest
from nlpaudit.extraction.thieves import Thief, Training, with_encoders
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.model.inputs import (
    Inputs,
    fixed_sample,
    identify,
    language,
    open_inputs,
    queries_of,
    queries_to_score,
    read_queries,
    remember,
)
from nlpaudit.progress import Notices, Progress
from nlpaudit.protection import cost, setup
from nlpaudit.protection.materials import Materials
from nlpaudit.protection.signature import has_fixed_probes, make_signature, real_sample, stored_spec
from nlpaudit.report.base import as_json
from nlpaudit.report.protect import ProtectReport
from nlpaudit.settings import DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage import detector_files, signature_files
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.detector_files import StoredDetector
from nlpaudit.storage.watermark_files import find_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit.workflows.protect import verdict
from nlpaudit.workflows.protect.customers import customer_cost, signed_answers
from nlpaudit.workflows.protect.defences import Budget, switch_on, train_detector_if_needed
from nlpaudit.workflows.protect.settings import ProtectSettings
from nlpaudit.workflows.protect.thefts import Simulation

_OTHER_ROWS = 500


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
    _check_enough(real_sample(task, queries, None))
    tongue = language(victim, queries, notices)
    corpus = load_corpus(settings.corpus, notices, tongue)
    oracle = Oracle(victim, Cache.of(space), notices)
    compute = Compute(subject.device, subject.threads)
    runner = Runner(oracle, compute, [inputs.loaded.folder])
    thief = _scans_thief(settings, inputs, tongue)
    runner.trainer(thief.training, thief.budget)

    trained = train_detector_if_needed(space, subject, inputs, source, settings, notices)
    owner = _owner(space, victim.fingerprint, trained.detector if trained else None)
    owner = replace(owner, limits=budget.limits, bounds_accounts=True, text_only=settings.text_only)
    real = _check_enough(real_sample(task, queries, owner.detector))
    banned = Overlap([*real, *public])
    scraped = _thiefs_part(queries, banned)
    if budget.max_shift:
        materials = Materials(oracle, compute, corpus.corpus, thief.chosen_encoder, public)
        owners_part = list(distinct(queries, Overlap(scraped)))
        owner = replace(owner, signature=make_signature(materials, owners_part, space))

    known, reserve = corpus.corpus.split()
    newcomer = other or Sources(task, reserve).queries("fluent", _OTHER_ROWS)
    traffic = {
        verdict.REAL: real,
        "--other-data" if other else verdict.PROSE: queries_to_score(task, newcomer, _OTHER_ROWS),
    }
    customers = [
        customer_cost(name, owner, budget.max_shift, oracle, sent)
        for name, sent in traffic.items()
        if owner.signature
    ]
    answers = oracle.ask(real, "Labelling real queries")
    baseline = statistics.fmean(task.by_unit(answers, task.baseline(answers)))
    best = None if settings.student else strongest(oracle, real, tongue, runner)
    best = best and replace(best, budget=settings.budget or best.budget)
    defence = Defence(budget.max_changed, budget.max_shift)
    sources = Sources(task, known, banned, scraped)
    keys = settings.keys if owner.signature else 1
    simulation = Simulation(owner, defence, oracle, runner, sources, real, baseline, keys)
    played = simulation.play(thief, best, also_play_written(task, tongue, best))

    policy = switch_on(space, victim, budget, trained, owner.signature, settings.shadow)
    remember(space, subject, task, source)
    if owner.signature:
        signed = signed_answers(owner, budget.max_shift, oracle, real)
        setup.keep_cost(space, policy, cost.summarise(budget.max_shift, signed))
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
    report = ProtectReport(
        headline="",
        model=identify(subject, victim),
        settings=as_json(in_force),
        setup=signature_files.setup_digest(space, policy),
        detector=owner.detector is not None,
        signature=owner.signature is not None,
        rate=policy.rate,
        majority_baseline=baseline,
        promise=verdict.promise(policy, task),
        customers=customers,
        what_changes=task.what_changes,
        thefts=played.thefts,
        higher_limits=played.higher_limits,
        queries_to_trace=verdict.queries_to_trace(played.thefts),
        next_steps=[],
        notices=notices.messages,
        cautions=notices.cautions,
        skips=played.skips,
    )
    steps = verdict.next_steps(report, policy, space, task)
    report = replace(report, headline=verdict.headline(report), next_steps=steps)
    space.save_report("protect", report.to_json())
    return report


def _owner(space: Workspace, fingerprint: str, new_detector: StoredDetector | None) -> OwnerSetup:
    if new_detector is None:
        return OwnerSetup.of(space, fingerprint)
    owner = replace(OwnerSetup.of_policy(find_policy(space), fingerprint), detector=new_detector)
    if not detector_files.has_detector(space):
        return owner
    return replace(owner, sensitivity=detector_files.read_detector_policy(space).sensitivity)


def _thiefs_part(queries: Sequence[Query], banned: Overlap) -> list[Query]:
    """Set aside up to half of the traffic for the thieves who send text like it.

    The signature is fitted to the rest. Fitted to a thief's own text, it would look too good.
    """
    return fixed_sample(list(distinct(queries, banned)), len(set(queries)) // 2)


def _scans_thief(settings: ProtectSettings, inputs: Inputs, tongue: str) -> Thief:
    thief, folder = plain_thief(inputs.loaded.model.task, tongue), inputs.loaded.folder
    training = Training("probe", settings.student) if settings.student else thief.training
    thief = replace(thief, training=training, budget=settings.budget or thief.budget)
    likely = likely_base(folder.config if folder else {})
    return with_encoders(thief, settings.student, settings.base, likely)


def _check_enough(real: list[Query]) -> list[Query]:
    if len(real) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"The cost cannot be measured on {len(real)} different queries that the detector was "
            "not trained on. Give --data a few hundred or more."
        )
    return real
