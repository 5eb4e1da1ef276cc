"""This module stores the blocked and throttled accounts, and the quota for those not vetted."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from math import inf

from nlpaudit.settings import ANONYMOUS
from nlpaudit.storage.files import Format, reporting_damage, validated
from nlpaudit.storage.merging import RESTRICTIONS as RESTRICTIONS
from nlpaudit.storage.merging import Document, write_settings
from nlpaudit.storage.parts import refuse_if_lost
from nlpaudit.storage.upgrades.serving import upgrade_restrictions
from nlpaudit.storage.workspace import Workspace

_FORMAT = Format(
    "a file of restricted accounts", 2, upgrade_restrictions, fix="Put it back from a backup."
)


@dataclass(frozen=True)
class Restriction:
    """An account is either blocked or throttled."""

    blocked: bool = False
    rate_limit: int | None = None
    """A throttled account may send this many queries a minute."""

    def __str__(self) -> str:
        return "blocked" if self.blocked else f"throttled to {self.rate_limit} a minute"

    def stricter(self, other: "Restriction") -> "Restriction":
        """Return whichever of the two lets an account send less."""
        return min(self, other, key=lambda limit: 0 if limit.blocked else limit.rate_limit or inf)


@dataclass(frozen=True)
class Restrictions:
    """These are all the limits that the owner has put on accounts."""

    accounts: dict[str, Restriction] = field(default_factory=dict)
    monthly_quota: int | None = None
    """It holds for every account that has no quota of its own and is not `vetted`."""
    vetted: list[str] = field(default_factory=list)

    def quota_of(self, account: str) -> int | None:
        """Return the monthly quota that holds for an account, or None if it is exempt."""
        # All callers without a key share one account, so one of them could spend it for all.
        is_spared = account == ANONYMOUS or account in self.vetted
        return None if is_spared else self.monthly_quota


def read_restrictions(workspace: Workspace) -> Restrictions:
    """Read the restrictions. A workspace without the file has none."""
    path = workspace.root / RESTRICTIONS
    if not path.exists():
        return Restrictions()
    saved = _FORMAT.read(path)
    with reporting_damage(path, _FORMAT.fix):
        # "accounts" has a default, but a file without it is damaged and must not unblock anyone.
        return validated(Restrictions, {**saved, "accounts": saved["accounts"]})


def change_restrictions(
    workspace: Workspace, edit: Callable[[Restrictions], Restrictions]
) -> Restrictions:
    """Edit the stored restrictions under the workspace's lock, and return the result."""
    with workspace.changing():
        refuse_if_lost(workspace.root, RESTRICTIONS)
        changed = edit(read_restrictions(workspace))
        document = {"schema_version": _FORMAT.version, **asdict(changed)}
        write_settings(workspace.file(RESTRICTIONS), document)
    return changed


def restate_restrictions(workspace: Workspace, restrictions: Restrictions, other: Document) -> None:
    """Store restrictions so that all of them outlast a merge with the `other` file."""
    document = {"schema_version": _FORMAT.version, **asdict(restrictions)}
    write_settings(workspace.file(RESTRICTIONS), document, overriding=other)


def restrict(workspace: Workspace, changes: Mapping[str, Restriction | None]) -> None:
    """Block or throttle accounts. None lifts an account's restriction."""

    def edit(current: Restrictions) -> Restrictions:
        merged = {**current.accounts, **changes}
        remaining = {name: restriction for name, restriction in merged.items() if restriction}
        return replace(current, accounts=remaining)

    change_restrictions(workspace, edit)
