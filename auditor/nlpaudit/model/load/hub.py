"""This module fetches a model from the Hugging Face Hub, and does without it once it has a copy."""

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
"""The Hub gets this many seconds to answer if there is a cached copy to fall back on."""
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.spm", "bpe.codes"]
_WEIGHT_FORMATS = (
    ["model*.safetensors", "adapter_model.safetensors", "?_*/*.safetensors", "*_?_*/*.safetensors"],
    ["pytorch_model*.bin", "adapter_model.bin", "?_*/*.bin", "*_?_*/*.bin"],
    ["*.onnx", "*.onnx?data*"],
)
"""These match the files of each format, best first.

An embedder has subfolders like 2_Dense, and a router has ones like query_0_Transformer.
"""


def fetch(name: str, revision: str | None, weights: bool, progress: Progress) -> Path:
    """Return the folder of a model from the Hub, downloading whatever is new.

    This takes the best format of weights that the repository has, and never its code. Without
    `weights`, it takes only the small files, among which are the tokenizer's.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi, constants
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    formats = _WEIGHT_FORMATS if weights else (list(VOCABULARY_FILES),)
    cached = _cached_copy(name, revision, formats)
    # A cached folder is named for its commit, and a commit never changes.
    if cached and (cached.name == revision or constants.HF_HUB_OFFLINE):
        return cached
    try:
        # The download asks the same with no time limit, and hides why it failed.
        timeout = PATIENCE if cached else constants.HF_HUB_ETAG_TIMEOUT
        HfApi().model_info(name, revision=revision, timeout=timeout)
        return _download(name, revision, formats)
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        if cached is None:
            raise _explained(name, revision, error) from error
        progress.notice(
            f"The Hub did not give {name}, so the copy fetched earlier is used, revision "
            f"{cached.name[:12]}. HF_HUB_OFFLINE=1 skips the attempt."
        )
        return cached


def _download(name: str, revision: str | None, formats: Sequence[list[str]]) -> Path:
    """Download the small files and the first format that exists, and return their folder.

    This goes file by file, as transformers does. `snapshot_download` lists the files by commit,
    which a mirror of the Hub may not offer.
    """
    from huggingface_hub import HfApi, hf_hub_download

    repository_files = HfApi().list_repo_files(name, revision=revision)
    wanted_files = _matching(repository_files, _SMALL_FILES)
    # Weights come last, so that a folder which has them is whole.
    for patterns in formats:
        files_in_format = _matching(repository_files, patterns)
        if files_in_format:
            wanted_files += files_in_format
            break
    # If nothing matched, asking for config.json makes the client raise its usual error.
    first_file, *other_files = wanted_files or ["config.json"]

    first_path = Path(hf_hub_download(name, first_file, revision=revision))
    folder = first_path.parents[first_file.count("/")]
    # The rest come from the same commit, even if the branch moves meanwhile.
    for file in other_files:
        hf_hub_download(name, file, revision=folder.name)
    return folder


def _matching(files: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns)]


def _cached_copy(name: str, revision: str | None, formats: Sequence[list[str]]) -> Path | None:
    """Return the model's folder in the Hub client's cache, if it holds one of the formats.

    transformers fetches fewer small files than we do, so only those are required, and a copy that
    it fetched serves too.
    """
    from huggingface_hub import snapshot_download

    for patterns in formats:
        needed = ["config.json", *TOKENIZER_FILES, *patterns]
        try:
            snapshot = snapshot_download(
                name, revision=revision, allow_patterns=needed, local_files_only=True
            )
        except (OSError, ValueError):
            continue
        folder = Path(snapshot)
        if any(any(folder.rglob(pattern)) for pattern in patterns):
            return folder
    return None


def _explained(name: str, revision: str | None, error: BaseException) -> AuditError:
    """Turn an error of the Hub's client into one that names the cause and the fix."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = None
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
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
