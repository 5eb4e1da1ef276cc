"""These sections of the report page say how well the detector does, and whom it has seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlpaudit.detector import accounts
from nlpaudit.detector.result import DetectorReport
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.detector.view import REPLAY_ADVICE, accounts_table, training_view
from nlpaudit.report.blocks import Chart, Line, Paragraph, View
from nlpaudit.report.command_line import command_line
from nlpaudit.report.document.parts import Section
from nlpaudit.storage.workspace import Workspace

QUESTION = "How well is a thief spotted?"
_ACCOUNTS_SHOWN = 10
_HISTOGRAM_BINS = 20


def section(trained: DetectorReport, name: str, recalibrated: DetectorReport | None) -> Section:
    """Describe the installed detector. `name` is the model's, as a command would give it."""
    introduction = (
        "The detector scores how much a query looks like a thief's nonsense: public prose (wiki), "
        "word salad (random) or real queries with their words shuffled (shuffle). It was tested on "
        f"{trained.real_queries['test']:,} real queries that it had not seen. An alert needs many "
        "flags from one account."
    )
    blocks: View = [Paragraph(introduction)]
    if recalibrated:
        caveat = f"These figures are for an earlier threshold. {recalibrated.headline}"
        blocks.append(Paragraph(caveat))
    blocks += _charts(trained.score_quantiles, trained.calibration["threshold"])
    return Section(
        question=QUESTION,
        answer=f"The detector flags {in_words(trained)}.",
        subject=trained.model["fingerprint"],
        blocks=[*blocks, *training_view(trained)],
        command=command_line(
            ["train-detector", name, "--data", "LOG"], trained.settings, DetectorSettings
        ),
    )


def trial_section(trial: DetectorReport, name: str) -> Section:
    """Describe a detector that was trained only to be measured, and was not installed."""
    answer = (
        f"None is installed for this model. A trial one, on words alone, flags {in_words(trial)}."
    )
    as_installed = section(trial, name, None)
    blocks = [block for block in as_installed.blocks if block != REPLAY_ADVICE]
    return replace(as_installed, answer=answer, blocks=blocks)


def service_section(workspace: Workspace) -> Section | None:
    """Say which accounts stand out in service. Return None if no account has been seen."""
    status = accounts.status(workspace)
    if not status.accounts:
        return None
    alerted = [account for account in status.accounts if account.under_alert]
    watched = [account for account in status.accounts if account.watch and not account.under_alert]
    notable = [account for account in status.accounts if account.state or account.could_hold]
    title = "The first accounts, by how good a copy each could hold from its distinct queries"
    blocks: View = [accounts_table(title, notable, _ACCOUNTS_SHOWN)]
    if alerted or watched:
        advice = (
            "An alert is no proof. `audit detector show ACCOUNT` gives what there is to judge by."
        )
        blocks.append(Paragraph(advice))
    incident = f"Accounts under alert: {len(alerted):,}. `audit detector status` lists them."
    return Section(
        question="Which accounts stand out?",
        answer=f"Accounts seen: {len(status.accounts):,}. Under alert: {len(alerted):,}. "
        f"On watch: {len(watched):,}.",
        incidents=[incident] if alerted else [],
        cautions=[accounts.DRIFTED] if status.drifted else [],
        blocks=blocks,
    )


def in_words(trained: DetectorReport) -> str:
    """Say what the detector flags, in words that follow "It flags"."""
    detection_rates = [result.detection.value for result in trained.generators]
    lowest = f"{min(detection_rates):.0%}"
    highest = f"{max(detection_rates):.0%}"
    caught = lowest if lowest == highest else f"{lowest} to {highest}"
    real = f"{trained.false_alarms.value:.1%}" if trained.false_alarms else "an unknown share"
    return f"{caught} of a thief's queries, depending on their kind, and {real} of real ones"


def _charts(quantiles: dict[str, list[float]], threshold: float) -> list[Chart]:
    """Draw a histogram of the scores and an ROC curve, from each kind of query's percentiles."""

    def shares_above(kind: str, scores: Sequence[float]) -> list[float]:
        percentiles = quantiles[kind]
        return list(np.interp(scores, percentiles, np.linspace(1, 0, len(percentiles))))

    all_scores = sorted(score for percentiles in quantiles.values() for score in percentiles)
    edges = np.linspace(all_scores[0], all_scores[-1], _HISTOGRAM_BINS + 1)
    centres = list((edges[1:] + edges[:-1]) / 2)
    histograms = []
    for kind in quantiles:
        share_in_each_bin = -np.diff(shares_above(kind, list(edges)))
        histograms.append(Line(kind, centres, list(share_in_each_bin)))

    false_alarms = shares_above("real", all_scores)
    # The chance line takes the place of the real queries, so that each kind keeps its colour.
    curves = [Line("chance", [0, 1], [0, 1])]
    for kind in quantiles:
        if kind != "real":
            curves.append(Line(kind, false_alarms, shares_above(kind, all_scores)))
    return [
        Chart(
            caption="Scores of held-out queries. Those right of the threshold are flagged.",
            x_title="Detector score",
            y_title="Share of queries",
            lines=sorted(histograms, key=lambda line: line.name != "real"),
            marks={"threshold": threshold},
        ),
        Chart(
            caption="The trade-off as the threshold moves, drawn from percentiles of the scores.",
            x_title="Real queries flagged",
            y_title="Thief's queries flagged",
            lines=curves,
            share_x=True,
        ),
    ]
