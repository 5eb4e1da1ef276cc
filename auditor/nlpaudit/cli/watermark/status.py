"""This module defines `audit watermark plan`, `status` and `lookup`, which change nothing."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.config import CommandLineOnly
from nlpaudit.cli.options import Number
from nlpaudit.cli.text import show
from nlpaudit.cli.watermark.policy import DEFAULT_RATE
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ALPHA
from nlpaudit.storage.workspace import Workspace
from nlpaudit.types import Query
from nlpaudit.watermark.files import find_policy

_COUNT = click.IntRange(1, 10**12)


@click.command()
@click.argument("model", required=False)
@click.option(
    "--signature",
    type=float,
    metavar="SHIFT",
    help="Plan for a signature that moves scores this far on average. Without it, the plan "
    "uses the workspace's signature, if there is one.",
)
@click.option(
    "--data",
    metavar="FILE",
    help="Measure what the signature costs customers on these real queries.",
)
@click.option(
    "--student",
    metavar="MODEL",
    help="The public encoder to build a signature on, if the workspace has no signature yet.",
)
@click.option(
    "--rate",
    type=float,
    help="The share of queries that get a mark. Without it, that is the workspace's rate, "
    f"or {DEFAULT_RATE}.",
)
@click.option(
    "--budget",
    type=_COUNT,
    default=6735,
    metavar="N",
    help="How many queries the thief sends. The default is a tenth of the training "
    "set of SST-2, which is enough for a close copy of such a classifier.",
    show_default=True,
)
@click.option(
    "--daily-queries",
    type=_COUNT,
    default=100_000,
    metavar="N",
    help="How many queries you answer in a day.",
    show_default=True,
)
@click.option(
    "--chance",
    type=Number(0.01, 0.99),
    default=0.8,
    help="How sure you want to be of catching the thief.",
    show_default=True,
)
@click.option(
    "--accounts",
    type=_COUNT,
    default=1,
    metavar="N",
    help="How many accounts send you queries. With more of them, each needs stronger evidence.",
    show_default=True,
)
@click.option(
    "--alpha",
    type=Number(1e-100, 0.05),
    default=ALPHA,
    help="The largest chance of a false accusation that you accept.",
    show_default=True,
)
@click.option(
    "--on-marks",
    type=Number(0, 1),
    default=0.5,
    help="The share of marked queries on which a copy repeats the wrong answer.",
    show_default=True,
)
@click.option(
    "--on-controls",
    type=Number(0, 1),
    default=0.1,
    help="The share of unmarked queries on which a copy gives such an answer by chance.",
    show_default=True,
)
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
    workspace_dir: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show what marks and a signature cost, and their chance of catching a thief.

    \b
    Examples:
      audit watermark plan --rate 0.005 --budget 20000
      audit watermark plan model/ --signature 0.04 --data dev.csv
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import planning
    from nlpaudit.watermark.setup import SignatureSettings
    from nlpaudit.watermark.signature.files import ever_signed
    from nlpaudit_watermark.marks.power import Effect

    workspace = Workspace.at(workspace_dir)
    policy = find_policy(workspace)
    if rate is None:
        rate = policy.rate if policy else DEFAULT_RATE
    if signature is None:
        signature = policy.strength if policy else 0.0
    flags["effect"] = Effect(on_marks, on_controls)
    # Once a workspace has had a signature, marks get only half of alpha.
    flags["beside_signature"] = bool(signature) or ever_signed(workspace, policy)
    report = planning.plan(rate, budget, **flags)
    if signature:
        progress = TerminalProgress()
        model_settings = None
        data_settings = None
        if model or data or workspace.recall_inputs()[0]:
            model_settings, data_settings = recall.remembered_inputs(
                model, data, {}, workspace, progress
            )
        settings = SignatureSettings(signature, data=data_settings, student=student)
        report = planning.with_signature(report, settings, model_settings, workspace, progress)
    elif data:
        raise InputError("--data is for the signature's cost. Add --signature 0.04.")
    show(report, as_json)


@click.command()
@options.in_workspace
@options.json_option
def status(workspace: Workspace, as_json: bool) -> None:
    """Show the watermark's rules, and how many answers it has changed.

    \b
    Example:  audit watermark status --json
    """
    from nlpaudit.watermark.status import status as read_status

    report = read_status(workspace)
    show(report, as_json)


@click.command()
@click.argument("text", required=False)
@click.argument("second", required=False)
@click.option(
    "--request",
    metavar="ID",
    help="Look up the request with this id, which your server gave the guard.",
)
@click.option(
    "--account",
    cls=CommandLineOnly,
    metavar="NAME",
    help="Show only the answers that this account was given.",
)
@click.option(
    "--model",
    metavar="MODEL",
    help="The model with which to work out the scores. Without it, the workspace's last "
    "model is used.",
)
@options.in_workspace
@options.json_option
def lookup(
    text: str | None,
    second: str | None,
    request: str | None,
    account: str | None,
    model: str | None,
    workspace: Workspace,
    as_json: bool,
) -> None:
    """Say whether a query or a request got an altered answer, and give its scores.

    TEXT is the query, and SECOND is a pair's second text or a question's passage. The search for
    a mark ignores case, spacing and punctuation. The scores need the exact text.

    \b
    Example:  audit watermark lookup "the parcel came late"
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.lookup import lookup as look_up

    query = None if text is None else Query(text, second)
    model_settings, _ = workspace.recall_inputs()
    if model:
        model_settings = recall.remembered_model(model, {}, workspace, Progress())
    report = look_up(workspace, query, request, account, model_settings, TerminalProgress())
    show(report, as_json)
