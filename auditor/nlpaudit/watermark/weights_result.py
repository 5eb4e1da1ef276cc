"""This is the result of `audit compare`. Its fields are those of `--json`."""

from dataclasses import dataclass, field

from nlpaudit.report.base import Report

IDENTICAL = "identical"
DERIVED = "derived"
NOT_DERIVED = "not_derived"
CANNOT_TELL = "cannot_tell"


@dataclass(frozen=True)
class StampResult:
    """This is the test of a suspect's weights for the stamp of one recipient."""

    recipient: str
    z: float
    p_value: float
    """This is corrected for the number of recipients."""
    found: bool


@dataclass(frozen=True, kw_only=True)
class Comparison(Report):
    """This says whether a suspect's weights are the owner's, or were made from them."""

    view_function = "nlpaudit.watermark.suspect_view:comparison_view"
    command: str = "compare"
    relation: str
    headline: str
    model: str
    suspect: str
    base: str | None = None
    neurons_found: float
    """The suspect has this share of the owner's neurons."""
    change_kept: float | None = None
    """The suspect has this share of the change that the owner's training made to the base."""
    own_change_kept: float | None = None
    """This counts only the part of that change which a second run on the same data would lack."""
    cosine: float | None = None
    stamps: list[StampResult] = field(default_factory=list)
