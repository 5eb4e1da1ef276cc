"""A model made ready for a host that has no network."""

from dataclasses import replace
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.model.load.prepared import write_exported
from nlpaudit.model.loader import load_model
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.files import check_writable


def export(settings: ModelSettings, target: Path, progress: Progress) -> str:
    """Gives the fingerprint."""
    check_writable(target)
    loaded = load_model(settings, None, progress, features=True, without_torch=True)
    prepared, task = loaded.prepared, loaded.model.task
    if loaded.folder is None or prepared is None:
        raise InputError(f"{settings.name} is an export already. Copy it.")
    head = replace(prepared.head, no_answer=task.head.no_answer)
    with progress.stage("Writing"):
        write_exported(replace(prepared, head=head, task=task.name), loaded.folder.config, target)
    return prepared.fingerprint
