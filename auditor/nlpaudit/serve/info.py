"""This module answers `GET /info` with text-embeddings-inference's fields, and our own limits."""

from pathlib import Path
from typing import Any

from nlpaudit.apis.serving import MAX_DEPTH
from nlpaudit.apis.tei import model_type
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.serve.settings import ROOT_DIALECTS, ServeSettings
from nlpaudit.settings import ModelSettings
from nlpaudit.version import __version__


def describe(
    model_settings: ModelSettings, model: NetworkModel, settings: ServeSettings, precision: str
) -> dict[str, Any]:
    """Describe the server. Customers read this, so it has no path and nothing on the defences."""
    limits = settings.limits
    name = model_settings.name
    local_path = Path(name).expanduser()
    if local_path.exists():
        name = local_path.absolute().name
    return {
        "model_id": name,
        "served_model_name": name,
        "model_dtype": precision,
        "model_sha": model.fingerprint,
        "model_type": model_type(model.task.head),
        "task": model.task.name,
        "prompt_names": [prompt_name for prompt_name, _ in getattr(model.task.head, "prompts", ())],
        "provider": model.engine.provider,
        "version": __version__,
        "auto_truncate": True,
        "max_input_length": model.tokenizer.max_tokens,
        "max_batch_tokens": model.engine.token_budget,
        "max_client_batch_size": limits.max_batch,
        "max_concurrent_requests": limits.max_requests,
        "max_batch_requests": None,
        "tokenization_workers": 1,
        "sha": None,
        "docker_label": None,
        "root_dialect": settings.root_dialect or ROOT_DIALECTS[0],
        "max_body_bytes": limits.max_body_bytes,
        "max_text_chars": limits.max_text_chars,
        "max_windows": limits.max_windows,
        "max_json_depth": MAX_DEPTH,
    }
