"""What every report has."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Skip:
    """Something that could not be measured, and why."""

    what: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Report:
    schema_version: int = SCHEMA_VERSION
    command: str
    notices: list[str] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(json.dumps(asdict(self), allow_nan=False))
        return document
