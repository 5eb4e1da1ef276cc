"""The adversarial attacks' part of the report."""

import re

from nlpaudit.report.document.parts import Sample, Section, Table
from nlpaudit.report.robustness import FOOLED, excerpt
from nlpaudit.workflows.reporting import wording
from nlpaudit.workflows.reporting.wording import Saved, rate
from nlpaudit.workflows.robustness.settings import (
    ATTACKS,
    CLASSIFIER,
    READER,
    WRITER,
    RobustnessSettings,
)
from nlpaudit_attacks.edits import lost_words

QUESTION = "Can it be fooled?"
_SHOWN = 2
_CHANGES = {
    READER: "A few words added to the passage",
    CLASSIFIER: "A few swapped words",
    WRITER: "A few changed words",
}


def section(report: Saved, with_text: bool) -> Section:
    if not report:
        return wording.not_measured(QUESTION, "audit robustness MODEL --data FILE")
    rows, samples = [], []
    for result in report["attacks"]:
        name = ", ".join(filter(None, (result["attack"], result["goal"])))
        rates = (rate(result[key]) for key in ("clean", "attacked", "success"))
        rows.append([name, *rates, f"{result['already_wrong']:,} of {result['clean']['n']:,}"])
        fooled = [example for example in result["examples"] if example["outcome"] == FOOLED]
        labels = ATTACKS[result["attack"]] == CLASSIFIER
        samples += [_sample(name, example, with_text, labels) for example in fooled[:_SHOWN]]
    columns = ["Attack", "Clean", "Attacked", "Success", "Already wrong"]
    about = (
        f"Rows of {report['data']} were changed a little. An attack succeeds if a row that the "
        "model handled well now goes the attacker's way. In the examples the change is highlighted"
        + ("." if with_text else ", and the text is masked: --include-text shows it.")
    )
    answer = _answer(report)
    details = [report["headline"]] * (answer != report["headline"])
    return Section(
        question=QUESTION,
        answer=answer,
        subject=(report["model"], report["fingerprint"]),
        date=wording.date(report),
        cautions=wording.cautions(report),
        paragraphs=[about, *details, *wording.skipped(report)],
        tables=[Table(f"Before and after: {report['attacks'][0]['metric']}", columns, rows)],
        samples=samples,
        findings=report["findings"],
        next_steps=report["next_steps"],
        command=wording.command_line(
            ["robustness", report["model"], "--data", report["data"]],
            report["settings"],
            RobustnessSettings,
        ),
    )


def _answer(report: Saved) -> str:
    """The headline, without the attacks' names."""
    scored = [result for result in report["attacks"] if result["success"]]
    worst = max(scored, key=lambda result: result["success"]["value"], default=None)
    if not (worst and worst["success"]["value"]):
        return str(report["headline"])
    chosen = ", chosen on another model," * bool(report["via"])
    return (
        f"{_CHANGES[ATTACKS[worst['attack']]]}{chosen} turned {rate(worst['success'])} of "
        f"{worst['success']['n']:,} good answers the attacker's way. Some of the changes may also "
        "alter the right answer."
    )


def _sample(name: str, example: Saved, with_text: bool, labels: bool) -> Sample:
    """An attacker's words are made from the row's, so they are masked with it."""
    parts = excerpt(example["text"], example["changes"])
    facts = {"Before": example["before"], "After": example["after"] or "(nothing)"}
    if with_text:
        context = {
            "With": example["other_text"],
            "In place of": lost_words(example["original"], example["text"]),
            "Keywords": ", ".join(example["keywords"]),
        }
        facts = {key: value for key, value in context.items() if value} | facts
    else:
        parts = [(re.sub(r"\S+", "░░░", text), changed) for text, changed in parts]
    return Sample(f"{name}: {example['place']}", parts, facts if with_text or labels else {})
