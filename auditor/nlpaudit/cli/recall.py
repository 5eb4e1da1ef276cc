"""This module lets a command leave out the model and the data that the workspace used last."""

import contextlib
from dataclasses import replace

from nlpaudit.cli.options import Flags, data_settings, take
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace, portable

_REMEMBERED_FLAGS = ("task", "tokenizer", "graph", "label_words", "chat_template", "no_answer")


def remember(workspace_dir: str | None, model: ModelSettings, data: DataSettings | None) -> None:
    """Note the inputs of a command that stores nothing else.

    Such a command must also work in a folder that it cannot write to, so that error is ignored.
    """
    with contextlib.suppress(OSError):
        workspace = Workspace.at(workspace_dir)
        last_model, last_data = workspace.recall_inputs()
        is_same_model = last_model is not None and portable(model.name) == last_model.name
        if data or not is_same_model:
            workspace.remember_inputs(model, data)
        elif model.task:
            workspace.remember_inputs(model, last_data)


def remembered_inputs(
    model: str | None, data: str | None, flags: Flags, workspace: Workspace, progress: Progress
) -> tuple[ModelSettings, DataSettings | None]:
    """Make the settings of the model and the data, and take their flags out of `flags`.

    If the model is left out or is the one used last, the workspace fills in what was not given,
    and a notice says so. `data` may be "none", to use no data even if some is remembered.
    """
    last_model, last_data = workspace.recall_inputs()
    model_flags = take(flags, ModelSettings)
    data_path = None if data == "none" else data
    if model is not None and (last_model is None or portable(model) != last_model.name):
        return ModelSettings(model, **model_flags), data_settings(data_path, flags)
    if last_model is None:
        raise InputError("No model was given, and the workspace remembers none. Add MODEL.")

    recalled = []
    if not model:
        recalled.append(f"the model {last_model.name}")
    settings = replace(last_model, source=model or last_model.source, **model_flags)
    for name in _REMEMBERED_FLAGS:
        value = getattr(settings, name)
        if name not in model_flags and value is not None:
            recalled.append(f"{name.replace('_', '-')} {value}")

    source: DataSettings | None
    if data is None and last_data:
        source = replace(last_data, **take(flags, DataSettings))
        recalled.append(f"the data {last_data.path} (--data none drops it)")
    else:
        source = data_settings(data_path, flags)
    if recalled:
        progress.notice(f"Using from the workspace: {', '.join(recalled)}.")
    return settings, source


def remembered_model(
    model: str | None, flags: Flags, workspace: Workspace, progress: Progress
) -> ModelSettings:
    """Make the model's settings as `remembered_inputs` does, for a command that has no --data."""
    settings, _ = remembered_inputs(model, "none", flags, workspace, progress)
    return settings
