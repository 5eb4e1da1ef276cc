"""Puts a server together from a model and a workspace, refusing what would not protect it."""

from collections.abc import Sequence

from nlpaudit.errors import InputError
from nlpaudit.guard import Guard
from nlpaudit.guarding.databases import open_databases
from nlpaudit.guarding.marker import Setup
from nlpaudit.guarding.signer import Context
from nlpaudit.model.engine import Engine, Forward
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.loader import load_model
from nlpaudit.model.runner import NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.serve import logs
from nlpaudit.serve.access import Access
from nlpaudit.serve.app import Routes
from nlpaudit.serve.batcher import Batcher, Pacing
from nlpaudit.serve.info import describe
from nlpaudit.serve.metrics import Metrics
from nlpaudit.serve.service import Service
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import ModelSettings
from nlpaudit.storage import detector_files, watermark_files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.encoding import Window
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query

QUEUED_BATCHES = 16


def assemble(
    subject: ModelSettings,
    settings: ServeSettings,
    workspace: Workspace,
    loopback: bool,
    progress: Progress,
) -> Routes:
    access = Access(workspace, settings, loopback)
    has_detector = detector_files.has_detector(workspace)
    stored = detector_files.read_detector(workspace) if has_detector else None
    if settings.on_flag in ("reject", "decoy") and not stored:
        raise InputError(f"--on-flag {settings.on_flag} needs a detector: `audit train-detector`.")
    open_databases(workspace, progress)
    # Always with the last layer, so that a detector trained later works without a restart.
    loaded = load_model(subject, None, progress, features=True, without_torch=True)
    model = loaded.model
    assert isinstance(model, NetworkModel)
    assert loaded.prepared is not None
    if stored:
        stored.check_model(model.fingerprint)
    policy = watermark_files.find_policy(workspace)
    if policy and policy.strength:
        _check_signature(workspace, model, progress)
    guard = Guard(workspace, model=model.fingerprint, on_flag=settings.on_flag)
    task, defences = model.task, guard.defences
    if (defences["detector"] == "decoy" and not task.can(Capability.DECOYS)) or (
        policy and policy.mode == "on" and policy.rate and not task.can(Capability.MARKS)
    ):
        raise InputError(
            f"{subject.name} has a {task.head.name} head, so marks and decoys have no "
            "label to change. Run `audit watermark off`, or `audit watermark rotate --rate 0`, and "
            "use --on-flag log or reject."
        )
    metrics, threads = Metrics(), thread_count(subject.threads)
    with progress.stage("Warming up"):
        batcher = _start_batcher(model, threads, settings.limits.max_queue_tokens, metrics)
    metrics.watch(guard, batcher)
    service = Service(model, batcher, guard, workspace, settings.limits)
    info = describe(subject, model, settings, loaded.prepared.precision)
    return Routes(service, access, metrics, info, settings.root_dialect)


def _start_batcher(
    model: NetworkModel, threads: int, max_queue_tokens: int | None, metrics: Metrics
) -> Batcher:
    """It runs a batch on all cores when it is quiet, and two at a time when it is busy.

    Threads that share a batch all stall whenever the HTTP side takes one core. Two batches on half
    the cores each do not, which is worth a tenth of the throughput on a small host.
    """
    engine = model.engine
    lanes = 2 if engine.splits_cores and threads % 2 == 0 else 1
    _warm_up(model, engine)
    if lanes == 2:
        half = engine.with_threads(threads // 2)
        _warm_up(model, half)

    def run(rows: Sequence[Window], alone: bool) -> list[Forward]:
        metrics.batch(rows)
        try:
            return model.forward(rows, engine if alone or lanes == 1 else half)
        except Exception:
            logs.log.exception("The model failed on a batch of %d row(s).", len(rows))
            raise

    pacing = Pacing(
        token_budget=max(1, engine.token_budget // lanes),
        max_tokens=max_queue_tokens or QUEUED_BATCHES * max(engine.token_budget, 512),
        padding_cost=engine.padding_cost,
        lanes=lanes,
    )
    return Batcher(run, pacing, model.task.encode(model.tokenizer, model.task.samples[0])[0])


def _warm_up(model: NetworkModel, engine: Engine) -> None:
    """The extreme shapes, so that no customer waits for memory, a kernel or a TensorRT engine."""
    sample = model.task.samples[0]
    longest = Query(*(" ".join([text] * model.tokenizer.max_tokens) for text in sample.texts))
    model.forward([model.tokenizer.truncated(Query(""))], engine)
    for query in (sample, longest):
        row = model.task.encode(model.tokenizer, query)[0]
        model.forward([row] * max(1, engine.token_budget // len(row.ids)), engine)


def _check_signature(workspace: Workspace, model: NetworkModel, progress: Progress) -> None:
    signer, features = Setup.load(workspace).signer, model.run(model.task.samples[:1])[0].features
    if signer and not signer.fits(model, model.fingerprint):
        raise InputError(
            "The score signature was made for another vocabulary, model or labels. Run "
            "`audit protect` on this model, or `audit watermark set --signature 0`."
        )
    if signer and signer.is_weakened(Context(model.fingerprint, [features])):
        progress.caution(
            "The signature was set up for another version or precision of this model, so it is "
            "weaker here. Run `audit protect` on this one."
        )
