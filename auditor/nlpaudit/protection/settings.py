"""This module declares the settings of `audit protect`."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.errors import InputError
from nlpaudit.flags import Range, Settings, setting
from nlpaudit.settings import (
    ABOVE_ZERO,
    MARK_RATE,
    MAX_SHIFT,
    DataLike,
    PathLike,
    as_optional_data,
)
from nlpaudit.thieves.settings import THEFT_BUDGET, base_setting, corpus_setting, thief_data_setting
from nlpaudit.watermark.files import MOST_STRENGTH
from nlpaudit_watermark.keys import MARK_SHARE
from nlpaudit_watermark.signature.limits import MAX_MOVE


@dataclass(frozen=True, kw_only=True)
class ProtectSettings(Settings):
    """Each field is a flag of `audit protect`. None takes the workspace's value, or the default."""

    max_changed: float | None = setting(
        "The largest share of any customer's labels that marks may change. In a new workspace "
        f"that is 0, or {MARK_RATE} for question answering.",
        allowed=Range(0, 0.05, hint="For 0.3%, give 0.003."),
        metavar="SHARE",
    )
    max_shift: float | None = setting(
        "The most that the signature may move scores on average. In a new workspace that is "
        f"{MAX_SHIFT}.",
        allowed=Range(0, MOST_STRENGTH, includes_minimum=False, hint=f"{MAX_SHIFT} is usual."),
        metavar="SHIFT",
    )
    max_move: float | None = setting(
        "The most that the signature may move any one score. In a new workspace that is "
        f"{MAX_MOVE}.",
        allowed=ABOVE_ZERO,
        metavar="MOVE",
    )
    keep_thresholds: Sequence[float] | None = setting(
        "Never move a score across these thresholds, such as those at which your customers act.",
        flag="--keep-threshold",
        metavar="SCORE,...",
    )
    shadow: bool = setting(
        "Change no answer until `audit watermark on`, and only count those that would change.",
        False,
        flag="--shadow",
        command_line_only=True,
    )
    rate: float | None = setting(
        "This is another name for --max-changed.",
        allowed=Range(0, MARK_SHARE, hint="For 0.1%, give 0.001."),
    )
    detector: bool = setting("Train a detector, if the model has none yet.", True)
    corpus: PathLike | None = corpus_setting()
    public_data: DataLike | None = setting(
        "Public text of your domain, to add to the signature's probes. Only the first run can "
        "add it.",
        convert=as_optional_data,
    )
    other_data: DataLike | None = setting(
        "Also measure the cost to an honest customer from another domain, who sends these queries.",
        convert=as_optional_data,
    )
    thief_data: DataLike | None = thief_data_setting()
    student: str | None = setting(
        "The public encoder that the thieves start from. Without it, they use the scan's.",
        metavar="MODEL",
    )
    base: str | None = base_setting()
    budget: int | None = setting(
        "How many queries each thief sends. Without it, each sends the scan's largest budget.",
        allowed=THEFT_BUDGET,
    )
    keys: int = setting(
        "The most times to play each theft, each time under a new trial key.",
        5,
        allowed=Range(1, 100),
    )
    text_only: bool = setting(
        "Measure the defences as `audit serve --upstream` runs them, with no view of the model's "
        "inner features.",
        False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if None not in (self.rate, self.max_changed) and self.rate != self.max_changed:
            raise InputError("--rate is another name for --max-changed. Give only one of them.")
