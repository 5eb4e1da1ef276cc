"""`audit watermark verify` and `check`."""

from pathlib import Path
from typing import Any

import click

from nlpaudit.cli import options
from nlpaudit.cli.text import print_json
from nlpaudit.settings import ModelSettings
from nlpaudit.watermark.result import FOUND, NOT_FOUND, TOO_LITTLE_DATA, Verification

EXIT_CODES = {NOT_FOUND: 0, FOUND: 1, TOO_LITTLE_DATA: 4}
_ACCOUNTS_SHOWN = 10


@click.command()
@click.argument("suspect", required=False)
@click.option("--url", help="The suspect's endpoint. Its token: $AUDIT_SUSPECT_TOKEN.")
@click.option("--url-model", metavar="NAME", help="The model to ask an OpenAI or Cohere API for.")
@click.option("--send-customer-text", is_flag=True, help="Consent to send the probes to --url.")
@click.option("--rate-limit", type=float, help="Requests a second to --url. Default: 2.")
@click.option("--timeout", type=float, help="Seconds for each request. Default: 30.")
@click.option("--answers-file", metavar="FILE", help="Replies to `audit watermark probes`.")
@options.account_option
@click.option("--alpha", type=float, help="Chance of a false accusation. Default: 1e-6.")
@click.option("--labels-only/--no-labels-only", help="Ignore the suspect's scores.")
@click.option("--evidence", metavar="FILE", help="Write a bundle that a third party can check.")
@options.commitment_option
@options.scheme_option
@options.whole_history_option
@options.base_option
@click.option("--tokenizer", metavar="MODEL", help="For a folder that has no tokenizer.")
@click.option("--graph", metavar="FILE", help="Run this ONNX graph of the folder.")
@options.runtime_options
@options.workspace_option
@options.ledger_option
@options.json_option
def verify(suspect: str | None, workspace: str | None, as_json: bool, **flags: Any) -> int:
    """Test whether a suspect model learnt your marks or your score signature.

    Exits 1 if it did, 0 if none were found, and 4 if there is too little data to tell.

    \b
    Examples:
      audit watermark verify suspect/
      audit watermark verify suspect/ --evidence bundle.json
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.verification import run as verification

    model = (
        None if suspect is None else ModelSettings(suspect, **options.take(flags, ModelSettings))
    )
    settings = verification.VerifySettings(**options.take(flags, verification.VerifySettings))
    return _show(
        verification.verify(model, settings, workspace=workspace, progress=TerminalProgress()),
        as_json,
    )


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option("--digest", required=True, help="The digest that the owner published beforehand.")
@click.option("--suspect", metavar="FOLDER", help="Ask the suspect again, trusting no reply.")
@options.json_option
def check(bundle: Path, digest: str, suspect: str | None, as_json: bool) -> int:
    """Recompute the verdict of an evidence bundle. Needs no workspace.

    \b
    Example:  audit watermark check bundle.json --digest 5d41402a...
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark.verification.evidence import check_evidence

    model = ModelSettings(suspect) if suspect else None
    return _show(check_evidence(bundle, digest, model, TerminalProgress()), as_json)


def _show(report: Verification, as_json: bool) -> int:
    if as_json:
        print_json(report.to_json())
    else:
        _draw(report)
    return EXIT_CODES[report.verdict]


def _draw(report: Verification) -> None:
    from nlpaudit.cli import terminal

    out, effect = terminal.console(), report.effect
    out.print(terminal.plain(report.headline, "bold"))
    if report.weights:
        out.print(terminal.plain(f"Its weights: {report.weights.headline}", "bold"))
    out.print()
    rows = [
        ("Suspect", report.suspect.get("name")),
        ("Test", f"on its {report.statistic}, at alpha {report.alpha:g}; every p is corrected"),
    ]
    if report.controls or not report.signature:
        power = (
            f"power {report.power:.0%} against a copy that repeats {effect['on_marks']:.0%} of "
            f"marks and {effect['on_controls']:.0%} of controls, which a linear one does not"
        )
        rows.append(("Marks", f"p = {report.marks_p_value:.2g}; {power}"))
    if signature := report.signature:
        found = f"p = {signature.p_value:.2g}, z = {signature.z:.1f}"
        rows.append(("Signature", f"{found}, from {signature.probes:,} probes"))
    out.print(
        terminal.facts([*rows, *([("Commitment", report.commitment)] if report.commitment else [])])
    )
    kinds = {"marks": report.marks, "controls": report.controls}
    if shown := [
        [name, a.victim_label.n, a.watermark_label, a.victim_label]
        for name, a in kinds.items()
        if a
    ]:
        out.print()
        out.print(
            terminal.table("", ["Queries", ">Count", ">Watermark label", ">Victim label"], shown)
        )
        columns = ["Account", ">Marks", ">Controls", ">p", ">p, unshared", ">Power", "Named"]
        accounts = [
            [
                a.account,
                a.marks,
                a.controls,
                f"{a.p_value:.2g}",
                f"{a.exclusive_p_value:.2g}",
                f"{a.power:.0%}",
                "yes" if a.named else "",
            ]
            for a in report.accounts[:_ACCOUNTS_SHOWN]
        ]
        out.print()
        out.print(terminal.table("", columns, accounts))
    terminal.section(out, "Thieves who are not ruled out", report.not_ruled_out)
    if report.verdict == FOUND:
        out.print("\nThis is evidence, not proof, and an account's key can itself be stolen.")
