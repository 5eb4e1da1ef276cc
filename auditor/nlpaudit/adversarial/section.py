"""This module makes the report page's section on robustness, which opens with a plain answer."""

from nlpaudit.adversarial import verdict
from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.adversarial.settings import DISGUISES, PADDING, SWAP_ATTACKS, RobustnessSettings
from nlpaudit.adversarial.view import robustness_view
from nlpaudit.report.blocks import Paragraph, View
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section

QUESTION = "How can it be fooled?"


def section(report: RobustnessReport, model: str, with_text: bool) -> Section:
    """Make the section. Unless `with_text` is set, its examples are made up or masked."""
    introduction = (
        f"Rows of {report.data} were changed. An attack succeeds if a row that the "
        "model handled well now goes the attacker's way. In the examples the change is highlighted"
    )
    if with_text:
        introduction += "."
    else:
        introduction += ". Your own text is left out: `audit report --include-text` shows it."
    blocks: View = [Paragraph(introduction)]
    if answer(report) != report.headline:
        blocks.append(Paragraph(report.headline))
    return Section(
        question=QUESTION,
        answer=answer(report),
        subject=report.fingerprint,
        blocks=[*blocks, *robustness_view(report, made_up=not with_text)],
        findings=report.findings,
        command=command_line(
            ["robustness", model, "--data", report.data], report.settings, RobustnessSettings
        ),
    )


def answer(report: RobustnessReport) -> str:
    """Say what the headline says, for a reader who does not know the attacks' names."""
    best = verdict.strongest(report.attacks)
    if best is None or not best[0].value:
        return report.headline
    success, result = best
    attack = result.attack
    if attack in DISGUISES:
        change = "Padding with harmless text" if attack == PADDING else "Disguised spelling"
        defence = ", even with --normalize" if report.normalize else ""
        return f"{change} {verdict.disguise_effect(report, result, success)}{defence}."

    if attack in SWAP_ATTACKS:
        change = "A few swapped words"
    elif attack == "seq2sick":
        change = "A few changed words"
    else:
        change = "A few words added to the passage"
    if report.via:
        change += ", chosen on another model,"
    return (
        f"{change} turned {success} of {success.n:,} good answers the attacker's way. "
        "Some of the changes may also alter the right answer."
    )
