"""Keeps a workspace's settings equal on every machine that uses one PostgreSQL database.

Neither side is trusted to be the newer, as a database can be put back and a folder can be stale.
Keys, restrictions and the policy are merged setting by setting (see `merging`). Any other file
belongs to the machine that changed it last, and both sides note when that was.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nlpaudit.errors import AuditError, InputError
from nlpaudit.storage.database import open_database
from nlpaudit.storage.database.base import DatabaseError, Execute, Schema
from nlpaudit.storage.files import (
    overwrite_json,
    secret,
    set_aside,
    settings_lock,
    with_spare_room,
    write_file,
    write_json,
)
from nlpaudit.storage.merging import MERGED, PARTS, POLICY, merged, parsed
from nlpaudit.storage.upgrades.keys import SEALED_ROW, unseal_key
from nlpaudit_watermark.keys import Key

SCHEMA = Schema(
    name="store of settings",
    version=1,
    application_id=0x4E4C5046,
    statements=("CREATE TABLE settings (name TEXT PRIMARY KEY, digest TEXT, content BLOB)",),
)
KEYS, KEY_VARIABLE = "watermark.key", "AUDIT_WATERMARK_KEY"
AGREED = "shared.json"
SHARED = (
    *("api-keys.json", "restrictions.json", "models.json", "detector-policy.json"),
    *("previous-detector.json", "detector.json", "signature.json", "semantic-signature.json"),
    *("previous-signer.json", "signer.json", POLICY, PARTS),
)
"""A file comes after those that it needs."""
_WRAPPED_ROW = "wrapped key "
"""The row of an encrypted watermark key has this name, followed by the key's id."""
_TIME = "time of "
_NEVER_REMADE = ("signature.json", "semantic-signature.json")


class _Agreed(NamedTuple):
    """What a folder last agreed on with the database, by the name of each file."""

    digests: dict[str, str]
    times: dict[str, int]


class Sharing:
    def __init__(self, root: Path, url: str, patience: float) -> None:
        self.database = open_database(url, SCHEMA, patience)
        self._root = root
        self._patience = patience
        self._created = False
        self._key_file: dict[str, object] | None = None
        self._digests: dict[str, tuple[object, str]] = {}

    def sync(self) -> list[str]:
        """Give the files whose changes here were given up for another machine's later ones."""
        if not self._created:
            self.database.create()
            self._created = True
        try:
            with settings_lock(self._root, 10 * self._patience):
                return self._sync()
        except DatabaseError:
            # A database that was put back may have lost its tables too.
            self._created = False
            raise

    def close(self) -> None:
        self.database.close()

    def _sync(self) -> list[str]:
        own, agreed = self._own(), self._agreed()
        key_file = stamps(self._root, [KEYS])
        with self.database.transaction(write=False) as execute:
            is_agreed = own == agreed.digests == _stored(execute)
        if is_agreed and key_file == self._key_file:
            return []
        with self.database.transaction() as execute:
            self._check_watermark(execute)
            stored = _stored(execute)
            lost = [
                name for name in SHARED if self._exchange(execute, name, stored.get(name), agreed)
            ]
            times = {name: _time_of(execute, name) for name in SHARED}
            document = {"schema_version": 1, "files": _stored(execute), "times": times}
        overwrite_json(self._root / AGREED, json.dumps(document).encode())
        self._key_file = stamps(self._root, [KEYS])
        return lost

    def _check_watermark(self, execute: Execute) -> None:
        here = self._read(POLICY) if (self._root / POLICY).exists() else b""
        firsts = {key for text in (here, _content(execute, POLICY)) for key in _key_ids(text)[:1]}
        if len(firsts) > 1:
            raise InputError(
                f"{self.database.name} holds the settings of another watermark than "
                f"{self._root}'s. Give --ledger a database of its own."
            )

    def _exchange(self, execute: Execute, name: str, stored: str | None, agreed: _Agreed) -> bool:
        """Make both sides hold one version of a file. Say whether a change here was given up.

        `stored` is the digest of the database's version.
        """
        own = self._own().get(name)
        if own == stored and name != POLICY:
            return False
        here = self._read(name) if own else b""
        there = _content(execute, name)
        is_changed_here = own not in (None, agreed.digests.get(name))
        stored_time = _time_of(execute, name)
        own_time = agreed.times.get(name, 0)
        if is_changed_here and stored in (None, agreed.digests.get(name)):
            own_time = max(time.time_ns(), own_time + 1, stored_time + 1)
        elif is_changed_here and name in agreed.digests:
            own_time = (self._root / name).stat().st_mtime_ns
        versions = (here, there) if own_time > stored_time else (there, here)
        content = _winner(name, *versions)
        if content is None:
            return False
        if name == POLICY:
            self._exchange_keys(execute, _key_ids(content))
        if content != there:
            _put(execute, name, content)
            _put(execute, _TIME + name, str(max(own_time, stored_time)).encode())
        if content == here:
            return False
        is_lost = is_changed_here and name not in MERGED
        if here and (is_lost or parsed(here) is None or name in _NEVER_REMADE):
            set_aside(self._root / name)
        write_file(self._root / name, content)
        return is_lost

    def _exchange_keys(self, execute: Execute, key_ids: list[str]) -> None:
        """Store the later keys that this machine has, and fetch those that it lacks.

        They are encrypted under the first key, which never enters the database.
        """
        if len(key_ids) < 2:
            return
        # Every command loads this module, and few of them need the cryptography library.
        from nlpaudit.storage.key_wrapping import unwrap_key, wrap_key

        held = self._keys()
        first = held.get(key_ids[0])
        if first is None:
            return
        fetched = []
        for key_id in key_ids[1:]:
            if key_id in held:
                _put(execute, _WRAPPED_ROW + key_id, wrap_key(held[key_id], first))
                continue
            key = unwrap_key(_content(execute, _WRAPPED_ROW + key_id), key_id, first)
            if key is None:
                key = unseal_key(_content(execute, SEALED_ROW + key_id), key_id, first)
            # A key that does not open must not hold up other settings, such as a revocation.
            # Whatever needs that key says that it is missing.
            if key is not None:
                fetched.append(key.secret.hex())
        if fetched:
            keys = [*self._file_keys(), *fetched]
            write_json(self._root / KEYS, {"schema_version": 1, "keys": keys})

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

    def _agreed(self) -> _Agreed:
        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(self._read(AGREED))
            return _Agreed(dict(saved["files"]), dict(saved.get("times", {})))
        return _Agreed({}, {})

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


def _time_of(execute: Execute, name: str) -> int:
    return int(_content(execute, _TIME + name) or 0)


def _winner(name: str, later: bytes, earlier: bytes) -> bytes | None:
    """Give the content that both sides are to hold. A cut or damaged version never wins."""
    first, second = parsed(later), parsed(earlier)
    if first is None:
        return None if second is None else earlier
    if second is None or name not in MERGED or first == second:
        return later
    try:
        document = merged(name, first, second)
    except (LookupError, TypeError, AttributeError) as error:
        raise AuditError(f"{name} is damaged here or in the database. Put it back.") from error
    if document in (first, second):
        return later if document == first else earlier
    return with_spare_room(json.dumps(document, indent=2).encode())


def _key_ids(policy: bytes) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        return [str(key["id"]) for key in json.loads(policy)["keys"]]
    return []
