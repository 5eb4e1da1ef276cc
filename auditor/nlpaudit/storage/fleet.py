"""A fleet is several models' workspaces that share their keys, quotas, blocks and alerts.

They meet at one place, which is a folder or a PostgreSQL database. Each workspace keeps whole
copies of its keys and restrictions, and merges them with the place's as replicas do. So they stay
in force while the place is out of reach. Usage and alerts are stored only at the place.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

from nlpaudit.errors import InputError
from nlpaudit.storage.files import Format, reporting_damage, validated, write_json
from nlpaudit.storage.merging import API_KEYS, FLEET, RESTRICTIONS

FLEET_FILES = (API_KEYS, RESTRICTIONS)
"""These files are the same in every workspace of a fleet."""
FLEET_SETTINGS = "settings.sqlite"
_FORMAT = Format("a fleet's address", 1)


@dataclass(frozen=True)
class Fleet:
    """This is where a workspace's fleet meets, and what the workspace's model is called there."""

    place: str
    """This is an absolute path, or a PostgreSQL URL without a password."""
    model: str

    @property
    def folder(self) -> Path | None:
        """This is the place if that is a folder, and None if it is a database."""
        if "://" in self.place:
            return None
        return Path(self.place)

    @property
    def is_missing(self) -> bool:
        """This is true of a folder that holds no fleet, as when it is new or is not mounted."""
        settings = self.database(FLEET_SETTINGS)
        return isinstance(settings, Path) and not settings.exists()

    def check_present(self) -> None:
        """Refuse an empty folder. Making its files anew would split the fleet without a word."""
        if self.is_missing:
            raise InputError(
                f"The fleet's files are missing from {self.place}. Check its mount. If they have "
                "moved or are lost, run `audit keys join PLACE` in each model's workspace."
            )

    def database(self, name: str) -> Path | str:
        """Give the location of a database: the PostgreSQL URL, or else a SQLite file."""
        if self.folder is None:
            return self.place
        return self.folder / f"fleet-{name}"


def read_fleet(root: Path) -> Fleet | None:
    """Give the fleet of the workspace at `root`, or None if it is in none."""
    path = root / FLEET
    if not path.exists():
        return None
    saved = _FORMAT.read(path)
    with reporting_damage(path):
        if saved["fleet"] is None:
            return None
        return validated(Fleet, saved["fleet"])


def write_fleet(root: Path, fleet: Fleet | None) -> None:
    """Record the workspace's fleet. None is written too, so that replicas learn that it left."""
    address = asdict(fleet) if fleet else None
    write_json(root / FLEET, {"schema_version": _FORMAT.version, "fleet": address})
