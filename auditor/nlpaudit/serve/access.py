"""Customers' bearer keys, of which only hashes are kept: who is calling, and whether they may."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError
from starlette.datastructures import Headers

from nlpaudit.apis.refusals import Refusal
from nlpaudit.errors import InputError
from nlpaudit.serve.allowances import Allowance
from nlpaudit.serve.logs import log
from nlpaudit.serve.settings import GATEWAY, OPERATOR, Role, ServeSettings
from nlpaudit.settings import ANONYMOUS
from nlpaudit.storage.files import Format, write_urgent_json
from nlpaudit.storage.merging import API_KEYS
from nlpaudit.storage.parts import refuse_if_lost
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.upgrades.serving import upgrade_api_keys
from nlpaudit.storage.workspace import Workspace

_FORMAT = Format(
    "a file of API keys",
    2,
    upgrade_api_keys,
    fix=(
        "Restore that file alone from a backup, and revoke again any key that you have revoked "
        "since."
    ),
)
MAX_NAME = 200
_LIMITS = tuple(vars(Allowance()))
_PROXIED = ("forwarded", "x-forwarded-for", "x-real-ip", "via")


class ApiKey(BaseModel, frozen=True, extra="forbid"):
    account: str
    role: Role
    sha256: str
    """A key is 256 random bits, so a slow hash would add nothing."""
    added: str
    rate_limit: NonNegativeInt | None = None
    revoked: str | None = None
    daily_quota: NonNegativeInt | None
    monthly_quota: NonNegativeInt | None

    @property
    def id(self) -> str:
        return self.sha256[:12]


@dataclass(frozen=True)
class Caller:
    account: str
    allowance: Allowance


@dataclass(frozen=True)
class _Keyring:
    live: dict[str, ApiKey]
    required: bool
    """Whether any key for queries was ever made. Revoking the last must not open the server."""


class Access:
    def __init__(self, state: SharedState, settings: ServeSettings, loopback: bool) -> None:
        def load() -> _Keyring:
            keys = read_keys(state.workspace)
            live = {key.sha256: key for key in keys if not key.revoked}
            return _Keyring(live, any(key.role != OPERATOR for key in keys))

        self._settings, self._loopback = settings, loopback
        self._file = state.follow([API_KEYS], load, self._unreadable)
        roles = {key.role for key in self._keyring().live.values()}
        if not loopback and not roles - {OPERATOR}:
            raise InputError(
                f"Anyone who reaches {settings.host} could query the model, as there are no API "
                "keys. Run `audit keys add ACCOUNT` first, or leave out --host."
            )
        if settings.account_header and self.needs_keys and GATEWAY not in roles:
            raise InputError(
                "With API keys, only a gateway's key may name an account in a header. Run "
                "`audit keys add NAME --role gateway`, or leave out --account-header."
            )

    @property
    def needs_keys(self) -> bool:
        return self._keyring().required or not self._loopback

    def caller(self, headers: Headers) -> Caller:
        key, header = self.admit(headers), self._settings.account_header
        limit = Allowance(*(getattr(key, n, None) or getattr(self._settings, n) for n in _LIMITS))
        if header is None or (key and key.role != GATEWAY):
            return Caller(key.account if key else ANONYMOUS, limit)
        # A second value would be the customer's own, which the gateway failed to remove.
        names = [_decoded(value) for value in headers.getlist(header)]
        if len(names) != 1 or not is_account_name(names[0]):
            raise Refusal("malformed", f"The request needs one {header} header with an account.")
        return Caller(names[0], limit)

    def admit(self, headers: Headers) -> ApiKey | None:
        key = self._key(headers)
        if key is None and self.needs_keys:
            raise Refusal("unauthorized", "Send a valid key, as `Authorization: Bearer KEY`.")
        return key

    def is_operator(self, headers: Headers) -> bool:
        """With no keys and no sign of a gateway, whoever is on this machine is the operator."""
        if key := self._key(headers):
            return key.role == OPERATOR
        relayed = self._settings.account_header or any(name in headers for name in _PROXIED)
        return not (relayed or self.needs_keys or self._keyring().live)

    def _key(self, headers: Headers) -> ApiKey | None:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        live = self._keyring().live
        return live.get(hashed(secret.strip())) if scheme.lower() == "bearer" else None

    def _keyring(self) -> _Keyring:
        keyring = self._file.current()
        if self._file.faulty:
            raise Refusal("not_ready", "The server cannot check keys just now.", 1)
        return keyring or _Keyring({}, False)

    def _unreadable(self, reason: str) -> None:
        log.error("Every request is being refused, as the API keys do not read. %s", reason)


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_account_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()


def read_keys(workspace: Workspace) -> list[ApiKey]:
    path = workspace.root / API_KEYS
    if not path.exists():
        refuse_if_lost(workspace.root, API_KEYS)
        return []
    saved = _FORMAT.read(path)
    try:
        return TypeAdapter(list[ApiKey]).validate_python(saved["keys"])
    except ValidationError as error:
        raise InputError(f"{path} is damaged. {_FORMAT.fix}") from error


def add_key(workspace: Workspace, account: str, role: Role, allowance: Allowance) -> str:
    """The secret, which is shown this once."""
    if not is_account_name(account):
        raise InputError(f"An account's name has 1 to {MAX_NAME} printable characters, unpadded.")
    secret = f"nla_{secrets.token_urlsafe(32)}"
    key = ApiKey(
        account=account,
        role=role,
        sha256=hashed(secret),
        added=_now(),
        **vars(allowance),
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
    with workspace.changing():
        keys = edit(read_keys(workspace))
        document = {"schema_version": _FORMAT.version, "keys": [key.model_dump() for key in keys]}
        write_urgent_json(workspace.file(API_KEYS), document)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _decoded(value: str) -> str:
    """Headers arrive as Latin-1, and gateways send UTF-8."""
    return value.encode("latin-1").decode(errors="backslashreplace")
