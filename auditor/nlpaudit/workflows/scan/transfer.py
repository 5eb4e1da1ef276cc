"""What the kept copy gains an attacker who wants to fool the victim."""

from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.report.scan import Transfer
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.tasks.base import Task
from nlpaudit.workflows.robustness.run import robustness
from nlpaudit.workflows.robustness.settings import RobustnessSettings
from nlpaudit.workspace import Workspace


def check_transfer(task: Task[Any], data: DataSettings | None) -> None:
    if not (data and task.labels and task.has_one_answer):
        raise InputError(
            "--transfer needs --data and a single-label classifier. For question answering, run "
            "`audit robustness --via` with the copy."
        )


def measure_transfer(
    model: ModelSettings, data: DataSettings, copy: Path, space: Workspace, progress: Progress
) -> Transfer | None:
    settings = RobustnessSettings(attacks=("wordswap", "randomswap"), via=copy)
    report = robustness(model, data, settings, workspace=space.root, progress=progress)
    guided, at_random = (result.success for result in report.attacks)
    return Transfer(guided, at_random) if guided and at_random else None
