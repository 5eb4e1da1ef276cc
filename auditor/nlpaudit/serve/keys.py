"""Customers' bearer keys. Only their hashes are kept."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from filelock import FileLock
from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from nlpaudit.errors import InputError
from nlpaudit.serve.settings import Role
from nlpaudit.storage.files import read_versioned, write_json
from nlpaudit.storage.workspace import Workspace

SCHEMA_VERSION = 1
API_KEYS = "api-keys.json"
MAX_NAME = 200


class ApiKey(BaseModel, frozen=True, extra="forbid"):
    account: str
    role: Role
    sha256: str
    """A key is 256 random bits, so a slow hash would add nothing."""
    added: str
    rate_limit: NonNegativeInt | None = None
    revoked: str | None = None

    @property
    def id(self) -> str:
        return self.sha256[:12]


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_account_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()


def read_keys(workspace: Workspace) -> list[ApiKey]:
    path = workspace.root / API_KEYS
    if not path.exists():
        return []
    saved = read_versioned(path, "a file of API keys", SCHEMA_VERSION)
    try:
        return TypeAdapter(list[ApiKey]).validate_python(saved.get("keys"))
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Restore it from a backup.") from error


def add_key(workspace: Workspace, account: str, role: Role, rate_limit: int | None) -> str:
    """The secret, which is shown this once."""
    if not is_account_name(account):
        raise InputError(f"An account's name has 1 to {MAX_NAME} printable characters, unpadded.")
    secret = f"nla_{secrets.token_urlsafe(32)}"
    key = ApiKey(
        account=account, role=role, sha256=hashed(secret), added=_now(), rate_limit=rate_limit
    )
    _change(workspace, lambda keys: [*keys, key])
    return secret


def revoke_keys(workspace: Workspace, name: str) -> int:
    """One key by its id, or all of an account's. They stay listed, so a server stays locked."""
    chosen = {k.id for k in read_keys(workspace) if name in (k.account, k.id) and not k.revoked}
    if not chosen:
        raise InputError(f"No live key has the account or id {name!r}. See `audit keys list`.")
    now = {"revoked": _now()}
    _change(workspace, lambda old: [k.model_copy(update=now) if k.id in chosen else k for k in old])
    return len(chosen)


def _change(workspace: Workspace, edit: Callable[[list[ApiKey]], Sequence[ApiKey]]) -> None:
    with FileLock(workspace.file("api-keys.lock")):
        keys = [key.model_dump() for key in edit(read_keys(workspace))]
        write_json(workspace.file(API_KEYS), {"schema_version": SCHEMA_VERSION, "keys": keys})


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
