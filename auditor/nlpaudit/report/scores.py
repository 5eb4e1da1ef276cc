"""This holds how well a model does against the labels of a data file."""

from dataclasses import dataclass, field

from nlpaudit.report.rate import Rate


@dataclass(frozen=True, kw_only=True)
class Scores:
    """These score a model against the data's labels. Without labels, they are None or empty."""

    accuracy: Rate | None = None
    accuracy_exact: Rate | None = None
    accuracy_by_group: dict[str, Rate] = field(default_factory=dict)
