"""What every report has."""

import json
import os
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
    schema_version: int = 1
    """Each kind of report has its own. A subclass raises it by stating another default."""
    command: str
    notices: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """Those of the notices that limit how far the result can be trusted."""
    skips: list[Skip] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return as_json(self)


def as_json(value: Any) -> dict[str, Any]:
    """A report or its settings, in plain values."""
    return dict(json.loads(json.dumps(asdict(value), allow_nan=False, default=os.fspath)))
