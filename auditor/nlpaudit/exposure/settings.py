"""These are the settings of `audit privacy`. This module loads no numeric library."""

from dataclasses import dataclass

from nlpaudit.flags import Range, Settings, setting
from nlpaudit.settings import PathLike

FEWEST_ROWS = 50
"""With fewer rows in a file, an AUROC is known only to about 0.16 each way."""
ROWS = 5000
"""This many non-members put 50 above the threshold of 1%. More narrow the interval, slowly."""
LONG_ROWS = 1000
"""Rows with a passage are several times slower, and all their tokens are held in memory."""
TEXTS = 500
"""This many texts give an interval of at most about 4 points each way."""


@dataclass(frozen=True, kw_only=True)
class PrivacySettings(Settings):
    """Each field is a flag of `audit privacy`."""

    limit: int | None = setting(
        f"Test a random sample of this many rows of each file. Without it, that is {ROWS:,}, or "
        f"{LONG_ROWS:,} rows with a passage, or {TEXTS} texts for an embedding model.",
        allowed=Range(FEWEST_ROWS),
    )
    student: str | None = setting(
        "The public encoder under the reference model, which tells hard rows from easy ones. "
        "Without it, that is a MiniLM for the data's language.",
        metavar="MODEL",
    )
    corpus: PathLike | None = setting(
        "The public prose that an embedding model's attacker sends once your other rows are used "
        "up: a file, 'builtin', or a Wikipedia such as 'wikipedia:de'. Without it, WikiText is "
        "downloaded."
    )
    include_text: bool = setting(
        "Put the text of the most exposed rows in the result, and so in the workspace.",
        False,
        flag="--include-text",
        affects_result=False,
        command_line_only=True,
    )
