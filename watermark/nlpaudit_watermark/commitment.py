"""A digest that an owner publishes, fixing the keys and the records before any suspect is seen."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from nlpaudit_watermark.records import Record

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Commitment:
    """Holds no text and no account's name, so it outlives `forget`."""

    key_ids: list[str]
    leaves: list[str]
    """Oldest record first."""
    accounts: list[int]
    """For each leaf, its account's place in the order in which accounts first appear."""
    schema_version: int = SCHEMA_VERSION

    @classmethod
    def of(cls, key_ids: Sequence[str], records: Sequence[Record]) -> "Commitment":
        places = account_places(records)
        return cls(list(key_ids), [r.leaf for r in records], [places[r.account] for r in records])

    @property
    def content(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()

    def opened(self, records: Sequence[Record]) -> tuple[list[Record], dict[str, int]]:
        """Those of the records that it covers, in its order, and their accounts' places."""
        by_leaf = {record.leaf: record for record in records}
        entries = zip(self.leaves, self.accounts, strict=True)
        found = [(by_leaf.pop(leaf), place) for leaf, place in entries if leaf in by_leaf]
        return [record for record, _ in found], {record.account: place for record, place in found}


def account_places(records: Sequence[Record]) -> dict[str, int]:
    """From 1."""
    return {name: n for n, name in enumerate(dict.fromkeys(r.account for r in records), 1)}
