"""Files that are either whole or absent, and the digests that name them."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from platformdirs import user_cache_path

from nlpaudit.errors import InputError, first_line
from nlpaudit.storage.decoding import decode

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
Document = dict[str, Any]
"""A JSON object, as plain values."""
PREVIOUS = "previous-"
_RESTORE_ALONE = "Restore that file alone from a backup."
_SPARE_BYTES = 8192
"""This is room to block about a hundred more accounts."""


def cache_folder(kind: str) -> Path:
    """Where things that can be made again are kept: `AUDIT_CACHE`, or the user's cache folder."""
    folder = Path(os.environ.get("AUDIT_CACHE") or user_cache_path("nlpaudit")) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def secret(variable: str) -> str:
    """Read a secret from the environment, or from the file that `VARIABLE_FILE` names."""
    if not (path := os.environ.get(f"{variable}_FILE")):
        return os.environ.get(variable, "").strip()
    try:
        return decode(Path(path).read_bytes(), Path(path)).text.strip()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}, which {variable}_FILE names. Check the mount."
        ) from error


def digest(value: object) -> str:
    """SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_file(path: Path, content: bytes) -> None:
    """Write, sync, rename. Only the owner can read the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        _sync(Path(draft))
        os.replace(draft, path)
        _sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


def keep_previous(path: Path, model: str) -> None:
    """Before another model's file replaces it, so that the old model can go on serving."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        content = path.read_bytes()
        if json.loads(content)["model"] != model:
            write_file(path.with_name(PREVIOUS + path.name), content)


def check_writable(path: Path) -> None:
    """For a file that a user names: say so before the work, and never replace another file."""
    if path.exists():
        raise InputError(f"{path} exists already. Give another name, or remove it.")
    if not os.access(path.absolute().parent, os.W_OK):
        raise InputError(f"Cannot write in {path.absolute().parent}. Check that folder.")


def write_json(path: Path, value: object) -> None:
    write_file(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def write_urgent_json(path: Path, value: object) -> None:
    """Write a switch that must work on a full disk. Each write leaves blank room for the next."""
    try:
        write_file(path, with_spare_room(json.dumps(value, indent=2, allow_nan=False).encode()))
    except OSError as error:
        content = json.dumps(value, separators=(",", ":")).encode()
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (full and path.exists() and len(content) <= path.stat().st_size):
            raise
        overwrite_json(path, content)
        _sync(path)


def with_spare_room(content: bytes) -> bytes:
    return content.rstrip() + b"\n" + b" " * _SPARE_BYTES + b"\n"


def set_aside(path: Path) -> Path:
    """Keep a copy of a file that is about to be replaced, under a name that no other copy has."""
    content = path.read_bytes()
    aside = path.with_name(f"{path.name}.{hashlib.sha256(content).hexdigest()[:8]}.replaced")
    write_file(aside, content)
    return aside


def overwrite_json(path: Path, content: bytes) -> None:
    """In one write, padded to the old length. It is quick, and needs no new space if it fits."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(content.ljust(os.fstat(file.fileno()).st_size))


@dataclass(frozen=True)
class Format:
    """A kind of JSON file that this program stores, with a version in `schema_version`."""

    name: str
    """What messages call such a file, such as "a detector"."""
    version: int
    """The newest version, which is the one that this release writes."""
    upgrade: Callable[[Document], Document] | None = None
    """A function in `storage.upgrades` that gives a document the fields of the newest version.

    It gets every document, even the newest, as some fields were added within a version.
    """
    fix: str = _RESTORE_ALONE
    """What to tell the user if such a file is damaged."""

    def read(self, path: Path) -> Document:
        """Read and upgrade a file. Refuse one that a later release wrote."""
        try:
            document = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(
                f"Cannot read {path} as {self.name} ({first_line(error)}). Check the path. If it "
                "is a workspace's file, restore that file alone, or run "
                "`audit watermark restore BACKUP`."
            ) from error
        if not isinstance(document, dict) or not isinstance(document.get("schema_version"), int):
            raise InputError(
                f"{path} is not {self.name}: it has no schema_version. Check the path."
            )
        if document["schema_version"] > self.version:
            raise InputError(
                f"{path} has format version {document['schema_version']}, and this release reads "
                f"up to {self.version}. Upgrade nlpaudit."
            )
        if self.upgrade is None:
            return document
        with damage(path, self.fix):
            return self.upgrade(document)


@contextmanager
def damage(path: Path, fix: str = _RESTORE_ALONE) -> Iterator[None]:
    """Around the use of a file's fields: one that is missing or wrong means a damaged file."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, InputError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{path} is damaged ({reason}). {fix}") from error


def typed(kind: type[T], value: object) -> T:
    """Plain values as a dataclass, each field checked. The error quotes no value or inner key."""
    from pydantic import ValidationError

    try:
        checked: T = _validator(cast(Hashable, kind)).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(": ".join(map(str, [*first["loc"][:1], first["msg"]]))) from None
    return checked


@cache
def _validator(kind: Any) -> "TypeAdapter[Any]":
    """Build a type's validator once, as building it costs far more than using it."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@contextmanager
def new_folder(path: Path, may_replace: bool = True) -> Iterator[Path]:
    """Yield a draft folder, which takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=path.parent, prefix=".draft-"))
    try:
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        for file in draft.rglob("*"):
            _sync(file)
        if may_replace and path.exists():
            path.rename(scratch / "old")
        try:
            # This fails if another command has put a folder with files there meanwhile.
            draft.rename(path)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            raise InputError(f"{path} exists already. Give another name, or remove it.") from error
        _sync(path.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def settings_lock(root: Path, seconds: float = -1) -> Iterator[None]:
    """Keep other threads and processes from a workspace's settings. One thread may nest it."""
    from filelock import FileLock

    with FileLock(root / "shared.lock", is_singleton=True).acquire(seconds):
        yield


def _sync(path: Path) -> None:
    if os.name == "posix":
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
