"""The adversarial attacks' part of the report."""

import re

from nlpaudit.adversarial.result import FOOLED, Adversarial, RobustnessReport, excerpt
from nlpaudit.report.document.parts import Sample, Section, Table
from nlpaudit.report.wording import command_line, rate
from nlpaudit_attacks.adversarial.edits import lost_words

QUESTION = "How can it be fooled?"
DEFAULTS = {"seed": 0, "position": "append", "budget": 1000, "input_tokens": 40, "steps": 200}
_SHOWN = 2
_SWAPS = ("wordswap", "randomswap")
"""Their answers are labels. Any other attack's can quote the data."""
_CHANGES = {**dict.fromkeys(_SWAPS, "A few swapped words"), "seq2sick": "A few changed words"}


def section(report: RobustnessReport, model: str, with_text: bool) -> Section:
    rows, samples = [], []
    for result in report.attacks:
        name, rates = result.title, map(rate, (result.clean, result.attacked, result.success))
        rows.append([name, *rates, f"{result.already_wrong:,} of {result.clean.n:,}"])
        fooled = [example for example in result.examples if example.outcome == FOOLED]
        labels = result.attack in _SWAPS
        samples += [_sample(name, example, with_text, labels) for example in fooled[:_SHOWN]]
    columns = ["Attack", "Clean", "Attacked", "Success", "Already wrong"]
    about = (
        f"Rows of {report.data} were changed a little. An attack succeeds if a row that the "
        "model handled well now goes the attacker's way. In the examples the change is highlighted"
        + ("." if with_text else ", and the text is masked: --include-text shows it.")
    )
    details = [report.headline] * (answer(report) != report.headline)
    return Section(
        question=QUESTION,
        answer=answer(report),
        subject=report.fingerprint,
        paragraphs=[about, *details],
        tables=[Table(f"Before and after: {report.attacks[0].metric}", columns, rows)],
        samples=samples,
        findings=report.findings,
        next_steps=report.next_steps,
        command=command_line(
            ["robustness", model, "--data", report.data], report.settings, DEFAULTS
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


def _sample(name: str, example: Adversarial, with_text: bool, labels: bool) -> Sample:
    """An attacker's words are made from the row's, so they are masked with it."""
    parts = excerpt(example.text, example.changes)
    facts = {"Before": example.before, "After": example.after or "(nothing)"}
    if with_text:
        context = {
            "With": example.other_text,
            "In place of": lost_words(example.original, example.text),
            "Keywords": ", ".join(example.keywords),
        }
        facts = {key: value for key, value in context.items() if value} | facts
    else:
        parts = [(re.sub(r"\S+", "░░░", text), changed) for text, changed in parts]
    return Sample(f"{name}: {example.place}", parts, facts if with_text or labels else {})
