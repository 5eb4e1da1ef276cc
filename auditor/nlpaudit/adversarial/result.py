"""These classes hold the result of `audit robustness`. docs/robustness.md describes its JSON."""

from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate

# Each row has one of these outcomes.
FOOLED = "fooled"
HELD = "held"
ALREADY_WRONG = "already_wrong"
NOT_ATTACKED = "not_attacked"


@dataclass(frozen=True, kw_only=True)
class Adversarial:
    """This is one row of the data, before and after an attack."""

    place: str
    """This says where the row is in the user's file."""
    other_text: str | None = None
    """This text stays as it is. It is the question, or the first text of a pair."""
    original: str
    text: str
    changes: list[tuple[int, int]]
    """These are the start and end, in characters, of each part of `text` that is the attacker's."""
    truths: list[str]
    before: str
    """This is the victim's answer to `original`."""
    after: str
    """This is the victim's answer to `text`."""
    clean: float
    """This says how right `before` is, from 0 to 1."""
    attacked: float
    """This says how right `after` is, from 0 to 1."""
    outcome: str
    queries: int
    """This counts the attacker's queries. For Seq2Sick, it counts the steps."""
    from_distractor: bool | None = None
    """For a question, this says whether the new answer overlaps the added text."""
    words_changed: int | None = None
    keywords: list[str] = field(default_factory=list)
    form: str | None = None
    """For a disguise, this names the form that did best on the row."""
    entities: list[tuple[int, int, str]] = field(default_factory=list)
    """For a tagger, these are the start, end and type in `text` of each entity of `original`."""


@dataclass(frozen=True)
class Flagged:
    """These are the labels that the disguises try to evade."""

    labels: list[str]
    chosen_by: str
    """This is "flag" if --flagged named them, and otherwise "name" or "rarity"."""


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """This says how Seq2Sick's successes compare with their originals."""

    bleu: float
    """This is the mean BLEU of the changed inputs against the originals, from 0 to 1."""
    perplexity_before: float | None
    perplexity_after: float | None
    sentiment_kept: Rate | None
    output_words_kept: float
    """This share of the first output's words is still somewhere in the new one."""
    keyword_in_input: Rate | None
    """In this share of the successes, a keyword is in the changed input itself."""


@dataclass(frozen=True, kw_only=True)
class AttackResult:
    """This sums up one attack, or one goal of Seq2Sick, over all of its rows."""

    attack: str
    goal: str | None = None
    metric: str
    clean: Rate
    attacked: Rate
    success: Rate | None
    """This rate is over the rows that were not already wrong. It is None if none was attacked."""
    success_plain: Rate | None = None
    """For a disguise, this is the success without the normaliser."""
    success_normalized: Rate | None = None
    """This is a disguise's success with the normaliser. `success` is this or `success_plain`."""
    already_wrong: int
    not_attacked: int
    """The attack could make no example for this many rows. They count as held."""
    from_distractor: Rate | None
    """In this share of the successes, the answer came from the added text."""
    queries: int
    words_changed: float | None
    """This is the mean over the successes."""
    likeness: Likeness | None = None
    examples: list[Adversarial]
    """The example that does the most harm comes first."""
    made_up_example: Adversarial | None = None
    """This shows a disguise at work on a built-in text, for a page that must not quote the data."""

    @property
    def title(self) -> str:
        if self.goal:
            return f"{self.attack}, {self.goal}"
        return self.attack


@dataclass(frozen=True, kw_only=True)
class RobustnessReport(Report):
    """This is the whole result of one run."""

    view_function = "nlpaudit.adversarial.view:robustness_view"
    command: str = "robustness"
    headline: str
    next_steps: list[str]
    findings: list[str]
    settings: dict[str, Any]
    model: str
    fingerprint: str
    revision: str | None = None
    task: str
    data: str
    via: str | None
    attacks: list[AttackResult]
    normalize: bool = False
    """This says whether each attack's `success` was measured with the normaliser."""
    flagged: Flagged | None = None
    clean_changed: Rate | None = None
    """The normaliser changes the answer to this share of the clean rows."""
