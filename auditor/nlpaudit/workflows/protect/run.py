"""`audit protect` from end to end."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nlpaudit.data.corpus import load_corpus
from nlpaudit.detection.settings import DetectorSettings
from nlpaudit.detection.training import train_and_store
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
from nlpaudit.guarding.signer import make_signer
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
from nlpaudit.model.likeness import keep_reference
from nlpaudit.progress import Notices, Progress
from nlpaudit.protection import cost, setup
from nlpaudit.protection.signature import SignatureMaker, can_sign, checked, real_sample
from nlpaudit.report.base import as_json
from nlpaudit.report.protect import CustomerCost, ProtectReport
from nlpaudit.report.rate import Rate
from nlpaudit.settings import (
    MAX_CHANGED,
    MAX_SHIFT,
    DataLike,
    DataSettings,
    ModelLike,
    ModelSettings,
    PathLike,
    as_data,
    as_model,
)
from nlpaudit.storage import detector_files, signature_files
from nlpaudit.storage import watermark_files as files
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.watermark_files import Policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query
from nlpaudit.workflows.protect import verdict
from nlpaudit.workflows.protect.settings import ProtectSettings
from nlpaudit.workflows.protect.thefts import Simulation
from nlpaudit_watermark.rules import Rules

_OTHER_ROWS = 500


def protect(
    model: ModelLike,
    data: DataLike,
    settings: ProtectSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> ProtectReport:
    """Leaves the workspace ready to serve with, and says which thefts it would trace."""
    subject, source, space = as_model(model), as_data(data), Workspace.at(workspace)
    notices = Notices(progress)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    victim, task, queries = (
        inputs.loaded.model,
        inputs.loaded.model.task,
        queries_of(inputs.examples),
    )
    settings = _filled(settings or ProtectSettings(), space, inputs)
    public, other = (
        read_queries(as_data(given), task, notices) if given else []
        for given in (settings.public_data, settings.other_data)
    )
    _check_enough(real_sample(task, queries, None))
    tongue = language(victim, queries, notices)
    corpus = load_corpus(settings.corpus, notices, tongue)
    oracle = Oracle(victim, Cache.of(space), notices)
    runner = Runner(oracle, Compute(subject.device, subject.threads), [inputs.loaded.folder])
    thief = _scans_thief(settings, inputs, tongue)
    runner.trainer(thief.training, thief.budget)

    if can_sign(victim) and (
        spec := signature_files.read_semantic(space, files.find_policy(space))
    ):
        checked(task, spec)
    _ensure_detector(space, subject, inputs, source, settings, notices)
    owner = replace(OwnerSetup.of(space, victim.fingerprint), text_only=settings.text_only)
    real = _check_enough(real_sample(task, queries, owner.detector))
    maker = SignatureMaker(oracle, runner, owner.detector, corpus.corpus, thief.encoders, public)
    policy = _set_up(space, maker, real, settings)
    keep_reference(space, victim)
    remember(space, subject, task, source)
    setup_digest = signature_files.setup_digest(space, policy)
    owner = replace(owner, signature=signature_files.current_signature(space, policy))

    known, reserve = corpus.corpus.split()
    banned = Overlap([*real, *public])
    sources = Sources(task, known, banned, list(distinct(queries, banned)))
    prose = Sources(task, reserve).queries("fluent", 0 if other else _OTHER_ROWS)
    newcomer = {
        "--other-data" if other else verdict.PROSE: queries_to_score(
            task, other or prose, _OTHER_ROWS
        )
    }
    customers = _customers(space, policy, owner, oracle, {verdict.REAL: real, **newcomer})
    defence = Defence(policy.rate, policy.strength if can_sign(victim) else 0.0)
    answers = oracle.ask(real, "Labelling real queries")
    baseline = statistics.fmean(task.by_unit(answers, task.baseline(answers)))
    best = None if settings.student else strongest(oracle, real, tongue, runner)
    best = best and replace(best, budget=settings.budget or best.budget)
    simulation = Simulation(owner, defence, oracle, runner, sources, real, baseline)
    writes = also_play_written(task, tongue, best)
    thefts, skips = simulation.play(thief, best, writes, settings.keys if defence.signature else 1)

    report = ProtectReport(
        headline="",
        model=identify(subject, victim),
        settings=as_json(replace(settings, corpus=corpus.name)),
        setup=setup_digest,
        detector=owner.detector is not None,
        signature=bool(defence.signature),
        rate=policy.rate,
        majority_baseline=baseline,
        customers=customers,
        what_changes=task.what_changes,
        thefts=thefts,
        queries_to_trace=verdict.queries_to_trace(thefts),
        next_steps=[],
        notices=notices.messages,
        cautions=notices.cautions,
        skips=skips,
    )
    steps = verdict.next_steps(report, policy, space, task)
    report = replace(report, headline=verdict.headline(report), next_steps=steps)
    space.save_report("protect", report.to_json())
    return report


def _filled(asked: ProtectSettings, space: Workspace, inputs: Inputs) -> ProtectSettings:
    """A second run keeps the first one's limits. Marks store text, so they are not the default."""
    model, policy = inputs.loaded.model, files.find_policy(space)
    signs, marks = can_sign(model), model.task.can(Capability.MARKS)
    if not (signs or marks):
        raise InputError(
            "A tagger's signature moves scores between each entity and the tag O, and this model "
            "has no such tag. Name it O in config.json."
        )
    limits = MAX_CHANGED, MAX_SHIFT
    if policy and policy.semantic_from and (space.root / signature_files.SIGNER).exists():
        try:
            signer = signature_files.read_signer(space)
            limits = signer.max_changed, policy.strength or signer.max_shift
        except InputError:
            if None in (asked.max_changed, asked.max_shift):
                raise
    changed = limits[0] if asked.max_changed is None else asked.max_changed
    rate = (
        policy.rate if policy else asked.rate if asked.rate is not None else changed * (not signs)
    )
    if policy and asked.rate not in (None, rate):
        raise InputError(
            f"To change the marks' rate, run `audit watermark rotate --rate {asked.rate}`."
        )
    if rate and not marks:
        raise InputError(f"A {model.task.head.name} head takes no marks. Set their rate to 0.")
    if not (signs or rate):
        raise InputError("This model's only watermark is marks, which change answers. Give --rate.")
    return replace(asked, max_changed=changed, max_shift=asked.max_shift or limits[1], rate=rate)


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


