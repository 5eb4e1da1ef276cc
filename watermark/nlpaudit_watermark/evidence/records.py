"""This module defines a record, which is what the ledger holds about one selected query."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

LEAF_FIELDS = (
    "tag",
    "digest",
    "key_id",
    "model",
    "account",
    "time_ns",
    "texts",
    "span",
    "truth",
    "wrong",
    "margin",
    "marked",
    "salt",
)
"""Published commitments hash exactly these fields of a record, so the list never changes."""
STORED_FIELDS = (*LEAF_FIELDS, "shared")
"""The ledger and a bundle of evidence hold these fields of a record."""
FRESH = "fresh-"
"""A salt starts with this if it took part in its record's draw, as none did in release 0.1.

It is a part of the salt, and not a field of its own, so that commitments cover it.
"""


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """A record is a mark, which got a wrong answer, or a control, which got the true one."""

    tag: str
    """This is the record's name in the ledger. Only the key can work it out from the query."""
    digest: str
    """This is the hash of the query's token ids."""
    key_id: str
    model: str
    """This identifies the version of the model that answered."""
    account: str
    """The record was drawn for this account. In release 0.1, it was the first to send the query."""
    time_ns: int
    """This fixes the record's turn in the test. It is later than that of every earlier record."""
    texts: tuple[str, ...]
    span: bool
    """This says whether the answers are spans of a passage, as opposed to labels."""
    truth: str
    """This is the model's own answer."""
    wrong: str
    """A mark was answered with this. A control would have been, had it been drawn as a mark."""
    margin: float
    """This is how strongly the model preferred the true answer, in logits."""
    marked: bool
    salt: str
    """This random text makes the draw fresh, and keeps the leaf from confirming a guessed query."""
    shared: bool = False
    """This says whether another account may have got this answer too. No fresh record is shared."""

    @property
    def is_fresh(self) -> bool:
        """A record is fresh if its draw used a new salt, so no client can have known the result."""
        return self.salt.startswith(FRESH)

    @property
    def draw_salt(self) -> str:
        """This is the salt with which `Key.is_mark` made the record a mark or a control."""
        return self.salt if self.is_fresh else ""

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STORED_FIELDS}

    @property
    def leaf(self) -> str:
        """This is the record's hash, which a commitment holds in place of the record."""
        fields = {name: getattr(self, name) for name in LEAF_FIELDS}
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    @property
    def probe_id(self) -> str:
        """This names the query in a file of probes.

        It reveals nothing of the record, so sorting by it shuffles marks and controls together.
        """
        return hashlib.sha256(f"probe {self.tag}".encode()).hexdigest()[:20]


def fold(text: str) -> str:
    """Return only the text's letters and digits, without case or accents."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return "".join(filter(str.isalnum, decomposed))


def text_id(texts: Sequence[str]) -> str:
    """Return an id for a query that is the same under any tokenizer, spacing or case."""
    # A text with no letter or digit keeps its symbols, or all such texts would have one id.
    folded = [fold(text) or "".join(text.split()) for text in texts]
    return hashlib.sha256(json.dumps(folded).encode()).hexdigest()[:32]
