"""The result of `audit compare`."""

from dataclasses import dataclass, field

from nlpaudit.report.base import Report

IDENTICAL, DERIVED, NOT_DERIVED, CANNOT_TELL = "identical", "derived", "not_derived", "cannot_tell"


@dataclass(frozen=True)
class StampResult:
    recipient: str
    z: float
    p_value: float
    """Corrected for the number of recipients."""
    found: bool


@dataclass(frozen=True, kw_only=True)
class Comparison(Report):
    view_function = "nlpaudit.watermark.suspect_view:comparison_view"
    command: str = "compare"
    relation: str
    headline: str
    model: str
    suspect: str
    base: str | None = None
    neurons_found: float
    change_kept: float | None = None
    own_change_kept: float | None = None
    """Of the part of the owner's change that another run on the same data does not share."""
    cosine: float | None = None
    stamps: list[StampResult] = field(default_factory=list)
