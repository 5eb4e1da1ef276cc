"""This module keeps a workspace's settings equal on all machines that use one PostgreSQL database.

Neither side is trusted to be the newer, as a database can be restored from a backup and a folder
can be stale. Keys, restrictions and the policy are merged setting by setting (see `merging`). For
any other file the version that was changed last wins, and both sides note when that was.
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
from nlpaudit.storage.fleet import FLEET_FILES, FLEET_SETTINGS, Fleet
from nlpaudit.storage.merging import FLEET, MERGED, PARTS, POLICY, merged, parsed
from nlpaudit.storage.upgrades.keys import SEALED_ROW, unseal_key
from nlpaudit_watermark.keys import Key

SCHEMA = Schema(
    name="store of settings",
    version=1,
    application_id=0x4E4C5046,
    statements=("CREATE TABLE settings (name TEXT PRIMARY KEY, digest TEXT, content BLOB)",),
)
KEYS = "watermark.key"
KEY_VARIABLE = "AUDIT_WATERMARK_KEY"
AGREED = "shared.json"
"""This file records what the folder and the database both held after their last exchange."""
SHARED = (
    "api-keys.json",
    "restrictions.json",
    "models.json",
    "detector-policy.json",
    "previous-detector.json",
    "detector.json",
    "signature.json",
    "semantic-signature.json",
    "previous-signer.json",
    "signer.json",
    POLICY,
    FLEET,
    PARTS,
)
"""These files are exchanged, in this order. A file comes after those that it needs."""
_WRAPPED_ROW = "wrapped key "
"""The row of an encrypted watermark key has this name, followed by the key's id."""
_TIME_ROW = "time of "
"""The row that says when a file last changed has this name, followed by the file's name."""
_NEVER_REMADE = ("signature.json", "semantic-signature.json")
"""These files cannot be made again, so a copy is always kept of one that is replaced."""


class _Agreed(NamedTuple):
    """These are each file's digest and time of change, as of the folder's last exchange."""

    digests: dict[str, str]
    times: dict[str, int]


