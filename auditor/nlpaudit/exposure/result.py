"""These classes hold the result of `audit privacy`. docs/privacy.md describes its JSON."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate

CHANCE_AUROC = 0.5
FALSE_POSITIVES = 0.01
"""An attack is judged where it wrongly names this share of non-members (Carlini et al., 2022)."""
FEWEST_FOR_A_RATE = 300
"""With fewer non-members, there is over a 5% chance that none is above the threshold of 1%."""


@dataclass(frozen=True, kw_only=True)
class MembershipAttack:
    """This says how well one attack tells the training rows from the others."""

    attack: str
    """This is "loss threshold" or "calibrated"."""
    answers: str
    """This is "scores" or "labels"."""
    defended: bool
    """This is true if the answers came through the workspace's defences."""
    auroc: Rate
    tpr_at_1pct_fpr: Rate | None
    """This is None if there are too few non-members."""


@dataclass(frozen=True)
class ExposedRow:
    """This is a training row that the calibrated attack is surest of."""

    place: str
    """This says where the row is in the user's file."""
    non_members_above: int
    """This many non-members look at least as much like a member."""
    text: str | None = None
    """This is None unless the user gave --include-text."""


@dataclass(frozen=True, kw_only=True)
class Inversion:
    """This says how much of a text comes back from its vector. Each share is a mean over texts."""

    queries: int
    own_queries: int
    """This many of the attacker's queries were other rows of the data, and not public prose."""
    words: Rate
    words_guessed: Rate
    """A guess that ignores the vector gets this share."""
    names_and_numbers: Rate | None
    """This is None if no text has any."""
    names_and_numbers_guessed: Rate | None


@dataclass(frozen=True, kw_only=True)
class Membership:
    """These are the figures of the test on two files. A refusal has only the first four."""

    member_rows: int = 0
    non_member_rows: int = 0
    text_only_auroc: Rate | None = None
    """A classifier that sees only the text, and never the model, reaches this."""
    refusal: str | None = None
    """This says why the files allow no conclusion, if they do not."""
    auroc: Rate | None = None
    """This is the highest of the attacks on undefended answers, as is the next."""
    tpr_at_1pct_fpr: Rate | None = None
    attacks: list[MembershipAttack] = field(default_factory=list)
    exposed: list[ExposedRow] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PrivacyReport(Report, Membership):
    """This is the whole result of one run. An embedding model has only `inversions`."""

    view_function = "nlpaudit.exposure.view:privacy_view"
    command: str = "privacy"
    headline: str
    rating: str
    next_steps: list[str]
    settings: dict[str, Any]
    model: dict[str, Any]
    files: dict[str, str]
    """This maps each flag that gave a file to that file's name, without its folder."""
    inversions: list[Inversion] = field(default_factory=list)
