"""A workspace is the folder that holds results and defences, and remembers the last inputs."""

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
    reporting_damage,
    secret,
    settings_lock,
    write_file,
    write_json,
)
from nlpaudit.storage.fleet import FLEET_FILES, Fleet, read_fleet
from nlpaudit.storage.merging import FLEET

LEDGER_VARIABLE = "AUDIT_LEDGER"
_PATIENCE_SECONDS = 3.0
"""A command waits this long for PostgreSQL's settings. Longer would stall it when that is down."""
_STATE = "workspace.json"
_STATE_FORMAT = Format("a workspace file", 1, fix="Delete it, and name the model again.")
"""It needs no upgrade: a setting that an earlier file lacks takes its default."""
_LEDGER_ADDRESS = "ledger.json"
_LEDGER_ADDRESS_FORMAT = Format("a ledger's address", 1)
_REPORT_FORMAT = Format("a report", 1)
# This splits a URL as libpq does. It refuses a stray @ or /, with which libpq would take part of a
# password for the host.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::[^@/]*)?@)?(?P<place>[^@?]*)(?:\?(?P<options>[^@]*))?"
)


@dataclass(frozen=True)
class Workspace:
    """This is a workspace's folder, with the address of its database if that is elsewhere."""

    root: Path
    ledger_url: str | None = field(default=None, repr=False)
    """This PostgreSQL database, if any, is used in place of the workspace's own SQLite files."""
    is_scratch: bool = False
    """This is true of a workspace that lasts only for one trial."""

    @classmethod
    def at(
        cls, folder: str | os.PathLike[str] | None = None, ledger: str | None = None
    ) -> "Workspace":
        """Open a workspace, and fetch the settings that it shares with replicas or other models.

        `folder` defaults to `AUDIT_WORKSPACE`, and then to `.audit`. `ledger` defaults to
        `AUDIT_LEDGER`, and then to the address that the workspace remembers.
        """
        root = Path(folder or os.environ.get("AUDIT_WORKSPACE") or ".audit")
        root = root.expanduser().absolute()
        nearest_existing = next(path for path in (root, *root.parents) if path.exists())
        if not nearest_existing.is_dir():
            raise InputError(f"{nearest_existing} is a file. Give --workspace a folder.")
        url: str | None = ledger or secret(LEDGER_VARIABLE)
        if not url and os.path.exists(root / _LEDGER_ADDRESS):
            url = _LEDGER_ADDRESS_FORMAT.read(root / _LEDGER_ADDRESS).get("url")
        if url and not is_postgres_url(str(url)):
            raise InputError(
                "--ledger takes a URL such as postgresql://USER@HOST/DATABASE, with other @ or / "
                "written as %40 or %2F. Without it, the ledger is a SQLite file in the workspace."
            )
        workspace = cls(root, url or None)
        workspace._fetch_settings()
        return workspace

    def is_writable(self) -> bool:
        """Say whether files can be written here. This makes the folder if there is none."""
        try:
            return os.access(self.file(""), os.W_OK)
        except OSError:
            return False

    def share(self) -> list[str]:
        """Exchange settings with PostgreSQL, if that is in use and this folder can be written.

        Give the names of the files whose local changes were given up for another machine's later
        ones.
        """
        if not (self.ledger_url and self.is_writable()):
            return []
        from nlpaudit.storage.sharing import Sharing

        with closing(Sharing(self.root, self.ledger_url, _PATIENCE_SECONDS)) as sharing:
            return sharing.sync()

    def fleet(self) -> Fleet | None:
        """Give the fleet with which the workspace shares its accounts, if it has joined one."""
        return read_fleet(self.root)

    def share_with_fleet(self) -> None:
        """Exchange keys and restrictions with the fleet, if there is one."""
        parts.refuse_if_lost(self.root, FLEET)
        fleet = self.fleet()
        if fleet is None:
            return
        if not self.is_writable():
            raise InputError(
                f"{self.root} is read-only, so the fleet's keys cannot reach it. Make it writable, "
                "or serve it with --ledger."
            )
        from nlpaudit.storage.sharing import FleetSharing

        with closing(FleetSharing(self.root, fleet, _PATIENCE_SECONDS)) as sharing:
            sharing.sync()

    def _fetch_settings(self) -> None:
        """Bring the folder up to date. Whatever really needs a database will report its failure."""
        with suppress(AuditError, OSError):
            self.share()
        with suppress(AuditError, OSError):
            self.share_with_fleet()

    @contextmanager
    def locked(self, lock: str) -> Iterator[None]:
        """Keep other commands out of a file that is being read and written back."""
        from filelock import FileLock

        with FileLock(self.file(lock)):
            yield

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a change to the settings that servers follow, and share it when the block ends.

        The block holds the settings' lock, so it should be quick. Such blocks may be nested.
        """
        from nlpaudit.storage.sharing import stamps

        # A running server must not fetch a file between its being read and written here.
        with settings_lock(self.file("")):
            self._fetch_settings()
            fleet_stamps = stamps(self.root, FLEET_FILES)
            was_in_fleet = (self.root / FLEET).exists()
            yield
            self.note_parts()
            fleet_failure = None
            try:
                # A fleet that is out of reach must fail neither a change to one model's own
                # defences, nor the restoring of a backup on another machine.
                is_restored = not was_in_fleet and (self.root / FLEET).exists()
                if stamps(self.root, FLEET_FILES) != fleet_stamps and not is_restored:
                    self.share_with_fleet()
            except (AuditError, OSError) as error:
                fleet_failure = error
            try:
                overridden = self.share()
            except AuditError as error:
                raise AuditError(
                    "The change is saved in this folder, and servers that read it follow. Other "
                    f"replicas do not have it yet. {error}"
                ) from error
            if overridden:
                raise AuditError(
                    f"Another machine changed {overridden[0]} meanwhile. Run this again."
                )
            if fleet_failure:
                raise AuditError(
                    "The change is saved, and this model's servers follow. The fleet's other "
                    f"models do not have it yet. {fleet_failure}"
                ) from fleet_failure

    def note_parts(self) -> None:
        """Record which defences the workspace has, so that the loss of one is noticed.

        A failure is ignored, as a full disk must not stop the change that led to this.
        """
        with suppress(OSError, InputError):
            parts.note_parts(self.root)
        if not self.is_scratch:
            parts.note_on_this_machine(self.root)

    def database(self, name: str) -> Path | str:
        """Give the location of a database: the PostgreSQL URL, or else the SQLite file `name`."""
        return self.ledger_url or self.root / name

    def remember_ledger(self) -> None:
        """Save the PostgreSQL address, without any password, for later commands.

        Otherwise one that is run without `--ledger` would test a suspect on the stale local file.
        """
        url = without_password(self.ledger_url or "")
        address = {"schema_version": _LEDGER_ADDRESS_FORMAT.version, "url": url}
        write_json(self.file(_LEDGER_ADDRESS), address)

    def file(self, name: str) -> Path:
        """Give the path of a file to write.

        Make the folder if need be, private and ignored by git.
        """
        if not self.root.exists():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(self.root / ".gitignore", b"*\n")
        return self.root / name

    def recall_inputs(self) -> tuple[ModelSettings | None, DataSettings | None]:
        """Give the model and the data that were last used here, or None for either."""
        path = self.root / _STATE
        if not path.exists():
            return None, None
        state = _STATE_FORMAT.read(path)
        model = None
        data = None
        with reporting_damage(path, _STATE_FORMAT.fix):
            if state.get("model"):
                model = ModelSettings(**state["model"])
            if state.get("data"):
                # JSON has no tuples.
                candidate_labels = tuple(state["data"].get("candidate_labels", ()))
                data = DataSettings(**state["data"] | {"candidate_labels": candidate_labels})
        return model, data

    def remember_inputs(self, model: ModelSettings, data: DataSettings | None) -> None:
        """Save the model and the data, so that later commands need not name them.

        Settings such as the device are left out, as they belong to the machine and the moment. A
        Python function, or rows passed from Python, cannot be saved.
        """
        if callable(model.source):
            return
        tokenizer = model.tokenizer
        if tokenizer:
            tokenizer = portable(tokenizer)
        state: dict[str, Any] = {"schema_version": _STATE_FORMAT.version, "data": None}
        state["model"] = {
            "source": portable(model.name),
            "task": model.task,
            "tokenizer": tokenizer,
            "graph": model.graph,
            "no_answer": model.no_answer,
        }
        if model.label_words:
            state["model"]["label_words"] = model.label_words
        if model.chat_template:
            state["model"]["chat_template"] = portable(model.chat_template)
        if data and not isinstance(data.path, GivenRows):
            path = portable(os.fspath(data.path))
            state["data"] = vars(data) | {"path": path, "label_map": dict(data.label_map)}
        write_json(self.file(_STATE), state)

    def saved_report(self, command: str) -> dict[str, Any]:
        """Read a command's last report as plain values. It is empty if there is none."""
        path = self.root / f"reports/{command}.json"
        return _REPORT_FORMAT.read(path) if path.exists() else {}

    def save_report(self, command: str, report: Mapping[str, Any]) -> None:
        """Save a command's report with the time, in place of its last one."""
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
        """Copy a command's latest report to a file that is named by its digest, and so stays."""
        latest = self.root / f"reports/{command}.json"
        if latest.exists():
            content = latest.read_bytes()
            name = hashlib.sha256(content).hexdigest()[:16]
            write_file(self.root / f"reports/{command}/{name}.json", content)


def is_postgres_url(text: str) -> bool:
    return _URL.fullmatch(text) is not None


def without_password(url: str) -> str:
    """Give a PostgreSQL URL with no password in it, so that it can be stored."""
    url_parts = _URL.fullmatch(url)
    assert url_parts is not None
    options = (url_parts["options"] or "").split("&")
    safe_options = [option for option in options if "password=" not in option]
    user = f"{url_parts['user']}@" if url_parts["user"] else ""
    return f"postgresql://{user}{url_parts['place']}?{'&'.join(safe_options)}".rstrip("?")


def portable(name: str) -> str:
    """Make a local path absolute, so that it works from any folder. Leave a Hugging Face id."""
    path = Path(name).expanduser()
    names_a_function = ":" in name and Path(name.rpartition(":")[0]).is_file()
    if path.exists() or names_a_function:
        return os.path.abspath(path)
    return name
