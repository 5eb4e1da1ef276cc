"""`audit watermark plan`."""

from typing import Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.options import Number
from nlpaudit.cli.text import print_json
from nlpaudit.watermark_files import POLICY, read_policy
from nlpaudit.workspace import Workspace

_COUNT = click.IntRange(1, 10**12)


@click.command()
@click.option("--rate", type=float, help="Default: the workspace's, or 0.001.")
@click.option("--budget", type=_COUNT, default=6735, metavar="N", help="The thief's queries.")
@click.option("--daily-queries", type=_COUNT, default=100_000, metavar="N", help="Your traffic.")
@click.option("--chance", type=Number(0.01, 0.99), default=0.8, help="Wanted chance. Default: 0.8.")
@click.option("--accounts", type=_COUNT, default=1, metavar="N", help="Accounts in the ledger.")
@click.option("--alpha", type=Number(1e-100, 0.05), default=1e-6, help="Default: 1e-6.")
@click.option("--on-marks", type=Number(0, 1), default=0.5, help="Marks that a copy repeats: 0.5.")
@click.option("--on-controls", type=Number(0, 1), default=0.1, help="Its hits by chance: 0.1.")
@options.workspace_option
@options.json_option
def plan(
    rate: float | None,
    budget: int,
    on_marks: float,
    on_controls: float,
    workspace: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """What a mark rate costs, and its chance of catching a thief.

    The default budget nearly copies SST-2 in the paper.

    \b
    Example:  audit watermark plan --rate 0.005 --budget 20000
    """
    from nlpaudit.cli import terminal
    from nlpaudit.workflows.watermark import planning
    from nlpaudit_watermark.power import Effect

    space = Workspace.at(workspace)
    if rate is None:
        rate = read_policy(space).rate if (space.root / POLICY).exists() else 0.001
    report = planning.plan(rate, budget, effect=Effect(on_marks, on_controls), **flags)
    if as_json:
        print_json(report.to_json())
        return
    out, daily, needed = terminal.console(), report.daily_queries, report.rate_needed
    headline = (
        f"At a rate of {rate:.2%}, a thief who sends {budget:,} queries takes about "
        f"{report.expected_marks:,.0f} marks, and is caught "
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
    out.print(terminal.facts(rows))
