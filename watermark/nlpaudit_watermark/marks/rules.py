"""The owner's budget of wrong answers. Every rule treats marks and controls alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nlpaudit_watermark.keys import MARK_SHARE

ANY = "*"


@dataclass(frozen=True, kw_only=True)
class Rules:
    exempt: frozenset[str] = frozenset()
    """Accounts that always get the true answer."""
    caps: Mapping[str, float] = field(default_factory=dict)
    """By account, or for `ANY`: the largest share of its distinct queries to mark."""
    forbidden: frozenset[tuple[str, str]] = frozenset()
    """Changes from one label to another. Either may be `ANY`."""
    min_tokens: int = 8
    """Short phrases are the ones that many customers send."""
    protected: frozenset[str] = frozenset()
    """The `text_id` of each query that is known to be popular."""
    retire_after: int = 1000
    """After this many calls a query has proved popular, and gets the true answer. 0 is never."""

    def to_json(self) -> dict[str, Any]:
        return {k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(self).items()}

    def allows(self, truth: str, wrong: str) -> bool:
        truth, wrong = truth.casefold(), wrong.casefold()
        return not any(
            source.casefold() in (ANY, truth) and target.casefold() in (ANY, wrong)
            for source, target in self.forbidden
        )

    def has_room(self, account: str, selected: int, distinct: float) -> bool:
        """A share and never a total, or a thief would spend the cap on junk first."""
        cap = self.caps.get(account, self.caps.get(ANY))
        return cap is None or (selected + 1) * MARK_SHARE <= cap * distinct
