"""This module writes files so that each is either whole or absent, and reads versioned JSON."""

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
"""This is a JSON object, as plain values."""
PREVIOUS = "previous-"
"""The file of the model that was protected before has this prefix to its name."""
_RESTORE_ALONE = "Restore that file alone from a backup."
_SPARE_BYTES = 8192
"""This is room to block about a hundred more accounts."""


def cache_folder(kind: str) -> Path:
    """Give a folder for things that can be made again, in `AUDIT_CACHE` or the user's cache."""
    folder = Path(os.environ.get("AUDIT_CACHE") or user_cache_path("nlpaudit")) / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def secret(variable: str) -> str:
    """Read a secret from the environment, or from the file that `VARIABLE_FILE` names."""
    path = os.environ.get(f"{variable}_FILE")
    if not path:
        return os.environ.get(variable, "").strip()
    try:
        return decode(Path(path).read_bytes(), Path(path)).text.strip()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}, which {variable}_FILE names. Check the mount."
        ) from error


def digest(value: object) -> str:
    """Give the SHA-256 of a JSON value, in hexadecimal. The order of its keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Give the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_file(path: Path, content: bytes) -> None:
    """Write a file whole and durably, by way of a draft. Only its owner can read it."""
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
    """Keep a copy of a file that belongs to another model than `model`, before it is replaced.

    The old model can then go on serving until the new one is deployed.
    """
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        content = path.read_bytes()
        if json.loads(content)["model"] != model:
            write_file(path.with_name(PREVIOUS + path.name), content)


def check_writable(path: Path) -> None:
    """Check, before any long work, that a file that the user named is new and can be written."""
    if path.exists():
        raise InputError(f"{path} exists already. Give another name, or remove it.")
    if not os.access(path.absolute().parent, os.W_OK):
        raise InputError(f"Cannot write in {path.absolute().parent}. Check that folder.")


def write_json(path: Path, value: object) -> None:
    """Write a value as indented JSON, whole and durably."""
    write_file(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def write_urgent_json(path: Path, value: object) -> None:
    """Write a file that must be written even on a full disk, such as a kill switch or a block.

    Each write leaves blank room at the end. If the disk is full, the next one overwrites the file
    in place, without indentation.
    """
    try:
        write_file(path, with_spare_room(json.dumps(value, indent=2, allow_nan=False).encode()))
    except OSError as error:
        content = json.dumps(value, separators=(",", ":")).encode()
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        fits_in_place = path.exists() and len(content) <= path.stat().st_size
        if not fits_in_place:
            raise
        overwrite_json(path, content)
        _sync(path)


def with_spare_room(content: bytes) -> bytes:
    """Pad JSON with blanks, which reserve disk space for `write_urgent_json`."""
    return content.rstrip() + b"\n" + b" " * _SPARE_BYTES + b"\n"


def set_aside(path: Path) -> Path:
    """Keep a copy of a file that is about to be replaced, under a name that no other copy has."""
    content = path.read_bytes()
    aside = path.with_name(f"{path.name}.{hashlib.sha256(content).hexdigest()[:8]}.replaced")
    write_file(aside, content)
    return aside


def overwrite_json(path: Path, content: bytes) -> None:
    """Overwrite a file in place with one write, padded with blanks to its old length.

    This is quick, and needs no new disk space if the content fits. It does not sync the file.
    """
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(content.ljust(os.fstat(file.fileno()).st_size))


@dataclass(frozen=True)
class Format:
    """A format is a kind of JSON file that is stored with its version in `schema_version`."""

    name: str
    """Messages call such a file by this name, such as "a detector"."""
    version: int
    """This is the newest version, which is the one that this release writes."""
    upgrade: Callable[[Document], Document] | None = None
    """This function, from `storage.upgrades`, gives a document the fields of the newest version.

    It gets every document, even the newest, as some fields were added within a version.
    """
    fix: str = _RESTORE_ALONE
    """This tells the user what to do if such a file is damaged."""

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
        with reporting_damage(path, self.fix):
            return self.upgrade(document)


@contextmanager
def reporting_damage(path: Path, fix: str = _RESTORE_ALONE) -> Iterator[None]:
    """Report the file as damaged if the block meets a field that is missing or wrong."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, InputError) as error:
        reason = first_line(error)
        if isinstance(error, KeyError):
            reason = f"it lacks {error}"
        raise InputError(f"{path} is damaged ({reason}). {fix}") from error


def validated(kind: type[T], value: object) -> T:
    """Build a `kind`, such as a dataclass, from plain values, and check each of its fields.

    The `ValueError` for a bad field quotes no value and no inner key, as those may be users' text.
    """
    from pydantic import ValidationError

    try:
        checked: T = _validator(cast(Hashable, kind)).validate_python(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"]
        if first_error["loc"]:
            message = f"{first_error['loc'][0]}: {message}"
        raise ValueError(message) from None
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
    """Keep other threads and processes from a workspace's settings. One thread may nest it.

    `seconds` is the longest wait for the lock. By default there is no limit.
    """
    from filelock import FileLock

    with FileLock(root / "shared.lock", is_singleton=True).acquire(seconds):
        yield


def _sync(path: Path) -> None:
    """Flush a file or a folder to the disk, on the systems that allow it."""
    if os.name == "posix":
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
