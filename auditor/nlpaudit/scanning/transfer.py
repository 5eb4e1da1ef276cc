"""What the kept copy gains an attacker who wants to fool the victim."""

from pathlib import Path
from typing import Any

from nlpaudit.adversarial.attacks import attack_task
from nlpaudit.adversarial.session import Session
from nlpaudit.adversarial.settings import RobustnessSettings
from nlpaudit.errors import AuditError, InputError
from nlpaudit.scanning.result import Transfer
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.trainers.base import TrainingContext


def check_transfer(task: Task[Any], data: DataSettings | None) -> None:
    if not (data and task.can(Capability.WORD_SWAPS)):
        raise InputError(
            "--transfer needs --data and a single-label classifier. For question answering, run "
            "`audit robustness --via` with the copy."
        )


def measure_transfer(
    model: ModelSettings, data: DataSettings, copy: Path, context: TrainingContext
) -> Transfer | None:
    """None, with a notice, if it cannot be measured: that must not cost the scan."""
    settings = RobustnessSettings(attacks=("wordswap", "randomswap"), via=copy)
    session = Session(settings, context.device, context.cache, context.progress)
    try:
        guided, at_random = (result.success for result in attack_task(model, data, session)[1])
    except AuditError as error:
        context.progress.notice(f"--transfer was not measured. {error}")
        return None
    return Transfer(guided, at_random) if guided and at_random else None
