"""Can I spot a thief? Opens the model and the log, and trains the detector on them."""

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
    """Fits a detector on real queries, labelled or not, and stores it in the workspace."""
    settings, subject, source = settings or DetectorSettings(), as_model(model), as_data(data)
    space, notices = Workspace.at(workspace), Notices(progress)
    if settings.recalibrate:
        stored = read_detector(space)
        subject = replace(subject, task=stored.task, precision=stored.precision)
    inputs = open_inputs(subject, source, notices, features=True, labelled=False)
    report = train_and_store(subject, inputs, source, settings, space, notices)
    remember(space, subject, inputs.loaded.model.task, source)
    return report


def try_detector(
    model: ModelSettings,
    data: DataSettings,
    settings: DetectorSettings,
    space: Workspace,
    progress: Progress,
) -> None:
    """Measures what a detector would catch, unless the model has one, and installs nothing."""
    notices = Notices(progress)
    inputs = open_inputs(model, data, notices, labelled=False)
    if not has_detector(space) or read_detector(space).model != inputs.loaded.model.fingerprint:
        train(model, inputs, data, settings, space, notices).save_report(space, "trial")
