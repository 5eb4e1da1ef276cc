"""`audit report` from end to end."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from nlpaudit.errors import InputError, TooLittleDataError, first_line
from nlpaudit.report.document.markdown import render_markdown
from nlpaudit.report.document.parts import MARKER, Document, Section
from nlpaudit.settings import FORMATS, PathLike, require_choice
from nlpaudit.storage.files import check_writable, write_file
from nlpaudit.storage.watermark_files import SIGNATURE, find_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.version import __version__
from nlpaudit.workflows.reporting import detector, drill, robustness, scan, watermark

_LIMITS = (
    "Every attack here gives a lower bound. A real attacker may have a better model, more text "
    "and more time, so no figure means that the model is safe.",
    "The detector catches nonsense. A thief who sends fluent text raises no alert.",
    "A watermark that is found is evidence and not proof. One that is not found clears nobody.",
)


def render_report(
    workspace: PathLike | None = None, *, format: str = "html", include_text: bool = False
) -> str:
    """The workspace's latest results, as one HTML page or as a Markdown summary."""
    require_choice("--format", format, FORMATS)
    document = _gather(Workspace.at(workspace), include_text and format == "html")
    if format == "markdown":
        return render_markdown(document)
    from nlpaudit.report.document.html import render_html

    return render_html(document)


def write_report(path: Path, content: str) -> None:
    """Replaces an earlier report, and no other file."""
    ours = False
    if path.is_file():
        with path.open("rb") as file:
            ours = MARKER.encode() in file.read(200)
    if not ours:
        check_writable(path)
    write_file(path, content.encode())


def _gather(space: Workspace, with_text: bool) -> Document:
    def part(make: Callable[..., Section], *names: str) -> Section:
        try:
            return make(*map(space.saved_report, names))
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"{space.root}/reports/{names[0]}.json is damaged ({first_line(error)}). "
                "Delete it, and run that command again."
            ) from error

    sections = [
        part(scan.section, "scan"),
        part(detector.section, "train-detector", "recalibrate-detector"),
        watermark.power_section(find_policy(space), (space.root / SIGNATURE).exists()),
        part(drill.section, "drill"),
        part(watermark.verdict_section, "verify"),
        part(lambda saved: robustness.section(saved, with_text), "robustness"),
    ]
    if not any(section.command for section in sections):
        raise TooLittleDataError(
            f"{space.root} holds no results. Run `audit scan MODEL` first, or give --workspace."
        )
    # The other commands refuse a model that writes text, so their parts are not left to do.
    if space.saved_report("robustness").get("task") == "seq2seq":
        sections = [section for section in sections if section.command]
    subjects = {s.question: s.subject for s in sections if s.subject}
    names = dict.fromkeys(name for name, _ in subjects.values() if name)
    warnings = []
    if len({fingerprint for _, fingerprint in subjects.values()}) > 1:
        each = (
            f'"{question}" is about {name or "the marked model"} ({own[:8]}).'
            for question, (name, own) in subjects.items()
        )
        warnings.append(f"These results are not all for one model. {' '.join(each)}")
    if with_text:
        warnings.append("This report holds text from the data. Share it as you would that data.")
    return Document(
        title=f"Security audit of {' and '.join(names) or 'a model'}",
        origin=f"Written by nlpaudit {__version__} on {datetime.now(UTC):%Y-%m-%d}.",
        warnings=warnings,
        sections=sections,
        limits=_LIMITS,
    )