def _ensure_detector(
    space: Workspace,
    subject: ModelSettings,
    inputs: Inputs,
    source: DataSettings,
    settings: ProtectSettings,
    notices: Notices,
) -> None:
    if detector_files.has_detector(space):
        stored = detector_files.read_detector(space)
        fits = stored.model == inputs.loaded.model.fingerprint
        if not settings.detector or (fits and (stored.without_model or not settings.text_only)):
            return
    reason = "--no-detector was given."
    if settings.detector:
        try:
            asked = DetectorSettings(corpus=settings.corpus)
            report = train_and_store(subject, inputs, source, asked, space, Notices(notices))
            return notices.notice(f"Trained a detector. {report.headline}")
        except (TooLittleDataError, InputError) as error:
            reason = str(error)
    notices.caution(
        "There is no detector, so every query is signed gently and no label changes. A thief who "
        f"keeps only the labels escapes, and the others need more queries to be traced. {reason}"
    )


def _set_up(
    space: Workspace, maker: SignatureMaker, real: Sequence[Query], settings: ProtectSettings
) -> Policy:
    """Keys, rules, the ledger and the mode stay as they are."""
    model, progress, draft = maker.oracle.model, maker.oracle.progress, None
    if can_sign(model):
        spec = signature_files.read_semantic(space, files.find_policy(space))
        if spec and maker.public:
            raise InputError("The signature's probes are fixed already. Leave out --public-data.")
        draft = maker.draft(real, spec)
    with files.lock(space):
        policy = files.find_policy(space)
        if policy is None:
            rates = {key.id: settings.rate or 0.0 for key in setup.first_keys(space)}
            policy = Policy(mode="on", rates=rates, rules=Rules())
        policy = replace(policy, model=model.fingerprint, labels=model.task.labels)
        if draft:
            limits = settings.max_changed or 0.0, settings.max_shift or 0.0
            policy = setup.install(space, policy, draft, *limits)
        files.write_policy(space, policy)
    if policy.mode != "on":
        progress.caution(f"The watermark's mode stays {policy.mode}, so nothing is traced yet.")
    if draft and policy.rate:
        progress.caution(f"Marks change {100 * policy.rate:g}% of labels, beyond --max-changed.")
    return policy


def _customers(
    space: Workspace,
    policy: Policy,
    owner: OwnerSetup,
    oracle: Oracle,
    traffic: Mapping[str, Sequence[Query]],
) -> list[CustomerCost]:
    if not (owner.signature and can_sign(oracle.model)):
        return []
    key, found = files.policy_keys(space, policy)[-1], []
    signer = make_signer(owner.signature, key, policy.strength, policy.rules)
    for name, queries in traffic.items():
        signed = cost.sign_all(signer, oracle, owner.detector, queries, owner.text_only)
        paid, true = cost.summarise(policy.strength, signed), oracle.ask(queries, "Labelling")
        changed = oracle.model.task.changed(true, [each.answer for each in signed])
        found.append(CustomerCost(name=name, changed=Rate.of(changed), mean_shift=paid.mean_shift))
        if name == verdict.REAL:
            setup.keep_cost(space, paid)
    return found
