"""These are the settings of `audit check`. This module loads no numeric library."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.adversarial.settings import flagged_setting, normalize_setting
from nlpaudit.errors import InputError
from nlpaudit.flags import Settings, setting
from nlpaudit.report.decision import HIGH, MEDIUM, RISKS
from nlpaudit.scanning.settings import budgets_setting, students_setting
from nlpaudit.settings import FORMATS, SHARE, DataLike, PathLike, as_optional_data
from nlpaudit.thieves.settings import base_setting, corpus_setting, thief_data_setting


@dataclass(frozen=True, kw_only=True)
class CheckSettings(Settings):
    """Each field is a flag of `audit check`."""

    corpus: PathLike | None = corpus_setting()
    thief_data: DataLike | None = thief_data_setting()
    students: Sequence[str] = students_setting()
    base: str | None = base_setting()
    budgets: Sequence[int | str] = budgets_setting()
    flagged: Sequence[str] = flagged_setting()
    normalize: bool = normalize_setting()
    members: DataLike | None = setting(
        "Labelled rows that the model was trained on.", convert=as_optional_data
    )
    non_members: DataLike | None = setting(
        "Labelled rows that the model was not trained on, split at random from the same data.",
        convert=as_optional_data,
    )
    fail_on: str | None = setting(
        "Exit with 1 if any risk has this rating or a worse one.", allowed=(HIGH, MEDIUM)
    )
    accepted: Sequence[str] = setting(
        "The risks that you accept, which --fail-on then ignores.",
        (),
        allowed=RISKS,
        flag="--accept",
        metavar="RISK,...",
    )
    fail_above: float | None = setting(
        "Exit with 1 if a copy agrees with your model on more than this share of the rows.",
        allowed=SHARE,
        metavar="SHARE",
    )
    out: PathLike | None = setting(
        "Write the report to this file. Without it, the command writes audit-report.html."
    )
    """With None, the function `check` writes no file."""
    format: str = setting(
        "The report's format. The ending of --out can also choose it.", "html", allowed=FORMATS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.members is None) != (self.non_members is None):
            raise InputError("Give both --members and --non-members, or neither.")

    @property
    def gated_risks(self) -> list[str]:
        """These are the risks that --fail-on judges."""
        if not self.fail_on:
            return []
        return [risk for risk in RISKS if risk not in self.accepted]
