"""This module puts a server together from a model and a workspace."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from nlpaudit.errors import InputError
from nlpaudit.guard import Guard
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.likeness import References, references
from nlpaudit.model.loader import load_model
from nlpaudit.model.normalizing.normalizer import Normalizer, choose_flagged
from nlpaudit.model.run.engine import Engine, Forward, pad
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.serve import logs
from nlpaudit.serve.access import Access
from nlpaudit.serve.app import Routes
from nlpaudit.serve.backend import Backend, LocalModel
from nlpaudit.serve.batcher import Batcher, Pacing
from nlpaudit.serve.info import describe
from nlpaudit.serve.metrics import Metrics
from nlpaudit.serve.preflight import check_fit, check_present, fingerprint_for_defences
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
"""By default this many full batches may wait. More absorbs a burst, but lengthens the waits."""


def assemble(
    model_settings: ModelSettings,
    settings: ServeSettings,
    workspace: Workspace,
    loopback: bool,
    progress: Progress,
) -> Routes:
    """Build a server's parts, and check that they fit. Close `routes.service` when it is done.

    `loopback` says that the server will listen only to its own machine.
    """
    open_databases(workspace, progress)
    with ExitStack() as on_failure:
        # This comes first, as a new replica has no settings until it fetches the database's.
        state = on_failure.enter_context(closing(SharedState(workspace)))
        access = _checked_access(state, workspace, settings, loopback)
        protected_models = references(state.workspace)
        is_proxy = settings.upstream is not None
        # The features are always computed, so that a detector trained later needs no restart.
        loaded = load_model(
            model_settings, None, progress, features=True, without_torch=True, runs=not is_proxy
        )
        model = loaded.model
        assert isinstance(model, NetworkModel)
        assert loaded.prepared is not None

        normalizer = None
        if settings.normalize:
            flagged = choose_flagged(model.task, settings.flagged, progress)
            normalizer = Normalizer.for_model(model, flagged)

        metrics = Metrics()
        backend: Backend
        if is_proxy:
            backend, settings = _connect(model, settings, protected_models, progress)
            fingerprint = model.fingerprint
        else:
            fingerprint = fingerprint_for_defences(model, protected_models, progress)
            threads = thread_count(model_settings.threads)
            with progress.stage("Warming up"):
                batcher = _start_batcher(model, threads, settings.limits.max_queue_tokens, metrics)
            backend = LocalModel(model, batcher)
        on_failure.callback(backend.close)

        guard = Guard(state, model=fingerprint, on_flag=settings.on_flag, text_only=is_proxy)
        check_fit(guard, model, fingerprint, model_settings.name, is_proxy, progress)
        if settings.require_defences:
            _check_defences_work(guard)
        on_failure.pop_all()
    metrics.watch(guard, backend)
    service = Service(model, backend, guard, settings.limits, normalizer)
    info = describe(model_settings, model, settings, loaded.prepared.precision)
    return Routes(service, access, metrics, info, settings.require_defences, settings.root_dialect)


def _checked_access(
    state: SharedState, workspace: Workspace, settings: ServeSettings, loopback: bool
) -> Access:
    """Check the workspace and load its keys, so that a fault shows before the model has loaded."""
    is_private_copy = state.workspace.root != workspace.root
    if not is_private_copy:
        check_mounted(workspace.root)
    check_present(state.workspace, settings)
    # A server that could not reach its fleet would start with keys that may have been revoked.
    state.workspace.share_with_fleet()
    access = Access(state, settings, loopback)
    if state.workspace.root.is_dir():
        state.workspace.note_parts()
    return access


def _check_defences_work(guard: Guard) -> None:
    reason = guard.stopped()
    if reason:
        raise InputError(f"--require-defences was given, and {reason}. Run `audit protect`.")


def _connect(
    model: NetworkModel, settings: ServeSettings, protected_models: References, progress: Progress
) -> tuple[Backend, ServeSettings]:
    """Connect to the upstream, and check that it runs this model.

    Give it with the settings to serve by, as the upstream's API may decide what `/` speaks.
    """
    from nlpaudit.serve.upstream import Upstream

    upstream = Upstream(model, settings)
    reference = protected_models.get(model.fingerprint)
    with progress.stage("Asking the upstream"):
        upstream.connect(reference)
    if reference is None:
        progress.caution(
            "The workspace has no answers of this model to compare, so the upstream is taken on "
            "trust to be running it. `audit protect` stores some."
        )
    route = upstream.route
    if route.form.output_names:
        model.output_name = route.form.output_names[0]
    # Where servers differ, the upstream's customers go on getting the replies that they got.
    if route.api_name in ("tei", "vllm", "infinity") and not settings.root_dialect:
        settings = replace(settings, root_dialect=route.api_name)
    return upstream, settings


def _start_batcher(
    model: NetworkModel, threads: int, max_queue_tokens: int | None, metrics: Metrics
) -> Batcher:
    """Start a batcher that runs one batch on all cores when quiet, and two at a time when busy.

    Threads that share a batch all stall whenever the HTTP side takes one core. Two batches on half
    the cores each do not, which is worth a tenth of the throughput on a small host.
    """
    engine = model.engine
    lanes = 2 if engine.splits_cores and threads % 2 == 0 else 1
    _warm_up(model, engine)
    busy_engine = engine
    if lanes == 2:
        busy_engine = engine.with_threads(threads // 2)
        _warm_up(model, busy_engine)

    def run(rows: Sequence[Window], is_alone: bool) -> list[Forward]:
        metrics.count_batch(rows)
        chosen_engine = engine if is_alone else busy_engine
        try:
            return model.forward(rows, chosen_engine)
        except Exception:
            logs.log.exception("The model failed on a batch of %d row(s).", len(rows))
            raise

    # Even where batches are small, each place in the queue has room for BERT's longest input.
    default_queue_tokens = QUEUED_BATCHES * max(engine.token_budget, 512)
    pacing = Pacing(
        token_budget=max(1, engine.token_budget // lanes),
        max_tokens=max_queue_tokens or default_queue_tokens,
        padding_cost=engine.padding_cost,
        lanes=lanes,
    )
    sound_row = model.task.encode(model.tokenizer, model.task.samples[0])[0]
    return Batcher(run, pacing, sound_row)


def _warm_up(model: NetworkModel, engine: Engine) -> None:
    """Run the shapes that customers will send, so that none waits for memory or for a plan."""
    shortest_row = model.tokenizer.truncated(Query(""))
    model.forward([shortest_row], engine)
    if engine.warm_up(pad([shortest_row], model.tokenizer.pad_id)):
        return
    sample = model.task.samples[0]
    long_texts = [" ".join([text] * model.tokenizer.max_tokens) for text in sample.texts]
    longest = Query(*long_texts)
    for query in (sample, longest):
        row = model.task.encode(model.tokenizer, query)[0]
        if model.is_too_long([row]):
            continue
        rows_in_full_batch = max(1, engine.token_budget // len(row.ids))
        model.forward([row] * rows_in_full_batch, engine)
