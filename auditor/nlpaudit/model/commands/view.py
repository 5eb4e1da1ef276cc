"""This module lays out the results of `audit inspect` and `audit doctor`."""

from nlpaudit.model.commands.result import Diagnosis, Inspection, Trial
from nlpaudit.report.blocks import Block, Bullets, Facts, Paragraph, Table, View
from nlpaudit.report.cells import figure


def inspection_view(report: Inspection) -> View:
    """Show what a model is, and how it answers a few queries."""
    task = report.task
    if report.no_answer:
        task += ', may say "no answer"'
    runtime = report.runtime
    if report.fused_attention:
        runtime += ", attention fused"
    longest_input = f"{report.max_tokens} tokens" if report.max_tokens else None
    gives = "logits and last-layer features" if report.features else "scores only"
    facts = {
        "Model": report.model,
        "Revision": report.revision,
        "Architecture": report.architecture,
        "Task": task,
        "Head": report.head.replace("_", " "),
        "Labels": ", ".join(report.labels),
        "Longest input": longest_input,
        "Runs on": runtime,
        "Gives": gives,
        "Fingerprint": report.fingerprint[:16],
    }
    if report.accuracy:
        facts[report.metric.capitalize()] = f"{report.accuracy} on {report.accuracy.n} rows"
    samples = [
        {"Sample query": " | ".join(sample.query), "Answer": sample.summary}
        for sample in report.samples
    ]
    return [
        Facts([(name, value) for name, value in facts.items() if value]),
        Table("", samples, word_columns=("Answer",), has_customer_text=True),
        _problems(report.problems),
    ]


def diagnosis_view(report: Diagnosis) -> View:
    """Show the machine, and how each way of running a model does on it."""
    providers = [name.removesuffix("ExecutionProvider") for name in report.providers]
    machine = [
        ("System", report.system),
        ("CPU", report.processor),
        ("GPU", report.gpu or "none found"),
        *report.versions.items(),
        ("ONNX Runtime is built for", ", ".join(providers)),
    ]
    left_on_the_cpu = [
        f"{trial.device}, {trial.precision}: {trial.on_the_cpu}"
        for trial in report.trials
        if trial.on_the_cpu
    ]
    trials = [_trial_row(trial) for trial in report.trials]
    return [
        Facts(machine),
        Table("", trials, word_columns=("Precision", "Runtime")),
        Paragraph(
            "These trials run a small random model. Error is how far its logits move from fp32's, "
            "as a share of their spread. It is not a share of changed answers."
        ),
        Bullets("Operators left on the CPU", left_on_the_cpu),
        _problems(report.findings),
    ]


def _trial_row(trial: Trial) -> dict[str, str]:
    error = "FAILED" if trial.error is None else f"{trial.error:.2%}"
    return {
        "Device": trial.device,
        "Precision": trial.precision,
        "Runtime": trial.runtime,
        "Queries a second": figure(trial.queries_a_second, ",.0f"),
        "Error": error,
    }


def _problems(problems: list[str]) -> Block:
    if problems:
        return Bullets("Problems", problems, is_alarming=True)
    return Paragraph("No problems found.")
