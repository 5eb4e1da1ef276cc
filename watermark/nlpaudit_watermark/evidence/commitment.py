"""This module makes the digest that an owner publishes before it has seen any suspect.

An owner who already had a suspect's answers could try keys, or drop records, until an innocent
model looked guilty. A commitment lists the keys' ids and a hash of every record, and the owner
publishes the hash of that list. Anyone can later check that the evidence uses the same keys and
records. The digest does not show when it was made: the place where it was published must do that.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.records import Record

SCHEMA_VERSION = 3
"""Version 3 has the fields of version 2, and may cover fresh records and a score signature."""
_FIELDS = (
    "key_ids",
    "leaves",
    "places",
    "shared",
    "erased",
    "contested",
    "schema_version",
    "signature",
)
"""Published digests hash exactly these, so the list never changes."""
_SEMANTIC_FIELDS = ("semantic", "semantic_from")
"""Versions 2 and later hash these as well."""
_NUMBER_LIMIT = 10**12
"""No ledger is this large. The share of alpha of a far higher place would round to 0."""


@dataclass(frozen=True)
class Commitment:
    """A commitment fixes the keys, the records and the signatures that a test may use.

    It holds no text and no account's name, so it can be kept when those are erased.
    """

    key_ids: list[str]
    leaves: list[str]
    """This has the hash of each record (`Record.leaf`), oldest first."""
    places: list[int]
    """This has the place of each record's account, as in `AlphaBudget.places`."""
    shared: list[bool]
    """This has `Record.shared` for each record. It can change, so the leaf leaves it out."""
    erased: list[int]
    """These are the places of the accounts that had been erased."""
    contested: int
    """This is `AlphaBudget.contested` at the time."""
    schema_version: int = SCHEMA_VERSION
    signature: str | None = None
    """This is the digest of the word-vote signature's spec, if there is one."""
    semantic: str | None = None
    """This is the digest of the newest spec in semantic-signature.json, if there is one."""
    semantic_from: int = 0
    """This is the place, from 1, of the semantic signature's first key. It is 0 without one."""

    def __post_init__(self) -> None:
        """Check the content, since an owner could publish the digest of one that is ill-formed."""
        # The last two may be 0, so 1 is added to them.
        numbers = [*self.places, *self.erased, self.contested + 1, self.semantic_from + 1]
        if not all(type(number) is int and 0 < number < _NUMBER_LIMIT for number in numbers):
            raise ValueError("a commitment's places and counts must be whole numbers")
        if self.semantic_from > len(self.key_ids):
            raise ValueError("a commitment's signature must start at one of its keys")
        if bool(self.semantic) != bool(self.semantic_from):
            raise ValueError("a commitment's signature must have both a digest and a first key")
        if self.semantic and not self._has_semantic_fields:
            raise ValueError("a commitment of version 1 cannot have a semantic signature")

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
        """Make a commitment to these keys and records. The records must be oldest first."""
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
        """Return the fields that a commitment of this version has."""
        names = list(_FIELDS)
        if self._has_semantic_fields:
            names += _SEMANTIC_FIELDS
        return {name: getattr(self, name) for name in names}

    @property
    def content(self) -> str:
        """This is the exact text that is hashed. It leaves out the fields that are None."""
        fields = {name: value for name, value in self.to_json().items() if value is not None}
        return json.dumps(fields, sort_keys=True)

    @property
    def digest(self) -> str:
        """This is the hash that the owner publishes."""
        return hashlib.sha256(self.content.encode()).hexdigest()

    def opened(self, records: Sequence[Record]) -> tuple[list[Record], AlphaBudget]:
        """Return those records that it covers, in its order, and the budget for testing them.

        An account none of whose records is among `records` counts as erased, which costs alpha.
        """
        by_leaf = {record.leaf: record for record in records}
        covered = []
        accounts_and_places = set()
        for leaf, place, shared in zip(self.leaves, self.places, self.shared, strict=True):
            # The record is taken out, so that a leaf that is listed twice counts only once.
            record = by_leaf.pop(leaf, None)
            if record is not None:
                covered.append(replace(record, shared=shared or record.shared))
                accounts_and_places.add((record.account, place))

        # Accounts that shared a place would spend its share of alpha twice.
        place_by_account = dict(accounts_and_places)
        present_places = {place for _, place in accounts_and_places}
        if not len(accounts_and_places) == len(place_by_account) == len(present_places):
            raise ValueError("a commitment must give each account one place of its own")
        alpha_budget = AlphaBudget(
            places=place_by_account,
            erased=sorted({*self.erased, *self.places} - present_places),
            contested=self.contested,
            beside_signature=bool(self.signature or self.semantic),
        )
        return covered, alpha_budget
