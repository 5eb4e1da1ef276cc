"""This module makes the report page's section on robustness, which opens with a plain answer."""

from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.adversarial.settings import SWAP_ATTACKS, RobustnessSettings
from nlpaudit.adversarial.view import robustness_view
from nlpaudit.report.blocks import Paragraph, View
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section

QUESTION = "How can it be fooled?"


def section(report: RobustnessReport, model: str, with_text: bool) -> Section:
    """Make the section. Unless `with_text` is set, the page masks the text of the examples."""
    introduction = (
        f"Rows of {report.data} were changed a little. An attack succeeds if a row that the "
        "model handled well now goes the attacker's way. In the examples the change is highlighted"
    )
    if with_text:
        introduction += "."
    else:
        introduction += ", and the text is masked: --include-text shows it."
    blocks: View = [Paragraph(introduction)]
    if answer(report) != report.headline:
        blocks.append(Paragraph(report.headline))
    return Section(
        question=QUESTION,
        answer=answer(report),
        subject=report.fingerprint,
        blocks=[*blocks, *robustness_view(report)],
        findings=report.findings,
        command=command_line(
            ["robustness", model, "--data", report.data], report.settings, RobustnessSettings
        ),
    )


def answer(report: RobustnessReport) -> str:
    """Say what the headline says, for a reader who does not know the attacks' names."""
    measured = [(result.success, result.attack) for result in report.attacks if result.success]
    if not measured:
        return report.headline
    success, attack = max(measured, key=lambda pair: pair[0].value)
    if not success.value:
        return report.headline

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
