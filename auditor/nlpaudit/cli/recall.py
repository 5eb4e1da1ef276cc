"""The model and the data that the workspace remembers, for a command that names none."""

import contextlib
from dataclasses import replace

from nlpaudit.cli.options import Flags, data_settings, take
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace, portable


def remember(workspace: str | None, model: ModelSettings, data: DataSettings | None) -> None:
    """For a command that stores nothing else, and so also works where it cannot write."""
    with contextlib.suppress(OSError):
        space = Workspace.at(workspace)
        last_model, last_data = space.recall_inputs()
        if data or last_model is None or portable(model.name) != last_model.name:
            space.remember_inputs(model, data)
        elif model.task:
            space.remember_inputs(model, last_data)


def remembered_inputs(
    model: str | None, data: str | None, flags: Flags, workspace: Workspace, progress: Progress
) -> tuple[ModelSettings, DataSettings | None]:
    """What was typed, completed from the workspace when the model is the one used last."""
    last_model, last_data = workspace.recall_inputs()
    given = take(flags, ModelSettings)
    if model is None and last_model is None:
        raise InputError("No model was given, and the workspace remembers none. Add MODEL.")
    if last_model is None or (model is not None and portable(model) != last_model.name):
        return ModelSettings(model or "", **given), data_settings(
            None if data == "none" else data, flags
        )

    used = [] if model else [f"the model {last_model.name}"]
    settings = replace(last_model, source=model or last_model.source, **given)
    for name in ("task", "tokenizer", "graph", "no_answer"):
        if name not in given and getattr(settings, name) is not None:
            used.append(f"{name.replace('_', '-')} {getattr(settings, name)}")
    if data is None and last_data:
        source: DataSettings | None = replace(last_data, **take(flags, DataSettings))
        used.append(f"the data {last_data.path} (--data none drops it)")
    else:
        source = data_settings(None if data == "none" else data, flags)
    if used:
        progress.notice(f"Using from the workspace: {', '.join(used)}.")
    return settings, source
