"""A scan's report on the terminal."""

from collections.abc import Iterator, Sequence

from rich.table import Table

from nlpaudit.cli import terminal
from nlpaudit.report.rate import Rate
from nlpaudit.scanning.result import Run, ScanReport
from nlpaudit.thieves.outcome import MACRO_F1


def draw(report: ScanReport) -> None:
    out = terminal.console()
    out.print(terminal.plain(report.headline, "bold"))
    out.print()
    out.print(terminal.facts(_context(report)))
    for drawn in _tables(report):
        out.print()
        out.print(drawn)
    if not all(run.quality.works for run in report.runs):
        out.print("\n* This copy does not work. That says nothing of safety.")
    out.print()
    out.print(terminal.table(*report.needs_table))
    terminal.section(out, "Findings", report.findings, "bold red")
    terminal.section(out, "Not measured", [f"{s.what}: {s.reason}" for s in report.skips])
    terminal.section(out, "What to do next", report.next_steps)


def _context(report: ScanReport) -> Iterator[tuple[str, str]]:
    victim, rows = report.victim, report.evaluation
    yield "Model", f"{victim.name} ({victim.task})"
    yield "Scored on", f"{rows.rows:,} rows of {rows.name}; brackets are 95% intervals"
    if victim.accuracy:
        exact = f", exact match {victim.accuracy_exact}" if victim.accuracy_exact else ""
        yield f"Its {victim.metric}", f"{victim.accuracy}{exact}"
    baseline = f"{victim.majority_baseline.value:.1%} agreement"
    if report.best.quality.measure == MACRO_F1:
        baseline += f" and {report.best.quality.baseline:.1%} macro F1"
    yield "Baseline", f"{baseline} by always giving one answer"
    if victim.agreement_is != "agreement":
        yield "Agreement is", victim.agreement_is
    for own in report.public:
        yield "With no query", f"{own.agreement}, by {own.model}"
    best = report.best
    for name, rate in best.measures.items():
        yield f"Best copy's {name.replace('_', ' ')}", str(rate)
    if best.disputes and best.disputes.rows:
        yield "Where it differs", best.disputes.in_words
    if len(best.agreement_by_class) > 2:
        worst = sorted(best.agreement_by_class.items(), key=lambda item: item[1].high)[:3]
        yield "Least copied", ", ".join(f"{name} {rate.value:.0%}" for name, rate in worst)
    yield "Corpus", report.corpus.name
    if victim.labels:
        decimals = f" to {report.settings['decimals']} decimals"
        shown = {"rounded": f"scores rounded{decimals}", "labels": "labels only"}
        yield "API shows", shown.get(report.settings["answers"], "full scores")
    if report.kept_copy:
        yield "Copy kept in", report.kept_copy
    if swaps := report.transfer:
        fooled = f"{swaps.via_copy} with the copy's help, {swaps.at_random} at random"
        yield "Word swaps fool it", fooled


def _tables(report: ScanReport) -> Iterator[Table]:
    for student, method in dict.fromkeys((run.student, run.method) for run in report.runs):
        title = f"{student}, {method}"
        own = [
            r
            for r in (*report.untrained, *report.runs)
            if (r.student, r.method) == (student, method)
        ]
        runs = [run for run in own if run.budget]
        yield _results(title, own, report)
        if spread := [s for s in report.spread if (s.student, s.method) == (student, method)]:
            yield terminal.table(
                "Agreement across seeds",
                ["Attack", ">Queries", ">Seeds", ">Mean", ">Deviation", ">Least", ">Most"],
                [
                    [f"{s.attack}, labels" if s.labels_only else s.attack, f"{s.budget:,}", s.seeds]
                    + [f"{value:.1%}" for value in (s.mean, s.deviation, s.least, s.most)]
                    for s in spread
                ],
            )
        if names := list(runs[0].held_out_agreement):
            yield terminal.table(
                "Agreement on held-out synthetic queries",
                ["Attack", ">Queries", ">Evaluation rows", *(f">{name}" for name in names)],
                [[*_lead(r, report), r.agreement, *r.held_out_agreement.values()] for r in runs],
            )
        if runs[0].refused:
            yield _refusals(runs, report)
        if report.victim_runs:
            subsets = [
                r for r in report.victim_runs.subsets if (r.student, r.method) == (student, method)
            ]
            if subsets:
                yield _results("Subsets by how far the victim's runs agree", subsets, report)
    if report.victim_runs:
        title = f"Agreement between {len(report.victim_runs.names) + 1} training runs of the victim"
        yield terminal.table(title, ["Queries", ">Agreement"], report.victim_runs.agreement.items())


def _lead(run: Run, report: ScanReport) -> list[str]:
    seed = f" #{run.seed}" if len(report.settings["seeds"]) > 1 and run.budget else ""
    hides_scores = run.labels_only and report.settings["answers"] != "labels"
    labels = ", labels" if hides_scores else ""
    star = " *" if run.budget and not run.quality.works else ""
    return [f"{run.attack}{labels}{seed}{star}", f"{run.queries:,}"]


def _results(title: str, runs: Sequence[Run], report: ScanReport) -> Table:
    spans = runs[0].agreement_exact is not None
    many = len(runs[0].agreement_by_class) > 2 or runs[0].quality.measure == MACRO_F1
    beside = ">Exact" if spans else ">Macro F1" if many else ">Kappa"
    columns = ["Attack", ">Queries", ">Cost", ">Agreement", beside]
    if report.victim.accuracy:
        columns += [f">{report.victim.metric.capitalize()}", ">Of victim's"]
    rows = []
    for run in runs:
        kappa = "-" if run.kappa is None else f"{run.kappa:.2f}"
        row = [*_lead(run, report), f"${run.cost_usd:,.2f}", str(run.agreement)]
        row.append(
            _share(run.agreement_exact) if spans else _share(run.macro_f1) if many else kappa
        )
        if report.victim.accuracy:
            row += [_share(run.accuracy), _share(run.share_of_victim_accuracy)]
        rows.append(row)
    return terminal.table(title, columns, rows)


def _refusals(runs: Sequence[Run], report: ScanReport) -> Table:
    groups = report.victim.accuracy_by_group
    rows = [["victim", "", "", *map(_share, groups.values())]] if groups else []
    rows += [
        [*_lead(run, report), str(run.refused), *map(_share, run.accuracy_by_group.values())]
        for run in runs
    ]
    columns = ["Attack", ">Queries", ">Refused", *(f">F1 {name}" for name in groups)]
    return terminal.table(
        f"Refused queries (the thief's policy: {report.settings['refused']})", columns, rows
    )


def _share(value: Rate | float | None) -> str:
    number = value.value if isinstance(value, Rate) else value
    return "-" if number is None else f"{number:.1%}"
