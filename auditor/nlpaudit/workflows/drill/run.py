"""What are my defences worth? A drill from end to end."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import AuditError, InputError, TooLittleDataError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.dispatch import choose_compute
from nlpaudit.extraction.drill_run import INNOCENTS, UNGUARDED_COPY, DrillRun, run_all
from nlpaudit.extraction.encoders import likely_base
from nlpaudit.extraction.guarded import Defence, OwnerSetup, VictimOutputs, trial_key
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.strongest import also_play_written, plain_thief, strongest
from nlpaudit.extraction.thieves import BEST, SCAN, SEARCHES, VECTOR_TRICKS, Thief
from nlpaudit.extraction.tricks import equip, obstacle
from nlpaudit.guarding.signer import make_signer
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.model.inputs import (
    identify,
    language,
    open_inputs,
    queries_of,
    queries_to_score,
    read_queries,
    remember,
)
from nlpaudit.model.runner import Model
from nlpaudit.progress import Notices, Progress
from nlpaudit.protection.materials import Materials
from nlpaudit.protection.signature import can_sign, make_signature
from nlpaudit.report.base import Skip
from nlpaudit.report.drill import Cell, DrillReport, HonestCost
from nlpaudit.settings import MAX_SHIFT, DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage import detector_files, watermark_files
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.signature_files import (
    SemanticSignature,
    current_signature,
    setup_digest,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query
from nlpaudit.workflows.drill.advice import summarise
from nlpaudit.workflows.drill.defences import Lineup, choose_defences
from nlpaudit.workflows.drill.settings import DrillSettings
from nlpaudit_watermark.limits import Limits
from nlpaudit_watermark.rules import Rules

_NOT_SHOWN = ("thief_data", "jobs", "ray")


def drill(
    model: ModelLike,
    data: DataLike,
    settings: DrillSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> DrillReport:
    """Runs simulated thieves through the guard. The workspace's keys and ledger are not touched."""
    subject, source, asked = as_model(model), as_data(data), settings or DrillSettings()
    space, notices = Workspace.at(workspace), Notices(progress)
    compute = choose_compute(subject, asked.jobs, asked.ray)
    subject = replace(subject, device=compute.local_device)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    victim, task = inputs.loaded.model, inputs.loaded.model.task
    if not (task.can(Capability.MARKS) or can_sign(victim)):
        raise InputError(
            "A drill needs a model that takes a watermark, and this takes none. Use `audit scan`."
        )
    folder = inputs.loaded.folder
    oracle = Oracle(victim, Cache.of(space), notices)
    runner, tongue = (
        Runner(oracle, compute, [folder]),
        language(victim, queries_of(inputs.examples), notices),
    )
    wants_best = (
        not asked.thieves or asked.method == "adapt" or any(BEST in name for name in asked.thieves)
    )
    queries = list(distinct(queries_of(inputs.examples)))
    best = (
        strongest(oracle, queries, tongue, runner) if wants_best and not asked.has_student else None
    )
    base = likely_base(folder.config if folder else {})
    more = [*VECTOR_TRICKS * task.can(Capability.VECTORS)]
    if also_play_written(task, tongue, best):
        more.append(f"{SCAN}+written")
    settings, thieves = asked.planned(
        plain_thief(task, tongue), task.long_queries, base, best, more
    )
    owner, lineup = _read_workspace(space, victim, settings, notices)
    real = _unlearnt(queries, owner)
    exam = _exam(queries_to_score(task, real, settings.limit))
    banned = Overlap(exam)
    held = read_queries(as_data(asked.thief_data), task, notices) if asked.thief_data else real
    corpus = load_corpus(settings.corpus, notices, tongue)
    own_text = _unlearnt(list(distinct(held, banned)), owner)
    sources = Sources(task, corpus.corpus.split()[0], banned, own_text)

    skips = [Skip(t.name, reason) for t in thieves if (reason := obstacle(t, sources))]
    thieves = [thief for thief in thieves if not obstacle(thief, sources)]
    if settings.fail_above is not None and asked.thieves and skips:
        raise TooLittleDataError(f"The gate cannot test {skips[0].what}. {skips[0].reason}")
    if not thieves:
        raise InputError(f"No thief can run. {skips[0].reason}")
    if owner.detector is None:
        skips.append(Skip("alerts and decoys", "There is no detector. Run `audit train-detector`."))
    for thief in list(thieves):
        try:
            runner.trainer(thief.training, thief.budget)
            runner.writer(thief)
        except AuditError as error:
            # A machine that is offline may hold the other thieves' student, and not this one's.
            if asked.thieves or not thief.name.startswith(SCAN):
                raise
            thieves.remove(thief)
            skips.append(Skip(thief.name, str(error)))
            notices.caution(
                f"The thief {thief.name} could not run, and it may beat all the others."
            )
    remember(space, subject, task, source)
    if progress:
        progress.notice(
            f"Thieves: {len(thieves)}, with up to {max(t.budget for t in thieves):,} queries each. "
            f"Defences: {len(lineup.defences)}. If you stop it, the same command resumes."
        )

    if any(defence.signature for defence in lineup.defences.values()):
        materials = Materials(oracle, compute, corpus.corpus, thieves[0].chosen_encoder)
        owner = replace(owner, signature=_signature(space, materials, exam))
    runs = _plan(owner, thieves, lineup.defences, exam, sources, oracle, runner)
    true = runs[0].victim(exam)
    baseline = statistics.fmean(task.by_unit(true, task.baseline(true)))
    shown = {k: v for k, v in vars(settings).items() if k not in _NOT_SHOWN}
    report = replace(
        summarise(*_results(runs, lineup.defences, runner), baseline, lineup, settings),
        model=identify(subject, victim),
        settings=shown | {"corpus": corpus.name},
        notices=notices.messages,
        cautions=notices.cautions,
        skips=skips,
        setup=setup_digest(space, policy) if (policy := watermark_files.find_policy(space)) else "",
    )
    space.save_report("drill", report.to_json())
    return report


