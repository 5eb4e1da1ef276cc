"""Flags that several commands share."""

import math
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, TypeVar

import click

from nlpaudit.cli.config import from_file
from nlpaudit.errors import InputError
from nlpaudit.settings import DEVICES, PRECISIONS, SCHEMES, TASKS, DataSettings
from nlpaudit.storage.workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]


class Number(click.FloatRange):
    """click's own range lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value} is not a number.", param, ctx) if math.isnan(number) else number


def combine(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def listed(flag: str, name: str, metavar: str, help: str, kind: Any = str) -> Callable[[F], F]:
    """A flag that takes commas, or is given several times."""

    def split(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
        items = [item.strip() for value in values for item in value.split(",") if item.strip()]
        if values and not items:
            raise click.BadParameter("it is empty.")
        return tuple(click.types.convert_type(kind)(item, option, context) for item in items)

    return click.option(flag, name, multiple=True, metavar=metavar, help=help, callback=split)


def _label_map(_context: click.Context, _option: click.Parameter, value: str | None) -> Any:
    pairs = [item.partition("=") for item in value.split(",")] if value else []
    if not all(theirs.strip() and ours.strip() for theirs, _, ours in pairs):
        raise click.BadParameter("write it as FILE_LABEL=MODEL_LABEL, such as 0=bad,1=good.")
    return {theirs: ours for theirs, _, ours in pairs}


runtime_options = combine(
    click.option("--device", type=click.Choice(DEVICES), default="auto", help="Where to run."),
    click.option("--threads", type=int, help="CPU threads. Default: the cores you may use."),
)
compute_options = combine(
    click.option("--jobs", type=int, help="Runs at once. Default: by the cores, or one to a GPU."),
    click.option("--ray", metavar="ADDRESS", help="Train the copies on this Ray cluster."),
)
thief_data_option = click.option(
    "--thief-data", metavar="FILE", help="Text that a thief has scraped. Default: half of --data."
)
model_options = combine(
    click.option("--task", type=click.Choice(TASKS), help="Default: from the model and the data."),
    click.option("--tokenizer", metavar="MODEL", help="For a folder that has no tokenizer."),
    click.option("--graph", metavar="FILE", help="Run this ONNX graph of the folder."),
    click.option(
        "--no-answer/--always-answer",
        "no_answer",
        default=None,
        help="Whether a QA model may decline, as in SQuAD 2.0.",
    ),
    runtime_options,
)
text_column_options = combine(
    click.option("--text-column", metavar="NAME", help="Name, number or dotted path."),
    click.option("--pair-column", metavar="NAME", help="The second text, or the passage."),
    listed("--candidate-labels", "candidate_labels", "A,...", "Makes the task zero-shot."),
    click.option("--hypothesis-template", metavar="TEXT", help="Default: This example is {}."),
)
column_options = combine(
    text_column_options,
    click.option("--label-column", metavar="NAME", help="Name, number or dotted path."),
    click.option(
        "--label-map", metavar="A=B,...", callback=_label_map, help="File's labels to model's."
    ),
)
precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="fp32",
    metavar="NAME",
    help="fp32 (default), fp16, bf16, int8, static-int8 or fastest, which times the others "
    "here and takes the best that changes under 0.5% of answers.",
)
workspace_option = click.option(
    "--workspace", metavar="DIR", help="Where state is kept. Default: $AUDIT_WORKSPACE or .audit"
)
ledger_option = click.option(
    "--ledger", metavar="URL", help="A PostgreSQL ledger. Default: the one last served with."
)
account_option = click.option(
    "--account",
    "accounts",
    multiple=True,
    metavar="NAME,...",
    help="Only the records of these accounts.",
)
base_option = click.option(
    "--base", metavar="MODEL", help="The public checkpoint that your training started from."
)
quota_options = combine(
    click.option(
        "--daily-quota", type=click.IntRange(1), help="An account's queries in a UTC day."
    ),
    click.option("--monthly-quota", type=click.IntRange(1), help="The same in a calendar month."),
)
account_column_option = click.option(
    "--account-column", metavar="NAME", help="Name, number, dotted path or none."
)
scheme_option = click.option(
    "--scheme",
    type=click.Choice(SCHEMES),
    help="Only this one. The signature needs no customer text.",
)
commitment_option = click.option(
    "--commitment", metavar="DIGEST", help="Only the records that this digest, or 'latest', covers."
)
whole_history_option = click.option(
    "--whole-history",
    is_flag=True,
    help="Also test the records of release 0.1. Only if the ledger has never lost any.",
)
limit_options = combine(
    click.option(
        "--max-move", type=float, metavar="MOVE", help="The most that a score moves. Default: 0.05."
    ),
    listed("--keep-threshold", "keep_thresholds", "SCORE,...", "No score crosses these.", float),
)
json_option = click.option("--json/--no-json", "as_json", help="Print the report as JSON.")


def in_workspace(command: Callable[..., Any]) -> Any:
    """Adds --workspace and --ledger, and gives the command the `space` that they name."""

    @wraps(command)
    def opened(workspace: str | None, ledger: str | None, **flags: Any) -> Any:
        return command(space=Workspace.at(workspace, ledger), **flags)

    return workspace_option(ledger_option(opened))


def take(flags: Flags, settings_type: Any) -> Flags:
    """Removes and returns the flags that are fields of a settings class and were given."""
    taken = {f.name: flags.pop(f.name) for f in fields(settings_type) if f.name in flags}
    return {name: value for name, value in taken.items() if value not in (None, (), {})}


def data_settings(path: str | None, flags: Flags) -> DataSettings | None:
    columns = take(flags, DataSettings)
    typed = [name for name in columns if not from_file(name)]
    if path is None and typed:
        raise InputError(f"--{min(typed).replace('_', '-')} needs a file. Add --data FILE.")
    if path == "":
        raise InputError("The data file's name is empty. Give a path.")
    return None if path is None else DataSettings(path, **columns)
