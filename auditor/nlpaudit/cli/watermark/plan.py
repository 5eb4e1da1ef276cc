"""`audit watermark plan`."""

from collections.abc import Iterator
from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.options import Number
from nlpaudit.cli.text import print_json
from nlpaudit.errors import InputError
from nlpaudit.report.watermark import SignatureCost
from nlpaudit.settings import ALPHA
from nlpaudit.storage.watermark_files import SIGNATURE, find_policy
from nlpaudit.storage.workspace import Workspace

_COUNT = click.IntRange(1, 10**12)


@click.command()
@click.argument("model", required=False)
@click.option("--signature", type=float, metavar="SHIFT", help="Default: the workspace's, or none.")
@click.option("--data", metavar="FILE", help="Real queries, to measure the signature's cost on.")
@click.option("--rate", type=float, help="Default: the workspace's, or 0.001.")
@click.option("--budget", type=_COUNT, default=6735, metavar="N", help="The thief's queries.")
@click.option("--daily-queries", type=_COUNT, default=100_000, metavar="N", help="Your traffic.")
@click.option("--chance", type=Number(0.01, 0.99), default=0.8, help="Wanted chance. Default: 0.8.")
@click.option("--accounts", type=_COUNT, default=1, metavar="N", help="Accounts in the ledger.")
@click.option("--alpha", type=Number(1e-100, 0.05), default=ALPHA, help="Default: 1e-6.")
@click.option("--on-marks", type=Number(0, 1), default=0.5, help="Marks that a copy repeats: 0.5.")
@click.option("--on-controls", type=Number(0, 1), default=0.1, help="Its hits by chance: 0.1.")
@options.workspace_option
@options.json_option
def plan(
    model: str | None,
    signature: float | None,
    data: str | None,
    rate: float | None,
    budget: int,
    on_marks: float,
    on_controls: float,
    workspace: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """What marks and a signature cost, and their chance of catching a thief.

    The default budget nearly copies SST-2 in the paper.

    \b
    Examples:
      audit watermark plan --rate 0.005 --budget 20000
      audit watermark plan model/ --signature 0.04 --data dev.csv
    """
    from nlpaudit.cli import terminal
    from nlpaudit.workflows.watermark import planning
    from nlpaudit_watermark.power import Effect

    space = Workspace.at(workspace)
    policy = find_policy(space)
    if rate is None:
        rate = policy.rate if policy else 0.001
    if signature is None:
        signature = policy.strength if policy else 0.0
    shared = bool(signature) or (space.root / SIGNATURE).exists()
    flags |= {"effect": Effect(on_marks, on_controls), "beside_signature": shared}
    report = planning.plan(rate, budget, **flags)
    if signature:
        progress, inputs = terminal.TerminalProgress(), None
        if model or data or space.recall_inputs()[0]:
            subject, source = recall.remembered_inputs(model, data, {}, space, progress)
            inputs = (subject, source) if source else None
        report = planning.with_signature(report, signature, inputs, space, progress)
    elif data:
        raise InputError("--data is for the signature's cost. Add --signature 0.04.")
    if as_json:
        print_json(report.to_json())
        return
    out, daily, needed = terminal.console(), report.daily_queries, report.rate_needed
    headline = (
        f"At a rate of {rate:.2%}, a thief who sends {budget:,} queries takes about "
        f"{report.expected_marks:,.0f} marks, and is caught by them "
        f"{report.chance_of_verdict:.0%} of the time."
    )
    enough = "No rate is enough for so few queries."
    if needed is not None:
        enough = f"a rate of {needed:.2%}: {needed * daily:,.0f} wrong answers a day"
    out.print(terminal.plain(headline, "bold"))
    out.print()
    rows = [
        (
            "Customers pay",
            f"{report.wrong_answers_a_day:,.0f} wrong answers in {daily:,} queries a day",
        ),
        (f"For {report.wanted_chance:.0%}", enough),
        (
            "Assumes",
            f"a copy that repeats {on_marks:.0%} of marks and {on_controls:.0%} of controls, "
            f"tested on its labels at alpha {report.alpha:g}, with no cap in the way",
        ),
    ]
    if answers := report.signed_answers_needed:
        need = f"finds a thief who trains on the scores of very roughly {answers:,} queries"
        rows += [("Signature", need), *(cost_facts(report.signature) if report.signature else ())]
    out.print(terminal.facts(rows))


def cost_facts(cost: SignatureCost) -> Iterator[tuple[str, str]]:
    yield (
        "Its cost",
        f"on {cost.rows:,} rows, {cost.labels_changed} labels change; {cost.share_shifted:.0%} of "
        f"top scores fall, by up to {cost.largest_shift:.2f}; "
        f"the mean shift is {cost.mean_shift:.3f}",
    )
    before, after = cost.calibration_error, cost.calibration_error_signed
    measured = f"{before:.3f} unsigned, {after:.3f} signed" if before is not None else None
    yield "Calibration error", measured or "not measured: the data has no labels"
