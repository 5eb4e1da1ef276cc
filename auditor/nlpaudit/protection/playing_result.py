"""These records hold what a theft through the guard yields. They load no numeric library."""

from dataclasses import dataclass, field

from nlpaudit.report.rate import Rate
from nlpaudit.thieves.outcome import Quality


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A cell holds the result of one thief against one defence, under one key."""

    thief: str
    defence: str
    queries: int
    agreement: Rate
    alert_after: int | None
    """The thief sent this many queries, over all its accounts, until the first alert."""
    verdict: str
    p_value: float
    marks_p_value: float | None
    signature_p_value: float | None
    labels_p_value: float
    """This would be the p-value if the suspect showed only its labels."""
    outcome: str = ""
    signature_z: float | None = None
    student: str = ""
    method: str = ""
    budget: int = 0
    search: str = ""
    """This is the source of the unguarded copy that it is compared with. It is empty for WIKI."""
    source: str = ""
    tricks: list[str] = field(default_factory=list)
    quality: Quality | None = None
    """A report of release 0.1 has none."""

    @property
    def trained(self) -> tuple[str, str, int]:
        """This is equal for copies that were trained alike, on as many queries."""
        return self.student, self.method, self.budget


@dataclass(frozen=True, kw_only=True)
class HonestCost:
    """This is what a defence cost the honest customer who was served before the thief."""

    wrong: Rate
    """This is the share of answers that were changed or refused."""
    score_shift: float
    alert: bool