class Sharing:
    """This exchanges the shared files of the folder `root` with the database at `location`."""

    _names: tuple[str, ...] = SHARED
    _agreed_name = AGREED

    def __init__(self, root: Path, location: Path | str, patience: float) -> None:
        self.database = open_database(location, SCHEMA, patience)
        self._root = root
        self._patience = patience
        self._is_created = False
        self._key_file_stamp: dict[str, object] | None = None
        self._digest_cache: dict[str, tuple[object, str]] = {}
        """This holds each file's stamp and digest, so that an unchanged file is not read again."""

    def sync(self) -> list[str]:
        """Exchange the settings once.

        Give the names of the files whose local changes were given up for another machine's later
        ones.
        """
        if not self._is_created:
            self.database.create()
            self._is_created = True
        try:
            with settings_lock(self._root, 10 * self._patience):
                return self._sync()
        except DatabaseError:
            # A database that was restored may have lost its tables too.
            self._is_created = False
            raise

    def close(self) -> None:
        self.database.close()

    def _sync(self) -> list[str]:
        local_digests = self._local_digests()
        agreed = self._agreed()
        key_file_stamp = stamps(self._root, [KEYS])
        with self.database.transaction(write=False) as execute:
            is_agreed = local_digests == agreed.digests == self._stored_digests(execute)
        if is_agreed and key_file_stamp == self._key_file_stamp:
            return []

        overridden = []
        with self.database.transaction() as execute:
            if POLICY in self._names:
                self._check_watermark(execute)
            stored_digests = self._stored_digests(execute)
            for name in self._names:
                is_overridden = self._exchange(execute, name, stored_digests.get(name), agreed)
                if is_overridden:
                    overridden.append(name)
            times = {name: _time_of(execute, name) for name in self._names}
            document = {"schema_version": 1, "files": self._stored_digests(execute), "times": times}
        overwrite_json(self._root / self._agreed_name, json.dumps(document).encode())
        self._key_file_stamp = stamps(self._root, [KEYS])
        return overridden

    def _check_watermark(self, execute: Execute) -> None:
        """Refuse a database whose watermark has another first key than this folder's."""
        local_ids = []
        if (self._root / POLICY).exists():
            local_ids = _key_ids(self._read(POLICY))
        stored_ids = _key_ids(_content(execute, POLICY))
        if local_ids and stored_ids and local_ids[0] != stored_ids[0]:
            raise InputError(
                f"{self.database.name} holds the settings of another watermark than "
                f"{self._root}'s. Give --ledger a database of its own."
            )

    def _exchange(
        self, execute: Execute, name: str, stored_digest: str | None, agreed: _Agreed
    ) -> bool:
        """Make both sides hold one version of a file. Say whether a local change was given up."""
        local_digest = self._local_digests().get(name)
        # An unchanged policy may still have keys to exchange.
        if local_digest == stored_digest and name != POLICY:
            return False
        local_content = self._read(name) if local_digest else b""
        stored_content = _content(execute, name)
        is_changed_here = local_digest not in (None, agreed.digests.get(name))
        is_changed_there = stored_digest not in (None, agreed.digests.get(name))

        stored_time = _time_of(execute, name)
        local_time = agreed.times.get(name, 0)
        if is_changed_here and not is_changed_there:
            # This is the only change, so it must count as the later one whatever the clocks say.
            local_time = max(time.time_ns(), local_time + 1, stored_time + 1)
        elif is_changed_here and name in agreed.digests:
            local_time = (self._root / name).stat().st_mtime_ns
        if local_time > stored_time:
            content = _winner(name, later=local_content, earlier=stored_content)
        else:
            content = _winner(name, later=stored_content, earlier=local_content)
        if content is None:
            return False

        if name == POLICY:
            self._exchange_keys(execute, _key_ids(content))
        if content != stored_content:
            _put(execute, name, content)
            _put(execute, _TIME_ROW + name, str(max(local_time, stored_time)).encode())
        if content == local_content:
            return False
        is_overridden = is_changed_here and name not in MERGED
        is_worth_keeping = is_overridden or parsed(local_content) is None or name in _NEVER_REMADE
        if local_content and is_worth_keeping:
            set_aside(self._root / name)
        write_file(self._root / name, content)
        return is_overridden

    def _exchange_keys(self, execute: Execute, key_ids: list[str]) -> None:
        """Store the later keys that this machine has, and fetch those that it lacks.

        They are encrypted under the first key, which never enters the database.
        """
        if len(key_ids) < 2:
            return
        # Every command loads this module, and few of them need the cryptography library.
        from nlpaudit.storage.key_wrapping import unwrap_key, wrap_key

        local_keys = self._local_keys()
        first_key = local_keys.get(key_ids[0])
        if first_key is None:
            return
        fetched = []
        for key_id in key_ids[1:]:
            if key_id in local_keys:
                _put(execute, _WRAPPED_ROW + key_id, wrap_key(local_keys[key_id], first_key))
                continue
            key = unwrap_key(_content(execute, _WRAPPED_ROW + key_id), key_id, first_key)
            if key is None:
                key = unseal_key(_content(execute, SEALED_ROW + key_id), key_id, first_key)
            # A key that does not open must not hold up other settings, such as a revocation.
            # Whatever needs that key says that it is missing.
            if key is not None:
                fetched.append(key.secret.hex())
        if fetched:
            keys = [*self._file_keys(), *fetched]
            write_json(self._root / KEYS, {"schema_version": 1, "keys": keys})

    def _local_keys(self) -> dict[str, Key]:
        """Give the watermark keys in this machine's environment and key file, by their ids."""
        keys = []
        for text in [*secret(KEY_VARIABLE).split(","), *self._file_keys()]:
            with suppress(TypeError, ValueError):
                keys.append(Key(bytes.fromhex(text)))
        return {key.id: key for key in keys}

    def _file_keys(self) -> list[str]:
        """Give the keys in the key file, in hexadecimal."""
        if not (self._root / KEYS).exists():
            return []
        try:
            return list(json.loads(self._read(KEYS))["keys"])
        except (ValueError, LookupError, TypeError) as error:
            raise AuditError(f"{self._root / KEYS} is damaged. Restore that file alone.") from error

    def _local_digests(self) -> dict[str, str]:
        """Give the digest of each shared file that is in the folder."""
        digests = {}
        for name, stamp in stamps(self._root, self._names).items():
            cached_stamp, digest = self._digest_cache.get(name, (None, ""))
            if cached_stamp != stamp:
                digest = hashlib.sha256(self._read(name)).hexdigest()
                self._digest_cache[name] = (stamp, digest)
            digests[name] = digest
        return digests

    def _stored_digests(self, execute: Execute) -> dict[str, str]:
        rows = execute("SELECT name, digest FROM settings").fetchall()
        return {name: digest for name, digest in rows if name in self._names}

    def _agreed(self) -> _Agreed:
        """Read the record of the last exchange. A missing or damaged one counts as empty."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(self._read(self._agreed_name))
            return _Agreed(dict(saved["files"]), dict(saved.get("times", {})))
        return _Agreed({}, {})

    def _read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()


class FleetSharing(Sharing):
    """This exchanges the keys and restrictions of the folder `root` with those of its fleet."""

    _names = FLEET_FILES
    _agreed_name = "fleet-shared.json"

    def __init__(self, root: Path, fleet: Fleet, patience: float) -> None:
        super().__init__(root, fleet.database(FLEET_SETTINGS), patience)
        self._fleet = fleet

    def sync(self) -> list[str]:
        self._fleet.check_present()
        return super().sync()

    def holds_a_models_settings(self) -> bool:
        """Say whether the database is some workspace's own, and so has more than a fleet's rows."""
        with self.database.transaction(write=False) as execute:
            rows = execute("SELECT name FROM settings").fetchall()
        return any(not name.endswith(FLEET_FILES) for (name,) in rows)


def stamps(root: Path, names: Iterable[str]) -> dict[str, object]:
    """Give, for each of these files that exists, a value that changes whenever the file does."""
    stamps_by_name: dict[str, object] = {}
    for name in names:
        with suppress(FileNotFoundError):
            status = os.stat(root / name)
            stamps_by_name[name] = status.st_ino, status.st_mtime_ns, status.st_size
    return stamps_by_name


def _content(execute: Execute, name: str) -> bytes:
    """Give the content of a row, or no bytes if there is no such row."""
    row = execute("SELECT content FROM settings WHERE name = ?", (name,)).fetchone()
    return bytes(row[0]) if row else b""


def _put(execute: Execute, name: str, content: bytes) -> None:
    execute(
        "INSERT INTO settings VALUES (?, ?, ?) ON CONFLICT (name) "
        "DO UPDATE SET digest = excluded.digest, content = excluded.content",
        (name, hashlib.sha256(content).hexdigest(), content),
    )


def _time_of(execute: Execute, name: str) -> int:
    """Give the time in nanoseconds at which the database's version of a file changed, or 0."""
    return int(_content(execute, _TIME_ROW + name) or 0)


def _winner(name: str, later: bytes, earlier: bytes) -> bytes | None:
    """Give the content that both sides are to hold. A cut or damaged version never wins."""
    later_document = parsed(later)
    earlier_document = parsed(earlier)
    if later_document is None and earlier_document is None:
        return None
    if later_document is None:
        return earlier
    if earlier_document is None or name not in MERGED or later_document == earlier_document:
        return later
    try:
        document = merged(name, later_document, earlier_document)
    except (LookupError, TypeError, AttributeError) as error:
        raise AuditError(f"{name} is damaged here or in the database. Put it back.") from error
    # If one side has the result already, keep its bytes, so that it need not be written again.
    if document == later_document:
        return later
    if document == earlier_document:
        return earlier
    return with_spare_room(json.dumps(document, indent=2).encode())


def _key_ids(policy: bytes) -> list[str]:
    """Give the ids of a policy's keys, oldest first, or none if the policy cannot be read."""
    with suppress(ValueError, LookupError, TypeError):
        return [str(key["id"]) for key in json.loads(policy)["keys"]]
    return []
