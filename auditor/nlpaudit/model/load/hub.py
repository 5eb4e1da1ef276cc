"""Fetches a model from the Hugging Face Hub, and does without the Hub once it has a copy."""

import logging
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from nlpaudit.errors import AuditError, InputError, first_line
from nlpaudit.model.load.folder import TOKENIZER_FILES
from nlpaudit.model.load.layouts import VOCABULARY_FILES
from nlpaudit.progress import Progress

PATIENCE = 5.0
"""Seconds to wait for the Hub when a copy is at hand."""
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "bpe.codes", "adapter_model.safetensors"]
_WEIGHT_FILES = (
    ["model*.safetensors", "?_*/*.safetensors"],
    ["pytorch_model*.bin", "?_*/*.bin"],
    ["*.onnx", "*.onnx?data*"],
)


def fetch(name: str, revision: str | None, weights: bool, progress: Progress) -> Path:
    """Takes the first kind of weights that the repository has, and never its code."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi, constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    choices = _WEIGHT_FILES if weights else (list(VOCABULARY_FILES),)
    kept = next(filter(None, (_cached(name, revision, patterns) for patterns in choices)), None)
    if kept and (kept.name == revision or constants.HF_HUB_OFFLINE):
        return kept
    try:
        # The download asks the same with no time limit, and hides why it failed.
        patience = PATIENCE if kept else constants.HF_HUB_ETAG_TIMEOUT
        HfApi().model_info(name, revision=revision, timeout=patience)
        return _download(name, revision, choices)
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        if kept is None:
            raise _explained(name, revision, error) from error
        progress.notice(
            f"The Hub did not give {name}, so the copy fetched earlier is used, revision "
            f"{kept.name[:12]}. HF_HUB_OFFLINE=1 skips the attempt."
        )
        return kept


def _download(name: str, revision: str | None, choices: Sequence[list[str]]) -> Path:
    """File by file, as transformers does. `snapshot_download` lists the files by commit, which a
    mirror of the Hub may not offer."""
    from huggingface_hub import HfApi, hf_hub_download

    files = HfApi().list_repo_files(name, revision=revision)
    small, *kinds = (
        [file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns)]
        for patterns in (_SMALL_FILES, *choices)
    )
    # Weights come last, so that a folder which has them is whole.
    first, *others = [*small, *next(filter(None, kinds), ())] or ["config.json"]
    folder = Path(hf_hub_download(name, first, revision=revision)).parents[first.count("/")]
    for file in others:
        hf_hub_download(name, file, revision=folder.name)
    return folder


def _cached(name: str, revision: str | None, patterns: list[str]) -> Path | None:
    """transformers fetches fewer small files than we do, and its copy serves too."""
    from huggingface_hub import snapshot_download

    needed = ["config.json", *TOKENIZER_FILES, *patterns]
    try:
        found = snapshot_download(
            name, revision=revision, allow_patterns=needed, local_files_only=True
        )
    except (OSError, ValueError):
        return None
    return Path(found) if _holds(Path(found), patterns) else None


def _holds(folder: Path, patterns: list[str]) -> bool:
    return any(any(folder.rglob(pattern)) for pattern in patterns)


def _explained(name: str, revision: str | None, error: BaseException) -> AuditError:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{name} is a gated model. Accept its terms on its Hugging Face page, and set HF_TOKEN "
            "to a token of that account."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{name} has no revision {revision}. Give a commit, a tag or a branch.")
    if status == 429:
        return AuditError(
            f"The Hugging Face Hub is limiting your requests (429), so {name} was not fetched. "
            "Wait a few minutes. Setting HF_TOKEN raises the limit."
        )
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return InputError(
            f"There is no folder {name}, and no model of that name could be fetched from the "
            "Hugging Face Hub. Check the path or the id, and HF_TOKEN for a private model."
        )
    return InputError(
        f"There is no folder {name}, and it could not be fetched from the Hugging Face Hub "
        f"({first_line(error)}). Check the path, your network, any proxy and HF_HUB_OFFLINE."
    )
