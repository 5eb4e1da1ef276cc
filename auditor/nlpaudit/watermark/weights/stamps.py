"""Who was given which stamped weights, and the key that stamped them."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from filelock import FileLock

from nlpaudit.storage.files import Format, damage, typed, write_json
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.keys import Key

STAMPS = "stamps.json"
_FORMAT = Format("a file of stamps", 1)


@dataclass(frozen=True)
class Release:
    recipient: str
    weights: str
    """The digest of the unstamped weights, which the test needs."""
    time: str


@dataclass(frozen=True)
class Stamps:
    key: Key = field(default_factory=Key.generate)
    """Not the watermark's, which an evidence bundle discloses."""
    releases: list[Release] = field(default_factory=list)


def read_stamps(workspace: Workspace) -> Stamps:
    path = workspace.root / STAMPS
    if not path.exists():
        return Stamps()
    saved = _FORMAT.read(path)
    with damage(path):
        return Stamps(Key(bytes.fromhex(saved["key"])), typed(list[Release], saved["releases"]))


def add_release(workspace: Workspace, recipient: str, weights: str) -> Key:
    with FileLock(workspace.file("stamps.lock")):
        stamps = read_stamps(workspace)
        new = Release(recipient, weights, datetime.now(UTC).isoformat(timespec="seconds"))
        releases = [*map(asdict, [*stamps.releases, new])]
        document = {"key": stamps.key.secret.hex(), "releases": releases}
        write_json(workspace.file(STAMPS), {"schema_version": _FORMAT.version, **document})
    return stamps.key
