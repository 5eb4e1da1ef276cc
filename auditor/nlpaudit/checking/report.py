"""This module gathers a workspace's results into a document, and writes it as the report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from nlpaudit.adversarial import section as robustness
from nlpaudit.checking import operations, ratings, requirements
from nlpaudit.checking.results import Results
from nlpaudit.detector import section as detector
from nlpaudit.errors import TooLittleDataError
from nlpaudit.exposure import view as privacy
from nlpaudit.protection import section as protection
from nlpaudit.protection.drill import section as drill
from nlpaudit.report.base import RERUN, R, Saved
from nlpaudit.report.blocks import without_customer_text
from nlpaudit.report.document.markdown import render_markdown
from nlpaudit.report.document.parts import FORMAT_NAME, Document, Section
from nlpaudit.report.document.sarif import render_sarif
from nlpaudit.scanning import section as scan
from nlpaudit.settings import FORMATS, PathLike, require_choice
from nlpaudit.storage.files import check_writable, reporting_damage, write_file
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
_HEADER_BYTES = 200
"""A report in any format names that format within this many bytes of its start."""


def render_report(
    workspace: PathLike | None = None, *, format: str = "html", include_text: bool = False
) -> str:
    """Return the workspace's results as an HTML page, a Markdown summary or SARIF."""
    require_choice("--format", format, FORMATS)
    # The other formats go to pull requests and code scanning, so they never quote the data.
    with_text = include_text and format == "html"
    document = gather(Workspace.at(workspace), with_text)
    return render(document, format)


def render(document: Document, format: str) -> str:
    if format == "markdown":
        return render_markdown(document)
    if format == "sarif":
        return render_sarif(document)
    # This is imported late, since only the page needs matplotlib.
    from nlpaudit.report.document.html import render_html

    return render_html(document)


def check_replaceable(path: Path) -> None:
    """Check that a report may be written here. It replaces an earlier one, and no other file."""
    if path.is_file():
        with path.open("rb") as file:
            if FORMAT_NAME.encode() in file.read(_HEADER_BYTES):
                return
    check_writable(path)


def write_report(path: Path, content: str) -> None:
    check_replaceable(path)
    write_file(path, content.encode())


def gather(workspace: Workspace, with_text: bool = False) -> Document:
    """Make the document from what a workspace has saved. `with_text` lets it quote the data."""
    results = Results(workspace)
    sections = _sections(results, with_text)
    if not any(section.command for section in sections):
        raise TooLittleDataError(
            f"{workspace.root} holds no results. Run `audit check MODEL --data FILE` or "
            "`audit scan` first, or give --workspace."
        )
    model_name = results.name(results.fingerprint)
    decisions = ratings.decide(results)
    thefts = suspect_section.thefts_found([*results.verifications, *results.comparisons])
    return Document(
        title=_title(results, model_name),
        origin=f"Written by nlpaudit {__version__} on {datetime.now(UTC):%Y-%m-%d}.",
        model=model_name,
        conclusion=" ".join([*thefts, ratings.conclusion(decisions)]),
        decisions=decisions,
        warnings=_warnings(results, sections, with_text),
        sections=[*sections, requirements.section(results, decisions, sections)],
        limits=_LIMITS,
    )


def _title(results: Results, model_name: str) -> str:
    if not results.model:
        return "Security audit of a model"
    if model_name.startswith((".", "/")):
        # A whole path would tell the reader only where the folder is on one machine.
        model_name = Path(model_name).absolute().name
    return f"Security audit of {model_name}"


def _warnings(results: Results, sections: list[Section], with_text: bool) -> list[str]:
    warnings = []
    for_other_models = [
        f'"{section.question}"'
        for section in sections
        if section.subject and not results.is_current(section.subject)
    ]
    if for_other_models:
        questions = " ".join(for_other_models)
        warnings.append(f"These results are not all for one model. Stale parts: {questions}")
    if with_text:
        warnings.append("This report holds text from the data. Share it as you would that data.")
    return warnings


def _sections(results: Results, with_text: bool) -> list[Section]:
    """List the sections in the page's order, in which a suspect that was caught comes first."""
    maker = _SectionMaker(results, with_text)
    suspects = maker.suspects()
    sections = [
        *(section for section in suspects if section.incidents),
        operations.section(results),
        maker.make(results.scan, scan.section),
        maker.detector(),
        maker.protection(),
        maker.make(results.drill, drill.section),
        *(section for section in suspects if not section.incidents),
        maker.make(results.robustness, partial(robustness.section, with_text=with_text)),
        maker.make(results.privacy, privacy.section),
    ]
    return [section for section in sections if section]


@dataclass(frozen=True)
class _SectionMaker:
    """This makes the section for each saved result, or None where there is no result."""

    results: Results
    with_text: bool

    def make(self, saved: Saved[R] | None, write: Callable[[R, str], Section]) -> Section | None:
        """Have a subject write its section, then add the date, the cautions and any staleness."""
        if saved is None:
            return None
        # Reading a report does not check its settings or the lengths of its lists, so damage to
        # those shows only here.
        file_name = saved.report.command.removeprefix("watermark ")
        with reporting_damage(self.results.workspace.root / f"reports/{file_name}.json", RERUN):
            section = write(saved.report, self.results.name_in(saved))
        blocks = section.blocks
        if not self.with_text:
            blocks = without_customer_text(blocks)
        return replace(
            section,
            date=saved.time[:10] or None,
            stale=self.results.why_stale(saved),
            cautions=saved.report.cautions,
            blocks=blocks,
        )

    def detector(self) -> Section | None:
        """Show the trained detector, or the trial one if only that is for the present model."""
        results = self.results
        if results.if_current(results.trial) and not results.if_current(results.trained):
            return self.make(results.trial, detector.trial_section)
        write = partial(detector.section, recalibrated=results.recalibrated)
        return self.make(results.trained, write)

    def protection(self) -> Section | None:
        """Show what `protect` measured, or else only the marks that are switched on."""
        results = self.results
        marks = None
        if results.policy:
            has_signed = ever_signed(results.workspace, results.policy)
            marks = watermark.marks_section(results.policy, has_signed)
        if results.protect is None:
            return marks
        return self.make(results.protect, partial(protection.section, marks=marks))

    def suspects(self) -> list[Section]:
        """Show the verdicts on suspects, and then the comparisons of their weights."""
        results = self.results
        write_verdict = partial(suspect_section.verdict_section, every=results.verifications)
        sections = []
        for verification in suspect_section.worth_showing(results.verifications):
            sections.append(self.make(verification, write_verdict))
        for comparison in suspect_section.worth_showing(results.comparisons):
            sections.append(self.make(comparison, suspect_section.weights_section))
        return [section for section in sections if section]
