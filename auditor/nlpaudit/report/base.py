"""This module defines what every report has, and reads one that any release has saved."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from nlpaudit.storage.files import Format, reporting_damage, validated
from nlpaudit.storage.upgrades.reports import upgrade_report
from nlpaudit.storage.workspace import Workspace

if TYPE_CHECKING:
    from nlpaudit.report.blocks import View


@dataclass(frozen=True)
class Skip:
    """A skip names something that could not be measured, and says why."""

    what: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """This is the base of every command's result. Its fields are what --json prints."""

    view_function: ClassVar[str]
    """This names the function that makes this report's view, as `module:name`.

    It is named and not imported, since the view's module imports the report's.
    """
    schema_version: int = 1
    """Each kind of report has its own. A subclass raises it by stating another default."""
    command: str
    notices: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """These are the notices that limit how far the result can be trusted."""
    skips: list[Skip] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return as_json(self)

    def view(self) -> "View":
        """Say what to show of this report, in blocks that any format can draw."""
        view: View = resolve_name(self.view_function)(self)
        return view

    def _repr_html_(self) -> str:
        """Show the report in a notebook, with the cautions that a terminal prints as they arise."""
        # These are imported late, since `audit --help` and the guard load this module.
        from nlpaudit.report.blocks import Bullets
        from nlpaudit.report.html import notebook_html

        view = self.view()
        cautions = Bullets("Cautions", self.cautions)
        if cautions not in view:
            view.append(cautions)
        return notebook_html(view)


def as_json(value: Any) -> dict[str, Any]:
    """Turn a report or its settings into the plain values that JSON holds."""
    text = json.dumps(asdict(value), allow_nan=False, default=os.fspath)
    return dict(json.loads(text))


R = TypeVar("R", bound=Report, covariant=True)
RERUN = "Delete it, and run that command again."
"""This is the advice for a saved report that cannot be read."""


@dataclass(frozen=True)
class Saved(Generic[R]):
    """This is a report that was read from a workspace, with the time when it was saved."""

    report: R
    time: str
    """The time is in ISO 8601, or empty if the file has none."""


def read_report(workspace: Workspace, name: str, kind: type[R]) -> Saved[R] | None:
    """Read the last report of that name, or give None if there is none.

    A field that is added to a report needs a default, or a step in `upgrade_report`.
    """
    path = workspace.root / f"reports/{name}.json"
    return _read(path, kind) if path.exists() else None


def read_reports(workspace: Workspace, name: str, kind: type[R]) -> list[Saved[R]]:
    """Read every report that `Workspace.add_report` has kept, the oldest first."""
    folder = workspace.root / f"reports/{name}"
    history = [_read(path, kind) for path in folder.glob("*.json")]
    # A workspace of release 0.1 has no such folder, and holds only the latest report.
    latest = read_report(workspace, name, kind)
    if latest and latest not in history:
        history.append(latest)
    return sorted(history, key=lambda saved: saved.time)


def _read(path: Path, kind: type[R]) -> Saved[R]:
    saved = Format("a report", kind.schema_version, upgrade_report, fix=RERUN).read(path)
    with reporting_damage(path, RERUN):
        return Saved(validated(kind, saved), str(saved.get("saved_at", "")))
