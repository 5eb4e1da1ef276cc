"""Puts a server together from a model and a workspace, refusing what would not protect it."""

from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.guard import Guard
from nlpaudit.guarding.databases import open_databases
from nlpaudit.guarding.signer import fits
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.loader import load_model
from nlpaudit.model.onnx_engine import OnnxEngine
from nlpaudit.model.runner import NetworkModel
from nlpaudit.progress import Progress
from nlpaudit.serve import logs, payload
from nlpaudit.serve.access import Access
from nlpaudit.serve.app import Routes
from nlpaudit.serve.lanes import start_batcher
from nlpaudit.serve.metrics import Metrics
from nlpaudit.serve.quota import Quota
from nlpaudit.serve.service import Service
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.settings import ModelSettings
from nlpaudit.storage import detector_files, watermark_files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.version import __version__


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
    _check_signature(workspace, model)
    guard = Guard(workspace, model=model.fingerprint, on_flag=settings.on_flag)
    no_label = not model.task.has_one_answer
    if no_label and (guard.defences["detector"] == "decoy" or guard.defences["watermark"] == "on"):
        raise InputError(
            f"{subject.name} has a {model.task.objective.value} head, so marks and decoys have no "
            "label to change. Run `audit watermark off`, and use --on-flag log or reject."
        )
    metrics, threads = Metrics(), thread_count(subject.threads)
    with progress.stage("Warming up"):
        batcher = start_batcher(model, threads, settings.limits.max_queue_tokens, metrics)
    metrics.watch(guard, batcher)
    service = Service(model, batcher, guard, Quota(workspace, logs.log.error), settings.limits)
    info = _info(subject, model, settings) | {"model_dtype": loaded.prepared.precision}
    return Routes(service, access, metrics, info)


def _check_signature(workspace: Workspace, model: NetworkModel) -> None:
    """Under another vocabulary the votes would fall on other words, and no copy be found."""
    design = watermark_files.read_design(workspace)
    if design and watermark_files.read_policy(workspace).strength and not fits(design, model):
        raise InputError(
            "The score signature was made for another vocabulary or other labels. Run `audit "
            "watermark set --signature 0`, or use a new workspace for this model."
        )


def _info(subject: ModelSettings, model: NetworkModel, settings: ServeSettings) -> dict[str, Any]:
    """Customers read this, so it has no path and says nothing of the defences."""
    assert isinstance(model.engine, OnnxEngine)
    labels, limits = model.task.labels, settings.limits
    names = {"id2label": dict(enumerate(labels)), "label2id": {n: i for i, n in enumerate(labels)}}
    local = Path(subject.name).expanduser()
    return {
        "model_id": local.absolute().name if local.exists() else subject.name,
        "model_sha": model.fingerprint,
        "model_type": {"classifier": names} if labels else {"question_answering": {}},
        "task": model.task.name,
        "provider": model.engine.provider,
        "version": __version__,
        "auto_truncate": True,
        "max_input_length": model.tokenizer.max_tokens,
        "max_batch_tokens": model.engine.token_budget,
        "max_client_batch_size": limits.max_batch,
        "max_concurrent_requests": limits.max_requests,
        "max_body_bytes": limits.max_body_bytes,
        "max_text_chars": limits.max_text_chars,
        "max_windows": limits.max_windows,
        "max_json_depth": payload.MAX_DEPTH,
    }
