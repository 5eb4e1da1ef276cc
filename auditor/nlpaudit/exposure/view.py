"""This module lays out the result of `audit privacy`, for the terminal and the report page."""

from nlpaudit.exposure.result import PrivacyReport
from nlpaudit.exposure.settings import PrivacySettings
from nlpaudit.exposure.verdict import area
from nlpaudit.report.blocks import Facts, Headline, Table, View
from nlpaudit.report.cells import rate
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section
from nlpaudit.report.lists import next_steps, skips


def privacy_view(report: PrivacyReport) -> View:
    """Show each attack and the most exposed rows, or what comes back from a vector."""
    return [
        Headline(report.headline),
        _attacks(report),
        _files(report),
        *_exposed(report),
        _inversions(report),
        skips(report),
        next_steps(report.next_steps),
    ]


def section(report: PrivacyReport, model: str) -> Section:
    """Make the report page's section."""
    start = ["privacy", model]
    for flag, file_name in report.files.items():
        start += [flag, file_name]
    return Section(
        question="What does it give away?",
        answer=report.headline,
        subject=report.model["fingerprint"],
        blocks=privacy_view(report),
        command=command_line(start, report.settings, PrivacySettings),
    )


def _attacks(report: PrivacyReport) -> Table:
    rows = [
        {
            "Attack": result.attack,
            "Sees": f"defended {result.answers}" if result.defended else result.answers,
            "Found at 1% false": rate(result.tpr_at_1pct_fpr),
            "AUROC": area(result.auroc),
        }
        for result in report.attacks
    ]
    title = "Training rows told from others, with intervals widened for taking the best"
    return Table(title, rows, word_columns=["Sees"])


def _files(report: PrivacyReport) -> Facts:
    if report.text_only_auroc is None:
        return Facts([])
    counts = f"{report.member_rows:,} members, {report.non_member_rows:,} non-members"
    return Facts(
        [("Rows tested", counts), ("AUROC of the text alone", area(report.text_only_auroc))]
    )


def _exposed(report: PrivacyReport) -> View:
    places = [
        {"Row": row.place, "Non-members that score as high": f"{row.non_members_above:,}"}
        for row in report.exposed
    ]
    texts = [(row.place, row.text) for row in report.exposed if row.text]
    return [
        Table(f"The most exposed rows of {report.files.get('--members')}", places),
        Facts(texts, "Their text", has_customer_text=True),
    ]


def _inversions(report: PrivacyReport) -> Table:
    rows = []
    for inversion in report.inversions:
        queries = f"{inversion.queries:,}"
        rows.append(
            {
                "Queries": queries,
                "Of its": "words",
                "From the vector": rate(inversion.words),
                "By a guess": rate(inversion.words_guessed),
            }
        )
        rows.append(
            {
                "Queries": queries,
                "Of its": "names and numbers",
                "From the vector": rate(inversion.names_and_numbers),
                "By a guess": rate(inversion.names_and_numbers_guessed),
            }
        )
    return Table("The share of a text that comes back, with 95% intervals", rows, ["Of its"])
