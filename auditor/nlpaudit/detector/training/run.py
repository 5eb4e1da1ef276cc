"""These functions open a model and a log of real queries, and train a detector on them."""

from dataclasses import replace

from nlpaudit.detector.files import has_detector, read_detector
from nlpaudit.detector.result import DetectorReport
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.detector.training.fitting import train, train_and_store
from nlpaudit.model.inputs import open_inputs, remember
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import (
    DataLike,
    DataSettings,
    ModelLike,
    ModelSettings,
    PathLike,
    as_data,
    as_model,
)
from nlpaudit.storage.workspace import Workspace


def train_detector(
    model: ModelLike,
    data: DataLike,
    settings: DetectorSettings | None = None,
    *,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> DetectorReport:
    """Fit a detector on real queries, labelled or not, and store it in the workspace."""
    settings = settings or DetectorSettings()
    subject = as_model(model)
    source = as_data(data)
    opened_workspace = Workspace.at(workspace)
    notices = Notices(progress)
    if settings.recalibrate:
        stored = read_detector(opened_workspace)
        subject = replace(subject, task=stored.task, precision=stored.precision)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    report = train_and_store(subject, inputs, source, settings, opened_workspace, notices)
    remember(opened_workspace, subject, inputs.loaded.model.task, source)
    return report


def try_detector(
    model: ModelSettings,
    data: DataSettings,
    settings: DetectorSettings,
    workspace: Workspace,
    progress: Progress,
) -> None:
    """Save a report of what a detector would catch, unless the model has one. Install nothing."""
    notices = Notices(progress)
    inputs = open_inputs(model, data, notices, labelled=False)
    fingerprint = inputs.loaded.model.fingerprint
    if has_detector(workspace) and read_detector(workspace).model == fingerprint:
        return
    trained = train(model, inputs, data, settings, workspace, notices)
    trained.save_report(workspace, "trial")
