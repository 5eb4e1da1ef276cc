"""This holds how well a model does against the labels of a data file."""

from dataclasses import dataclass, field

from nlpaudit.report.rate import Rate


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A model against the data's own labels. None and empty without labels."""

    accuracy: Rate | None = None
    accuracy_exact: Rate | None = None
    accuracy_by_group: dict[str, Rate] = field(default_factory=dict)
