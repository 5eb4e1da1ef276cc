"""Keeps a workspace's settings equal on every machine that uses one PostgreSQL database.

Each folder notes what it last agreed on with the database. A file that has changed here since is
sent, and one that has changed there is fetched. If both have changed, the database wins.
"""

import hashlib
import hmac
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from nlpaudit.errors import AuditError, InputError
from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import Execute, Schema
from nlpaudit.storage.files import overwrite_json, secret, write_file, write_json
from nlpaudit_watermark.keys import Key

SCHEMA = Schema(
    name="store of settings",
    version=1,
    application_id=0x4E4C5046,
    statements=("CREATE TABLE settings (name TEXT PRIMARY KEY, digest TEXT, content BLOB)",),
)
POLICY, KEYS, KEY_VARIABLE = "watermark.json", "watermark.key", "AUDIT_WATERMARK_KEY"
AGREED = "shared.json"
SHARED = (
    *("api-keys.json", "restrictions.json", "models.json", "detector-policy.json"),
    *("previous-detector.json", "detector.json", "signature.json", "semantic-signature.json"),
    *("previous-signer.json", "signer.json", POLICY),
)
"""A file comes after those that it needs."""
_SEALED = "sealed key "


class Sharing:
    def __init__(self, root: Path, url: str, patience: float) -> None:
        self._root, self._database = root, open_database(url, SCHEMA, patience)
        self._patience, self._created = patience, False
        self._digests: dict[str, tuple[object, str]] = {}

    def sync(self) -> list[str]:
        """Gives the files whose changes here were given up for another machine's."""
        if not self._created:
            self._database.create()
            self._created = True
        with FileLock(self._root / "shared.lock", timeout=10 * self._patience):
            own, agreed = self._own(), self._agreed()
            with self._database.transaction(write=False) as execute:
                if own == agreed == _stored(execute):
                    return []
            with self._database.transaction() as execute:
                lost = self._exchange(execute, own, agreed)
                stored = _stored(execute)
            content = json.dumps({"schema_version": 1, "files": stored}).encode()
            overwrite_json(self._root / AGREED, content)
        return lost

    def close(self) -> None:
        self._database.close()

    def _exchange(
        self, execute: Execute, own: Mapping[str, str], agreed: Mapping[str, str]
    ) -> list[str]:
        stored, lost = _stored(execute), []
        if POLICY in own and POLICY in stored:
            first = (_key_ids(text)[:1] for text in (self._read(POLICY), _content(execute, POLICY)))
            if len({key for keys in first for key in keys}) > 1:
                raise InputError(
                    f"{self._database.name} holds the settings of another watermark than "
                    f"{self._root}'s. Give --ledger a database of its own."
                )
        for name in SHARED:
            here, there, before = own.get(name), stored.get(name), agreed.get(name)
            if here == there:
                continue
            if here and there in (None, before):
                # A half-written or damaged file must not reach every replica.
                if _is_whole(content := self._read(name)):
                    self._seal_keys(execute, _key_ids(content) if name == POLICY else [])
                    _put(execute, name, content)
                continue
            content = _content(execute, name)
            self._unseal_keys(execute, _key_ids(content) if name == POLICY else [])
            if here not in (None, before):
                write_file(self._root / f"{name}.replaced", self._read(name))
                lost.append(name)
            write_file(self._root / name, content)
        return lost

    def _seal_keys(self, execute: Execute, ids: list[str]) -> None:
        """Later keys travel under the first, which never enters the database."""
        known = self._keys() if ids[1:] else {}
        for later in ids[1:]:
            if later in known and ids[0] in known:
                _put(execute, _SEALED + later, _padded(known[later].secret, known[ids[0]], later))

    def _unseal_keys(self, execute: Execute, ids: list[str]) -> None:
        known = self._keys() if ids[1:] else {}
        sealed = {n: _content(execute, _SEALED + n) for n in ids[1:] if n not in known}
        if any(sealed.values()) and (first := known.get(ids[0])):
            new = [_padded(content, first, n).hex() for n, content in sealed.items() if content]
            write_json(self._root / KEYS, {"schema_version": 1, "keys": [*self._file_keys(), *new]})

    def _keys(self) -> dict[str, Key]:
        keys = []
        for text in [*secret(KEY_VARIABLE).split(","), *self._file_keys()]:
            with suppress(TypeError, ValueError):
                keys.append(Key(bytes.fromhex(text)))
        return {key.id: key for key in keys}

    def _file_keys(self) -> list[str]:
        if not (self._root / KEYS).exists():
            return []
        try:
            return list(json.loads(self._read(KEYS))["keys"])
        except (ValueError, LookupError, TypeError) as error:
            raise AuditError(f"{self._root / KEYS} is damaged. Restore that file alone.") from error

    def _own(self) -> dict[str, str]:
        found = {}
        for name, stamp in stamps(self._root, SHARED).items():
            if self._digests.get(name, (None,))[0] != stamp:
                self._digests[name] = stamp, hashlib.sha256(self._read(name)).hexdigest()
            found[name] = self._digests[name][1]
        return found

    def _agreed(self) -> dict[str, str]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            return dict(json.loads(self._read(AGREED))["files"])
        return {}

    def _read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()


def stamps(root: Path, names: Iterable[str]) -> dict[str, object]:
    """For each of those files that is there, something that changes when it does."""
    found: dict[str, object] = {}
    for name in names:
        with suppress(FileNotFoundError):
            facts = os.stat(root / name)
            found[name] = facts.st_ino, facts.st_mtime_ns, facts.st_size
    return found


def _stored(execute: Execute) -> dict[str, str]:
    rows = execute("SELECT name, digest FROM settings").fetchall()
    return {name: digest for name, digest in rows if name in SHARED}


def _content(execute: Execute, name: str) -> bytes:
    row = execute("SELECT content FROM settings WHERE name = ?", (name,)).fetchone()
    return bytes(row[0]) if row else b""


def _put(execute: Execute, name: str, content: bytes) -> None:
    execute(
        "INSERT INTO settings VALUES (?, ?, ?) ON CONFLICT (name) "
        "DO UPDATE SET digest = excluded.digest, content = excluded.content",
        (name, hashlib.sha256(content).hexdigest(), content),
    )


def _is_whole(content: bytes) -> bool:
    with suppress(ValueError, TypeError):
        return "schema_version" in json.loads(content)
    return False


def _key_ids(policy: bytes) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        return [str(key["id"]) for key in json.loads(policy)["keys"]]
    return []


def _padded(content: bytes, first: Key, key_id: str) -> bytes:
    """Its own inverse. Each pad is used for one key only, which its id then authenticates."""
    pad = hmac.digest(first.secret, f"nlpaudit/seal/{key_id}".encode(), "sha256")
    return bytes(a ^ b for a, b in zip(content, pad, strict=True))
