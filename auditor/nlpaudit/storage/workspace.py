"""The folder that remembers the model and data last used, and holds results."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from nlpaudit.errors import AuditError, InputError
from nlpaudit.given_rows import GivenRows
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage import parts
from nlpaudit.storage.files import (
    Format,
    damage,
    secret,
    settings_lock,
    write_file,
    write_json,
)

LEDGER_VARIABLE = "AUDIT_LEDGER"
_PATIENCE_SECONDS = 3.0
_STATE = "workspace.json"
_STATE_FORMAT = Format("a workspace file", 1, fix="Delete it, and name the model again.")
"""It needs no upgrade: a setting that an earlier file lacks takes its default."""
_LEDGER_ADDRESS = "ledger.json"
_LEDGER_ADDRESS_FORMAT = Format("a ledger's address", 1)
_REPORT_FORMAT = Format("a report", 1)
# Split as libpq does. With a stray @ or /, it would take part of a password for the host.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::[^@/]*)?@)?(?P<place>[^@?]*)(?:\?(?P<options>[^@]*))?"
)


@dataclass(frozen=True)
class Workspace:
    root: Path
    ledger_url: str | None = field(default=None, repr=False)
    """The PostgreSQL database to use in place of the workspace's own SQLite files."""
    is_scratch: bool = False
    """Whether it lasts only for one trial."""

    @classmethod
    def at(
        cls, folder: str | os.PathLike[str] | None = None, ledger: str | None = None
    ) -> "Workspace":
        root = Path(folder or os.environ.get("AUDIT_WORKSPACE") or ".audit")
        root = root.expanduser().absolute()
        nearest = next(path for path in (root, *root.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file. Give --workspace a folder.")
        url: str | None = ledger or secret(LEDGER_VARIABLE)
        if not url and os.path.exists(root / _LEDGER_ADDRESS):
            url = _LEDGER_ADDRESS_FORMAT.read(root / _LEDGER_ADDRESS).get("url")
        if url and not _URL.fullmatch(str(url)):
            raise InputError(
                "--ledger takes a URL such as postgresql://USER@HOST/DATABASE, with other @ or / "
                "written as %40 or %2F. Without it, the ledger is a SQLite file in the workspace."
            )
        space = cls(root, url or None)
        # What cannot be fetched now is met again by whatever needs the database.
        with suppress(AuditError, OSError):
            space.share()
        return space

    def is_writable(self) -> bool:
        try:
            return os.access(self.file(""), os.W_OK)
        except OSError:
            return False

    def share(self) -> list[str]:
        """Exchanges settings with PostgreSQL, if that is in use and this folder can be written.

        Gives the files whose changes here were given up for another machine's later ones.
        """
        if not (self.ledger_url and self.is_writable()):
            return []
        from nlpaudit.storage.sharing import Sharing

        with closing(Sharing(self.root, self.ledger_url, _PATIENCE_SECONDS)) as sharing:
            return sharing.sync()

    @contextmanager
    def locked(self, lock: str) -> Iterator[None]:
        """Keep other commands out of a file that is being read and written back."""
        from filelock import FileLock

        with FileLock(self.file(lock)):
            yield

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a change to the settings that servers follow. It is to be quick, and may nest."""
        # A running server must not fetch a file between its being read and written here.
        with settings_lock(self.file("")):
            with suppress(AuditError, OSError):
                self.share()
            yield
            self.note_parts()
            try:
                lost = self.share()
            except AuditError as error:
                raise AuditError(
                    "The change is saved in this folder, and servers that read it follow. Other "
                    f"replicas do not have it yet. {error}"
                ) from error
            if lost:
                raise AuditError(f"Another machine changed {lost[0]} meanwhile. Run this again.")

    def note_parts(self) -> None:
        """Note which defences it has. A full disk must not stop the change that asked for this."""
        with suppress(OSError, InputError):
            parts.note_parts(self.root)
        if not self.is_scratch:
            parts.note_on_this_machine(self.root)

    def database(self, name: str) -> Path | str:
        """Where the database lives that would otherwise be the file `name`."""
        return self.ledger_url or self.root / name

    def remember_ledger(self) -> None:
        """So that no later command tests a suspect on the stale local file. Keeps no password."""
        given = _URL.fullmatch(self.ledger_url or "")
        assert given is not None
        options = [o for o in (given["options"] or "").split("&") if "password=" not in o]
        user = f"{given['user']}@" if given["user"] else ""
        url = f"postgresql://{user}{given['place']}?{'&'.join(options)}"
        address = {"schema_version": _LEDGER_ADDRESS_FORMAT.version, "url": url.rstrip("?")}
        write_json(self.file(_LEDGER_ADDRESS), address)

    def file(self, name: str) -> Path:
        """The path of a file to write. Makes the workspace, private and ignored by git."""
        if not self.root.exists():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(self.root / ".gitignore", b"*\n")
        return self.root / name

    def recall_inputs(self) -> tuple[ModelSettings | None, DataSettings | None]:
        path = self.root / _STATE
        state = _STATE_FORMAT.read(path) if path.exists() else {}
        model = state.get("model")
        data = state.get("data")
        with damage(path, _STATE_FORMAT.fix):
            if data:
                # JSON has no tuples.
                data["candidate_labels"] = tuple(data.get("candidate_labels", ()))
            return model and ModelSettings(**model), data and DataSettings(**data)

    def remember_inputs(self, model: ModelSettings, data: DataSettings | None) -> None:
        """Where and how to run are not remembered: they belong to the machine and the moment."""
        if callable(model.source):
            return
        state: dict[str, Any] = {"schema_version": _STATE_FORMAT.version, "data": None}
        state["model"] = {
            "source": portable(model.name),
            "task": model.task,
            "tokenizer": model.tokenizer and portable(model.tokenizer),
            "graph": model.graph,
            "no_answer": model.no_answer,
        }
        if data and not isinstance(data.path, GivenRows):
            path = portable(os.fspath(data.path))
            state["data"] = vars(data) | {"path": path, "label_map": dict(data.label_map)}
        write_json(self.file(_STATE), state)

    def saved_report(self, command: str) -> dict[str, Any]:
        """Read a command's last report as plain values. It is empty if there is none."""
        path = self.root / f"reports/{command}.json"
        return _REPORT_FORMAT.read(path) if path.exists() else {}

    def save_report(self, command: str, report: Mapping[str, Any]) -> None:
        path = self.file(f"reports/{command}.json")
        write_json(path, {**report, "saved_at": datetime.now(UTC).isoformat()})

    def add_report(self, command: str, report: Mapping[str, Any]) -> None:
        """Save a result about a suspect as the latest, and keep it beside all the earlier ones."""
        with self.locked("reports.lock"):
            # Release 0.1 kept only the latest, so that one may have no second file yet.
            self._keep_latest(command)
            self.save_report(command, report)
            self._keep_latest(command)

    def _keep_latest(self, command: str) -> None:
        latest = self.root / f"reports/{command}.json"
        if latest.exists():
            content = latest.read_bytes()
            name = hashlib.sha256(content).hexdigest()[:16]
            write_file(self.root / f"reports/{command}/{name}.json", content)


def portable(name: str) -> str:
    """A path that works from any folder. A Hugging Face id stays as it is."""
    path = Path(name).expanduser()
    local = path.exists() or (":" in name and Path(name.rpartition(":")[0]).is_file())
    return os.path.abspath(path) if local else name
