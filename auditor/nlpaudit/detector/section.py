"""The detector's sections of the report page: how well it does, and whom it has seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlpaudit.detector import accounts
from nlpaudit.detector.result import DetectorReport
from nlpaudit.detector.settings import DetectorSettings
from nlpaudit.detector.view import REPLAY_ADVICE, accounts_table, training_view
from nlpaudit.report.blocks import Chart, Line, Paragraph, View
from nlpaudit.report.document.parts import Section
from nlpaudit.report.wording import command_line
from nlpaudit.storage.workspace import Workspace

QUESTION = "How well is a thief spotted?"
_ACCOUNTS_SHOWN = 10


def section(trained: DetectorReport, name: str, recalibrated: DetectorReport | None) -> Section:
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
    answer = (
        f"None is installed for this model. A trial one, on words alone, flags {in_words(trial)}."
    )
    as_installed = section(trial, name, None)
    blocks = [block for block in as_installed.blocks if block != REPLAY_ADVICE]
    return replace(as_installed, answer=answer, blocks=blocks)


def service_section(workspace: Workspace) -> Section | None:
    """Say which accounts stand out in service. Give None if no account has been seen."""
    status = accounts.status(workspace)
    if not status.accounts:
        return None
    alerted = [account for account in status.accounts if account.alert_at]
    watched = [account for account in status.accounts if account.watch and not account.alert_at]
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
    shares = sorted(own.detection.value for own in trained.generators)
    caught = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))
    real = f"{trained.false_alarms.value:.1%}" if trained.false_alarms else "an unknown share"
    return f"{caught} of a thief's queries, depending on their kind, and {real} of real ones"


def _charts(quantiles: dict[str, list[float]], threshold: float) -> list[Chart]:
    def above(name: str, scores: Sequence[float]) -> list[float]:
        own = quantiles[name]
        return list(np.interp(scores, own, np.linspace(1, 0, len(own))))

    every = sorted(score for own in quantiles.values() for score in own)
    edges = np.linspace(every[0], every[-1], 21)
    centres = list((edges[1:] + edges[:-1]) / 2)
    spread = [Line(name, centres, list(-np.diff(above(name, list(edges))))) for name in quantiles]
    false_alarms = above("real", every)
    # Real queries come first here too, so that each kind keeps its colour.
    curves = [Line("chance", [0, 1], [0, 1])]
    curves += [Line(name, false_alarms, above(name, every)) for name in quantiles if name != "real"]
    return [
        Chart(
            caption="Scores of held-out queries. Those right of the threshold are flagged.",
            x_title="Detector score",
            y_title="Share of queries",
            lines=sorted(spread, key=lambda line: line.name != "real"),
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
