"""This module holds what the rule for a risk gives back."""

from dataclasses import dataclass

from nlpaudit.report.decision import STALE


@dataclass(frozen=True)
class Rated:
    """This is a risk's rating, with the answer to its question and what to do about it."""

    rating: str
    answer: str
    action: str


def out_of_date(reason: str, command: str) -> Rated:
    """Rate a risk whose last result no longer holds, and name the command that renews it."""
    return Rated(STALE, f"The last result is out of date. {reason}", f"Run `{command}` again.")
