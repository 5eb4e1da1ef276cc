"""What `audit protect` can be told."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.errors import InputError
from nlpaudit.settings import DataLike, PathLike, as_files
from nlpaudit.watermark.files import MOST_STRENGTH, changed_limits, check_rate
from nlpaudit_watermark.signature.limits import Limits


@dataclass(frozen=True, kw_only=True)
class ProtectSettings:
    """Each field is a flag of `audit protect`. None is the workspace's value, or the default."""

    max_changed: float | None = None
    max_shift: float | None = None
    max_move: float | None = None
    keep_thresholds: Sequence[float] | None = None
    shadow: bool = False
    rate: float | None = None
    detector: bool = True
    corpus: PathLike | None = None
    public_data: DataLike | None = None
    other_data: DataLike | None = None
    thief_data: DataLike | None = None
    student: str | None = None
    base: str | None = None
    budget: int | None = None
    keys: int = 5
    text_only: bool = False

    def __post_init__(self) -> None:
        as_files(self, "public_data", "other_data", "thief_data")
        if self.max_changed is not None and not 0 <= self.max_changed <= 0.05:
            raise InputError("--max-changed is a share from 0 to 0.05. For 0.3%, give 0.003.")
        if self.max_shift is not None and not 0 < self.max_shift <= MOST_STRENGTH:
            raise InputError(f"--max-shift is above 0 and up to {MOST_STRENGTH}, such as 0.03.")
        check_rate(self.rate or 0, may_be_zero=True)
        if None not in (self.rate, self.max_changed) and self.rate != self.max_changed:
            raise InputError("--rate is another name for --max-changed. Give only one of them.")
        changed_limits(Limits(), self.max_move, self.keep_thresholds)
        if self.budget is not None and not 100 <= self.budget <= 200_000:
            raise InputError("--budget is each thief's queries, from 100 to 200,000.")
        if not 1 <= self.keys <= 100:
            raise InputError("--keys is how often each theft is played, from 1 to 100.")
