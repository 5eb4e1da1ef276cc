"""This module runs `audit export`, which makes a model ready for a host with no network."""

from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load.prepared import write_exported
from nlpaudit.model.loader import load_model
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.files import check_writable


def export(settings: ModelSettings, target: Path, progress: Progress) -> str:
    """Write the model as a folder that runs without torch, and return its fingerprint."""
    check_writable(target)
    loaded = load_model(settings, None, progress, features=True, without_torch=True)
    if loaded.folder is None or loaded.prepared is None:
        raise InputError(f"{settings.name} is an export already. Copy it.")
    # The export remembers what the flags chose, so that a server need not be given them again.
    task = loaded.model.task
    head = replace(loaded.prepared.head, no_answer=task.head.no_answer)
    prepared = replace(loaded.prepared, head=head, task=task.name)
    with progress.stage("Writing"):
        write_exported(prepared, loaded.folder.config, target)
    return prepared.fingerprint
