"""A digest that an owner publishes, fixing the keys and the records before any suspect is seen."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.records import Record

SCHEMA_VERSION = 3
"""It has the fields of version 2, and may cover fresh records and a score signature."""
_FIELDS = (
    *("key_ids", "leaves", "places", "shared", "erased", "contested"),
    *("schema_version", "signature"),
)
"""Published digests hash exactly these, so the list never changes."""
_SEMANTIC_FIELDS = ("semantic", "semantic_from")
"""Later versions hash these as well."""


@dataclass(frozen=True)
class Commitment:
    """Holds no text and no account's name, so it outlives `forget`."""

    key_ids: list[str]
    leaves: list[str]
    """Oldest record first."""
    places: list[int]
    """For each leaf, its account's."""
    shared: list[bool]
    erased: list[int]
    contested: int
    schema_version: int = SCHEMA_VERSION
    signature: str | None = None
    """The digest of the word-vote signature. The content leaves it out if there is none."""
    semantic: str | None = None
    """The digest of the newest spec in semantic-signature.json."""
    semantic_from: int = 0
    """The place of its first key."""

    def __post_init__(self) -> None:
        """A digest hides its content, so a reader must not trust that it is well formed."""
        numbers = [*self.places, *self.erased, self.contested + 1, self.semantic_from + 1]
        if not all(type(number) is int and 0 < number < 10**12 for number in numbers):
            raise ValueError("a commitment's places and counts are whole numbers")
        if self.semantic_from > len(self.key_ids):
            raise ValueError("a commitment's signature starts at one of its keys")
        if bool(self.semantic) != bool(self.semantic_from):
            raise ValueError("a commitment's signature has a digest and a first key")
        if self.semantic and not self._has_semantic_fields:
            raise ValueError("a commitment of version 1 has no semantic signature")

    @property
    def _has_semantic_fields(self) -> bool:
        return self.schema_version > 1

    @classmethod
    def of(
        cls,
        key_ids: Sequence[str],
        records: Sequence[Record],
        alpha_budget: AlphaBudget,
        signature: str | None = None,
        semantic: str | None = None,
        semantic_from: int = 0,
    ) -> "Commitment":
        return cls(
            key_ids=list(key_ids),
            leaves=[record.leaf for record in records],
            places=[alpha_budget.places[record.account] for record in records],
            shared=[record.shared for record in records],
            erased=list(alpha_budget.erased),
            contested=alpha_budget.contested,
            signature=signature,
            semantic=semantic,
            semantic_from=semantic_from,
        )

    def to_json(self) -> dict[str, Any]:
        names = (*_FIELDS, *(_SEMANTIC_FIELDS if self._has_semantic_fields else ()))
        return {name: getattr(self, name) for name in names}

    @property
    def content(self) -> str:
        fields = {name: value for name, value in self.to_json().items() if value is not None}
        return json.dumps(fields, sort_keys=True)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()

    def opened(self, records: Sequence[Record]) -> tuple[list[Record], AlphaBudget]:
        """Those of the records that it covers, in its order, and what a test of them may spend."""
        by_leaf = {record.leaf: record for record in records}
        found, places = [], set()
        for leaf, place, shared in zip(self.leaves, self.places, self.shared, strict=True):
            if record := by_leaf.pop(leaf, None):
                found.append(replace(record, shared=shared or record.shared))
                places.add((record.account, place))
        by_name, present = dict(places), {place for _, place in places}
        if not len(places) == len(by_name) == len(present):
            raise ValueError("a commitment gives each account one place of its own")
        erased = sorted({*self.erased, *self.places} - present)
        return found, AlphaBudget(
            by_name, erased, self.contested, beside_signature=bool(self.signature or self.semantic)
        )
