"""This module holds the owner's rules on which queries may get a wrong answer.

Every rule treats marks and controls alike. One that did not would bias the test.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nlpaudit_watermark.keys import MARK_SHARE

ANY = "*"
"""In a rule, this stands for every account or every label."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """These rules limit the harm that marks do to honest customers."""

    exempt: frozenset[str] = frozenset()
    """These accounts always get the true answer."""
    caps: Mapping[str, float] = field(default_factory=dict)
    """This has the largest share of an account's distinct queries to mark, by name or for `ANY`."""
    forbidden: frozenset[tuple[str, str]] = frozenset()
    """A mark never changes the first label of such a pair to the second. Either may be `ANY`."""
    min_tokens: int = 8
    """A shorter query gets no record, because short phrases are the ones that many customers send.

    The default is a judgement. A higher one spares more phrases, and leaves a thief more unmarked.
    """
    protected: frozenset[str] = frozenset()
    """A query with one of these `text_id`s is known to be popular, and gets no record."""
    retire_after: int = 1000
    """After this many calls a query has proved popular, and gets the true answer. 0 means never.

    The default is a judgement. A lower one means fewer wrong answers, but makes it cheaper for a
    thief to get the true answer by repeating a query.
    """

    def to_json(self) -> dict[str, Any]:
        fields = dict(vars(self))
        for name, value in vars(self).items():
            if isinstance(value, frozenset):
                fields[name] = sorted(value)
        return fields

    def allows(self, truth: str, wrong: str) -> bool:
        """Say whether a mark may change the label `truth` to `wrong`. Case does not matter."""
        sources = (ANY, truth.casefold())
        targets = (ANY, wrong.casefold())
        return not any(
            source.casefold() in sources and target.casefold() in targets
            for source, target in self.forbidden
        )

    def has_room(self, account: str, selected: int, distinct_queries: float) -> bool:
        """Say whether the cap allows another record for an account that has `selected` already.

        A cap is a share of the account's queries. If it were a total, a thief would use it up on
        junk first. It counts the marks to expect, so that it does not depend on any draw.
        """
        cap = self.caps.get(account, self.caps.get(ANY))
        if cap is None:
            return True
        expected_marks = (selected + 1) * MARK_SHARE
        return expected_marks <= cap * distinct_queries
