"""What `audit check` can be told. It loads no numeric library."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.report.decision import HIGH, MEDIUM, RISKS
from nlpaudit.settings import FORMATS, DataLike, PathLike, as_files, as_tuples, require_choice


@dataclass(frozen=True, kw_only=True)
class CheckSettings:
    """Each field is a flag of `audit check`."""

    corpus: PathLike | None = None
    thief_data: DataLike | None = None
    students: Sequence[str] = ()
    base: str | None = None
    budgets: Sequence[int | str] = ()
    fail_on: str | None = None
    accepted: Sequence[str] = ()
    fail_above: float | None = None
    out: PathLike | None = None
    """Where to write the report. With None, no file is written."""
    format: str = "html"

    def __post_init__(self) -> None:
        as_files(self, "thief_data")
        as_tuples(self, "students", "budgets", "accepted")
        require_choice("--format", self.format, FORMATS)
        if self.fail_on is not None:
            require_choice("--fail-on", self.fail_on, (HIGH, MEDIUM))
        for risk in self.accepted:
            require_choice("--accept", risk, RISKS)

    @property
    def gated_risks(self) -> list[str]:
        return [risk for risk in RISKS if self.fail_on and risk not in self.accepted]
