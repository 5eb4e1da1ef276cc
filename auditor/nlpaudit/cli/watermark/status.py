"""The subcommands that show what the watermark costs: `plan`, `status` and `lookup`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.options import Number
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ALPHA
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit.watermark.files import find_policy

_COUNT = click.IntRange(1, 10**12)


@click.command()
@click.argument("model", required=False)
@click.option("--signature", type=float, metavar="SHIFT", help="Default: the workspace's, or none.")
@click.option("--data", metavar="FILE", help="Real queries, to measure the signature's cost on.")
@click.option("--student", metavar="MODEL", help="A public encoder, if a signature must be made.")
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
    student: str | None,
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
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import planning
    from nlpaudit.watermark.signature.files import ever_signed
    from nlpaudit.watermark.signature_setup import SignatureSettings
    from nlpaudit_watermark.marks.power import Effect

    space = Workspace.at(workspace)
    policy = find_policy(space)
    if rate is None:
        rate = policy.rate if policy else 0.001
    if signature is None:
        signature = policy.strength if policy else 0.0
    shared = bool(signature) or ever_signed(space, policy)
    flags |= {"effect": Effect(on_marks, on_controls), "beside_signature": shared}
    report = planning.plan(rate, budget, **flags)
    if signature:
        progress, subject, source = TerminalProgress(), None, None
        if model or data or space.recall_inputs()[0]:
            subject, source = recall.remembered_inputs(model, data, {}, space, progress)
        asked = SignatureSettings(signature, data=source, student=student)
        report = planning.with_signature(report, asked, subject, space, progress)
    elif data:
        raise InputError("--data is for the signature's cost. Add --signature 0.04.")
    show(report, as_json)


@click.command()
@options.in_workspace
@options.json_option
def status(space: Workspace, as_json: bool) -> None:
    """Show the rules, and how many answers were really changed.

    \b
    Example:  audit watermark status --json
    """
    from nlpaudit.watermark import status as workflow

    report = workflow.status(space)
    show(report, as_json)


@click.command()
@click.argument("text", required=False)
@click.argument("second", required=False)
@click.option("--request", metavar="ID", help="The id that your server gave the guard.")
@click.option("--account", metavar="NAME", help="Only what this account was given.")
@click.option("--model", metavar="MODEL", help="To work out scores. Default: the workspace's.")
@options.in_workspace
@options.json_option
def lookup(
    text: str | None,
    second: str | None,
    request: str | None,
    account: str | None,
    model: str | None,
    space: Workspace,
    as_json: bool,
) -> None:
    """Say whether a query or a request got an altered answer, and give its scores.

    SECOND is a pair's second text, or a question's passage. For marks, case, spacing and
    punctuation are ignored. For scores, give the exact text.

    \b
    Example:  audit watermark lookup "the parcel came late"
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import lookup as workflow

    query = None if text is None else Query(text, second)
    subject, _ = space.recall_inputs()
    if model:
        subject, _ = recall.remembered_inputs(model, "none", {}, space, Progress())
    report = workflow.lookup(space, query, request, account, subject, TerminalProgress())
    show(report, as_json)
