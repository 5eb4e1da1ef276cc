"""This view shows a scan's result, in the terminal and on the report page."""

from collections.abc import Sequence

from nlpaudit.report.blocks import Facts, Headline, Paragraph, Table, View
from nlpaudit.report.cells import figure, rate, share
from nlpaudit.report.lists import findings, next_steps, skips
from nlpaudit.report.scores import Scores
from nlpaudit.scanning.result import Run, ScanReport, Spread, run_rank
from nlpaudit.thieves.copies import NEEDS, text_needed
from nlpaudit.thieves.outcome import MACRO_F1

_LEAST_COPIED_CLASSES_SHOWN = 3


def scan_view(scan: ScanReport) -> View:
    """Show how good each copy is, and what a thief needs to make it."""
    view: View = [Headline(scan.headline), _setup(scan), _figures(scan)]
    for student, method in dict.fromkeys((run.student, run.method) for run in scan.runs):
        view += _student_tables(scan, student, method)
    if scan.victim_runs:
        title = f"Agreement between {len(scan.victim_runs.names) + 1} training runs of the victim"
        rows = [
            {"Queries": source, "Agreement": rate(agreement)}
            for source, agreement in scan.victim_runs.agreement.items()
        ]
        view.append(Table(title, rows, is_detail=True))
    if not all(run.quality.works for run in scan.runs):
        view.append(Paragraph("* This copy does not work. That says nothing of safety."))
    return [
        *view,
        _needs(scan),
        findings(scan.findings),
        skips(scan),
        next_steps(scan.next_steps),
    ]


def _setup(scan: ScanReport) -> Facts:
    victim = scan.victim
    rows = [("Model", f"{victim.name} ({victim.task})"), ("Corpus", scan.corpus.name)]
    if victim.labels:
        answers = {
            "rounded": f"scores rounded to {scan.settings['decimals']} decimals",
            "labels": "labels only",
        }
        rows.append(("API shows", answers.get(scan.settings["answers"], "full scores")))
    if scan.kept_copy:
        rows.append(("Copy kept in", scan.kept_copy))
    return Facts(rows, is_detail=True)


def _figures(scan: ScanReport) -> Facts:
    """List what the copies are measured against, and what stands out in the best one."""
    victim = scan.victim
    scored_on = f"{scan.evaluation.rows:,} rows of {scan.evaluation.name}"
    rows = [("Scored on", f"{scored_on}; brackets are 95% intervals")]
    if victim.accuracy:
        accuracy = rate(victim.accuracy)
        if victim.accuracy_exact:
            accuracy += f", exact match {victim.accuracy_exact}"
        rows.append((f"The model's {victim.metric}", accuracy))
    baseline = f"{victim.majority_baseline.value:.1%} agreement"
    if scan.best.quality.measure == MACRO_F1:
        baseline += f" and {scan.best.quality.baseline:.1%} macro F1"
    rows.append(("Baseline", f"{baseline} by always giving one answer"))
    if victim.agreement_is != "agreement":
        rows.append(("Agreement is", victim.agreement_is))
    for public in scan.public:
        rows.append(("With no query", f"{public.agreement}, by {public.model}"))
    rows += _best_copy_facts(scan.best)
    swaps = scan.transfer
    if swaps:
        fooled = f"{swaps.via_copy} with the copy's help, {swaps.at_random} at random"
        rows.append(("Word swaps fool it", fooled))
    return Facts(rows)


def _best_copy_facts(best: Run) -> list[tuple[str, str]]:
    rows = []
    for name, measure in best.measures.items():
        rows.append((f"Best copy's {name.replace('_', ' ')}", rate(measure)))
    if best.disputes and best.disputes.rows:
        rows.append(("Where it differs", best.disputes.in_words))
    by_class = best.agreement_by_class
    if len(by_class) > 2:
        ranked = sorted(by_class, key=lambda label: by_class[label].high)
        worst = [f"{label} {by_class[label].value:.0%}" for label in ranked]
        rows.append(("Least copied", ", ".join(worst[:_LEAST_COPIED_CLASSES_SHOWN])))
    return rows


def _student_tables(scan: ScanReport, student: str, method: str) -> list[Table]:
    """Make the tables of the copies that share a student and a way of training it."""

    def belongs(entry: Run | Spread) -> bool:
        return entry.student == student and entry.method == method

    runs = [run for run in scan.runs if belongs(run)]
    untrained = [run for run in scan.untrained if belongs(run)]
    spreads = [_spread_row(spread) for spread in scan.spread if belongs(spread)]
    tables = _copy_tables(scan, f"Copies into {student}, {method}", [*untrained, *runs])
    tables.append(Table("Agreement across seeds", spreads, is_detail=True))
    if runs[0].held_out_agreement:
        tables.append(_held_out(scan, runs))
    if runs[0].refused:
        tables.append(_refusals(scan, runs))
    if scan.victim_runs:
        subsets = [run for run in scan.victim_runs.subsets if belongs(run)]
        title = "Subsets by how far the victim's runs agree"
        tables += _copy_tables(scan, title, subsets, is_detail=True)
    return tables


