"""This module sets a workspace's results against the requirements of OWASP AISVS 1.0.

The numbers are those of its chapters C2 and C11, and each summary is our own paraphrase. A
requirement is met only as far as a current result shows it. The server's flags are never seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nlpaudit.adversarial.settings import DISGUISES, PADDING
from nlpaudit.adversarial.verdict import SELDOM_FOOLED
from nlpaudit.checking.results import Results
from nlpaudit.detector.files import read_detector_policy
from nlpaudit.detector.restrictions import read_restrictions
from nlpaudit.detector.section import in_words
from nlpaudit.errors import AuditError
from nlpaudit.report.blocks import Table
from nlpaudit.report.decision import (
    FOOLING,
    HIGH,
    LEAKING,
    LOW,
    MEDIUM,
    NOT_MEASURED,
    SPOTTING,
    TRACING,
    Decision,
)
from nlpaudit.report.document.parts import Section
from nlpaudit.thieves.copies import cheapest_working

MET = "met"
NOT_MET = "not met"
_UNICODE_DISGUISES = ("lookalike", "invisible", "fullwidth")
"""Normalising a text's characters is meant to undo these."""
_SPELLING_DISGUISES = tuple(name for name in DISGUISES if name != PADDING)
_SUMMARIES = {
    "2.1.1": "Input is normalised before it is tokenised",
    "2.1.2": "Text smuggled in another encoding or form is caught",
    "11.1.3": "The model is tested against known adversarial attacks",
    "11.1.4": "The model is hardened against adversarial input",
    "11.2.2": "Limits for each caller, and overall, are sized to extraction",
    "11.2.5": "A simulated membership attack does no better than chance",
    "11.3.1": "Query patterns feed a detector of extraction",
    "11.3.3": "A watermark or fingerprint can identify a copy",
    "11.3.4": "Suspected extraction sets off a response",
}


@dataclass(frozen=True)
class Evidence:
    """This says whether one requirement is met, and what shows it."""

    status: str
    figure: str
    command: str = ""
    """This names the command that measures it, such as "scan". An absent defence has none."""


def section(
    results: Results, decisions: Sequence[Decision], sections: Sequence[Section]
) -> Section:
    """Make the table. Each row takes its date and command from the section that it rests on."""
    current_sections = {
        shown.command.split()[1]: shown for shown in sections if shown.command and not shown.stale
    }
    rows = []
    for number, evidence in assess(results, decisions).items():
        row = {
            "Requirement": f"{number} {_SUMMARIES[number]}",
            "Status": evidence.status,
            "Evidence": evidence.figure,
            "Date": "-",
            "Command": "-",
        }
        if source := current_sections.get(evidence.command):
            row["Date"] = source.date or "-"
            row["Command"] = str(source.command)
        rows.append(row)
    statuses = [row["Status"] for row in rows]
    counts = [f"{statuses.count(status)} {status}" for status in (MET, NOT_MET, NOT_MEASURED)]
    scope = (
        "This is evidence for an auditor, and no certificate. It rests on this workspace alone, "
        "and sees neither your server's flags nor any other control that you have."
    )
    return Section(
        question="Which requirements of OWASP AISVS 1.0 are met?",
        answer=f"Of the {len(rows)} that these results bear on: {', '.join(counts)}. {scope}",
        blocks=[Table("", rows, word_columns=list(rows[0]))],
    )


def assess(results: Results, decisions: Sequence[Decision]) -> dict[str, Evidence]:
    """Give the evidence for each requirement that applies to the model, by its number."""
    by_risk = {decision.risk: decision for decision in decisions}
    evidence = {
        "2.1.1": _disguises(results, _UNICODE_DISGUISES),
        "2.1.2": _disguises(results, _SPELLING_DISGUISES),
        "11.1.3": _evaluation(results),
        "11.1.4": _hardening(by_risk[FOOLING]),
    }
    if results.writes_text:
        return evidence
    return evidence | {
        "11.2.2": _limits(results),
        "11.2.5": _membership(results, by_risk[LEAKING]),
        "11.3.1": _detector(results, by_risk[SPOTTING]),
        "11.3.3": _by_rating(by_risk[TRACING], (LOW, MEDIUM), "protect"),
        "11.3.4": _response(results),
    }


def _by_rating(decision: Decision, passing: Sequence[str], command: str) -> Evidence:
    figure = f"{decision.question} {decision.answer}"
    if not decision.is_rated:
        return Evidence(NOT_MEASURED, figure, command)
    return Evidence(MET if decision.rating in passing else NOT_MET, figure, command)


