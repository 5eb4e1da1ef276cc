"""`audit report` from end to end."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from nlpaudit.adversarial import section as robustness
from nlpaudit.checking import operations, ratings
from nlpaudit.checking.results import Results
from nlpaudit.detector import section as detector
from nlpaudit.errors import TooLittleDataError
from nlpaudit.protection import section as protection
from nlpaudit.protection.drill import section as drill
from nlpaudit.report.base import RERUN, R, Saved
from nlpaudit.report.blocks import without_customer_text
from nlpaudit.report.document.markdown import render_markdown
from nlpaudit.report.document.parts import SIGN, Document, Section
from nlpaudit.report.document.sarif import render_sarif
from nlpaudit.scanning import section as scan
from nlpaudit.settings import FORMATS, PathLike, require_choice
from nlpaudit.storage.files import check_writable, damage, write_file
from nlpaudit.storage.workspace import Workspace
from nlpaudit.version import __version__
from nlpaudit.watermark import section as watermark
from nlpaudit.watermark import suspect_section
from nlpaudit.watermark.signature.files import ever_signed

_LIMITS = (
    "Every attack here gives a lower bound. A real attacker may have a better model, more text "
    "and more time, so no figure means that the model is safe.",
    "The ratings hold only if all traffic passes through the guard. An alert is no proof.",
    "A watermark that is found is evidence and not proof. One that is not found clears nobody.",
)


def render_report(
    workspace: PathLike | None = None, *, format: str = "html", include_text: bool = False
) -> str:
    """The workspace's results, as an HTML page, a Markdown summary or SARIF."""
    require_choice("--format", format, FORMATS)
    return render(gather(Workspace.at(workspace), include_text and format == "html"), format)


def render(document: Document, format: str) -> str:
    if format != "html":
        return {"markdown": render_markdown, "sarif": render_sarif}[format](document)
    from nlpaudit.report.document.html import render_html

    return render_html(document)


def check_replaceable(path: Path) -> None:
    """A report replaces an earlier one, and no other file."""
    if path.is_file():
        with path.open("rb") as file:
            if SIGN.encode() in file.read(200):
                return
    check_writable(path)


def write_report(path: Path, content: str) -> None:
    check_replaceable(path)
    write_file(path, content.encode())


def gather(space: Workspace, with_text: bool = False) -> Document:
    results = Results(space)
    sections = _sections(results, with_text)
    if not any(section.command for section in sections):
        raise TooLittleDataError(
            f"{space.root} holds no results. Run `audit check MODEL --data FILE` or `audit scan` "
            "first, or give --workspace."
        )
    warnings = []
    if others := [s.question for s in sections if s.subject and not results.is_current(s.subject)]:
        parts = " ".join(f'"{question}"' for question in others)
        warnings.append(f"These results are not all for one model. Stale parts: {parts}")
    if with_text:
        warnings.append("This report holds text from the data. Share it as you would that data.")
    name, decisions = results.name(results.fingerprint), ratings.decide(results)
    short = Path(name).absolute().name if name.startswith((".", "/")) else name
    thefts = suspect_section.thefts_found([*results.verifications, *results.comparisons])
    return Document(
        title=f"Security audit of {short if results.model else 'a model'}",
        origin=f"Written by nlpaudit {__version__} on {datetime.now(UTC):%Y-%m-%d}.",
        model=name,
        conclusion=" ".join([*thefts, ratings.conclusion(decisions)]),
        decisions=decisions,
        warnings=warnings,
        sections=sections,
        limits=_LIMITS,
    )


def _sections(results: Results, with_text: bool) -> list[Section]:
    def part(saved: Saved[R] | None, make: Callable[[R, str], Section]) -> Section | None:
        """Make a result's section, with its date and cautions, and no text unless asked."""
        if saved is None:
            return None
        # The types leave a report's settings, and the lengths of its lists, open.
        file = saved.report.command.removeprefix("watermark ")
        with damage(results.space.root / f"reports/{file}.json", RERUN):
            section = make(saved.report, results.name_in(saved))
        return replace(
            section,
            date=saved.time[:10] or None,
            stale=results.stale(saved),
            cautions=saved.report.cautions,
            blocks=section.blocks if with_text else without_customer_text(section.blocks),
        )

    policy, protect = results.policy, results.protect
    trained = part(results.trained, partial(detector.section, recalibrated=results.recalibrated))
    if results.trial and not results.stale(results.trial) and (not trained or trained.stale):
        trained = part(results.trial, detector.trial_section)
    marks = watermark.marks_section(policy, ever_signed(results.space, policy)) if policy else None
    verdict = partial(suspect_section.verdict_section, every=results.verifications)
    verifications = suspect_section.worth_showing(results.verifications)
    comparisons = suspect_section.worth_showing(results.comparisons)
    suspects = [part(saved, verdict) for saved in verifications]
    suspects += [part(saved, suspect_section.weights_section) for saved in comparisons]
    sections = (
        *(section for section in suspects if section and section.incidents),
        operations.section(results),
        part(results.scan, scan.section),
        trained,
        part(protect, partial(protection.section, marks=marks)) if protect else marks,
        part(results.drill, drill.section),
        *(section for section in suspects if section and not section.incidents),
        part(results.robustness, partial(robustness.section, with_text=with_text)),
    )
    return [section for section in sections if section]
