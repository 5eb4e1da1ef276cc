"""The result of `audit robustness`. docs/robustness.md describes each field."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.report.base import Report
from nlpaudit.report.rate import Rate

FOOLED, HELD, ALREADY_WRONG, NOT_ATTACKED = "fooled", "held", "already_wrong", "not_attacked"
_AROUND = 160


@dataclass(frozen=True, kw_only=True)
class Adversarial:
    """One row of the data, before and after an attack."""

    place: str
    other_text: str | None = None
    """The text that stays as it is: the question, or the first of a pair."""
    original: str
    text: str
    changes: list[tuple[int, int]]
    """The characters of `text` that are the attacker's."""
    truths: list[str]
    before: str
    after: str
    clean: float
    attacked: float
    outcome: str
    queries: int
    from_distractor: bool | None = None
    words_changed: int | None = None
    keywords: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """How Seq2Sick's successes compare with their originals."""

    bleu: float
    perplexity_before: float | None
    perplexity_after: float | None
    sentiment_kept: Rate | None
    output_words_kept: float
    """The share of the first output's words that are still somewhere in the new one."""
    keyword_in_input: Rate | None


@dataclass(frozen=True, kw_only=True)
class AttackResult:
    attack: str
    goal: str | None = None
    metric: str
    clean: Rate
    attacked: Rate
    success: Rate | None
    """Among the rows that were not wrong already. None if none of them was attacked."""
    already_wrong: int
    not_attacked: int
    """Rows for which the attack could make no example. They count as held."""
    from_distractor: Rate | None
    """Among the successes."""
    queries: int
    words_changed: float | None
    """The mean over the successes."""
    likeness: Likeness | None = None
    examples: list[Adversarial]
    """Worst first."""

    @property
    def title(self) -> str:
        return f"{self.attack}, {self.goal}" if self.goal else self.attack


@dataclass(frozen=True, kw_only=True)
class RobustnessReport(Report):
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


def excerpt(text: str, changes: Sequence[Sequence[int]]) -> list[tuple[str, bool]]:
    """The text near its changes, in parts that say whether they are changed."""
    parts, done = [], 0
    for start, end in [*changes, (len(text), len(text))]:
        kept = text[done:start]
        if len(kept) > 2 * _AROUND:
            kept = f"{kept[:_AROUND] * bool(done)}…{kept[-_AROUND:] * (start < len(text))}"
        parts += [(kept, False), (text[start:end], True)]
        done = end
    return [part for part in parts if part[0]]
