"""This module records who was given which stamped weights, and keeps the key that stamps them."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from filelock import FileLock

from nlpaudit.storage.files import Format, reporting_damage, validated, write_json
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.keys import Key

STAMPS = "stamps.json"
_FORMAT = Format("a file of stamps", 1)


@dataclass(frozen=True)
class Release:
    """This records that a stamped copy of some weights was made for one recipient."""

    recipient: str
    weights: str
    """This is the digest of the unstamped weights, which the test for the stamp needs."""
    time: str


@dataclass(frozen=True)
class Stamps:
    """This is the content of the workspace's file of stamps."""

    key: Key = field(default_factory=Key.generate)
    """Stamps have a key of their own, because an evidence bundle discloses the watermark's."""
    releases: list[Release] = field(default_factory=list)


def read_stamps(workspace: Workspace) -> Stamps:
    """Read the stamps. If there are none yet, the result has a new key that is not stored."""
    path = workspace.root / STAMPS
    if not path.exists():
        return Stamps()
    saved = _FORMAT.read(path)
    with reporting_damage(path):
        key = Key(bytes.fromhex(saved["key"]))
        return Stamps(key, validated(list[Release], saved["releases"]))


def add_release(workspace: Workspace, recipient: str, weights: str) -> Key:
    """Record a release of the weights that have this digest, and return the key to stamp with."""
    with FileLock(workspace.file("stamps.lock")):
        stamps = read_stamps(workspace)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        releases = [*stamps.releases, Release(recipient, weights, now)]
        document = {
            "schema_version": _FORMAT.version,
            "key": stamps.key.secret.hex(),
            "releases": [asdict(release) for release in releases],
        }
        write_json(workspace.file(STAMPS), document)
    return stamps.key
