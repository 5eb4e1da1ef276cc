"""The accounts that the owner has blocked or throttled."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from nlpaudit.storage.files import damage, read_versioned, typed, write_urgent_json
from nlpaudit.storage.workspace import Workspace

SCHEMA_VERSION = 1
RESTRICTIONS = "restrictions.json"


@dataclass(frozen=True)
class Restriction:
    blocked: bool = False
    rate_limit: int | None = None
    """Queries a minute."""

    def __str__(self) -> str:
        return "blocked" if self.blocked else f"throttled to {self.rate_limit} a minute"


def read_restrictions(workspace: Workspace) -> dict[str, Restriction]:
    path = workspace.root / RESTRICTIONS
    if not path.exists():
        return {}
    saved = read_versioned(path, "a file of restricted accounts", SCHEMA_VERSION)
    with damage(path, "Delete it, and block or throttle the accounts again."):
        return typed(dict[str, Restriction], saved["accounts"])


def restrict(workspace: Workspace, changes: Mapping[str, Restriction | None]) -> None:
    """None lifts an account's restriction."""
    with workspace.changing("restrictions.lock"):
        known = {**read_restrictions(workspace), **changes}
        accounts = {name: asdict(own) for name, own in known.items() if own}
        document = {"schema_version": SCHEMA_VERSION, "accounts": accounts}
        write_urgent_json(workspace.file(RESTRICTIONS), document)
