"""Puts a server together from a model and a workspace."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from nlpaudit.errors import InputError
from nlpaudit.guard import Guard
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.likeness import References, references, same_answers
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.engine import Engine, Forward
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.serve import logs
from nlpaudit.serve.access import Access
from nlpaudit.serve.app import Routes
from nlpaudit.serve.backend import Backend, LocalModel
from nlpaudit.serve.batcher import Batcher, Pacing
from nlpaudit.serve.info import describe
from nlpaudit.serve.metrics import Metrics
from nlpaudit.serve.preflight import check_fit, check_present, known_as
from nlpaudit.serve.service import Service
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.parts import check_mounted
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.encoding import Window
from nlpaudit.types import Query
from nlpaudit.watermark.databases import open_databases

QUEUED_BATCHES = 16


def assemble(
    subject: ModelSettings,
    settings: ServeSettings,
    workspace: Workspace,
    loopback: bool,
    progress: Progress,
) -> Routes:
    open_databases(workspace, progress)
    with ExitStack() as on_failure:
        # A replica may have nothing but the database's settings.
        state = on_failure.enter_context(closing(SharedState(workspace)))
        if state.workspace.root == workspace.root:
            check_mounted(workspace.root)
        check_present(state.workspace, settings)
        # This refuses a missing key now, and not after the model has loaded.
        access = Access(state, settings, loopback)
        if state.workspace.root.is_dir():
            state.workspace.note_parts()
        known = references(state.workspace)
        # Always with the last layer, so that a detector trained later works without a restart.
        proxy = settings.upstream is not None
        loaded = load_model(subject, None, progress, True, without_torch=True, runs=not proxy)
        model, metrics = loaded.model, Metrics()
        assert isinstance(model, NetworkModel)
        assert loaded.prepared is not None
        backend: Backend
        if proxy:
            backend, settings = _connect(model, settings, known, progress)
            fingerprint = model.fingerprint
        else:
            fingerprint, threads = known_as(model, known, progress), thread_count(subject.threads)
            with progress.stage("Warming up"):
                batcher = _start_batcher(model, threads, settings.limits.max_queue_tokens, metrics)
            backend = LocalModel(model, batcher)
        on_failure.callback(backend.close)
        guard = Guard(state, model=fingerprint, on_flag=settings.on_flag, text_only=proxy)
        check_fit(guard, model, fingerprint, subject.name, proxy, progress)
        if settings.require_defences and (stopped := guard.stopped()):
            raise InputError(f"--require-defences was given, and {stopped}. Run `audit protect`.")
        on_failure.pop_all()
    metrics.watch(guard, backend)
    service = Service(model, backend, guard, settings.limits)
    info = describe(subject, model, settings, loaded.prepared.precision)
    return Routes(service, access, metrics, info, settings.require_defences, settings.root_dialect)


def _connect(
    model: NetworkModel, settings: ServeSettings, known: References, progress: Progress
) -> tuple[Backend, ServeSettings]:
    from nlpaudit.serve.upstream import Upstream

    upstream = Upstream(model, settings)
    with progress.stage("Asking the upstream"):
        outputs = upstream.connect()
    if (reference := known.get(model.fingerprint)) is None:
        progress.caution(
            "The workspace has no answers of this model to compare, so the upstream is taken on "
            "trust to be running it. `audit protect` stores some."
        )
    elif not same_answers(model.task, reference, outputs):
        raise InputError(
            "The upstream answers otherwise than this model does. Give the MODEL that it runs, or "
            "choose among its models with --upstream-model."
        )
    if upstream.form.output_names:
        model.output_name = upstream.form.output_names[0]
    # Customers of a text-embeddings-inference server may be sending its requests to `/`.
    if upstream.api_name == "tei" and not settings.root_dialect:
        settings = replace(settings, root_dialect="tei")
    return upstream, settings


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
