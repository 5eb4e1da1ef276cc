"""This module keeps the API keys, and uses them to tell who is calling and whether they may.

A key has one of three roles. A customer's key belongs to one account. A gateway's key may name any
account in a header. An operator's key may read the metrics. Only each key's hash is stored.
"""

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
"""An account's name may have this many characters. Names are stored, logged and shown."""
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
"""Any of these shows that a request was relayed, and so may have come from another machine."""


class ApiKey(BaseModel, frozen=True, extra="forbid"):
    """This is one entry of `api-keys.json`.

    Its limits override the server's, unless they are None.
    """

    account: str
    role: Role
    sha256: str
    """This is the hash of the secret. That is 256 random bits, so a slow hash would add nothing."""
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
    """This is the account that a request is for, and how much that account may ask."""

    account: str
    allowance: Allowance


@dataclass(frozen=True)
class _Keyring:
    """These are the keys as the server uses them."""

    live: dict[str, ApiKey]
    """These are the keys that have not been revoked, by their hashes."""
    required: bool
    """This is true if a key for queries was ever made. Revoking the last must not open a server."""


class Access:
    """This checks each request's headers against the workspace's keys, as they are now."""

    def __init__(self, state: SharedState, settings: ServeSettings, loopback: bool) -> None:
        """Load the keys, and refuse settings that would leave the server open.

        `loopback` says that the server listens only to its own machine.
        """

        def load() -> _Keyring:
            keys = read_keys(state.workspace)
            live = {key.sha256: key for key in keys if not key.revoked}
            return _Keyring(live, any(key.role != OPERATOR for key in keys))

        self._settings = settings
        self._loopback = loopback
        self._file = state.follow([API_KEYS], load, self._report_unreadable)
        roles = {key.role for key in self._keyring().live.values()}
        has_query_key = any(role != OPERATOR for role in roles)
        if not loopback and not has_query_key:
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
        """This is true if a request without a valid key is refused."""
        return self._keyring().required or not self._loopback

    def check_keys_are_readable(self) -> None:
        """Raise a refusal if the file of keys cannot be read, as every request then would."""
        self._keyring()

    def caller(self, headers: Headers) -> Caller:
        """Admit a request, and give its account and that account's allowance."""
        key = self.admit(headers)
        allowance = self._allowance(key)
        account_header = self._settings.account_header
        if key and (account_header is None or key.role != GATEWAY):
            return Caller(key.account, allowance)
        if account_header is None:
            return Caller(ANONYMOUS, allowance)
        # A second value would be the customer's own, which the gateway failed to remove.
        names = [_decoded(value) for value in headers.getlist(account_header)]
        if len(names) != 1 or not is_account_name(names[0]):
            raise Refusal(
                "malformed", f"The request needs one {account_header} header with an account."
            )
        return Caller(names[0], allowance)

    def admit(self, headers: Headers) -> ApiKey | None:
        """Give the request's key, or None if it needs none. Raise a refusal if it lacks one."""
        key = self._key(headers)
        if key is None and self.needs_keys:
            raise Refusal("unauthorized", "Send a valid key, as `Authorization: Bearer KEY`.")
        return key

    def is_operator(self, headers: Headers) -> bool:
        """Say whether a request comes from the operator.

        With no keys at all and no sign of a gateway, whoever is on this machine is the operator.
        """
        key = self._key(headers)
        if key:
            return key.role == OPERATOR
        if self._settings.account_header or any(name in headers for name in _PROXY_HEADERS):
            return False
        return not self.needs_keys and not self._keyring().live

    def _allowance(self, key: ApiKey | None) -> Allowance:
        """Give the key's own limits, with the server's in place of any that it lacks."""
        settings = self._settings
        if key is None:
            return Allowance(settings.rate_limit, settings.daily_quota, settings.monthly_quota)
        return Allowance(
            rate_limit=key.rate_limit or settings.rate_limit,
            daily_quota=key.daily_quota or settings.daily_quota,
            monthly_quota=key.monthly_quota or settings.monthly_quota,
        )

    def _key(self, headers: Headers) -> ApiKey | None:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        live_keys = self._keyring().live
        if scheme.lower() != "bearer":
            return None
        return live_keys.get(hashed(secret.strip()))

    def _keyring(self) -> _Keyring:
        keyring = self._file.current()
        if self._file.faulty:
            raise Refusal("not_ready", "The server cannot check keys just now.", retry_after=1)
        return keyring or _Keyring(live={}, required=False)

    def _report_unreadable(self, reason: str) -> None:
        log.error("Every request is being refused, as the API keys cannot be read. %s", reason)


def hashed(secret: str) -> str:
    """Give the hash under which a key's secret is stored."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_account_name(name: str) -> bool:
    """Say whether a name is short enough and printable, with no space at either end."""
    return 0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()


def read_keys(workspace: Workspace) -> list[ApiKey]:
    """Give all of the workspace's keys, including the revoked ones."""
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
    """Make a key and store its hash. Give the secret, which can never be shown again."""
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
    """Revoke one key by its id, or all of an account's keys, and say how many that was.

    Revoked keys stay in the file, so that a server with no live key still asks for one.
    """
    ids_to_revoke = {
        key.id for key in read_keys(workspace) if name in (key.account, key.id) and not key.revoked
    }
    if not ids_to_revoke:
        raise InputError(f"No live key has the account or id {name!r}. See `audit keys list`.")
    now = _now()

    def revoked_if_chosen(key: ApiKey) -> ApiKey:
        if key.id in ids_to_revoke:
            return key.model_copy(update={"revoked": now})
        return key

    _change(workspace, lambda keys: [revoked_if_chosen(key) for key in keys])
    return len(ids_to_revoke)


def _change(workspace: Workspace, edit: Callable[[list[ApiKey]], Sequence[ApiKey]]) -> None:
    """Read the keys, edit them and write them back, all under the settings' lock."""
    with workspace.changing():
        keys = edit(read_keys(workspace))
        document = {"schema_version": _FORMAT.version, "keys": [key.model_dump() for key in keys]}
        write_urgent_json(workspace.file(API_KEYS), document)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _decoded(value: str) -> str:
    """Decode a header's value again. It was read as Latin-1, but gateways send UTF-8."""
    return value.encode("latin-1").decode(errors="backslashreplace")
