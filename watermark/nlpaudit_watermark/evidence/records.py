"""What the ledger holds about one selected query."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

LEAF_FIELDS = (
    *("tag", "digest", "key_id", "model", "account", "time_ns", "texts", "span", "truth"),
    *("wrong", "margin", "marked", "salt"),
)
"""Version 1. Published commitments hash exactly these, so the list never changes."""
STORED_FIELDS = (*LEAF_FIELDS, "shared")
"""What version 1 of the ledger and of a bundle holds."""
FRESH = "fresh-"
"""Starts the salt of a record that was drawn afresh. In the salt, a commitment covers it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    tag: str
    digest: str
    key_id: str
    model: str
    account: str
    """The account that it was drawn for. In release 0.1, that was the first to send the query."""
    time_ns: int
    texts: tuple[str, ...]
    span: bool
    """Whether the answers are spans of a passage, as opposed to labels."""
    truth: str
    wrong: str
    """What a mark was answered with, and what a control would have been."""
    margin: float
    """How strongly the model preferred the truth, in logits."""
    marked: bool
    salt: str
    """Makes the draw fresh, and keeps the leaf from confirming a guess at a forgotten text."""
    shared: bool = False
    """Whether another account may have got this answer too. A fresh record is never shared."""

    @property
    def is_fresh(self) -> bool:
        """Whether no client could have known the draw beforehand, whatever other ledgers held."""
        return self.salt.startswith(FRESH)

    @property
    def draw_salt(self) -> str:
        """The salt with which its key made it a mark or a control."""
        return self.salt if self.is_fresh else ""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STORED_FIELDS}

    @property
    def leaf(self) -> str:
        """What a commitment holds of this record."""
        fixed = {name: getattr(self, name) for name in LEAF_FIELDS}
        return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()

    @property
    def probe_id(self) -> str:
        """Says nothing of the record, so sorting by it shuffles marks and controls together."""
        return hashlib.sha256(f"probe {self.tag}".encode()).hexdigest()[:20]


def fold(text: str) -> str:
    """Letters and digits alone, without case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def text_id(texts: Sequence[str]) -> str:
    """The same for one query under any tokenizer, spacing or case."""
    folded = [fold(text) or "".join(text.split()) for text in texts]
    return hashlib.sha256(json.dumps(folded).encode()).hexdigest()[:32]
