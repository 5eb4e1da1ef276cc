"""What are my defences worth? A drill from end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.dispatch import choose_compute, local_part
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.guarding.signer import fits
from nlpaudit.model.health import ENOUGH_ROWS
from nlpaudit.model.inputs import (
    fixed_sample,
    identify,
    open_inputs,
    queries_of,
    read_queries,
    remember,
)
from nlpaudit.model.runner import Model
from nlpaudit.model.student import Student
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import Skip
from nlpaudit.report.drill import DrillReport
from nlpaudit.settings import DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage import detector_files, watermark_files
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit.workflows.detector.real import salted
from nlpaudit.workflows.drill.arena import Owner
from nlpaudit.workflows.drill.bout import INNOCENTS, Bout
from nlpaudit.workflows.drill.defences import Defence, Lineup, choose_defences
from nlpaudit.workflows.drill.labelling import Labelled, Sources, label
from nlpaudit.workflows.drill.schedule import run_bouts
from nlpaudit.workflows.drill.settings import THIEVES, DrillSettings
from nlpaudit.workflows.drill.summary import summarise
from nlpaudit.workflows.watermark import signing
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_watermark.rules import Rules

_FEWEST_OWN = 50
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
    subject, source = as_model(model), as_data(data)
    space, notices = Workspace.at(workspace), Notices(progress)
    settings = settings or DrillSettings()
    compute = choose_compute(subject, settings.jobs, settings.ray)
    subject = local_part(subject, compute)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    victim, task = inputs.loaded.model, inputs.loaded.model.task
    if victim.tokenizer is None or not task.has_one_answer:
        raise InputError(
            "A drill needs the folder of a single-label classifier or a span model. For a predict "
            "function, or a multi-label or regression head, use `audit scan`."
        )
    asked = bool(settings.thieves)
    settings = settings.filled(task.long_queries)
    owner, lineup = _read_workspace(space, victim, settings, notices)
    defences = lineup.defences
    student = Student(settings.student, notices)
    student.check_apart_from([inputs.loaded.folder] if inputs.loaded.folder else [], notices)

    real = _unlearnt(list(distinct(queries_of(inputs.examples))), owner)
    exam = _exam(real, settings.limit)
    banned = Overlap(exam)
    held = (
        read_queries(as_data(settings.thief_data), task, notices) if settings.thief_data else real
    )
    corpus = load_corpus(settings.corpus, notices)
    own_text = _unlearnt(list(distinct(held, banned)), owner)
    sources = Sources(victim, corpus.corpus.split()[0], own_text, banned, settings.seed)
    skips = _skips(settings, sources, owner)
    thieves = [name for name in settings.thieves if name not in {skip.what for skip in skips}]
    if settings.fail_above is not None and asked and len(thieves) < len(settings.thieves):
        raise TooLittleDataError(f"The gate cannot test {skips[0].what}. {skips[0].reason}")
    if not thieves:
        raise InputError(f"No thief can run. {skips[0].reason}")
    remember(space, subject, task, source)
    if progress:
        progress.notice(
            f"Thieves: {len(thieves)}, with {settings.budget:,} queries each. "
            f"Defences: {len(defences)}. If you stop it, the same command resumes."
        )

    memo = Cache.of(space)
    oracle = Oracle(victim, memo, notices)
    honest = label(oracle, exam, "Labelling real queries")
    template = Bout(
        thief=INNOCENTS,
        defence=next(iter(defences.items())),
        owner=owner,
        task=task,
        settings=settings,
        sent=(),
        honest=honest,
    )
    bouts = _bouts(template, thieves, defences, sources, oracle)
    results = run_bouts(bouts, student, compute, memo, notices)
    shown = {k: v for k, v in vars(settings).items() if k not in _NOT_SHOWN} | {
        "corpus": corpus.name
    }
    report = replace(
        summarise(bouts, results, lineup),
        model=identify(subject, victim),
        settings=shown,
        notices=notices.messages,
        cautions=notices.cautions,
        skips=skips,
    )
    space.save_report("drill", report.to_json())
    return report


def _read_workspace(
    space: Workspace, victim: Model, settings: DrillSettings, progress: Progress
) -> tuple[Owner, Lineup]:
    policy, screening, stored = watermark_files.find_policy(space), None, None
    if detector_files.has_detector(space):
        stored = detector_files.read_detector(space)
        screening = detector_files.read_detector_policy(space)
        stored.check_model(victim.fingerprint)
    can_sign = signing.can_sign(victim)
    lineup = choose_defences(settings, policy, screening, can_sign, progress)
    design = None
    if any(defence.signature for defence in lineup.defences.values()):
        design = watermark_files.read_design(space)
        if design and not fits(design, victim):
            raise InputError(
                "The workspace's signature was made for another vocabulary or other labels. Give "
                "that model, or another --workspace."
            )
        if design is None:
            design = replace(signing.draft(victim, None, progress), seed="drill")
    rules, sensitivity = policy.rules if policy else Rules(), screening and screening.sensitivity
    if lineup.actual.rate:
        # Caps rise with a raised rate, or they would take it back.
        scale = max(defence.rate for defence in lineup.defences.values()) / lineup.actual.rate
        rules = replace(rules, caps={name: max(1, scale) * cap for name, cap in rules.caps.items()})
    owner = Owner(victim.fingerprint, rules, design, stored, sensitivity or Sensitivity())
    return owner, lineup


def _unlearnt(real: Sequence[Query], owner: Owner) -> list[Query]:
    """The detector is kind to the queries that it was trained on."""
    stored = owner.detector
    learnt = set(stored.learnt) if stored else set()
    return [query for query in real if not (stored and salted(query, stored.salt) in learnt)]


def _exam(real: Sequence[Query], limit: int) -> list[Query]:
    exam = fixed_sample(real, limit)
    if len(exam) < ENOUGH_ROWS:
        raise TooLittleDataError(
            f"A drill needs {ENOUGH_ROWS} different real queries that the detector was not trained "
            f"on, and has {len(exam)}. Give more --data, or raise --limit."
        )
    return exam


def _skips(settings: DrillSettings, sources: Sources, owner: Owner) -> list[Skip]:
    skips = []
    for name in settings.thieves:
        if name in ("in-domain", "fine-tune") and len(sources.own_text) < _FEWEST_OWN:
            skips.append(Skip(name, f"It needs --thief-data with {_FEWEST_OWN} in-domain queries."))
        elif THIEVES[name].labels_only and not sources.model.task.labels:
            skips.append(Skip(name, "A thief of spans never uses scores."))
        elif THIEVES[name].source == "fluent" and sources.model.task.long_queries:
            skips.append(Skip(name, "No generator writes fluent questions. See in-domain."))
    if owner.detector is None:
        skips.append(Skip("alerts and decoys", "There is no detector. Run `audit train-detector`."))
    return skips


def _bouts(
    template: Bout,
    thieves: Sequence[str],
    defences: Mapping[str, Defence],
    sources: Sources,
    oracle: Oracle,
) -> list[Bout]:
    """The innocents' first."""
    budget, owner = template.settings.budget or 0, template.owner

    @cache
    def labelled(source: str) -> list[Labelled]:
        queries = sources.queries(source, budget)
        if len(queries) < budget:
            oracle.progress.caution(
                f"The text at hand gives only {len(queries):,} {source} queries."
            )
        return label(oracle, queries, f"Labelling {source} queries")

    probe_answers = []
    if owner.design:
        probes = [Query(*texts) for texts in owner.design.probes.values()]
        answers = oracle.ask(probes, "Answering the signature's probes")
        owner = replace(owner, design=signing.completed(owner.design, lambda _: answers))
        probe_answers = list(zip(probes, answers, strict=True))
    template = replace(template, owner=owner)
    fullest = max(
        defences.items(),
        key=lambda d: (bool(d[1].rate) + bool(d[1].signature), d[1].on_flag == "log"),
    )
    bouts = [replace(template, defence=fullest, sent=labelled("wiki"), probe_answers=probe_answers)]
    for name in thieves:
        bout = replace(template, thief=name, sent=labelled(THIEVES[name].source))
        if name == "fine-tune":
            own = label(oracle, sources.own_text[: budget // 4], "Labelling")
            bout = replace(bout, own_data=[(row.query, row.output.answer) for row in own])
        if name == "re-extract":
            bout = replace(bout, fresh=sources.queries("fresh", budget))
        bouts += [replace(bout, defence=defence) for defence in defences.items()]
    return bouts