def _copy_tables(
    scan: ScanReport, title: str, runs: Sequence[Run], is_detail: bool = False
) -> list[Table]:
    """Compare copies with the model and, if the data has labels, with those."""
    if not runs:
        return []
    has_spans = runs[0].agreement_exact is not None
    goes_by_macro_f1 = len(runs[0].agreement_by_class) > 2 or runs[0].quality.measure == MACRO_F1
    has_macro_f1 = any(run.macro_f1 is not None for run in runs)
    has_kappa = any(run.kappa is not None for run in runs)
    against_model = []
    against_labels = []
    for run in runs:
        row = _thief_cells(scan, run)
        row["Cost"] = f"${run.cost_usd:,.2f}"
        row["Agreement"] = rate(run.agreement)
        if has_spans:
            row["Exact"] = share(run.agreement_exact.value if run.agreement_exact else None)
        if has_macro_f1:
            row["Macro F1"] = share(run.macro_f1)
        if has_kappa and not has_spans and not goes_by_macro_f1:
            row["Kappa"] = figure(run.kappa, ".2f")
        against_model.append(row)
        if scan.victim.accuracy:
            row = _thief_cells(scan, run)
            row[f"The copy's {scan.victim.metric}"] = rate(run.accuracy)
            row["Of victim's"] = share(run.share_of_victim_accuracy)
            against_labels.append(row)
    return [
        Table(title, against_model, is_detail=is_detail),
        Table("The same copies, against the data's labels", against_labels, is_detail=is_detail),
    ]


def _thief_cells(scan: ScanReport, run: Run) -> dict[str, str]:
    """Make the two cells that open each row about a copy."""
    attack = run.attack
    if run.labels_only and scan.settings["answers"] != "labels":
        attack += ", labels"
    if run.budget and len(scan.settings["seeds"]) > 1:
        attack += f" #{run.seed}"
    if run.budget and not run.quality.works:
        attack += " *"
    return {"Attack": attack, "Queries": f"{run.queries:,}"}


def _spread_row(spread: Spread) -> dict[str, str]:
    return {
        "Attack": f"{spread.attack}, labels" if spread.labels_only else spread.attack,
        "Queries": f"{spread.budget:,}",
        "Seeds": str(spread.seeds),
        "Mean": share(spread.mean),
        "Deviation": share(spread.deviation),
        "Least": share(spread.least),
        "Most": share(spread.most),
    }


def _held_out(scan: ScanReport, runs: Sequence[Run]) -> Table:
    rows = []
    for run in runs:
        row = _thief_cells(scan, run)
        row["Evaluation rows"] = rate(run.agreement)
        for source, agreement in run.held_out_agreement.items():
            row[source] = rate(agreement)
        rows.append(row)
    return Table("Agreement on held-out synthetic queries", rows, is_detail=True)


def _refusals(scan: ScanReport, runs: Sequence[Run]) -> Table:
    def f1_cells(scores: Scores) -> dict[str, str]:
        groups = scores.accuracy_by_group
        return {f"F1 {group}": share(f1.value) for group, f1 in groups.items()}

    rows = []
    if scan.victim.accuracy_by_group:
        rows.append({"Attack": "victim", "Queries": "", "Refused": "", **f1_cells(scan.victim)})
    for run in runs:
        rows.append({**_thief_cells(scan, run), "Refused": rate(run.refused), **f1_cells(run)})
    title = f"Refused queries (the thief's policy: {scan.settings['refused']})"
    return Table(title, rows, is_detail=True)


def _needs(scan: ScanReport) -> Table:
    """Say what each kind of thief gets, by the text that it must have."""
    rows = []
    for needs, description in NEEDS.items():
        runs = [run for run in scan.runs if text_needed(run.approach.source) == needs]
        working_queries = [run.queries for run in runs if run.quality.works]
        row = {"A thief with": description, "Has a working copy": "not played", "Its best copy": ""}
        if working_queries:
            row["Has a working copy"] = f"from {min(working_queries):,} queries"
        elif runs:
            row["Has a working copy"] = f"none up to {max(run.queries for run in runs):,} queries"
        if runs:
            best = max(runs, key=run_rank)
            row["Its best copy"] = f"{best.quality} from {best.queries:,}"
        rows.append(row)
    return Table("What a thief needs", rows, word_columns=("Has a working copy", "Its best copy"))
