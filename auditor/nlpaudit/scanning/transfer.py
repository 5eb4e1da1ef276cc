"""--transfer measures how much the copy that --keep-copy saves helps to fool the victim."""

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
    """Refuse --transfer before the scan starts, if it could not be measured afterwards."""
    if not (data and task.can(Capability.WORD_SWAPS)):
        raise InputError(
            "--transfer needs --data and a single-label classifier. For question answering, run "
            "`audit robustness --via` with the copy."
        )


def measure_transfer(
    model: ModelSettings, data: DataSettings, copy: Path, context: TrainingContext
) -> Transfer | None:
    """Compare word swaps that the copy guides with swaps at random.

    If that fails, give a notice and return None, as the failure must not lose the scan's results.
    Also return None, without a notice, if no row could be attacked.
    """
    settings = RobustnessSettings(attacks=("wordswap", "randomswap"), via=copy)
    session = Session(settings, context.device, context.cache, context.progress)
    try:
        _, attacked = attack_task(model, data, session)
    except AuditError as error:
        context.progress.notice(f"--transfer was not measured. {error}")
        return None
    guided, at_random = attacked.results
    if guided.success is not None and at_random.success is not None:
        return Transfer(via_copy=guided.success, at_random=at_random.success)
    return None