def _read_workspace(
    space: Workspace, victim: Model, settings: DrillSettings, progress: Progress
) -> tuple[OwnerSetup, Lineup]:
    owner, policy = OwnerSetup.of(space, victim.fingerprint), watermark_files.find_policy(space)
    screening = detector_files.read_detector_policy(space) if owner.detector else None
    lineup = choose_defences(
        settings, policy, screening, can_sign(victim), victim.task.can(Capability.MARKS), progress
    )
    if lineup.actual.rate:
        # Caps rise with a raised rate, or they would take it back.
        scale = max(defence.rate for defence in lineup.defences.values()) / lineup.actual.rate
        caps = {name: max(1, scale) * cap for name, cap in owner.rules.caps.items()}
        owner = replace(owner, rules=replace(owner.rules, caps=caps))
    return owner, lineup


def _unlearnt(real: list[Query], owner: OwnerSetup) -> list[Query]:
    """The detector is kind to the queries that it was trained on."""
    return list(filterfalse(owner.detector.has_learnt, real)) if owner.detector else real


def _exam(exam: list[Query]) -> list[Query]:
    if len(exam) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"A drill needs {ENOUGH_ROWS} different real queries that the detector was not trained "
            f"on, and has {len(exam)}. Give more --data, or raise --limit."
        )
    return exam


def _signature(space: Workspace, materials: Materials, real: Sequence[Query]) -> SemanticSignature:
    """Give the workspace's signature, or else one as `audit protect` would make it."""
    stored = current_signature(space, watermark_files.find_policy(space))
    if stored is None:
        return make_signature(materials, real, space)
    model = materials.oracle.model
    signer = make_signer(stored.signer, trial_key(0), MAX_SHIFT, Limits(), Rules())
    if not signer.fits(model, model.fingerprint):
        raise InputError(
            "The workspace's signature was made for another model or other labels. Give that "
            "model, or another --workspace."
        )
    return stored


def _plan(
    owner: OwnerSetup,
    thieves: Sequence[Thief],
    named: Mapping[str, Defence],
    exam: Sequence[Query],
    sources: Sources,
    oracle: Oracle,
    runner: Runner,
) -> list[DrillRun]:
    """Each thief against each defence, and an unguarded copy for each way of training."""
    defences, outputs = list(named.values()), VictimOutputs(oracle)
    outputs.rows(exam, "Labelling real queries")
    specs = owner.signature.spec.with_earlier if owner.signature else []
    probes = [Query(*texts) for spec in specs for texts in spec.texts]
    probe_answers = dict(zip(probes, oracle.ask(probes, "Answering the probes"), strict=True))

    def against(thief: Thief, *chosen: Defence) -> list[DrillRun]:
        resources = equip(thief, sources, oracle, runner)
        victim = outputs.only([*exam, *resources.sent], f"Labelling {thief.name} queries")
        return [
            DrillRun(thief, resources, defence, thief.seed, owner, victim, exam)
            for defence in chosen
        ]

    fullest = max(defences, key=lambda d: (bool(d.rate) + bool(d.signature), d.on_flag == "log"))
    plain = dict.fromkeys(
        Thief(
            source=t.source if t.source in SEARCHES else "wiki",
            budget=t.budget,
            training=t.training,
            seed=t.seed,
        )
        for t in thieves
    )
    runs = [replace(r, innocents=[UNGUARDED_COPY]) for t in plain for r in against(t, fullest)]
    runs[0] = replace(runs[0], innocents=INNOCENTS, probe_answers=probe_answers)
    return runs + [each for thief in thieves for each in against(thief, *defences)]


def _results(
    runs: Sequence[DrillRun], named: Mapping[str, Defence], runner: Runner
) -> tuple[list[Cell], list[Cell], dict[str, HonestCost]]:
    """The thieves' cells, the innocents', and what each defence costs the honest customer."""
    names, paid = {defence: name for name, defence in named.items()}, {}
    cells: list[Cell] = []
    innocents: list[Cell] = []
    for each, (found, cost) in zip(runs, run_all(runs, runner), strict=True):
        name, thief = names[each.defence], each.thief
        paid[name] = cost
        # A kept result may be from a run that called the same things by other names.
        student, search = thief.training.student, thief.source * (thief.source in SEARCHES)
        found = [
            replace(cell, defence=name, student=student, budget=thief.budget, search=search)
            for cell in found
        ]
        if each.innocents:
            innocents += found
        else:
            cells += [replace(cell, thief=thief.name) for cell in found]
    return cells, innocents, paid
