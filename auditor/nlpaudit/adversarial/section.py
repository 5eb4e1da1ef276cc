"""What the report page adds to the view of a robustness test: a plain answer and its command."""

from nlpaudit.adversarial.result import RobustnessReport
from nlpaudit.adversarial.settings import RobustnessSettings
from nlpaudit.adversarial.view import SWAP_ATTACKS, robustness_view
from nlpaudit.report.blocks import Paragraph, View
from nlpaudit.report.document.parts import Section
from nlpaudit.report.wording import command_line

QUESTION = "How can it be fooled?"
_CHANGES = {**dict.fromkeys(SWAP_ATTACKS, "A few swapped words"), "seq2sick": "A few changed words"}


def section(report: RobustnessReport, model: str, with_text: bool) -> Section:
    introduction = (
        f"Rows of {report.data} were changed a little. An attack succeeds if a row that the "
        "model handled well now goes the attacker's way. In the examples the change is highlighted"
    )
    introduction += "." if with_text else ", and the text is masked: --include-text shows it."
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
    """The headline, without the attacks' names."""
    scored = [(result.success, result.attack) for result in report.attacks if result.success]
    success, attack = max(scored, key=lambda pair: pair[0].value, default=(None, ""))
    if not (success and success.value):
        return report.headline
    change = _CHANGES.get(attack, "A few words added to the passage")
    return (
        f"{change}{', chosen on another model,' * bool(report.via)} turned {success} of "
        f"{success.n:,} good answers the attacker's way. Some of the changes may also "
        "alter the right answer."
    )
