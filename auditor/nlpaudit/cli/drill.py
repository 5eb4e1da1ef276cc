"""`audit drill`."""

from typing import Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.text import print_gated
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.protection.drill.settings import DEFENCES, PRESETS, DrillSettings
from nlpaudit.protection.drill_result import UNCLEAR, WINS, Cell, DefenceResult, DrillReport
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.thief import METHODS, WORDS


@click.command("drill")
@click.argument("model", required=False)
@click.option("--data", metavar="FILE", help="Real queries: the honest customer, and the exam.")
@click.option("--preset", type=click.Choice(PRESETS), help="Default: quick.")
@options.listed("--thief", "thieves", "T,...", ", ".join(WORDS) + ". Join them with +.")
@options.listed("--defence", "defences", "D,...", ", ".join(DEFENCES) + ".")
@click.option("--budget", type=int, help="Each thief's queries. Default: 4000; thorough, 16000.")
@click.option("--rate", type=float, help="Of marks. Default: raised to fit the budget.")
@click.option("--signature", type=float, metavar="SHIFT", help="Default: yours, or 0.03.")
@click.option(
    "--student",
    metavar="MODEL",
    help="The thieves' encoder. Default: BERT-tiny; for a probe, the scan's.",
)
@click.option("--method", type=click.Choice(METHODS), help="How they train. Default: finetune.")
@click.option("--base", metavar="MODEL", help="Your model's public base. Default: by its shape.")
@click.option("--epochs", type=int, help="Default: 3.")
@click.option("--corpus", metavar="FILE", help="Their prose, or 'builtin'. Default: WikiText.")
@options.thief_data_option
@click.option("--limit", type=int, help="The most rows of --data to use. Default: 1000.")
@click.option("--seed", type=int, help="Of the queries, the key and the training. Default: 0.")
@click.option("--fail-above", type=float, metavar="SHARE", help="Exit 1 if a better copy escapes.")
@options.compute_options
@options.model_options
@options.precision_option
@options.text_column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None, data: str | None, workspace: str | None, as_json: bool, **flags: Any
) -> int:
    """Run simulated thieves against your defences, and against others.

    They go through the guard that `audit serve` uses, on a scratch key and ledger. The default
    takes 15 minutes or more on 2 cores, and resumes if stopped.

    \b
    Examples:
      audit drill model/ --data dev.csv
      audit drill --thief scan,fluent+labels+drop-hard
      audit drill --thief wiki,evasive --defence configured --fail-above 0.7
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress, settings = TerminalProgress(), DrillSettings(**options.take(flags, DrillSettings))
    space = Workspace.at(workspace)
    subject, source = recall.remembered_inputs(model, data, flags, space, progress)
    if source is None:
        raise InputError("A drill measures what your real queries would suffer. Add --data FILE.")
    with progress.stage("Starting"):
        from nlpaudit.protection.drill.run import drill

    report = drill(subject, source, settings, workspace=workspace, progress=progress)
    if as_json:
        print_gated(report)
    else:
        _draw(report)
    unclear = any(cell.outcome == UNCLEAR for cell in report.cells)
    if unclear and settings.fail_above is not None and not report.findings:
        raise TooLittleDataError(report.headline)
    return int(bool(report.findings))


def _draw(report: DrillReport) -> None:
    from nlpaudit.cli import terminal

    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    for trained in dict.fromkeys(cell.trained for cell in report.cells):
        names = ", ".join(dict.fromkeys(c.thief for c in report.cells if c.trained == trained))
        out.print("{3}: {2:,} queries, and {0} by {1}.".format(*trained, names))
    out.print(f"Always giving one answer agrees {report.majority_baseline:.1%}.")
    columns = [
        "Thief",
        ">Agreement",
        ">Alert at",
        ">p, marks",
        ">p, signature",
        "Verdict",
        "Result",
    ]
    for defence in report.defences:
        out.print()
        title = defence.name + (" (yours)" if defence.yours else "")
        rows = [_row(cell) for cell in report.cells if cell.defence == defence.name]
        out.print(terminal.table(f"{title}: {_describe(defence)}", columns, rows))
        paid = defence.honest
        out.print(
            f"An honest customer got {paid.wrong} wrong answers, a mean score shift of "
            f"{paid.score_shift:.3f}, and {'an' if paid.alert else 'no'} alert."
        )
    out.print()
    kept = [0, 1, 3, 4, 5]
    rows = [[row[n] for n in kept] for row in map(_row, report.innocents)]
    for row, cell in zip(rows, report.innocents, strict=True):
        row[0] += f" ({cell.method})" * (cell.trained != report.innocents[0].trained)
        row[0] += f" ({cell.search})" * bool(cell.search)
    out.print(terminal.table("Innocent models", ["Model", *(columns[n] for n in kept[1:])], rows))
    terminal.section(out, "Not run", [f"{skip.what}: {skip.reason}" for skip in report.skips])
    terminal.section(out, "Findings", report.findings, "bold red")
    terminal.section(out, f"Recommended: {report.recommended or 'none'}", report.next_steps)


def _describe(defence: DefenceResult) -> str:
    parts = [
        f"marks at {defence.rate:.2%}" * bool(defence.rate),
        f"signature {defence.signature:g}" * bool(defence.signature),
        f"{defence.on_flag} by {defence.scope}" * (defence.on_flag != "log"),
    ]
    return ", ".join(filter(None, parts)).replace("by both", "by query and account")


def _row(cell: Cell) -> list[str]:
    return [
        cell.thief,
        f"{cell.agreement.value:.1%}",
        f"{cell.alert_after:,}" if cell.alert_after else "-",
        *("-" if p is None else f"{p:.1g}" for p in (cell.marks_p_value, cell.signature_p_value)),
        {"too_little_data": "too few"}.get(cell.verdict, cell.verdict.replace("_", " ")),
        "THIEF WINS" if cell.outcome == WINS else cell.outcome,
    ]