def _disguises(results: Results, names: Sequence[str]) -> Evidence:
    """Judge by whether the disguises work. All must have been tried, and must clearly fail."""
    report = results.if_current(results.robustness)
    attacks = report.attacks if report else []
    rates = {
        result.attack: result.success
        for result in attacks
        if result.attack in names and result.success
    }
    if not (report and rates):
        return Evidence(NOT_MEASURED, "No disguise has been tried on this model.", "robustness")

    worst = max(rates, key=lambda name: rates[name].value)
    figure = f"Tried: {', '.join(rates)}. The best is {worst}, which works on {rates[worst]}."
    if names == _SPELLING_DISGUISES:
        figure += " Other encodings, such as Base64, were not tried."
    if report.normalize:
        figure += " That holds only for a server that runs with --normalize."
    if rates[worst].value >= SELDOM_FOOLED:
        return Evidence(NOT_MET, figure, "robustness")
    if len(rates) < len(names) or any(rate.high > SELDOM_FOOLED for rate in rates.values()):
        return Evidence(NOT_MEASURED, f"{figure} It needs more disguises or rows.", "robustness")
    return Evidence(MET, figure, "robustness")


def _evaluation(results: Results) -> Evidence:
    report = results.if_current(results.robustness)
    attacks = report.attacks if report else []
    tried = [f"{result.title} {result.success}" for result in attacks if result.success]
    if not tried:
        return Evidence(NOT_MEASURED, "No attack has been tried on this model.", "robustness")
    return Evidence(MET, f"Attacks tried, with their success: {', '.join(tried)}.", "robustness")


def _hardening(fooling: Decision) -> Evidence:
    """Say that it is not met if attacks work. Attacks that fail do not show any hardening."""
    if fooling.rating in (HIGH, MEDIUM):
        return Evidence(NOT_MET, f"{fooling.question} {fooling.answer}", "robustness")
    figure = f"Nothing records how the model was trained. {fooling.answer}"
    return Evidence(NOT_MEASURED, figure, "robustness")


def _limits(results: Results) -> Evidence:
    """Compare the quota with the cheapest copy. This can fail the requirement, but not meet it."""
    cheapest = cheapest_working(results.copies)
    if cheapest is None:
        return Evidence(NOT_MEASURED, "There is no working copy to size a limit by.", "scan")
    cost = f"A working copy takes {cheapest.queries:,} queries"
    try:
        quota = read_restrictions(results.workspace).monthly_quota
    except AuditError:
        return Evidence(NOT_MEASURED, f"{cost}. The quota could not be read.", cheapest.command)
    if quota is None:
        figure = f"{cost}. The workspace has no quota, and a server's limits are not seen."
        return Evidence(NOT_MEASURED, figure, cheapest.command)
    figure = f"{cost}, and an account that is not vetted may send {quota:,} a month."
    if quota >= cheapest.queries:
        return Evidence(NOT_MET, figure, cheapest.command)
    return Evidence(NOT_MEASURED, f"{figure} No overall limit is seen.", cheapest.command)


def _membership(results: Results, leaking: Decision) -> Evidence:
    report = results.if_current(results.privacy)
    if report and report.inversions:
        return Evidence(NOT_MEASURED, "An embedding model has no membership test.", "privacy")
    return _by_rating(leaking, (LOW,), "privacy")


def _has_detector(results: Results) -> bool:
    return results.detector is not None and results.is_current(results.detector.model)


def _detector(results: Results, spotting: Decision) -> Evidence:
    if not _has_detector(results):
        return Evidence(NOT_MET, "No detector is installed for this model.")
    test = results.if_current(results.trained)
    if test is None:
        return Evidence(NOT_MEASURED, "No test of the detector is on record.", "train-detector")
    figure = f"The detector flags {in_words(test)}. Spotting is rated: {spotting.label}."
    return Evidence(MET, figure, "train-detector")


def _response(results: Results) -> Evidence:
    command = "train-detector"
    if not _has_detector(results):
        return Evidence(NOT_MET, "There is no detector to set one off.")
    try:
        action = read_detector_policy(results.workspace).on_flag
    except AuditError:
        return Evidence(NOT_MEASURED, "The detector's settings could not be read.", command)
    # The watermark's kill switch also stops decoys.
    is_switched_off = action == "decoy" and results.policy and results.policy.mode == "off"
    if action == "log" or is_switched_off:
        figure = "The guard only records an alert. Whether anyone acts on it is not seen."
        return Evidence(NOT_MEASURED, figure, command)
    return Evidence(MET, f"The workspace now sets the action on a flag to {action}.", command)
