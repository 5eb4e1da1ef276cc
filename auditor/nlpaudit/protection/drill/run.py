"""What are my defences worth? A drill from end to end."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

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
from nlpaudit.protection.drill.defences import Lineup, choose_defences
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
    queries = queries_of(inputs.examples)
    tongue = language(victim, queries, notices)
    settings = with_preset(asked, task.long_queries)
    owner, defences = _read_workspace(space, victim, settings, notices)
    rows = _split(inputs, source, settings, owner, notices)
    corpus = load_corpus(settings.corpus, notices, tongue)
    simulation = Simulation(
        subject, inputs.loaded, rows, corpus.corpus, compute, space, notices, features=True
    )
    runner, sources, exam = simulation.runner, simulation.sources, simulation.queries
    lineup = simulation.lineup(tongue, asked.student, asked.base)
    wants_best = (
        not asked.thieves or asked.method == "adapt" or any(BEST in name for name in asked.thieves)
    )
    best = best_playable(lineup, runner) if wants_best else None
    more = VECTOR_TRICKS if task.can(Capability.VECTORS) else ()
    settings, thieves = asked.planned(lineup.plain, task.long_queries, best, more)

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

    parts = {}
    if progress:
        parts["thefts"] = len(defences.defences) * Pace(simulation).of(thieves, probe_count(task))
    title = f"Playing {len(thieves)} thieves against {len(defences.defences)} defences"
    with notices.job(title, parts):
        if any(defence.signature for defence in defences.defences.values()):
            encoder = thieves[0].chosen_encoder
            materials = Materials(
                simulation.oracle, compute, corpus.corpus, encoder, (), simulation.quick
            )
            prepared = prepare_signature(space, materials, exam, trial=None, refit=False)
            owner = replace(owner, signature=prepared.signature)
        results = _results(
            _attempts(owner, thieves, defences.defences), defences.defences, simulation
        )
    true = simulation.answers
    baseline = statistics.fmean(task.comparison.baseline(true))
    shown = {k: v for k, v in vars(settings).items() if k not in _NOT_SHOWN}
    report = replace(
        summarise(*results, baseline, defences, settings),
        model=identify(subject, victim),
        settings=shown | {"corpus": corpus.name},
        notices=notices.messages,
        cautions=notices.cautions,
        skips=skips,
        setup=setup_digest(space, policy) if (policy := watermark_files.find_policy(space)) else "",
    )
    simulation.keep_copies("drill")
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


def _split(
    inputs: Inputs,
    source: DataSettings,
    settings: DrillSettings,
    owner: OwnerSetup,
    notices: Notices,
) -> SplitRows:
    task, given = inputs.loaded.model.task, settings.thief_data

    def is_new(query: Query | None) -> bool:
        """The detector is kind to the queries that it was trained on."""
        return query is not None and not (owner.detector and owner.detector.has_learnt(query))

    examples = [example for example in inputs.examples if is_new(example.query)]
    thieves = [parse_thief(name, Thief(), Thief()) for name in settings.thieves]
    needs_text = any(map(needs_scraped_text, thieves))
    rows = split_rows(task, examples, settings.limit, Progress(), needs_text and given is None)
    if len(rows.evaluation) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"A drill needs {ENOUGH_ROWS} different real queries that the detector was not trained "
            f"on, and has {len(rows.evaluation)}. Give more --data, or raise --limit."
        )
    if given is not None:
        rows = with_thief_data(rows, given, source, task, notices)
    return replace(rows, scraped=list(filter(is_new, rows.scraped)))


def _attempts(
    owner: OwnerSetup, thieves: Sequence[Thief], named: Mapping[str, Defence]
) -> list[Attempt]:
    """List each thief against each defence, and an unguarded copy for each way of stealing."""
    defences = list(named.values())
    fullest = max(defences, key=lambda d: (bool(d.rate) + bool(d.signature), d.on_flag == "log"))
    plain = dict.fromkeys(
        Thief(source=_held_against(t) or "wiki", budget=t.budget, training=t.training, seed=t.seed)
        for t in thieves
    )
    attempts: list[Attempt] = []
    for thief in plain:
        innocents = (UNGUARDED_COPY,) if attempts else INNOCENTS
        attempts.append(Attempt(thief, Defended(owner, fullest, thief.seed, innocents=innocents)))
    return attempts + [
        Attempt(thief, Defended(owner, defence, thief.seed))
        for thief in thieves
        for defence in defences
    ]


def _held_against(thief: Thief) -> str:
    """Name the source of the unguarded copy to compare with. It is empty for WIKI."""
    return thief.source if thief.source in (IN_DOMAIN, *SEARCHES) else ""


def _results(
    attempts: Sequence[Attempt], named: Mapping[str, Defence], simulation: Simulation
) -> tuple[list[Cell], list[Cell], dict[str, HonestCost]]:
    """Give the thieves' cells, the innocents', and what each defence costs the customer."""
    names = {defence: name for name, defence in named.items()}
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
    paid = {}
    for attempt in attempts:
        theft = results[attempt]
        thief = theft.thief
        assert theft.customer is not None
        name = names[theft.defended.defence]
        paid[name] = theft.customer
        # A kept result may be from a run that called the same things by other names.
        renamed = [
            replace(
                cell,
                defence=name,
                student=thief.training.student,
                budget=thief.budget,
                search=_held_against(thief),
            )
            for cell in theft.cells
        ]
        if theft.defended.innocents:
            innocents += renamed
        else:
            cells += [replace(cell, thief=thief.name) for cell in renamed]
    return cells, innocents, paid
