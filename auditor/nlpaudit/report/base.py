"""What every report has, and how one is read back, whichever release saved it."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from nlpaudit.storage.files import Format, damage, typed
from nlpaudit.storage.upgrades.reports import upgrade_report
from nlpaudit.storage.workspace import Workspace

if TYPE_CHECKING:
    from nlpaudit.report.blocks import View


@dataclass(frozen=True)
class Skip:
    """Something that could not be measured, and why."""

    what: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Report:
    view_function: ClassVar[str]
    """The function that makes this report's view, as `module:name`.

    It is named and not imported, since the view's module imports the report's.
    """
    schema_version: int = 1
    """Each kind of report has its own. A subclass raises it by stating another default."""
    command: str
    notices: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    """Those of the notices that limit how far the result can be trusted."""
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
    """A report or its settings, in plain values."""
    return dict(json.loads(json.dumps(asdict(value), allow_nan=False, default=os.fspath)))


R = TypeVar("R", bound=Report, covariant=True)
RERUN = "Delete it, and run that command again."


@dataclass(frozen=True)
class Saved(Generic[R]):
    report: R
    time: str
    """In ISO 8601, or empty."""


def read_report(workspace: Workspace, name: str, kind: type[R]) -> Saved[R] | None:
    """Read the last report of that name, or give None if there is none.

    A field that is added to a report needs a default, or a step in `upgrade_report`.
    """
    path = workspace.root / f"reports/{name}.json"
    return _read(path, kind) if path.exists() else None


def read_reports(workspace: Workspace, name: str, kind: type[R]) -> list[Saved[R]]:
    """Read every report that `Workspace.add_report` has kept, the oldest first."""
    earlier = [_read(path, kind) for path in (workspace.root / f"reports/{name}").glob("*.json")]
    latest = read_report(workspace, name, kind)
    if latest and latest not in earlier:
        earlier.append(latest)
    return sorted(earlier, key=lambda saved: saved.time)


def _read(path: Path, kind: type[R]) -> Saved[R]:
    saved = Format("a report", kind.schema_version, upgrade_report, fix=RERUN).read(path)
    with damage(path, RERUN):
        return Saved(typed(kind, saved), str(saved.get("saved_at", "")))
