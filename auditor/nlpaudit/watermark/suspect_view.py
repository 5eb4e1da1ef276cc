"""These views show what `watermark verify` and `compare` found out about a suspect."""

from nlpaudit.report.blocks import Bullets, Facts, Headline, Paragraph, Table, View
from nlpaudit.report.cells import p_value, rate
from nlpaudit.report.lists import skips
from nlpaudit.watermark.result import FOUND, Verification
from nlpaudit.watermark.weights_result import Comparison

_ACCOUNTS_SHOWN = 10
_STAMPS_SHOWN = 5


def verification_view(report: Verification) -> View:
    """Show the verdict on a suspect, and the evidence for it."""
    view: View = [Headline(report.headline)]
    if report.weights:
        view.append(Paragraph(f"Its weights: {report.weights.headline}"))
    view.append(_tests(report))
    if report.marks or report.controls:
        view += [_answers(report), _accounts(report)]
    view += [Bullets("Thieves who are not ruled out", report.not_ruled_out), skips(report)]
    if report.verdict == FOUND:
        caveat = "This is evidence, not proof, and an account's key can itself be stolen."
        view.append(Paragraph(caveat))
    return view


def _tests(report: Verification) -> Facts:
    signature = report.signature
    rows = [
        ("Suspect", str(report.suspect.get("name"))),
        ("Test", f"on its {report.statistic}, at alpha {report.alpha:g}; every p is corrected"),
        ("Overall", f"p = {p_value(report.p_value)}"),
    ]
    if report.marks or report.controls or not signature:
        marks = (
            f"p = {p_value(report.marks_p_value)}; power {report.power:.0%} against a copy that "
            f"repeats {report.effect['on_marks']:.0%} of marks and "
            f"{report.effect['on_controls']:.0%} of controls, which a linear one does not"
        )
        rows.append(("Marks", marks))
    if signature:
        evidence = f"p = {p_value(signature.p_value)}, z = {signature.z:.1f}"
        rows.append(("Signature", f"{evidence}, from {signature.probes:,} probes"))
    if report.commitment:
        rows.append(("Commitment", report.commitment))
    return Facts(rows)


def _answers(report: Verification) -> Table:
    kinds = {"Marked": report.marks, "Controls, answered truly": report.controls}
    rows = [
        {
            "Queries": kind,
            "Count": f"{accuracies.victim_label.n:,}",
            "The mark's answer": rate(accuracies.watermark_label),
            "Your model's answer": rate(accuracies.victim_label),
        }
        for kind, accuracies in kinds.items()
        if accuracies
    ]
    return Table("How often the suspect gives each answer", rows)


def _accounts(report: Verification) -> Table:
    rows = [
        {
            "Account": account.account,
            "Marks": f"{account.marks:,}",
            "Controls": f"{account.controls:,}",
            "p": p_value(account.p_value),
            "p, unshared": p_value(account.exclusive_p_value),
            "Power": f"{account.power:.0%}",
            "Named": "yes" if account.named else "",
        }
        for account in report.accounts[:_ACCOUNTS_SHOWN]
    ]
    return Table("", rows, word_columns=("Named",), is_detail=True)


def comparison_view(report: Comparison) -> View:
    """Show how much of the owner's weights a suspect has."""
    shares = {
        "Your neurons found": report.neurons_found,
        "Your change kept": report.change_kept,
        "Your run's own part of it": report.own_change_kept,
    }
    rows = [("Suspect", report.suspect), ("Relation", report.relation)]
    rows += [(name, f"{share:.0%}") for name, share in shares.items() if share is not None]
    stamps = [
        ("Stamp", f"{stamp.recipient}: p = {p_value(stamp.p_value)}")
        for stamp in report.stamps[:_STAMPS_SHOWN]
    ]
    return [Headline(report.headline), Facts(rows), Facts(stamps, is_detail=True), skips(report)]
