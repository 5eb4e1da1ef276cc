"""`audit report` from end to end."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from nlpaudit.errors import TooLittleDataError
from nlpaudit.report.base import RERUN, R, read_report
from nlpaudit.report.detector import DetectorReport
from nlpaudit.report.document.markdown import render_markdown
from nlpaudit.report.document.parts import MARKER, Document, Section
from nlpaudit.report.drill import DrillReport
from nlpaudit.report.protect import current_measurement
from nlpaudit.report.robustness import RobustnessReport
from nlpaudit.report.scan import ScanReport
from nlpaudit.report.watermark import SavedVerification
from nlpaudit.settings import FORMATS, PathLike, require_choice
from nlpaudit.storage.files import check_writable, damage, write_file
from nlpaudit.storage.signature_files import ever_signed
from nlpaudit.storage.watermark_files import find_policy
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
    def part(name: str, kind: type[R], make: Callable[[R], Section], absent: Section) -> Section:
        """Adds what every report has: its date, its cautions and what it skipped."""
        if not (saved := read_report(space, name, kind)):
            return absent
        # The types leave a report's settings, and the lengths of its lists, open.
        with damage(space.root / f"reports/{name}.json", RERUN):
            section = make(saved.report)
        skips = [f"Not measured: {skip.what}. {skip.reason}" for skip in saved.report.skips]
        text, cautions = [*section.paragraphs, *skips], saved.report.cautions
        return replace(section, date=saved.time[:10] or None, cautions=cautions, paragraphs=text)

    trained = read_report(space, "train-detector", DetectorReport)
    later = read_report(space, "recalibrate-detector", DetectorReport)
    recalibrated = later.report if later and trained and later.time > trained.time else None
    detector_part = partial(detector.section, recalibrated=recalibrated)
    robustness_part = partial(robustness.section, with_text=with_text)
    policy = find_policy(space)
    sections = [
        part("scan", ScanReport, scan.section, scan.ABSENT),
        part("train-detector", DetectorReport, detector_part, detector.ABSENT),
        watermark.power_section(
            policy, ever_signed(space, policy), current_measurement(space, policy)
        ),
        part("drill", DrillReport, drill.section, drill.ABSENT),
        part("verify", SavedVerification, watermark.verdict_section, watermark.ABSENT),
        part("robustness", RobustnessReport, robustness_part, robustness.ABSENT),
    ]
    if not any(section.command for section in sections):
        raise TooLittleDataError(
            f"{space.root} holds no results. Run `audit scan MODEL` first, or give --workspace."
        )
    # The other commands refuse a model that writes text, so their parts are not left to do.
    attacked = read_report(space, "robustness", RobustnessReport)
    if attacked and attacked.report.task == "seq2seq":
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
